//! Label selectors in kubectl's syntax, which the kube crate can match but not parse.

use std::collections::BTreeMap;
use std::str::FromStr;

use kube::core::{Expression, SelectorExt};

#[derive(Clone, Debug)]
pub struct Selector(kube::core::Selector);

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(labels)
    }
}

/// Unlike kubectl, it refuses an empty text, with which an unset variable would select every pod.
impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || in_set && c != ')';
            c == ',' && !in_set
        });
        terms.map(|term| expression(term.trim())).collect::<Result<_, _>>().map(Self)
    }
}

pub fn key(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.splitn(2, '/').all(is_word) {
        Ok(text.to_owned())
    } else {
        Err(format!("{text:?} is no label key"))
    }
}

fn expression(term: &str) -> Result<Expression, String> {
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = set.split(',').map(value).collect::<Result<_, _>>()?;
        return match head.trim_end().rsplit_once(char::is_whitespace) {
            Some((name, "in")) => Ok(Expression::In(key(name)?, values)),
            Some((name, "notin")) => Ok(Expression::NotIn(key(name)?, values)),
            _ => Err("expected `KEY in (A, B)` or `KEY notin (A, B)`".to_owned()),
        };
    }
    if let Some((name, text)) = term.split_once("!=") {
        Ok(Expression::NotEqual(key(name)?, value(text)?))
    } else if let Some((name, text)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Ok(Expression::Equal(key(name)?, value(text)?))
    } else if let Some(name) = term.strip_prefix('!') {
        key(name).map(Expression::DoesNotExist)
    } else {
        key(term).map(Expression::Exists)
    }
}

fn value(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.is_empty() || is_word(text) {
        Ok(text.to_owned())
    } else {
        Err(format!("{text:?} is no label value"))
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_matches_as_kubectl_s_does() {
        let labels = [("app", "triage"), ("example.com/tier", "web"), ("canary", "")];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        for (text, expected) in [
            ("app=triage", true),
            (" app == triage , example.com/tier=web", true),
            ("app=triage,example.com/tier=db", false),
            ("app!=triage", false),
            ("team!=x", true),
            ("app in (chat, triage),canary", true),
            ("app in(chat)", false),
            ("app notin (chat,triage)", false),
            ("team notin (x), !team", true),
            ("!canary", false),
            ("canary=", true),
            ("team", false),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), expected, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_an_error_and_never_a_wider_scope() {
        for text in ["", " ", "a=b,", "a b", "a=b=c", "a in (b", "a of (b)", "in (b)", "!a=b", "a: b", "a>1"]
        {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
