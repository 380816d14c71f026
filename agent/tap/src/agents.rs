//! The processes that have called a model, for whose sake idle connections are read.

use foldhash::HashSet;
use overhear_model::process::{Birth, Process, ProcessId};

/// Packets show no exit, so the list starts anew at this size. An agent is back with its next call.
const MAX_AGENTS: usize = 4096;

/// All unknown processes have one id, and so are agents once any of them is.
#[derive(Default)]
pub struct Agents {
    ids: HashSet<ProcessId>,
    births: HashSet<Birth>,
}

impl Agents {
    /// `current` is the process whose bytes were just read, which is nearly always the one named.
    pub fn add(&mut self, id: ProcessId, current: &Process) {
        if self.ids.len() == MAX_AGENTS {
            *self = Self::default();
        }
        self.ids.insert(id);
        self.births.extend(current.lineage.first().filter(|_| current.id == id));
    }

    /// Whether the process is an agent, or descends from one.
    pub fn include(&self, process: &Process) -> bool {
        self.ids.contains(&process.id) || process.lineage.iter().any(|birth| self.births.contains(birth))
    }
}
