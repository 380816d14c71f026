//! The decompressors behind one interface, each with its memory charged to the budget.

use std::mem;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, SliceWrapper, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use overhear_model::http::Incomplete;
use overhear_model::memory::Charge;

use super::zstd::Zstd;
use crate::context::take;
use crate::exchange::Output;

/// Output comes in pieces of this size, so a bomb meets a limit before it takes memory.
const PIECE: usize = 32 << 10;

/// Roughly what a decompressor takes besides a window that grows.
const DEFLATE_SIZE: usize = 48 << 10;
const BROTLI_SIZE: usize = 32 << 10;
const ZSTD_SIZE: usize = 96 << 10;

/// Takes decompressed bytes. An error stops the decompressor.
pub type Consumer<'a> = dyn FnMut(&[u8], &mut Output) -> Result<(), Incomplete> + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Gzip,
    Zlib,
    Deflate,
    Brotli,
    Zstd,
}

pub struct Inflater {
    algorithm: Algorithm,
    state: State,
    /// Bytes in and out so far.
    traffic: usize,
    charge: Charge,
}

enum State {
    Deflate(Decompress),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
    Zstd(Box<Zstd>),
    /// The stream was closed.
    Ended,
}

impl Inflater {
    pub fn new(algorithm: Algorithm) -> Result<Self, Incomplete> {
        Ok(Self { algorithm, state: State::new(algorithm)?, traffic: 0, charge: Charge::default() })
    }

    /// Decompresses as much as `bytes` allow, so a stream that is only flushed loses nothing.
    pub fn data(&mut self, bytes: &[u8], out: &mut Output, consume: &mut Consumer) -> Result<(), Incomplete> {
        let mut scratch = mem::take(&mut out.cx.shared.scratch);
        scratch.resize(PIECE, 0);
        let result = self.pump(bytes, &mut scratch, out, consume);
        out.cx.shared.scratch = scratch;
        result
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    fn pump(
        &mut self,
        mut bytes: &[u8],
        scratch: &mut [u8],
        out: &mut Output,
        consume: &mut Consumer,
    ) -> Result<(), Incomplete> {
        while out.is_read() {
            if self.has_ended() {
                // A gzip body may have several members. Clients ignore anything else that follows.
                if self.algorithm != Algorithm::Gzip || bytes.first() != Some(&0x1f) {
                    break;
                }
                self.state = State::new(self.algorithm)?;
            }
            let (read, written, result) = self.state.step(bytes, scratch);
            take(&mut bytes, read);
            self.traffic = self.traffic.saturating_add(read + written);
            consume(&scratch[..written], out)?;
            result?;
            self.charge.set(self.state.size(self.traffic), out.budget())?;
            if written < scratch.len() && bytes.is_empty() {
                break;
            }
            if read + written == 0 && !self.has_ended() {
                return Err(Incomplete::Malformed);
            }
        }
        Ok(())
    }
}

impl State {
    fn new(algorithm: Algorithm) -> Result<Self, Incomplete> {
        let alloc = StandardAlloc::default();
        Ok(match algorithm {
            Algorithm::Gzip => Self::Deflate(Decompress::new_gzip(15)),
            Algorithm::Zlib => Self::Deflate(Decompress::new(true)),
            Algorithm::Deflate => Self::Deflate(Decompress::new(false)),
            // Strict means windows of at most 16 MiB. Zstandard's decoder allows 128 MiB.
            Algorithm::Brotli => Self::Brotli(Box::new(BrotliState::new_strict(alloc, alloc, alloc))),
            Algorithm::Zstd => Self::Zstd(Box::new(Zstd::new())),
        })
    }

    /// Returns how many bytes were read and written, even before an error.
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> (usize, usize, Result<(), Incomplete>) {
        let (read, written, ended) = match self {
            Self::Deflate(stream) => {
                let before = (stream.total_in(), stream.total_out());
                let status = stream.decompress(input, output, FlushDecompress::None);
                let ended = status.map(|status| status == Status::StreamEnd).or(Err(Incomplete::Malformed));
                ((stream.total_in() - before.0) as usize, (stream.total_out() - before.1) as usize, ended)
            }
            Self::Brotli(state) => {
                let (mut read, mut written) = (0, 0);
                let (mut unread, mut room) = (input.len(), output.len());
                let status = BrotliDecompressStream(
                    &mut unread,
                    &mut read,
                    input,
                    &mut room,
                    &mut written,
                    output,
                    &mut 0,
                    state,
                );
                let ended = match status {
                    BrotliResult::ResultFailure => Err(Incomplete::Malformed),
                    status => Ok(matches!(status, BrotliResult::ResultSuccess)),
                };
                (read, written, ended)
            }
            Self::Zstd(stream) => {
                let mut unread = input;
                let written = stream.step(&mut unread, output);
                (input.len() - unread.len(), written.unwrap_or(0), written.map(|_| false))
            }
            Self::Ended => (0, 0, Ok(true)),
        };
        if ended == Ok(true) {
            *self = Self::Ended;
        }
        (read, written, ended.map(drop))
    }

    fn size(&self, traffic: usize) -> usize {
        match self {
            Self::Deflate(_) => DEFLATE_SIZE,
            Self::Brotli(state) => {
                let trees = [&state.literal_hgroup, &state.insert_copy_hgroup, &state.distance_hgroup];
                let trees: usize = trees.iter().map(|group| size_of_val(group.codes.slice())).sum();
                BROTLI_SIZE + trees + state.ringbuffer.slice().len()
            }
            // The whole window is reserved at once, but only the pages written to take memory.
            Self::Zstd(stream) => stream.size().min(ZSTD_SIZE.saturating_add(traffic)),
            Self::Ended => 0,
        }
    }
}
