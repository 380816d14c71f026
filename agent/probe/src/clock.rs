//! The clock of the kernel's timestamps.

use std::time::Duration;

pub fn monotonic() -> Duration {
    Duration::from_nanos(crate::capture::monotonic())
}
