//! A user's regular expression, which is refused if it cannot be what the user meant.

use std::ops::Range;
use std::str::FromStr;

use regex::Regex;

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

/// Each message names the cause and the remedy.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PatternError {
    #[error("{0}")]
    Syntax(#[from] regex::Error),
    #[error(
        "it has the control character {0:?}, which is what a backslash escape such as \\b becomes in double \
         quotes in TOML, YAML or JSON; put the pattern in single quotes, or double each backslash"
    )]
    ControlCharacter(char),
    #[error(
        "it looks for a backslash followed by `{0}`; write `\\{0}` with one backslash in single quotes, or \
         `[\\\\]{0}` if a backslash is meant"
    )]
    DoubledBackslash(char),
    #[error("it matches empty text; make it match at least one character, as with + in place of *")]
    MatchesEmpty,
    #[error("it can match nothing; check its character classes")]
    MatchesNothing,
    #[error("its slashes are taken as text; leave them out, and write (?i) at the start to ignore case")]
    Slashes,
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        // A tab or a line break means the same whether or not its escape was undone.
        if let Some(control) = text.chars().find(|c| c.is_control() && !matches!(c, '\t' | '\n' | '\r')) {
            return Err(PatternError::ControlCharacter(control));
        }
        let regex = Regex::new(text)?;
        if let Some(class) = doubled_backslash(text) {
            return Err(PatternError::DoubledBackslash(class));
        }
        if text.starts_with('/') && ["/g", "/i", "/gi"].iter().any(|flags| text.ends_with(flags)) {
            return Err(PatternError::Slashes);
        }
        match regex_syntax::parse(text).ok().and_then(|syntax| syntax.properties().minimum_len()) {
            Some(0) => Err(PatternError::MatchesEmpty),
            None => Err(PatternError::MatchesNothing),
            Some(_) => Ok(Self(regex)),
        }
    }
}

impl Pattern {
    pub(crate) fn find(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.0.find_iter(text).map(|found| found.range())
    }
}

/// Finds `\\d+` and the like, which were escaped for double quotes but stand in single ones.
fn doubled_backslash(text: &str) -> Option<char> {
    text.split(r"\\").skip(1).find_map(|after| match after.as_bytes() {
        [class @ (b'd' | b'w' | b's' | b'S'), b'+' | b'*' | b'{', ..] => Some(char::from(*class)),
        [b'b'] => Some('b'),
        [b'b', ..] if text.starts_with(r"\\b") => Some('b'),
        _ => None,
    })
}
