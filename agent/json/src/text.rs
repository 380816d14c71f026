//! JSON strings, left escaped for as long as possible.

use std::borrow::Cow;

use twox_hash::XxHash3_128;

use crate::tape::ends_in_escape;

const MAX_NAME: usize = 256;
/// Gateways pack routing data and thought signatures into ids.
const MAX_ID: usize = 1024;

/// The text between a string's quotes. Empty stands for absent.
#[derive(Clone, Copy, Default)]
pub struct Str<'a> {
    pub(crate) raw: &'a [u8],
    pub(crate) escaped: bool,
}

impl<'a> Str<'a> {
    /// From escaped text, such as the pieces of a stream put end to end.
    pub fn new(raw: &'a [u8]) -> Self {
        Self { raw, escaped: memchr::memchr(b'\\', raw).is_some() }
    }

    pub fn raw(self) -> &'a [u8] {
        self.raw
    }

    pub fn is_empty(self) -> bool {
        self.raw.is_empty()
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_empty() { other } else { self }
    }

    pub fn decode(self) -> Cow<'a, str> {
        if !self.escaped {
            return String::from_utf8_lossy(self.raw);
        }
        let text = rewrite(self.raw, push);
        String::from_utf8(text)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
            .into()
    }

    /// The name of a model or tool, of bounded length.
    pub fn name(self) -> Option<String> {
        name(&self.decode())
    }

    /// An id, of bounded length.
    pub fn id(self) -> Option<String> {
        id(&self.decode())
    }

    /// The text in the one spelling that uses the fewest escapes, and its decoded length.
    ///
    /// Nearly all text is spelled so already, and is then neither decoded nor copied.
    pub fn normal(self) -> (Cow<'a, [u8]>, usize) {
        if let Some(escapes) = if self.escaped { count_short_escapes(self.raw) } else { Some(0) } {
            return (self.raw.into(), self.raw.len() - escapes);
        }
        let mut escapes = 0;
        let text = rewrite(self.raw, |out, character| match short_escape(character) {
            Some(letter) => {
                escapes += 1;
                out.extend_from_slice(&[b'\\', letter]);
            }
            None => push(out, character),
        });
        let len = text.len() - escapes;
        (text.into(), len)
    }
}

pub fn name(text: &str) -> Option<String> {
    bounded(text, MAX_NAME)
}

pub fn id(text: &str) -> Option<String> {
    bounded(text, MAX_ID)
}

/// Takes the white space off both ends of escaped text.
pub fn trim(mut text: &[u8]) -> &[u8] {
    while let [b' ', rest @ ..] | [b'\\', b'n' | b'r' | b't', rest @ ..] = text {
        text = rest;
    }
    loop {
        text = match text {
            [rest @ .., b' '] => rest,
            [rest @ .., b'\\', b'n' | b'r' | b't'] if !ends_in_escape(rest) => rest,
            _ => return text,
        }
    }
}

/// What is too long ends in a digest of the whole, so that different texts stay different.
fn bounded(text: &str, max: usize) -> Option<String> {
    if text.len() <= max {
        return (!text.is_empty()).then(|| text.to_owned());
    }
    let digest = XxHash3_128::oneshot(text.as_bytes()) as u64;
    Some(format!("{}~{digest:016x}", &text[..text.floor_char_boundary(max - 17)]))
}

/// `None` if the text may have a `\u` or a `\/`. Written so that it vectorises.
fn count_short_escapes(raw: &[u8]) -> Option<usize> {
    let (mut backslashes, mut doubled) = (0, 0u8);
    for (these, next) in raw.chunks(224).zip(raw.get(1..)?.chunks(224)) {
        let (mut count, mut unusual) = (0u8, 0u8);
        for (&this, &next) in these.iter().zip(next) {
            let backslash = u8::from(this == b'\\');
            count = count.wrapping_add(backslash);
            unusual |= backslash & u8::from((next == b'u') | (next == b'/'));
            doubled |= backslash & u8::from(next == b'\\');
        }
        if unusual != 0 {
            return None;
        }
        backslashes += usize::from(count);
    }
    if doubled == 0 {
        return Some(backslashes);
    }
    // The loop passes over the last byte, which is a backslash only as the second of a pair.
    Some(backslashes + usize::from(raw.ends_with(b"\\")) - memchr::memmem::find_iter(raw, br"\\").count())
}

/// Copies the text, and has `escape` write each character that was escaped.
fn rewrite(mut raw: &[u8], mut escape: impl FnMut(&mut Vec<u8>, char)) -> Vec<u8> {
    let mut out = Vec::with_capacity(raw.len());
    loop {
        if raw.first() != Some(&b'\\') {
            let (plain, rest) = raw.split_at(memchr::memchr(b'\\', raw).unwrap_or(raw.len()));
            out.extend_from_slice(plain);
            raw = rest;
        }
        let [_, letter, rest @ ..] = raw else { return out };
        let character;
        (character, raw) = match letter {
            b'n' => ('\n', rest),
            b't' => ('\t', rest),
            b'r' => ('\r', rest),
            b'b' => ('\x08', rest),
            b'f' => ('\x0c', rest),
            b'u' => unicode(rest),
            _ => (char::from(*letter), rest),
        };
        escape(&mut out, character);
    }
}

/// Reads what follows `\u`. JavaScript programs do send halves of surrogate pairs.
#[inline]
fn unicode(raw: &[u8]) -> (char, &[u8]) {
    let Some((first, rest)) = hex(raw) else { return (char::REPLACEMENT_CHARACTER, raw) };
    if (0xd800..0xdc00).contains(&first)
        && let Some((second @ 0xdc00..0xe000, rest)) = rest.strip_prefix(b"\\u").and_then(hex)
    {
        let code = 0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00);
        return (char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER), rest);
    }
    (char::from_u32(first).unwrap_or(char::REPLACEMENT_CHARACTER), rest)
}

#[inline]
fn hex(raw: &[u8]) -> Option<(u32, &[u8])> {
    /// A table, because a branch on each digit can't be predicted.
    const DIGITS: [i8; 256] = {
        let mut table = [-1; 256];
        let mut byte = 0u8;
        while byte < 128 {
            if let Some(digit) = (byte as char).to_digit(16) {
                table[byte as usize] = digit as i8;
            }
            byte += 1;
        }
        table
    };
    let (digits, rest) = raw.split_first_chunk::<4>()?;
    let code = digits.iter().fold(0, |code, &digit| code << 4 | i32::from(DIGITS[usize::from(digit)]));
    Some((u32::try_from(code).ok()?, rest))
}

fn short_escape(character: char) -> Option<u8> {
    Some(match character {
        '\n' => b'n',
        '\t' => b't',
        '\r' => b'r',
        '\x08' => b'b',
        '\x0c' => b'f',
        '"' | '\\' => character as u8,
        _ => return None,
    })
}

#[inline]
fn push(out: &mut Vec<u8>, character: char) {
    // A copy of fixed size is much faster than one of one to four bytes.
    let mut bytes = [0; 4];
    let len = out.len() + character.encode_utf8(&mut bytes).len();
    out.extend_from_slice(&bytes);
    out.truncate(len);
}
