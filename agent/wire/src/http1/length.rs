//! Where an HTTP/1 body ends: after a length, after its last chunk, or with the connection.

use memchr::memchr;
use overhear_model::http::{Headers, Incomplete};

use crate::context::Input;
use crate::exchange::tokens;

pub enum Length {
    /// This many bytes remain.
    Exact(u64),
    Chunked(Chunked),
    UntilClose,
}

#[derive(Clone, Copy)]
pub enum Chunked {
    /// The value of the digits so far.
    Size(Option<u64>),
    /// The rest of the line that gave this size.
    Extension(u64),
    Data(u64),
    DataEnd,
    /// Whether the line so far is blank.
    Trailer {
        blank: bool,
    },
    Done,
    /// After a gap: looking for a size between two CRLFs.
    Searching(Seen),
}

/// How much of CRLF, digits, CRLF has been seen.
#[derive(Clone, Copy)]
pub enum Seen {
    Nothing,
    Cr,
    Digits(Option<u64>),
    SecondCr(u64),
}

impl Length {
    /// `None` if the headers don't say.
    pub fn declared(headers: Headers) -> Result<Option<Self>, Incomplete> {
        if tokens(headers, "transfer-encoding").any(|coding| coding.eq_ignore_ascii_case(b"chunked")) {
            return Ok(Some(Self::Chunked(Chunked::Size(None))));
        }
        let mut lengths = tokens(headers, "content-length");
        let Some(first) = lengths.next() else { return Ok(None) };
        let length = str::from_utf8(first).ok().and_then(|digits| digits.parse().ok());
        match length {
            Some(length) if lengths.all(|other| other == first) => Ok(Some(Self::Exact(length))),
            _ => Err(Incomplete::Malformed),
        }
    }

    /// Consumes framing, and returns the next piece of content, which may be empty.
    pub fn read<'a>(&mut self, input: &mut Input<'a>) -> Result<&'a [u8], Incomplete> {
        match self {
            Self::Exact(remaining) => Ok(input.take_of(remaining)),
            Self::Chunked(chunked) => chunked.read(input),
            Self::UntilClose => Ok(input.take(usize::MAX)),
        }
    }

    /// Passes over a gap. Returns false if it may reach past the content that is known to follow.
    pub fn pass(&mut self, len: Option<u64>) -> bool {
        match (self, len) {
            (Self::UntilClose, _) => true,
            (Self::Exact(remaining) | Self::Chunked(Chunked::Data(remaining)), Some(len)) => {
                remaining.checked_sub(len).map(|rest| *remaining = rest).is_some()
            }
            _ => false,
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Exact(0) | Self::Chunked(Chunked::Done))
    }
}

impl Chunked {
    fn read<'a>(&mut self, input: &mut Input<'a>) -> Result<&'a [u8], Incomplete> {
        while let Some(&byte) = input.bytes.first() {
            *self = match (*self, byte) {
                (Self::Done, _) => break,
                (Self::Data(0), _) => {
                    *self = Self::DataEnd;
                    continue;
                }
                (Self::Data(mut remaining), _) => {
                    let content = input.take_of(&mut remaining);
                    *self = Self::Data(remaining);
                    return Ok(content);
                }
                (Self::Size(Some(size)) | Self::Extension(size), b'\n') => Self::sized(size),
                (Self::Size(Some(size)), b'\r' | b';' | b' ' | b'\t') => Self::Extension(size),
                (Self::Size(size), _) => {
                    Self::Size(Some(append_digit(size, byte).ok_or(Incomplete::Malformed)?))
                }
                (Self::DataEnd | Self::Trailer { .. }, b'\r') => *self,
                (Self::DataEnd, b'\n') => Self::Size(None),
                (Self::DataEnd, _) => return Err(Incomplete::Malformed),
                (Self::Trailer { blank: true }, b'\n') => Self::Done,
                (Self::Trailer { .. }, _) => Self::Trailer { blank: byte == b'\n' },
                (Self::Extension(_), _) => {
                    input.take(memchr(b'\n', input.bytes).unwrap_or(usize::MAX));
                    continue;
                }
                (Self::Searching(Seen::SecondCr(size)), b'\n') => Self::sized(size),
                (Self::Searching(seen), _) => Self::Searching(seen.then(byte)),
            };
            input.take(1);
        }
        Ok(&[])
    }

    fn sized(size: u64) -> Self {
        if size == 0 { Self::Trailer { blank: true } } else { Self::Data(size) }
    }
}

impl Seen {
    fn then(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Digits(Some(size)), b'\r') => Self::SecondCr(size),
            (_, b'\r') => Self::Cr,
            (Self::Cr, b'\n') => Self::Digits(None),
            (Self::Digits(size), _) => {
                append_digit(size, byte).map_or(Self::Nothing, |size| Self::Digits(Some(size)))
            }
            _ => Self::Nothing,
        }
    }
}

fn append_digit(size: Option<u64>, byte: u8) -> Option<u64> {
    let digit = char::from(byte).to_digit(16)?;
    Some(size.unwrap_or(0).checked_mul(16)? | u64::from(digit))
}
