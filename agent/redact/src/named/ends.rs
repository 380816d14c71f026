//! Finds the end of a value that has no quotes. In doubt it takes too much, since a secret must go whole.

use std::ops::Range;

use super::value::Place;
use crate::looks::is_placeholder;
use crate::text::{QUOTES, Quote, head, line_length, offset, run, starts_with_escaped_break, tail};

/// The secret in a command's argument, quoted or not, which `value` begins with.
pub fn argument(text: &str, value: &str, is_secret: impl Fn(&str) -> bool) -> Option<Range<usize>> {
    let (quote, value) = Quote::open(value).map_or((None, value), |(quote, string)| (Some(quote), string));
    let ends = Ends {
        is_own_line: false,
        is_in_list: false,
        is_escaped: true,
        is_in_markup: true,
        has_parts: false,
    };
    let length = |value| quote.map_or_else(|| ends.word(value), |quote| quote.string_length(value));
    let start = &value[..length(head(value))];
    let is_flag = quote.is_none() && start.starts_with('-');
    (!is_flag && !is_placeholder(start) && is_secret(start))
        .then(|| offset(text, value)..offset(text, value) + length(value))
}

/// What ends a value that has no quotes.
#[derive(Clone, Copy)]
pub struct Ends {
    /// The setting has a line to itself, so marks at its end belong to the value.
    is_own_line: bool,
    /// It is one of several in a query, a connection string or an object.
    is_in_list: bool,
    /// It stands in another string, so `\n` ends its line.
    is_escaped: bool,
    /// An end tag may follow it.
    is_in_markup: bool,
    /// It is a header's, so `,` and `;` separate its own parts.
    has_parts: bool,
}

impl Ends {
    pub fn at(place: Place<'_>) -> Self {
        let real_line = tail(place.before).rsplit('\n').next().unwrap_or_default();
        let is_escaped = real_line.contains(QUOTES) || real_line.contains(r"\n");
        let is_in_list =
            real_line.ends_with(['?', '&', ';', ',', '(', '{', '"', '\'']) || real_line.ends_with("; ");
        let is_in_markup = real_line.contains('<');
        Self {
            is_own_line: !is_escaped && place.begins_line(),
            is_in_list,
            is_escaped,
            is_in_markup,
            has_parts: false,
        }
    }

    pub fn with_parts(self) -> Self {
        Self { has_parts: true, ..self }
    }

    pub fn word(self, value: &str) -> usize {
        let bytes = value.as_bytes();
        self.length(value, |at| bytes[at].is_ascii_whitespace() && !bytes[..=at].ends_with(b"\\ "))
    }

    /// Without a comment at its end.
    pub fn line(self, value: &str) -> usize {
        let length =
            self.length(value, |at| matches!(value.as_bytes()[at..], [b'\n' | b'\r', ..] | [b' ', b'#', ..]));
        value[..length].trim_end().len()
    }

    fn length(self, value: &str, is_end: impl Fn(usize) -> bool) -> usize {
        let mut depth = 0;
        let mut quoted_until = 0;
        for (at, byte) in value.bytes().enumerate() {
            let is_last = || !value[at + 1..].starts_with(char::is_alphanumeric);
            let is_last_word = || value[at + 1..].chars().next().is_none_or(char::is_whitespace);
            let ends = match byte {
                _ if at < quoted_until => false,
                _ if is_end(at) => true,
                b'<' => self.is_in_markup && value[at..].starts_with("</"),
                _ if self.is_own_line => false,
                b'\\' => {
                    self.is_escaped
                        && (starts_with_escaped_break(&value[at..]) || Quote::open(&value[at..]).is_some())
                }
                // A quoted part, as in `user:"two words"`.
                b'"' | b'\'' if !is_last() && value[..at].ends_with([':', '=']) => {
                    let rest = head(&value[at + 1..]);
                    quoted_until =
                        rest[..line_length(rest)].find(char::from(byte)).map_or(0, |length| at + length + 2);
                    false
                }
                b'"' | b'\'' | b'`' => is_last(),
                b'(' | b'[' | b'{' => {
                    depth += 1;
                    false
                }
                b')' | b']' | b'}' => {
                    depth -= 1;
                    depth < 0 && is_last()
                }
                b',' | b';' | b'&' if depth <= 0 && !self.has_parts => {
                    is_last_word() || self.is_in_list && begins_entry(&value[at + 1..])
                }
                _ => false,
            };
            if ends {
                return at;
            }
        }
        value.len()
    }
}

/// Whether `text` begins with `name=`, `name:` or a quoted name.
fn begins_entry(text: &str) -> bool {
    let name = run(head(text), |byte| byte.is_ascii_alphanumeric() || b"_-. ".contains(&byte));
    text.starts_with(QUOTES)
        || name.starts_with(char::is_alphabetic) && text[name.len()..].starts_with(['=', ':'])
}
