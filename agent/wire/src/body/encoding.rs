//! Content encodings: which one a body has, and when to undo it.
//!
//! A decompressor takes tens of kilobytes, far more than most compressed streams have bytes. So
//! when memory is tight, a response's bytes are kept instead, with their times, and read at its end.

use std::mem;

use overhear_model::http::{Incomplete, Part};

use super::inflate::{Algorithm, Consumer, Inflater};
use crate::backlog::Backlog;
use crate::exchange::{Fields, Output, tokens};

/// Enough bytes to recognise a format.
const MAGIC: usize = 4;

/// Past this, keeping the bytes costs more than a decompressor.
const MAX_DEFERRED: usize = 48 << 10;

pub struct Decoder {
    label: Label,
    state: State,
}

#[derive(Clone, Copy)]
enum Label {
    Deflate,
    Brotli,
    /// One with a magic number, or a name that clients ignore, such as `utf-8`.
    Other,
    /// Several, one on top of the other.
    Stacked,
    /// The header may be among those that could not be decoded.
    Unseen,
}

enum State {
    Waiting { backlog: Backlog, len: usize },
    Identity,
    Running(Inflater),
}

impl Decoder {
    /// `None` if the body is known not to be encoded.
    pub fn new(fields: Fields) -> Option<Box<Self>> {
        let is = |coding: &[u8], name: &str| coding.eq_ignore_ascii_case(name.as_bytes());
        let mut codings = tokens(fields.headers, "content-encoding")
            .chain(tokens(fields.headers, "transfer-encoding"))
            .filter(|coding| !is(coding, "identity") && !is(coding, "chunked"));
        let label = match (codings.next(), codings.next()) {
            (None, _) if fields.partial => Label::Unseen,
            (None, _) => return None,
            (Some(coding), None) if is(coding, "deflate") => Label::Deflate,
            (Some(coding), None) if is(coding, "br") => Label::Brotli,
            (Some(_), None) => Label::Other,
            (Some(_), Some(_)) => Label::Stacked,
        };
        Some(Box::new(Self { label, state: State::Waiting { backlog: Backlog::default(), len: 0 } }))
    }

    pub fn data(&mut self, bytes: &[u8], out: &mut Output, consume: &mut Consumer) -> Result<(), Incomplete> {
        match &mut self.state {
            State::Identity => consume(bytes, out),
            State::Running(inflater) => inflater.data(bytes, out, consume),
            State::Waiting { backlog, len } => {
                *len += bytes.len();
                let defer = out.part() == Part::Response
                    && out.budget().is_tight()
                    && backlog.size() + bytes.len() <= MAX_DEFERRED;
                if (*len < MAGIC || defer) && backlog.push(out.cx.time, bytes, out.budget()).is_ok() {
                    return Ok(());
                }
                self.start(bytes, out, consume)?;
                self.data(bytes, out, consume)
            }
        }
    }

    /// Reads the bytes that were put aside.
    pub fn flush(&mut self, out: &mut Output, consume: &mut Consumer) -> Result<(), Incomplete> {
        match self.state {
            State::Waiting { len: 1.., .. } => self.start(&[], out, consume),
            _ => Ok(()),
        }
    }

    pub fn is_identity(&self) -> bool {
        matches!(self.state, State::Identity)
    }

    /// Picks the algorithm by the backlog and the bytes that come `next`, and reads the backlog.
    fn start(&mut self, next: &[u8], out: &mut Output, consume: &mut Consumer) -> Result<(), Incomplete> {
        let State::Waiting { backlog, .. } = mem::replace(&mut self.state, State::Identity) else {
            return Ok(());
        };
        let bytes = backlog.pieces().flat_map(|(_, piece)| piece).chain(next);
        let magic: Vec<u8> = bytes.take(MAGIC).copied().collect();
        if let Some(algorithm) = self.label.algorithm(&magic)? {
            self.state = State::Running(Inflater::new(algorithm)?);
        }
        backlog.pieces().try_for_each(|(time, piece)| out.at(time, |out| self.data(piece, out, consume)))
    }
}

impl Label {
    fn algorithm(self, magic: &[u8]) -> Result<Option<Algorithm>, Incomplete> {
        let is_zlib =
            |cmf: u8, flags: u8| cmf & 0x8f == 8 && u16::from_be_bytes([cmf, flags]).is_multiple_of(31);
        let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        Ok(Some(match (self, magic) {
            (Self::Stacked, _) => return Err(Incomplete::Malformed),
            (Self::Brotli, _) => Algorithm::Brotli,
            (_, [0x1f, 0x8b, ..]) => Algorithm::Gzip,
            (_, [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]) => Algorithm::Zstd,
            (Self::Deflate | Self::Unseen, &[cmf, flags, ..]) if is_zlib(cmf, flags) => Algorithm::Zlib,
            (Self::Deflate, _) => Algorithm::Deflate,
            (Self::Other, _) | (Self::Unseen, [0, 0, ..] | [0xef, 0xbb, 0xbf, ..]) => return Ok(None),
            (Self::Unseen, _) if magic.iter().all(is_text) => return Ok(None),
            // Brotli has no magic number.
            (Self::Unseen, _) => Algorithm::Brotli,
        }))
    }
}
