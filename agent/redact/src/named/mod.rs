//! Secrets that are known by the name that they are given, as in `password: hunter2`.
//!
//! `name` says how surely a name means a secret, `syntax` finds where its value begins, `value` judges that
//! value, and `ends` and `strings` find its end.

mod ends;
mod markup;
mod name;
mod spaced;
mod strings;
mod syntax;
mod value;

pub use self::ends::argument;
use self::name::Name;
use crate::Finding;
use crate::text::{head, run, run_back};

/// Every secret's name has one of these in it.
pub const TRIGGERS: [&str; 16] = [
    "pass",
    "pw",
    "psw",
    "psk",
    "secret",
    "token",
    "key",
    "auth",
    "cred",
    "cookie",
    "sig",
    "salt",
    "sessid",
    "_pat",
    "identified",
    "bearer",
];
const MAX_NAME: usize = 80;

/// Reads the name around `at` and its value. Returns the name's end.
pub fn find(text: &str, at: usize, findings: &mut Vec<Finding>) -> usize {
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
    let lead = run_back(&text[text.ceil_char_boundary(at.saturating_sub(MAX_NAME))..at], in_name);
    let end = at + run(head(&text[at..]), in_name).trim_end_matches(['.', '-']).len();
    let mut start = at - lead.len();
    if text[..start].ends_with('\\') && lead.starts_with(['n', 'r', 't']) {
        start += 1;
    }
    if end - at <= MAX_NAME
        && let Some(name) = Name::new(&text[..start], &text[start..end])
    {
        findings.extend(syntax::values(text, start..end, name).into_iter().map(Finding::key));
    }
    end
}

/// Whether `value` is a secret under `name`, where both are known whole.
pub fn is_secret(name: &str, value: &str) -> bool {
    Name::new("", head(name)).is_some_and(|name| name.is_secret(head(value)))
}
