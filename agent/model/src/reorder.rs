//! Puts the segments of one direction of a stream back in order, for any source.

use std::collections::BTreeMap;

use crate::memory::{allocation, tree_entry};
use crate::time::Time;

/// Yields each byte of a stream once and in order, or else states it as a gap.
///
/// It waits for a hole until told to give up: when to do so is the caller's policy.
#[derive(Default)]
pub struct Reorder {
    position: u64,
    clock: Time,
    /// By offset. Disjoint, and all after `position`.
    held: BTreeMap<u64, Held>,
    buffered: usize,
}

/// What a [`Reorder`] yields. Each piece starts where the last ended, and times never go back.
///
/// No `Debug`: the bytes hold credentials.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Data { offset: u64, time: Time, bytes: &'a [u8] },
    Gap { offset: u64, time: Time, len: u64 },
}

impl Reorder {
    /// A stream whose first byte is at `offset`. The default starts at zero.
    pub fn starting_at(offset: u64) -> Self {
        Self { position: offset, ..Self::default() }
    }

    /// Adds a segment. One that is next in line is yielded without a copy.
    ///
    /// Bytes that waited for it take its time, since their receiver could not read them sooner.
    pub fn push(&mut self, offset: u64, time: Time, bytes: &[u8], mut out: impl FnMut(Piece<'_>)) {
        if offset.checked_add(bytes.len() as u64).is_none() {
            return;
        }
        if offset > self.position {
            return self.hold(offset, time, bytes);
        }
        self.advance(offset, time, bytes, &mut out);
        self.release(&mut out);
    }

    /// Stops waiting for anything before `offset`, as when the receiver has acknowledged that much.
    ///
    /// Held bytes keep their own times; `time` is for a gap that no held bytes follow.
    /// Mind that TCP acknowledges a FIN as if it were one more byte.
    pub fn give_up_before(&mut self, offset: u64, time: Time, mut out: impl FnMut(Piece<'_>)) {
        while self.position < offset {
            let (end, time) = match self.held.first_key_value() {
                Some((&start, held)) => (start.min(offset), held.time),
                None => (offset, time),
            };
            self.clock = self.clock.max(time);
            out(Piece::Gap { offset: self.position, time: self.clock, len: end - self.position });
            self.position = end;
            self.release(&mut out);
        }
    }

    /// Stops waiting for every hole, as when time has passed, memory is short or the stream is over.
    pub fn give_up(&mut self, out: impl FnMut(Piece<'_>)) {
        if let Some((&last, _)) = self.held.last_key_value() {
            self.give_up_before(last, self.clock, out);
        }
    }

    /// The offset of the next byte to be yielded.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// When the bytes behind the first hole arrived. `None` if nothing is held.
    pub fn waiting_since(&self) -> Option<Time> {
        self.held.first_key_value().map(|(_, held)| held.time)
    }

    /// The memory in use, in bytes, with bookkeeping. Zero if nothing is held.
    pub fn buffered(&self) -> usize {
        self.buffered
    }

    /// Yields the new part of a segment that starts at or before `position`.
    fn advance(&mut self, offset: u64, time: Time, bytes: &[u8], out: &mut impl FnMut(Piece<'_>)) {
        debug_assert!(offset <= self.position);
        let bytes = after(bytes, self.position - offset);
        if !bytes.is_empty() {
            self.clock = self.clock.max(time);
            out(Piece::Data { offset: self.position, time: self.clock, bytes });
            self.position += bytes.len() as u64;
        }
    }

    fn release(&mut self, out: &mut impl FnMut(Piece<'_>)) {
        while let Some(entry) = self.held.first_entry().filter(|entry| *entry.key() <= self.position) {
            let (offset, held) = entry.remove_entry();
            self.buffered -= held.cost();
            self.advance(offset, held.time, &held.bytes, out);
            if self.held.is_empty() {
                debug_assert_eq!(self.buffered, 0);
                // An emptied map keeps its root node.
                self.held = BTreeMap::new();
            }
        }
    }

    /// Keeps the parts that are not held yet, so that duplicates cost no memory.
    fn hold(&mut self, mut offset: u64, time: Time, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let before = self.held.range(..=offset).next_back();
            let covered = before.map_or(0, |(start, held)| start + held.bytes.len() as u64);
            let step = if covered > offset {
                covered - offset
            } else {
                let room = self.held.range(offset..).next().map_or(u64::MAX, |(start, _)| start - offset);
                let len = bytes.len() - after(bytes, room).len();
                let held = Held { time, bytes: bytes[..len].into() };
                self.buffered += held.cost();
                self.held.insert(offset, held);
                len as u64
            };
            offset += step;
            bytes = after(bytes, step);
        }
    }
}

struct Held {
    time: Time,
    bytes: Box<[u8]>,
}

impl Held {
    fn cost(&self) -> usize {
        tree_entry::<u64, Self>() + allocation(self.bytes.len())
    }
}

/// All but the first `count` bytes.
fn after(bytes: &[u8], count: u64) -> &[u8] {
    usize::try_from(count).ok().and_then(|count| bytes.get(count..)).unwrap_or_default()
}

#[cfg(test)]
mod tests;
