//! overhear's own counters. Each stage adds to them, and `export` and `view` report them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Shared through an `Arc`.
#[derive(Debug, Default)]
pub struct Health {
    /// Bytes that reached `wire`.
    pub bytes_observed: Counter,
    pub connections: Counter,
    /// The ring buffer was full.
    pub ring_bytes_lost: Counter,
    pub ring_events_lost: Counter,
    /// The program's memory could not be read.
    pub unreadable_bytes_lost: Counter,
    /// A kernel table was full.
    pub table_events_lost: Counter,
    /// The kernel dropped them before the tap read them.
    pub packets_dropped: Counter,
    /// Holes that reassembly gave up on.
    pub tcp_bytes_lost: Counter,
    /// Connections that began before their probe.
    pub late_attaches: Counter,
    /// Connections refused or dropped at the connection or memory limit.
    pub connections_dropped: Counter,
    /// Messages that could not be followed: malformed, past a limit, or begun in a gap.
    pub messages_skipped: Counter,
    /// Calls left out because their process could not be looked up, and so may be in a pod that opted out.
    pub calls_unidentified: Counter,
    /// Runs closed early because memory was short.
    pub runs_evicted: Counter,
    /// Processes whose TLS library got probes, or whose plaintext was read.
    pub processes_observed: Counter,
    /// Processes that made TLS connections that no probe can read.
    pub processes_unobservable: Counter,
}

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
