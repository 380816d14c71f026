//! Replaces keys and tokens, e-mail addresses, card numbers and the user's patterns.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::HashSet;
use foldhash::quality::RandomState;
use regex::{Captures, Regex};

use super::format::is_json;
use crate::Error;

const KEY: &str = "[REDACTED:key]";
const EMAIL: &str = "[REDACTED:email]";
const CARD: &str = "[REDACTED:card]";
const OWN: &str = "[REDACTED]";
/// How often JSON inside a JSON string is opened.
const MAX_DEPTH: u8 = 4;
const MAX_CLEAN: usize = 50_000;

/// How the name of a secret ends.
const SECRET_NAME: &str = r"(?i-u:(?:api|access|secret|private|account|signing|license)[ _-]?key|secret|token|pass(?:word|wd|phrase)|authorization|credentials?)";
const LETTER: &str = r"A-Za-z0-9\u00c0-\u024f\u0370-\u052f";

/// Compiled at first use, on the worker thread, so that starting costs nothing.
static PATTERNS: LazyLock<Patterns> = LazyLock::new(Patterns::new);

pub struct Redactor {
    own: Vec<Regex>,
    /// Texts in which nothing was found. An agent sends its whole history with each call.
    clean: HashSet<[u64; 2]>,
    /// Two secret seeds make 128 bits, so that no other text passes for a clean one.
    hashers: [RandomState; 2],
}

impl Redactor {
    pub fn new(patterns: &[String]) -> Result<Self, Error> {
        let compile = |pattern: &String| match Regex::new(pattern) {
            Ok(regex) if regex.is_match("") => Err(Error::setting(
                "--redact",
                format!("`{pattern}` matches empty text; use + in place of *"),
            )),
            result => result.map_err(|error| Error::setting("--redact", error)),
        };
        let own = patterns.iter().map(compile).collect::<Result<_, _>>()?;
        Ok(Self { own, clean: HashSet::default(), hashers: Default::default() })
    }

    /// JSON stays JSON, unless one of the user's patterns matches across its structure.
    pub fn redact(&mut self, text: &mut String) {
        let hash = |text: &str| self.hashers.each_ref().map(|hasher| hasher.hash_one(text));
        let before = hash(text);
        if self.clean.contains(&before) {
            return;
        }
        self.redact_at(text, 0);
        if hash(text) == before {
            if self.clean.len() == MAX_CLEAN {
                self.clean.clear();
            }
            self.clean.insert(before);
        }
    }

    /// A URL's query can hold a signature under any name.
    pub fn redact_uri(&mut self, uri: &mut String) {
        uri.truncate(uri.find(['?', '#']).unwrap_or(uri.len()));
        self.redact(uri);
    }

    fn redact_at(&self, text: &mut String, depth: u8) {
        let json = depth < MAX_DEPTH && text.trim_start().starts_with(['{', '[']) && is_json(text);
        if json {
            edit(text, |text| self.json(text, depth));
        }
        // The user's patterns go first: the others could take away part of what they look for.
        for pattern in &self.own {
            edit(text, |text| pattern.replace_all(text, OWN));
        }
        if !json {
            PATTERNS.plain(text);
        }
    }

    /// Redacts each string with its escapes undone, and leaves all else as it is spelled.
    fn json<'a>(&self, json: &'a str, depth: u8) -> Cow<'a, str> {
        let mut out = String::new();
        let mut copied = 0;
        // Where the last key ended, if it names a secret.
        let mut secret_key = None;
        for token in PATTERNS.json_token.find_iter(json) {
            let spelled = token.as_str();
            let mut text =
                serde_json::from_str(spelled).unwrap_or_else(|_| spelled.trim_matches('"').to_owned());
            let before = text.clone();
            let is_key = json[token.end()..].trim_start().starts_with(':');
            if secret_key.take().is_some_and(|end| json[end..token.start()].trim() == ":") && !text.is_empty()
            {
                KEY.clone_into(&mut text);
            } else {
                secret_key = (is_key && PATTERNS.secret_name.is_match(&text)).then_some(token.end());
                self.redact_at(&mut text, depth + 1);
            }
            if text != before {
                out.push_str(&json[copied..token.start()]);
                out.push_str(&serde_json::Value::String(text).to_string());
                copied = token.end();
            }
        }
        if copied == 0 { json.into() } else { (out + &json[copied..]).into() }
    }
}

