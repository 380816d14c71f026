//! The machine's clocks, as the kernel's own programs see them.

use std::fs;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;

use super::Clocks;
use crate::time::Time;

pub struct SystemClocks {
    /// The nanoseconds that our time namespace adds to the monotonic clock. Kernel programs see none of it.
    namespace_offset: i64,
}

impl SystemClocks {
    pub fn open() -> Self {
        // The file describes the namespace of our children. Old kernels leave a process outside it, even after
        // an exec. A kernel without time namespaces has none of these files.
        let namespace = |name| fs::read_link(format!("/proc/self/ns/{name}")).ok();
        let offsets = fs::read_to_string("/proc/self/timens_offsets").ok();
        let offsets = offsets.filter(|_| namespace("time") == namespace("time_for_children"));
        Self { namespace_offset: offsets.as_deref().and_then(monotonic_offset).unwrap_or(0) }
    }
}

impl Clocks for SystemClocks {
    fn monotonic(&self) -> u64 {
        let ours = ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_nanos() as u64);
        ours.saturating_sub_signed(self.namespace_offset)
    }

    fn wall(&self) -> Time {
        SystemTime::now().into()
    }
}

/// Each line has a clock, seconds and nanoseconds. Only the seconds can be negative.
pub(super) fn monotonic_offset(offsets: &str) -> Option<i64> {
    offsets.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["monotonic", seconds, nanoseconds] => {
            seconds.parse::<i64>().ok()?.checked_mul(1_000_000_000)?.checked_add(nanoseconds.parse().ok()?)
        }
        _ => None,
    })
}
