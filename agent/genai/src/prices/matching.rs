//! How a price table says which names and URLs an entry is for.

use std::sync::OnceLock;

use fancy_regex::Regex;
use serde::Deserialize;

use super::PricesError;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Match {
    Equals(Lowercase),
    StartsWith(Lowercase),
    EndsWith(Lowercase),
    Contains(Lowercase),
    Regex(Pattern),
    Or(Vec<Match>),
    And(Vec<Match>),
}

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct Lowercase(String);

/// A regular expression that is compiled when it is first used.
#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    source: String,
    compiled: OnceLock<Result<Box<Regex>, String>>,
}

impl Match {
    /// `name` is in lower case.
    pub fn fits(&self, name: &str) -> bool {
        match self {
            Self::Equals(text) => name == text.0,
            Self::StartsWith(text) => name.starts_with(&text.0),
            Self::EndsWith(text) => name.ends_with(&text.0),
            Self::Contains(text) => name.contains(&text.0),
            Self::Regex(pattern) => pattern.fits(name),
            Self::Or(rules) => rules.iter().any(|rule| rule.fits(name)),
            Self::And(rules) => rules.iter().all(|rule| rule.fits(name)),
        }
    }

    pub fn check(&self) -> Result<(), PricesError> {
        match self {
            Self::Regex(pattern) => pattern.check(),
            Self::Or(rules) | Self::And(rules) => rules.iter().try_for_each(Self::check),
            _ => Ok(()),
        }
    }
}

impl Pattern {
    pub fn fits(&self, text: &str) -> bool {
        self.regex().as_ref().is_ok_and(|regex| regex.is_match(text).unwrap_or(false))
    }

    pub fn check(&self) -> Result<(), PricesError> {
        let error =
            |cause: &String| PricesError::Pattern { pattern: self.source.clone(), cause: cause.clone() };
        self.regex().as_ref().map(drop).map_err(error)
    }

    fn regex(&self) -> &Result<Box<Regex>, String> {
        self.compiled
            .get_or_init(|| Regex::new(&self.source).map(Box::new).map_err(|error| error.to_string()))
    }
}

impl From<String> for Lowercase {
    fn from(text: String) -> Self {
        Self(text.to_lowercase())
    }
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        Self { source, compiled: OnceLock::new() }
    }
}

/// Gateways write `gpt-5.2-2025-12-11` as `gpt-5.2-20251211`.
pub fn with_dashed_date(name: &str) -> Option<String> {
    let is_date = |word: &&str| {
        word.len() == 8 && word.starts_with("20") && word.bytes().all(|byte| byte.is_ascii_digit())
    };
    let date = name.split(['-', ':']).skip(1).find(is_date)?;
    Some(name.replacen(date, &format!("{}-{}-{}", &date[..4], &date[4..6], &date[6..]), 1))
}
