//! A resumable tokenizer, which indexes JSON text without decoding or copying it.
//!
//! It checks strings and brackets, and takes commas and colons on trust.

use overhear_model::http::Incomplete;
use overhear_model::memory::{HeapSize, allocation};

use crate::Json;

/// Keeps the index of one value within 16 MiB.
const MAX_TOKENS: usize = 1 << 20;
const MAX_SCALAR: usize = 512;

#[derive(Default)]
pub struct Tape {
    pub(crate) tokens: Vec<Token>,
    /// The tokens of the containers that are still open.
    pub(crate) open: Vec<usize>,
    /// Where the next token is looked for.
    pub(crate) at: usize,
    /// Of an unfinished string at `at`: how many bytes were searched, and whether they had an escape.
    searched: (usize, bool),
}

#[derive(Clone, Copy)]
pub struct Token {
    pub start: u32,
    pub end: u32,
    /// How many tokens the value takes, this one included.
    pub len: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Object,
    Array,
    String,
    /// A string with a backslash in it.
    Escaped,
    Scalar,
}

pub(crate) enum Step {
    Opened,
    /// The value that starts at this token is whole.
    Closed(usize),
    /// The bytes ran out.
    Starved,
}

impl HeapSize for Tape {
    fn heap_size(&self) -> usize {
        allocation(self.tokens.capacity() * size_of::<Token>())
    }
}

impl Tape {
    /// Indexes text that is one whole value.
    pub fn parse<'a>(&'a mut self, bytes: &'a [u8], nesting: usize) -> Result<Json<'a>, Incomplete> {
        self.clear();
        loop {
            match self.scan(bytes, 0, nesting)? {
                Step::Opened => {}
                Step::Closed(_) if bytes[self.at..].trim_ascii().is_empty() => {
                    return Ok(self.value(bytes, 0));
                }
                _ => return Err(Incomplete::Malformed),
            }
        }
    }

    pub(crate) fn clear(&mut self) {
        self.tokens.clear();
        self.open.clear();
        self.at = 0;
        self.searched = (0, false);
    }

    /// The value that starts at a token and takes the rest of the tape.
    pub(crate) fn value<'a>(&'a self, bytes: &'a [u8], token: usize) -> Json<'a> {
        Json { bytes, tokens: self.tokens.get(token..).unwrap_or_default() }
    }

    /// Goes on until a value opens or closes inside at most `depth` containers.
    pub(crate) fn scan(&mut self, bytes: &[u8], depth: usize, nesting: usize) -> Result<Step, Incomplete> {
        if u32::try_from(bytes.len()).is_err() {
            return Err(Incomplete::MessageLimit);
        }
        let mut at = self.at;
        let mut searched = std::mem::take(&mut self.searched);
        let step = loop {
            let Some(&byte) = bytes.get(at) else { break Step::Starved };
            let start = at;
            let kind = match byte {
                b'"' => match string_end(bytes, start + 1, std::mem::take(&mut searched)) {
                    (Some(end), escaped) => {
                        at = end + 1;
                        if escaped { Kind::Escaped } else { Kind::String }
                    }
                    (None, escaped) => {
                        self.searched = (bytes.len() - start - 1, escaped);
                        break Step::Starved;
                    }
                },
                b',' | b':' | b' ' | b'\n' | b'\r' | b'\t' => {
                    at += 1;
                    continue;
                }
                b'{' | b'[' => {
                    if self.open.len() >= nesting {
                        return Err(Incomplete::NestingLimit);
                    }
                    at += 1;
                    self.push(start, at, if byte == b'{' { Kind::Object } else { Kind::Array })?;
                    self.open.push(self.tokens.len() - 1);
                    if self.open.len() <= depth + 1 {
                        break Step::Opened;
                    }
                    continue;
                }
                b'}' | b']' => {
                    at += 1;
                    let index = self.close(if byte == b'}' { Kind::Object } else { Kind::Array }, at)?;
                    if self.open.len() <= depth {
                        break Step::Closed(index);
                    }
                    continue;
                }
                // Python writes NaN and Infinity.
                b'-' | b'0'..=b'9' | b't' | b'f' | b'n' | b'N' | b'I' => {
                    let rest = &bytes[at..bytes.len().min(at + MAX_SCALAR)];
                    match rest.iter().position(|&byte| !SCALAR[usize::from(byte)]) {
                        Some(len) => at += len,
                        None if rest.len() < MAX_SCALAR => break Step::Starved,
                        None => return Err(Incomplete::Malformed),
                    }
                    Kind::Scalar
                }
                _ => return Err(Incomplete::Malformed),
            };
            self.push(start, at, kind)?;
            if self.open.len() <= depth {
                break Step::Closed(self.tokens.len() - 1);
            }
            at += usize::from(matches!(bytes.get(at), Some(b':' | b',')));
        };
        self.at = at;
        Ok(step)
    }