struct Patterns {
    /// Each with its replacement.
    rules: Vec<(Regex, String)>,
    digits: Regex,
    secret_name: Regex,
    json_token: Regex,
}

impl Patterns {
    fn new() -> Self {
        let regex = |pattern: &str| Regex::new(pattern).expect("the built-in patterns are valid");
        let shaped = [
            r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*-----|\z)",
            r"(?-u:(?:[sr]k_(?:live|test)_|github_pat_|glpat-|xox[abeprs]-|whsec_|nvapi-|pplx-|tvly-)[\w-]{10,})",
            r"(?-u:(?:gh[pousr]_|gsk_|hf_|npm_|r8_|xai-)[[:alnum:]]{20,})",
            r"(?-u:(?:AIza|ya29\.|pypi-AgE|bedrock-api-key-|ABSK)[\w+/=.-]{30,})",
            r"(?-u:A[KS]IA[A-Z0-9]{16})",
            r"(?-u:eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        ];
        let rules = [
            (shaped.join("|"), KEY.to_owned()),
            // Not inside a word such as "task-", but also after an escaped line break.
            (r"(?-u:(\b|_|\\[nrt])sk(?:-[\w-]{16,}|_[[:alnum:]]{24,}))".to_owned(), format!("${{1}}{KEY}")),
            (r#"://[^\s/:@"]*:[^\s/"]+@"#.to_owned(), format!("://{KEY}@")),
            (
                format!(
                    r#"({SECRET_NAME}\\?["']?[ \t]*[:=][ \t]*)(?:(\\?["'])[^"'\\\n]{{4,}}|(?:Basic |Bearer |Token )?[!#-%*+\--:<-Z^_a-z~]{{6,}})"#
                ),
                format!("${{1}}${{2}}{KEY}"),
            ),
            (r"(?i-u:(bearer +)[\w.~+/=-]{16,})".to_owned(), format!("${{1}}{KEY}")),
            (format!(r"[{LETTER}._%+-]+@(?:[{LETTER}-]+\.)+[A-Za-z]{{2,}}"), EMAIL.to_owned()),
        ];
        Self {
            rules: rules.into_iter().map(|(pattern, with)| (regex(&pattern), with)).collect(),
            digits: regex(r"(?:[0-9]\.)?[0-9]{4}(?:[ -]?[0-9]){9,}"),
            secret_name: regex(&format!("{SECRET_NAME}$")),
            json_token: regex(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#),
        }
    }

    fn plain(&self, text: &mut String) {
        // The shortest match is `a@b.cd`.
        if text.len() < 6 {
            return;
        }
        for (pattern, with) in &self.rules {
            if pattern.is_match(text) {
                edit(text, |text| pattern.replace_all(text, with));
            }
        }
        edit(text, |text| self.digits.replace_all(text, |found: &Captures<'_>| cards(&found[0])));
    }
}

fn edit(text: &mut String, change: impl FnOnce(&str) -> Cow<'_, str>) {
    if let Cow::Owned(changed) = change(text) {
        *text = changed;
    }
}

/// Replaces the card numbers in a row of digit groups, which may go on with a date or a code.
fn cards(row: &str) -> String {
    let groups: Vec<&str> = row.split_inclusive([' ', '-']).collect();
    let mut out = String::new();
    let mut rest = groups.as_slice();
    while let [first, ..] = rest {
        let card = (1..=rest.len().min(5)).rev().find(|count| is_card(&rest[..*count]));
        match card {
            Some(count) => {
                out.push_str(CARD);
                out.push_str(rest[count - 1].trim_start_matches(|c: char| c.is_ascii_digit()));
            }
            None => out.push_str(first),
        }
        rest = &rest[card.unwrap_or(1)..];
    }
    out
}

fn is_card(groups: &[&str]) -> bool {
    let groups = groups.iter().map(|group| group.trim_end_matches([' ', '-']));
    let digits = groups.clone().flat_map(str::bytes);
    let luhn = |(n, digit): (usize, u8)| {
        let value = u32::from(digit - b'0') << (n % 2);
        value / 10 + value % 10
    };
    (13..=19).contains(&groups.clone().map(str::len).sum::<usize>())
        && groups.rev().skip(1).all(|group| group.len() >= 4)
        && digits.clone().all(|digit| digit.is_ascii_digit())
        && matches!(digits.clone().next(), Some(b'2'..=b'6'))
        && digits.rev().enumerate().map(luhn).sum::<u32>() % 10 == 0
}
