//! Splits one direction into messages that state their length, and keeps only the start of each.

use overhear_model::memory::Buffer;
use overhear_model::time::Time;

use super::Fault;
use crate::context::{Context, Input};

/// Only Redis has long headers: an error or a status is a line without a payload.
const MAX_HEADER: usize = 16 << 10;

#[derive(Default)]
pub struct Framer {
    /// What is kept of a message that arrives in pieces. One that arrives whole is not copied.
    buffer: Buffer,
    began: Time,
    /// `None` until the header is whole.
    progress: Option<Progress>,
}

/// What a header says.
#[derive(Clone, Copy)]
pub struct Frame {
    pub header: usize,
    /// Of the payload.
    pub len: u64,
    /// How much of the payload is wanted, at most.
    pub keep: usize,
}

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub header: &'a [u8],
    /// As much as was wanted.
    pub payload: &'a [u8],
    /// Of the whole payload.
    pub len: u64,
    pub began: Time,
}

struct Progress {
    frame: Frame,
    to_keep: usize,
    to_pass: u64,
    /// The source has been asked to skip the rest.
    skipping: bool,
}

impl Framer {
    /// Consumes up to the end of a message, and gives it if that was reached. Then call `next_message`.
    pub fn read<'a, 'b: 'a>(
        &'a mut self,
        input: &mut Input<'b>,
        measure: impl FnOnce(&[u8]) -> Result<Option<Frame>, Fault>,
        cx: &Context,
    ) -> Result<Option<Message<'a>>, Fault> {
        let budget = &cx.shared.database_budget;
        if self.is_between() {
            self.began = cx.time;
        }
        if self.progress.is_none() {
            self.progress = self.read_header(input.bytes, measure)?;
        }
        let Some(progress) = &mut self.progress else {
            self.buffer.extend(input.take(usize::MAX), budget)?;
            return Ok(None);
        };
        let kept = input.take(progress.to_keep);
        progress.to_keep -= kept.len();
        input.take_of(&mut progress.to_pass);
        if progress.to_keep > 0 || progress.to_pass > 0 {
            self.buffer.extend(kept, budget)?;
            return Ok(None);
        }
        let (header, payload) = self.buffer.join(kept, budget)?.split_at(progress.frame.header);
        Ok(Some(Message { header, payload, len: progress.frame.len, began: self.began }))
    }

    pub fn next_message(&mut self) {
        self.buffer.clear();
        self.progress = None;
    }

    /// Passes over a gap. Returns false unless it lies within the unwanted part of one message.
    pub fn pass(&mut self, len: Option<u64>) -> bool {
        let Some(Progress { to_keep: 0, to_pass, .. }) = &mut self.progress else { return false };
        len.and_then(|len| to_pass.checked_sub(len)).map(|rest| *to_pass = rest).is_some()
    }

    /// How many unwanted bytes come next, if they are at least `least`. It tells this once for each message.
    pub fn take_unwanted(&mut self, least: u64) -> Option<u64> {
        let progress = self.progress.as_mut()?;
        let is_due = progress.to_keep == 0 && progress.to_pass >= least && !progress.skipping;
        progress.skipping |= is_due;
        is_due.then_some(progress.to_pass)
    }

    pub fn is_between(&self) -> bool {
        self.progress.is_none() && self.buffer.is_empty()
    }

    fn read_header(
        &self,
        next: &[u8],
        measure: impl FnOnce(&[u8]) -> Result<Option<Frame>, Fault>,
    ) -> Result<Option<Progress>, Fault> {
        let next = next.get(..MAX_HEADER - self.buffer.len()).unwrap_or(next);
        let joined;
        let start = if self.buffer.is_empty() {
            next
        } else {
            joined = [&self.buffer, next].concat();
            &joined
        };
        let Some(frame) = measure(start)? else {
            return if start.len() < MAX_HEADER { Ok(None) } else { Err(Fault::Malformed) };
        };
        debug_assert!((self.buffer.len() + 1..=start.len()).contains(&frame.header));
        let keep = frame.len.min(frame.keep as u64);
        let to_keep = frame.header + keep as usize - self.buffer.len();
        Ok(Some(Progress { frame, to_keep, to_pass: frame.len - keep, skipping: false }))
    }
}
