//! Counts the calls that start a trace of their own while their process has tools open.
//!
//! A tool may have made such a call with a prompt that has none of its arguments. Time alone joins nothing,
//! but the tool's run says that its totals may lack so many calls.

use foldhash::HashMap;
use overhear_model::hash::Hash;
use overhear_model::process::ProcessId;

use crate::ids::RunId;

#[derive(Default)]
pub struct Strays {
    /// Only while tools are open. Under `None`, all the calls of a process. Under an agent, those that are
    /// taken to be that agent's other users.
    counters: HashMap<(ProcessId, Option<Hash>), Counter>,
    watches: HashMap<RunId, Watch>,
}

#[derive(Default)]
struct Counter {
    watches: u32,
    calls: u64,
}

struct Watch {
    process: ProcessId,
    agent: Option<Hash>,
    /// The counters' readings when it began.
    all: u64,
    other_users: u64,
}

impl Strays {
    /// What watching one run takes. The run is charged for it.
    pub const ENTRY: usize = overhear_model::memory::hash_entry::<RunId, Watch>();

    /// Starts counting for a run that has asked for tools.
    pub fn watch(&mut self, run: RunId, process: ProcessId, agent: Option<Hash>) {
        if self.watches.contains_key(&run) {
            return;
        }
        let mut start = |agent| {
            let counter = self.counters.entry((process, agent)).or_default();
            counter.watches += 1;
            counter.calls
        };
        let watch = Watch { process, agent, all: start(None), other_users: start(agent) };
        self.watches.insert(run, watch);
    }

    pub fn is_watched(&self, process: ProcessId) -> bool {
        self.counters.contains_key(&(process, None))
    }

    /// `agent` is the call's, unless something hints that a tool made it.
    pub fn count(&mut self, process: ProcessId, agent: Option<Hash>) {
        for agent in [None].into_iter().chain(agent.map(Some)) {
            self.counters.entry((process, agent)).and_modify(|counter| counter.calls += 1);
        }
    }

    /// Stops counting, and gives how many calls came meanwhile.
    pub fn unwatch(&mut self, run: RunId) -> u64 {
        let Some(watch) = self.watches.remove(&run) else { return 0 };
        let mut stop = |agent| {
            let key = (watch.process, agent);
            let Some(counter) = self.counters.get_mut(&key) else { return 0 };
            counter.watches -= 1;
            let calls = counter.calls;
            if counter.watches == 0 {
                self.counters.remove(&key);
            }
            calls
        };
        let (all, other_users) = (stop(None) - watch.all, stop(watch.agent) - watch.other_users);
        if watch.agent.is_some() { all - other_users } else { all }
    }

    pub fn is_empty(&self) -> bool {
        self.counters.is_empty() && self.watches.is_empty()
    }
}
