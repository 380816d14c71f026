//! Decides which connections stay uncopied under [`Skip::WhileIdle`](overhear_model::chunk::Skip::WhileIdle).

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use overhear_model::chunk::ConnectionId;
use overhear_model::process::{Birth, Process, ProcessId};

/// The processes that have made a call, and the idle connections of all others.
#[derive(Default)]
pub struct Agents {
    /// With the birth of each, if it is known.
    agents: HashMap<ProcessId, Option<Birth>>,
    births: HashSet<Birth>,
    idle: HashMap<ConnectionId, Arc<Process>>,
}

impl Agents {
    /// Notes a connection as idle, unless its process is an agent or descends from one. Says whether it did.
    pub fn let_idle(&mut self, connection: ConnectionId, process: &Arc<Process>) -> bool {
        let is_agent = self.agents.contains_key(&process.id)
            || process.lineage.iter().any(|birth| self.births.contains(birth));
        if !is_agent {
            self.idle.insert(connection, process.clone());
        }
        !is_agent
    }

    /// The process has made a call. `resume` gets each connection that is no longer idle.
    pub fn add(&mut self, agent: &Process, resume: impl FnMut(ConnectionId)) {
        let birth = agent.lineage.first().copied();
        if self.agents.insert(agent.id, birth).is_some() {
            return;
        }
        self.births.extend(birth);
        let is_family = |process: &Process| {
            process.id == agent.id || birth.is_some_and(|it| process.lineage.contains(&it))
        };
        self.idle.extract_if(|_, process| is_family(process)).map(|(id, _)| id).for_each(resume);
    }

    pub fn connection_closed(&mut self, connection: ConnectionId) {
        self.idle.remove(&connection);
    }

    pub fn process_ended(&mut self, process: ProcessId) {
        if let Some(Some(birth)) = self.agents.remove(&process) {
            self.births.remove(&birth);
        }
    }
}