    #[inline]
    fn push(&mut self, start: usize, end: usize, kind: Kind) -> Result<(), Incomplete> {
        if self.tokens.len() >= MAX_TOKENS {
            return Err(Incomplete::MessageLimit);
        }
        self.tokens.push(Token { start: start as u32, end: end as u32, len: 1, kind });
        Ok(())
    }

    #[inline]
    fn close(&mut self, kind: Kind, end: usize) -> Result<usize, Incomplete> {
        let count = self.tokens.len();
        let index = *self.open.last().ok_or(Incomplete::Malformed)?;
        let token =
            self.tokens.get_mut(index).filter(|token| token.kind == kind).ok_or(Incomplete::Malformed)?;
        token.end = end as u32;
        token.len = (count - index) as u32;
        self.open.pop();
        Ok(index)
    }
}

/// The bytes of numbers and literals.
const SCALAR: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.');
        byte += 1;
    }
    table
};

/// The closing quote of the string whose text starts at `start`, and whether it has an escape.
#[inline]
fn string_end(bytes: &[u8], start: usize, (searched, escaped): (usize, bool)) -> (Option<usize>, bool) {
    let from = start + searched;
    if escaped {
        return (unescaped_quote(bytes, from), true);
    }
    match quote_or_backslash(bytes, from) {
        Some(at) if bytes.get(at) == Some(&b'\\') => (unescaped_quote(bytes, at + 1), true),
        end => (end, false),
    }
}

/// Most strings are short keys, for which a word at a time beats a call to `memchr`.
#[inline]
fn quote_or_backslash(bytes: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    for _ in 0..6 {
        let Some(word) = bytes.get(at..)?.first_chunk() else { break };
        let word = u64::from_le_bytes(*word);
        let found =
            zero_bytes(word ^ (ONES * u64::from(b'"'))) | zero_bytes(word ^ (ONES * u64::from(b'\\')));
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    Some(at + memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?)
}

/// Code and JSON inside a string are full of `\"`. The block test passes over them, and vectorises.
fn unescaped_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    const BLOCK: usize = 32;
    let may_end = |window: &[u8; BLOCK + 2]| {
        (0..BLOCK).fold(false, |found, i| {
            found | ((window[i + 2] == b'"') & ((window[i + 1] != b'\\') | (window[i] == b'\\')))
        })
    };
    while at < bytes.len() {
        let window = bytes.get(at.wrapping_sub(2)..).and_then(<[u8]>::first_chunk);
        if window.is_none_or(may_end) {
            let block = &bytes[at..bytes.len().min(at + BLOCK)];
            let mut quotes = memchr::memchr_iter(b'"', block).map(|offset| at + offset);
            if let Some(end) = quotes.find(|&quote| !ends_in_escape(&bytes[..quote])) {
                return Some(end);
            }
        }
        at += BLOCK;
    }
    None
}

/// Whether the byte after these is escaped.
pub(crate) fn ends_in_escape(bytes: &[u8]) -> bool {
    bytes.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}
