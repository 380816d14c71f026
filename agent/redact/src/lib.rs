//! Finds and replaces secrets, e-mail addresses and card numbers in text.
//!
//! One search finds every trigger, such as `ghp_`, `password` or `@`, and a rule then reads the text around
//! it. A rule decides from a window of fixed size. It reads further only to find the end of what it replaces,
//! and the search goes on from there, so time is linear in the text.

#![forbid(unsafe_code)]

mod commands;
mod json;
mod kubernetes;
mod looks;
mod named;
mod pattern;
mod personal;
mod scan;
mod shapes;
mod text;
mod urls;

use std::borrow::Cow;
use std::ops::Range;

pub use json::is_json;
pub use pattern::{Pattern, PatternError};

/// How often JSON inside a JSON string is opened. Deeper JSON is read as plain text.
const MAX_DEPTH: u8 = 4;

/// The built-in rules, and the user's patterns.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    patterns: Vec<Pattern>,
}

impl Redactor {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        Self { patterns }
    }

    /// Borrows if nothing was found. JSON stays JSON, unless a user's pattern matches across its structure.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redact_at(text, 0)
    }

    /// Also takes the whole of a value whose `name` says that it is a secret.
    pub fn redact_named<'a>(&self, name: &str, value: &'a str) -> Cow<'a, str> {
        if named::is_secret(name, value) { Kind::Key.marker().to_owned().into() } else { self.redact(value) }
    }

    fn redact_at<'a>(&self, text: &'a str, depth: u8) -> Cow<'a, str> {
        if depth < MAX_DEPTH && text.trim_start().starts_with(['{', '[']) && is_json(text) {
            let json = json::redact(text, |string| self.redact_at(string, depth + 1));
            let across = self.user_findings(&json);
            return if across.is_empty() { json } else { replace(&json, across).into() };
        }
        // All rules see the original, so that none takes away what another looks for.
        let mut findings = self.user_findings(text);
        scan::find(text, 0..text.len(), &mut findings);
        kubernetes::find(text, &mut findings);
        personal::cards(text, &mut findings);
        if findings.is_empty() { text.into() } else { replace(text, findings).into() }
    }

    fn user_findings(&self, text: &str) -> Vec<Finding> {
        let ranges = self.patterns.iter().flat_map(|pattern| pattern.find(text));
        ranges.map(|range| Finding { range, kind: Kind::User }).collect()
    }
}

/// A part of a text that must go.
#[derive(Clone, Debug)]
struct Finding {
    range: Range<usize>,
    kind: Kind,
}

impl Finding {
    fn key(range: Range<usize>) -> Self {
        Self { range, kind: Kind::Key }
    }
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Key,
    Email,
    Card,
    User,
}

impl Kind {
    fn marker(self) -> &'static str {
        match self {
            Self::Key => "[REDACTED:key]",
            Self::Email => "[REDACTED:email]",
            Self::Card => "[REDACTED:card]",
            Self::User => "[REDACTED]",
        }
    }
}

/// Findings that overlap become one, with the marker of the first.
fn replace(text: &str, mut findings: Vec<Finding>) -> String {
    findings.sort_by_key(|finding| finding.range.start);
    let mut out = String::with_capacity(text.len());
    let mut copied = 0;
    for Finding { range, kind } in findings {
        debug_assert!(!range.is_empty() && text.get(range.clone()).is_some());
        if range.start >= copied {
            out.push_str(&text[copied..range.start]);
            out.push_str(kind.marker());
        }
        copied = copied.max(range.end);
    }
    out + &text[copied..]
}
