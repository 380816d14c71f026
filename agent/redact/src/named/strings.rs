//! Values in quotes.

use std::ops::Range;

use super::name::{Certainty, Holds};
use super::value::Place;
use crate::looks::{is_among, path, words};
use crate::text::{BLANKS, Quote, head, last_line, offset, skip_space};

/// Functions that only change a string's type.
const WRAPPERS: &str = "SecretStr Secret String Some from new byte bytes str of Field";
const MAX_LIST: usize = 16;
/// How far a string in an env file is followed over line breaks.
const MAX_LINES_BYTES: usize = 4096;

impl Place<'_> {
    /// The secrets in the string, or list of strings, that `rest` begins with.
    pub fn strings(self, rest: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let Some((mut rest, is_list)) = string_start(rest).filter(|_| !self.is_closing_quote(rest)) else {
            return found;
        };
        let is_header = matches!(self.name.holds, Holds::Authorization | Holds::Cookies);
        let name = if is_list && !is_header { self.name.at_most(Certainty::Likely) } else { self.name };
        // Whether this string is joined to a secret one.
        let mut goes_on = false;
        for _ in 0..MAX_LIST {
            let Some((quote, string)) = Quote::open(rest) else { break };
            let mut length = quote.string_length(head(string));
            let is_secret = goes_on && length > 0 || name.is_secret(&string[..length]);
            if is_secret {
                length = self.whole_length(quote, string);
                found.push(offset(self.text, string)..offset(self.text, string) + length);
            }
            let Some((_, after)) = Quote::open(&string[length..]) else { break };
            let joined = after.trim_start_matches(BLANKS).strip_prefix('+').or(after.strip_prefix(' '));
            goes_on = is_secret && joined.is_some();
            match joined.filter(|_| goes_on).or(after.strip_prefix(',').filter(|_| is_list)) {
                Some(next) => rest = skip_space(next),
                None => break,
            }
        }
        found
    }

    /// In a shell or an env file, a string may go on until a later line ends with its quote.
    fn whole_length(self, quote: Quote<'_>, string: &str) -> usize {
        let length = quote.string_length(string);
        if !self.begins_line() || !string[length..].starts_with(['\n', '\r']) {
            return length;
        }
        let lines = &string[length..string.floor_char_boundary(length + MAX_LINES_BYTES)];
        match lines.split_once(['"', '\'']) {
            Some((more, after)) if after.is_empty() || after.starts_with(['\n', '\r']) => length + more.len(),
            _ => length,
        }
    }

    /// Whether `rest` begins with the end of a string that the name is in, as in `input("Password: ")`.
    pub fn is_closing_quote(self, rest: &str) -> bool {
        let rest = rest.trim_start_matches(BLANKS);
        Quote::open(rest).is_some_and(|(quote, after)| {
            let may_close = after.is_empty()
                || after.starts_with([' ', '\n', '\r', ')', ']', '}', ',', ';', '+', '.', '%', ':']);
            may_close && quote.is_open_after(last_line(&self.text[..offset(self.text, rest)]))
        })
    }
}

/// The first quote of a string, perhaps in `b"x"`, `SecretStr("x")` or `["x"]`, and whether it is in a list.
pub fn string_start(rest: &str) -> Option<(&str, bool)> {
    let same_line = rest.trim_start_matches(BLANKS);
    let mut rest = skip_space(rest);
    if rest.len() < same_line.len() {
        // What is on the next line may be a docstring, or the next key.
        let (quote, string) = Quote::open(rest).filter(|(quote, _)| !quote.is_triple())?;
        let after = Quote::open(&string[quote.string_length(head(string))..]);
        return after.is_none_or(|(_, after)| !after.starts_with([':', '`'])).then_some((rest, false));
    }
    rest = ["new ", "[]"].iter().find_map(|start| rest.strip_prefix(start)).unwrap_or(rest);
    let callee = path(head(rest));
    // A bracket that ends its line holds one long string, and no tuple.
    let is_tuple = rest.strip_prefix('(').is_some_and(|inside| !inside.starts_with(['\n', '\r']));
    let is_list = is_tuple || rest.starts_with('[');
    if is_list || rest[callee.len()..].starts_with('(') && words(callee).all(|word| is_among(word, WRAPPERS))
    {
        rest = skip_space(&rest[callee.len() + 1..]);
        rest = rest.strip_prefix("default=").unwrap_or(rest);
    }
    let prefixed =
        rest.strip_prefix(['b', 'r', 'u', 'f', 'L', '@']).filter(|rest| rest.starts_with(['"', '\'']));
    let rest = prefixed.unwrap_or(rest);
    Quote::open(rest).map(|_| (rest, is_list))
}
