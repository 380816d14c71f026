//! The two arrays that user space shares with the kernel programs through a mapping.

use std::io;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use memmap2::{MmapOptions, MmapRaw};
use overhear_ebpf_common::{SkipSlot, Tally};
use overhear_model::chunk::{Direction, Skip};

pub struct Counters(Words);

impl Counters {
    pub fn new(map: BorrowedFd<'_>) -> io::Result<Self> {
        Words::new(map, Tally::COUNT * 8).map(Self)
    }

    pub fn add(&self, tally: Tally, amount: u64) {
        self.0.all()[tally as usize].fetch_add(amount, Relaxed);
    }

    /// For the entries that are flags.
    pub fn set(&self, flag: Tally, on: bool) {
        self.0.all()[flag as usize].store(on.into(), SeqCst);
    }

    /// Returns it and sets it to zero.
    pub fn take(&self, tally: Tally) -> u64 {
        self.0.all()[tally as usize].swap(0, Relaxed)
    }
}

pub struct Skips(Words);

impl Skips {
    /// The places of a slot's fields among its words.
    const UNTIL: usize = offset_of!(SkipSlot, until) / 8;
    const UNTIL_REPLY: usize = offset_of!(SkipSlot, until_reply) / 8;
    const IDLE: usize = offset_of!(SkipSlot, idle) / 8;

    pub fn new(map: BorrowedFd<'_>) -> io::Result<Self> {
        Words::new(map, SkipSlot::COUNT * size_of::<SkipSlot>()).map(Self)
    }

    pub fn set(&self, stream: u64, skip: Skip) {
        let slot = self.slot(stream);
        if slot[0].load(Relaxed) != stream {
            // The id is the first word, so it is cleared first and set last.
            slot.iter().for_each(|word| word.store(0, SeqCst));
            slot[0].store(stream, SeqCst);
        }
        let set = |direction: Direction, until, until_reply| {
            slot[Self::UNTIL + direction as usize].store(until, SeqCst);
            slot[Self::UNTIL_REPLY + direction as usize].store(until_reply, SeqCst);
        };
        match skip {
            Skip::Until { direction, offset } => set(direction, offset, 0),
            Skip::UntilReply { direction, other_offset } => set(direction, 0, other_offset.saturating_add(1)),
            Skip::WhileIdle => slot[Self::IDLE].store(1, SeqCst),
            Skip::Connection => {
                Direction::BOTH.into_iter().for_each(|direction| set(direction, u64::MAX, 0));
                slot[Self::IDLE].store(0, SeqCst);
            }
        }
    }

    /// Ends a `Skip::WhileIdle`.
    pub fn resume(&self, stream: u64) {
        let slot = self.slot(stream);
        if slot[0].load(Relaxed) == stream {
            slot[Self::IDLE].store(0, SeqCst);
        }
    }

    fn slot(&self, stream: u64) -> &[AtomicU64] {
        const LEN: usize = size_of::<SkipSlot>() / 8;
        &self.0.all()[SkipSlot::index(stream) * LEN..][..LEN]
    }
}

struct Words(MmapRaw);

impl Words {
    fn new(map: BorrowedFd<'_>, len: usize) -> io::Result<Self> {
        MmapOptions::new().len(len).map_raw(&map).map(Self)
    }

    fn all(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and that long, and this side accesses it only atomically.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}
