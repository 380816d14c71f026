//! What the `ACTIVITY` ring carries: the starts and ends of programs, and failed connections.
//!
//! They have a ring of their own, so that a flood of them takes no room from traffic.

use bytemuck::{Pod, Zeroable};

use crate::Endpoints;

/// The most processes in a lineage.
pub const GENERATIONS: usize = 12;

/// The start of each entry.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ActivityHead {
    /// On the monotonic clock.
    pub time: u64,
    /// How far the `RECORDS` ring was written. The entry belongs after the records that start before this.
    pub position: u64,
    pub kind: u64,
}

impl ActivityHead {
    /// An [`ExecEvent`].
    pub const EXEC: u64 = 1;
    /// An [`ExitEvent`].
    pub const EXIT: u64 = 2;
    /// A [`ConnectEvent`] for an attempt that failed.
    pub const CONNECT_FAILED: u64 = 3;
    /// One for an attempt that succeeded, soon after its process had failed with the same port.
    pub const CONNECTED: u64 = 4;
}

/// A process, as `/proc/PID/stat` shows it to the prober.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Birth {
    pub pid: u32,
    /// The low bits of its start time, in clock ticks since boot.
    pub tick: u32,
}

/// A process, then its ancestors but for init. It ends at the first pid that is zero.
pub type Lineage = [Birth; GENERATIONS];

/// The command line follows it. No `Debug`, like all that was observed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ExecEvent {
    pub head: ActivityHead,
    pub lineage: Lineage,
    /// It ends at a zero byte.
    pub executable: [u8; 64],
    pub command_line_len: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ExitEvent {
    pub head: ActivityHead,
    pub process: Birth,
    /// As `wait` gives it.
    pub status: u64,
    /// This and the next are zero if unknown.
    pub cpu_ns: u64,
    pub peak_pages: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ConnectEvent {
    pub head: ActivityHead,
    pub lineage: Lineage,
    pub endpoints: Endpoints,
    pub began: u64,
    /// The socket's `errno`. Zero if it connected, or if the program stopped waiting.
    pub error: u64,
}

impl ConnectEvent {
    /// An attempt that is shorter than this cost its program nothing, if another address then served.
    pub const BRIEF_NS: u64 = 1_000_000_000;
}
