//! Redacts valid JSON string by string, and leaves all else as it is spelled.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use serde::de::IgnoredAny;

use crate::text::{WINDOW, offset, run, skip_space};
use crate::{Kind, kubernetes, named, scan};

/// A longer string is no name or flag, and says nothing about the strings after it.
const MAX_NAME: usize = 128;

pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// `redact_string` gets each string with its escapes undone, and each number.
pub fn redact<'a>(json: &'a str, redact_string: impl Fn(&str) -> Cow<'_, str>) -> Cow<'a, str> {
    let mut findings = Vec::new();
    kubernetes::find(json, &mut findings);
    // Where the values begin that are secret for what stands before them.
    let mut secrets: BTreeSet<usize> = findings.drain(..).map(|finding| finding.range.start).collect();
    let mut out = String::new();
    let mut copied = 0;
    // A notebook keeps each line of a private key as a string of its own.
    let mut is_in_key = false;
    for token in tokens(json) {
        let spelled = &json[token.clone()];
        let text = decode(spelled);
        let after_colon = skip_space(&json[token.end..]).strip_prefix(':');
        is_in_key = is_in_key
            && after_colon.is_none()
            && text.trim_end().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
        let is_secret = is_in_key || secrets.range(token.clone()).next().is_some();
        is_in_key |= text.trim_end().ends_with("PRIVATE KEY-----") && !text.contains("-----END");
        let redacted = if is_secret { Kind::Key.marker().into() } else { redact_string(&text) };
        if redacted != text {
            out.push_str(&json[copied..token.start]);
            out.push_str(&serde_json::Value::from(redacted).to_string());
            copied = token.end;
        }
        if spelled.len() <= MAX_NAME {
            // Only the start of a value is needed, and a cut keeps the search for its end short.
            scan::find(
                &json[..json.floor_char_boundary(token.end + 2 * WINDOW)],
                token.clone(),
                &mut findings,
            );
            secrets.extend(
                findings.drain(..).map(|found| found.range.start).filter(|start| *start >= token.end),
            );
        }
        // The search does not see through the escapes in a key.
        if let Cow::Owned(key) = &text
            && let Some(rest) = after_colon
            && let Some(value) = tokens(rest).next().filter(|value| rest[..value.start].trim().is_empty())
            && named::is_secret(key, &decode(&rest[value.clone()]))
        {
            secrets.insert(offset(json, rest) + value.start);
        }
    }
    if copied == 0 { json.into() } else { (out + &json[copied..]).into() }
}

/// The strings, with their quotes, and the numbers.
fn tokens(json: &str) -> impl Iterator<Item = Range<usize>> {
    let bytes = json.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        let start =
            at + bytes.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
        at = start + 1;
        if bytes[start] != b'"' {
            at += run(&json[at..], |byte| byte.is_ascii_digit() || b".eE+-".contains(&byte)).len();
            return Some(start..at);
        }
        loop {
            at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)? + 1;
            if bytes[at - 1] == b'"' {
                return Some(start..at);
            }
            at += 1;
        }
    })
}

/// A string with half of a surrogate pair cannot be decoded, and is read as it is spelled.
fn decode(token: &str) -> Cow<'_, str> {
    let inner = token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(token);
    if inner.contains('\\') {
        serde_json::from_str(token).map_or(inner.into(), Cow::Owned)
    } else {
        inner.into()
    }
}
