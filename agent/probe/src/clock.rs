//! The clock of the kernel's timestamps.

use std::sync::LazyLock;
use std::time::Duration;

use overhear_model::clock::{Clocks, SystemClocks};

pub fn monotonic() -> Duration {
    static CLOCKS: LazyLock<SystemClocks> = LazyLock::new(SystemClocks::open);
    Duration::from_nanos(CLOCKS.monotonic())
}
