//! Reads a BPF ring buffer through its descriptor alone. aya's reader needs `bpf()`, and so privileges.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use memmap2::{MmapOptions, MmapRaw};
use nix::unistd::{SysconfVar, sysconf};

const HEADER: usize = 8;
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

pub struct Ring {
    descriptor: OwnedFd,
    consumer: MmapRaw,
    /// The producer's page, then the data twice over, so that no entry wraps.
    producer: MmapRaw,
    page: usize,
    size: usize,
}

impl Ring {
    pub fn new(descriptor: OwnedFd, size: usize) -> io::Result<Self> {
        let page = sysconf(SysconfVar::PAGE_SIZE)?.ok_or(io::ErrorKind::Unsupported)? as usize;
        let consumer = MmapOptions::new().len(page).map_raw(&descriptor)?;
        let producer =
            MmapOptions::new().offset(page as u64).len(page + 2 * size).map_raw_read_only(&descriptor)?;
        Ok(Self { descriptor, consumer, producer, page, size })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn page_size(&self) -> usize {
        self.page
    }

    /// The position of the next entry to be read.
    pub fn start(&self) -> usize {
        self.positions().0.load(Acquire)
    }

    /// The position after the last entry, which may still be being written.
    pub fn end(&self) -> usize {
        self.positions().1.load(Acquire)
    }

    pub fn is_empty(&self) -> bool {
        self.start() == self.end()
    }

    /// Hands over the entries that were there when it began.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        self.read_while(self.end(), |entry| {
            take(entry);
            true
        });
    }

    /// Offers the entries before the position `end`, until `take` returns false and so leaves one in the ring.
    ///
    /// Returns false if it had to stop at an entry that is still being written.
    pub fn read_while(&mut self, end: usize, mut take: impl FnMut(&[u8]) -> bool) -> bool {
        let end = end.min(self.end());
        let mut position = self.start();
        while position < end {
            let entry = self.producer.as_ptr().wrapping_add(self.page + (position & (self.size - 1)));
            // SAFETY: an aligned header stands at each position below the producer's.
            let header = unsafe { &*entry.cast::<AtomicU32>() }.load(Acquire);
            if header & BUSY != 0 {
                return false;
            }
            let len = (header & !DISCARDED) as usize;
            // SAFETY: the kernel leaves a submitted entry alone until the consumer has passed it.
            if header & DISCARDED == 0 && !take(unsafe { slice::from_raw_parts(entry.add(HEADER), len) }) {
                break;
            }
            position += (HEADER + len).next_multiple_of(8);
            // The kernel must see this before it decides whether to wake us.
            self.positions().0.store(position, SeqCst);
        }
        true
    }

    fn positions(&self) -> (&AtomicUsize, &AtomicUsize) {
        // SAFETY: each mapping starts with a position that is only accessed atomically.
        unsafe {
            (&*self.consumer.as_ptr().cast::<AtomicUsize>(), &*self.producer.as_ptr().cast::<AtomicUsize>())
        }
    }
}

/// Tells how full a ring buffer is, and maps none of its entries.
pub struct Gauge {
    positions: Ring,
    size: usize,
}

impl Gauge {
    pub fn new(descriptor: OwnedFd, size: usize) -> io::Result<Self> {
        Ok(Self { positions: Ring::new(descriptor, 0)?, size })
    }

    pub fn filled_share(&self) -> f32 {
        let start = self.positions.start();
        self.positions.end().saturating_sub(start) as f32 / self.size as f32
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
