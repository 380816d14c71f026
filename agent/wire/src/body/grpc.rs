//! The messages of gRPC, gRPC-Web and Connect's streams: each is a byte of flags, a length and the payload.

use memchr::{memchr, memmem};
use overhear_model::http::{Headers, Incomplete, Part};
use overhear_model::memory::Buffer;

use super::inflate::{Algorithm, Inflater};
use super::partial::Partial;
use crate::context::take;
use crate::exchange::Output;

const PREFIX: usize = 5;

const COMPRESSED: u8 = 0x01;
/// Connect's last message, a JSON object.
const END_OF_STREAM: u8 = 0x02;
/// gRPC-Web's last message, written as HTTP/1 headers.
const TRAILERS: u8 = 0x80;

#[derive(Default)]
pub struct Messages {
    prefix: [u8; PREFIX],
    filled: usize,
    /// Bytes still to come of the message whose prefix has been read.
    remaining: usize,
    message: Partial,
    has_begun: bool,
}

/// Whether a head announces such messages. gRPC-Web in base64 is not read.
pub fn is_labelled(headers: Headers) -> bool {
    headers.get("content-type").is_some_and(|media| {
        (media.starts_with("application/grpc") && !media.starts_with("application/grpc-web-text"))
            || media.starts_with("application/connect+")
    })
}

impl Messages {
    /// Fails if the next message cannot be found.
    pub fn data(&mut self, mut bytes: &[u8], out: &mut Output) -> Result<(), Incomplete> {
        while !bytes.is_empty() && out.is_read() {
            self.has_begun = true;
            if self.remaining == 0 && !self.read_prefix(&mut bytes, out)? {
                break;
            }
            let piece = take(&mut bytes, self.remaining);
            self.remaining -= piece.len();
            if self.remaining > 0 {
                self.message.push(piece, out);
                continue;
            }
            self.message.complete(piece, out, |payload, out| {
                if let Err(cause) = dispatch(self.prefix[0], payload, out) {
                    out.lost(cause);
                }
            });
        }
        Ok(())
    }

    /// Passes over a gap that lies within one message. Nothing marks a message's start, so any other is final.
    pub fn pass(&mut self, len: Option<u64>) -> bool {
        let len = len.and_then(|len| usize::try_from(len).ok());
        let Some(remaining) = len.and_then(|len| self.remaining.checked_sub(len)) else { return false };
        self.remaining = remaining;
        if remaining > 0 {
            self.message.spoil()
        } else {
            self.message.reset()
        }
        true
    }

    pub fn end(&mut self, out: &mut Output) {
        if self.remaining > 0 || self.filled > 0 {
            self.message.refuse(Incomplete::Malformed, out);
        }
    }

    /// Whether it has had a message, and is inside none.
    pub fn is_between(&self) -> bool {
        self.has_begun && self.remaining == 0 && self.filled == 0
    }

    /// Returns whether the prefix is whole.
    fn read_prefix(&mut self, bytes: &mut &[u8], out: &mut Output) -> Result<bool, Incomplete> {
        let piece = take(bytes, PREFIX - self.filled);
        self.prefix[self.filled..][..piece.len()].copy_from_slice(piece);
        self.filled += piece.len();
        if self.filled < PREFIX {
            return Ok(false);
        }
        self.filled = 0;
        let [flags, len @ ..] = self.prefix;
        if flags & !(COMPRESSED | END_OF_STREAM | TRAILERS) != 0 {
            return Err(Incomplete::Malformed);
        }
        self.remaining = u32::from_be_bytes(len) as usize;
        if self.remaining > out.message_limit() {
            self.message.refuse(Incomplete::MessageLimit, out);
        }
        Ok(true)
    }
}

fn dispatch(flags: u8, payload: &[u8], out: &mut Output) -> Result<(), Incomplete> {
    if flags & COMPRESSED != 0 && !payload.is_empty() {
        return dispatch(flags & !COMPRESSED, &inflate(payload, out)?, out);
    }
    match (flags & !COMPRESSED, out.part()) {
        (0, _) => out.message(None, false, payload),
        (END_OF_STREAM, Part::Response) => {
            out.message(Some("end"), memmem::find(payload, b"\"error\"").is_some(), payload);
        }
        (TRAILERS, Part::Response) => {
            let fields: Vec<_> = payload.split(|&byte| byte == b'\n').filter_map(field).take(64).collect();
            out.trailers(Headers(&fields));
        }
        _ => return Err(Incomplete::Malformed),
    }
    Ok(())
}

fn field(line: &[u8]) -> Option<(&str, &[u8])> {
    let (name, rest) = line.split_at(memchr(b':', line)?);
    Some((str::from_utf8(name).ok()?, rest.get(1..)?.trim_ascii()))
}

/// The payload's first bytes name its algorithm, since `grpc-encoding` may be among the headers that were lost.
fn inflate(payload: &[u8], out: &mut Output) -> Result<Buffer, Incomplete> {
    let algorithm = match payload {
        [0x1f, 0x8b, ..] => Algorithm::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Algorithm::Zstd,
        _ => Algorithm::Zlib,
    };
    let mut message = Buffer::default();
    let mut inflater = Inflater::new(algorithm)?;
    inflater.data(payload, out, &mut |piece, out| {
        if message.len() + piece.len() > out.message_limit() {
            return Err(Incomplete::MessageLimit);
        }
        message.extend(piece, out.budget())
    })?;
    // The zstd decoder does not say where a frame ends.
    if inflater.has_ended() || algorithm == Algorithm::Zstd {
        Ok(message)
    } else {
        Err(Incomplete::Malformed)
    }
}
