//! Bytes put aside to be read later, each piece with the time at which it was seen.

use overhear_model::http::Incomplete;
use overhear_model::memory::{Budget, Buffer};
use overhear_model::time::Time;

/// A time and a length.
const PREFIX: usize = 8 + 2;

#[derive(Default)]
pub struct Backlog {
    buffer: Buffer,
}

impl Backlog {
    /// Adds all of `bytes` or none.
    pub fn push(&mut self, time: Time, bytes: &[u8], budget: &Budget) -> Result<(), Incomplete> {
        let mut record = Vec::with_capacity(PREFIX + bytes.len());
        for piece in bytes.chunks(u16::MAX.into()) {
            record.extend(time.0.to_le_bytes());
            record.extend((piece.len() as u16).to_le_bytes());
            record.extend(piece);
        }
        self.buffer.extend(&record, budget)
    }

    pub fn pieces(&self) -> impl Iterator<Item = (Time, &[u8])> {
        let mut rest = &*self.buffer;
        std::iter::from_fn(move || {
            let (time, tail) = rest.split_first_chunk()?;
            let (len, tail) = tail.split_first_chunk()?;
            let (piece, tail) = tail.split_at_checked(u16::from_le_bytes(*len).into())?;
            rest = tail;
            Some((Time(u64::from_le_bytes(*time)), piece))
        })
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        self.buffer.len()
    }
}
