//! Zstandard for bytes that come in pieces. The decoder itself takes only whole headers and blocks.

use overhear_model::http::Incomplete;
use structured_zstd::decoding::errors::{FrameDecoderError, FrameHeaderError, ReadFrameHeaderError};
use structured_zstd::decoding::{ContentChecksum, FrameDecoder};

use crate::context::take;

/// The longest header that a frame can have.
const MAX_HEADER: usize = 18;

pub struct Zstd {
    decoder: FrameDecoder,
    phase: Phase,
    /// The start of a header or block whose rest is yet to come.
    pending: Vec<u8>,
}

enum Phase {
    Header,
    Blocks,
    /// In a skippable frame, with so many bytes left.
    Skipping(usize),
}

impl Zstd {
    pub fn new() -> Self {
        let mut decoder = FrameDecoder::new();
        decoder.set_content_checksum(ContentChecksum::Verify);
        Self { decoder, phase: Phase::Header, pending: Vec::new() }
    }

    /// Takes some of `input`, and returns how many bytes it wrote.
    pub fn step(&mut self, input: &mut &[u8], output: &mut [u8]) -> Result<usize, Incomplete> {
        match self.phase {
            Phase::Header => self.header(input).map(|()| 0),
            Phase::Blocks => self.block(input, output),
            Phase::Skipping(left) => {
                let left = left - take(input, left.min(input.len())).len();
                self.phase = if left == 0 { Phase::Header } else { Phase::Skipping(left) };
                Ok(0)
            }
        }
    }

    /// The memory that it has reserved.
    pub fn size(&self) -> usize {
        self.decoder.workspace_size() + self.pending.capacity()
    }

    fn header(&mut self, input: &mut &[u8]) -> Result<(), Incomplete> {
        use ReadFrameHeaderError::{BadMagicNumber, InvalidFrameDescriptor, SkipFrame};
        let offered = input.len().min(MAX_HEADER);
        self.pending.extend(&input[..offered]);
        let mut unread = &self.pending[..];
        self.phase = match self.decoder.reset(&mut unread) {
            Ok(()) => Phase::Blocks,
            Err(FrameDecoderError::ReadFrameHeaderError(error)) => match error {
                SkipFrame { length: 0, .. } => Phase::Header,
                SkipFrame { length, .. } => Phase::Skipping(length as usize),
                BadMagicNumber(_) | InvalidFrameDescriptor(_) => return Err(Incomplete::Malformed),
                _ if self.pending.len() >= MAX_HEADER => return Err(Incomplete::Malformed),
                // The header is not whole yet.
                _ => {
                    take(input, offered);
                    return Ok(());
                }
            },
            Err(error) => return Err(cause(error)),
        };
        take(input, offered.saturating_sub(unread.len()));
        self.pending.clear();
        Ok(())
    }

    fn block(&mut self, input: &mut &[u8], output: &mut [u8]) -> Result<usize, Incomplete> {
        // First for the block's header, and then for what that announces.
        for _ in 0..2 {
            let missing = self.decoder.input_needed(&self.pending).saturating_sub(self.pending.len());
            self.pending.extend(take(input, missing.min(input.len())));
        }
        let (read, written) = self.decoder.decode_from_to(&self.pending, output).map_err(cause)?;
        self.pending.drain(..read.min(self.pending.len()));
        if self.decoder.is_finished() && self.decoder.can_collect() == 0 {
            self.phase = Phase::Header;
        }
        Ok(written)
    }
}

fn cause(error: FrameDecoderError) -> Incomplete {
    use FrameDecoderError as Error;
    match error {
        Error::WindowSizeTooBig { .. }
        | Error::FrameHeaderError(FrameHeaderError::WindowTooBig { .. })
        | Error::FailedToInitialize(FrameHeaderError::WindowTooBig { .. }) => Incomplete::MemoryLimit,
        _ => Incomplete::Malformed,
    }
}
