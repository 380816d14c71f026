//! The AWS event stream: binary messages, each with typed headers and two checksums.

use overhear_model::http::Incomplete;

use super::partial::Partial;
use crate::context::take;
use crate::exchange::Output;

/// The total length, the headers' length, and a checksum of the two.
pub const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;

#[derive(Default)]
pub struct Events {
    prelude: [u8; PRELUDE],
    filled: usize,
    /// Bytes still to come of the message whose prelude has been read.
    remaining: usize,
    message: Partial,
    /// Looking for a prelude, after a loss that has been reported.
    searching: bool,
}

impl Events {
    pub fn data(&mut self, mut bytes: &[u8], out: &mut Output) {
        while !bytes.is_empty() {
            if self.remaining == 0 {
                self.read_prelude(&mut bytes, out);
                continue;
            }
            let piece = take(&mut bytes, self.remaining);
            self.remaining -= piece.len();
            if self.remaining > 0 {
                self.message.push(piece, out);
            } else {
                self.message.complete(piece, out, |message, out| {
                    if dispatch(&self.prelude, message, out).is_none() {
                        out.lost(Incomplete::Malformed);
                    }
                });
            }
        }
    }

    pub fn gap(&mut self) {
        *self = Self { searching: true, ..Self::default() };
    }

    pub fn end(&mut self, out: &mut Output) {
        if self.remaining > 0 || (self.filled > 0 && !self.searching) {
            self.message.refuse(Incomplete::Malformed, out);
        }
    }

    fn read_prelude(&mut self, bytes: &mut &[u8], out: &mut Output) {
        let piece = take(bytes, PRELUDE - self.filled);
        self.prelude[self.filled..][..piece.len()].copy_from_slice(piece);
        self.filled += piece.len();
        if self.filled < PRELUDE {
            return;
        }
        if let Some((total, _)) = lengths(&self.prelude) {
            self.filled = 0;
            self.remaining = total - PRELUDE;
            self.searching = false;
            if self.remaining > out.message_limit() {
                self.message.refuse(Incomplete::MessageLimit, out);
            }
            return;
        }
        if !self.searching {
            out.lost(Incomplete::Malformed);
            self.searching = true;
        }
        self.prelude.copy_within(1.., 0);
        self.filled -= 1;
    }
}

/// The lengths of a message and of its headers, if this is a prelude.
pub fn lengths(prelude: &[u8; PRELUDE]) -> Option<(usize, usize)> {
    let ([total, headers, checksum], _) = prelude.as_chunks() else { return None };
    let [total, headers] = [total, headers].map(|word| u32::from_be_bytes(*word) as usize);
    // The format allows 24 MiB. Testing that first spares a search most checksums.
    let valid = total < 1 << 28
        && headers <= total.checked_sub(PRELUDE + CHECKSUM)?
        && crc32fast::hash(&prelude[..8]) == u32::from_be_bytes(*checksum);
    valid.then_some((total, headers))
}

/// Yields the message, unless it is malformed.
fn dispatch(prelude: &[u8; PRELUDE], rest: &[u8], out: &mut Output) -> Option<()> {
    let (rest, checksum) = rest.split_last_chunk()?;
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(prelude);
    hasher.update(rest);
    if hasher.finalize() != u32::from_be_bytes(*checksum) {
        return None;
    }
    let (mut headers, payload) = rest.split_at_checked(lengths(prelude)?.1)?;
    let (mut name, mut failed) = (None, false);
    while !headers.is_empty() {
        match header(&mut headers)? {
            (b":event-type" | b":exception-type" | b":error-code", value) => {
                name = str::from_utf8(value).ok()
            }
            (b":message-type", value) => failed = value != b"event",
            _ => {}
        }
    }
    out.message(name, failed, payload);
    Some(())
}

fn header<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let len = *bytes.split_off_first()?;
    let name = bytes.split_off(..usize::from(len))?;
    let len = match bytes.split_off_first()? {
        0 | 1 => 0,
        2 => 1,
        3 => 2,
        4 => 4,
        5 | 8 => 8,
        6 | 7 => u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?).into(),
        9 => 16,
        _ => return None,
    };
    Some((name, bytes.split_off(..len)?))
}
