//! The leaves of what the kernel reports: processes and failed connections.

use overhear_model::activity::{ConnectFailure, Exit};
use overhear_model::leaf::{Leaf, LeafKind, names};
use overhear_model::process::Birth;

pub fn started(executable: &str, lineage: &[Birth]) -> Leaf {
    let mut leaf = Leaf::new(LeafKind::Process, executable);
    leaf.set(names::EXECUTABLE, Some(executable));
    for (name, process) in [names::PID, names::PARENT_PID].into_iter().zip(lineage) {
        leaf.set(name, Some(u64::from(process.pid)));
    }
    leaf
}

/// Completes a leaf, and gives its `error.type`.
pub fn ended(leaf: &mut Leaf, exit: &Exit) -> Option<String> {
    leaf.set(names::EXIT_CODE, Some(u64::from(exit.code)));
    leaf.set(names::CPU_TIME, exit.cpu_time.map(|time| time.as_secs_f64()));
    leaf.set(names::PEAK_MEMORY, exit.peak_memory);
    (exit.code != 0).then(|| exit.code.to_string())
}

pub fn failed_connection(failure: &ConnectFailure<'_>) -> Leaf {
    let mut leaf = Leaf::new(LeafKind::Connection, "connect");
    leaf.set(names::SERVER_ADDRESS, Some(failure.remote.ip().to_canonical().to_string()));
    leaf.set(names::SERVER_PORT, Some(failure.remote.port()));
    leaf.set(names::PID, failure.lineage.first().map(|process| u64::from(process.pid)));
    leaf
}
