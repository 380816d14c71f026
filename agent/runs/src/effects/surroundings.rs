//! For whom else a process may be working: the requests and MCP calls that it serves, or whoever feeds it commands.

use foldhash::{HashMap, HashSet};
use overhear_model::call::{CallId, Serving};
use overhear_model::memory::{Budget, Charge, hash_entry};
use overhear_model::process::Birth;
use overhear_model::time::Time;

use crate::ids::ToolId;

/// How far up a worker's ancestors the process that listens may be.
const MAX_GENERATIONS: usize = 2;

pub struct Surroundings {
    /// `None` if inbound requests are not reported, or there were too many servers to remember.
    servers: Option<HashMap<Birth, Serving>>,
    mcp_servers: HashMap<Birth, Vec<McpWork>>,
    fed_shells: HashSet<Birth>,
    budget: Budget,
    charge: Charge,
}

/// A tool call that an MCP server is carrying out.
#[derive(Clone, Copy)]
pub struct McpWork {
    pub call: CallId,
    pub start: Time,
    /// `None` if no model is known to have asked for it.
    pub tool: Option<ToolId>,
}

impl Surroundings {
    pub fn new(budget: Budget, sees_servers: bool) -> Self {
        Self {
            servers: sees_servers.then(HashMap::default),
            mcp_servers: HashMap::default(),
            fed_shells: HashSet::default(),
            budget,
            charge: Charge::default(),
        }
    }

    pub fn note_serving(&mut self, serving: Serving) {
        if self.servers.as_mut().is_some_and(|servers| servers.insert(serving.process, serving).is_none()) {
            self.recharge();
        }
    }

    /// Whether a process, or its master, has served a request besides the `own` ones that began by `since`.
    pub fn serves_others(&self, lineage: &[Birth], since: Time, own: usize) -> bool {
        self.servers.as_ref().is_none_or(|servers| {
            let mut known = lineage.iter().take(1 + MAX_GENERATIONS).filter_map(|birth| servers.get(birth));
            known.any(|serving| serving.open as usize > own || serving.last_start > since)
        })
    }

    /// Adds a call, or says anew which tool it is.
    pub fn begin_mcp_work(&mut self, server: Birth, work: McpWork) {
        let all = self.mcp_servers.entry(server).or_default();
        all.retain(|other| other.call != work.call);
        all.push(work);
    }

    pub fn end_mcp_work(&mut self, server: Birth, call: CallId) {
        let all = self.mcp_servers.entry(server).or_default();
        all.retain(|work| work.call != call);
        if all.is_empty() {
            self.mcp_servers.remove(&server);
        }
    }

    pub fn mcp_work(&self, server: Birth) -> &[McpWork] {
        self.mcp_servers.get(&server).map_or(&[], Vec::as_slice)
    }

    pub fn set_fed_shell(&mut self, process: Birth, is_one: bool) {
        let changed = if is_one { self.fed_shells.insert(process) } else { self.fed_shells.remove(&process) };
        if changed {
            self.recharge();
        }
    }

    pub fn is_fed_shell(&self, process: Birth) -> bool {
        self.fed_shells.contains(&process)
    }

    pub fn forget(&mut self, process: Birth) {
        let was_server = self.servers.as_mut().is_some_and(|servers| servers.remove(&process).is_some());
        if self.fed_shells.remove(&process) || was_server {
            self.recharge();
        }
    }

    /// What is forgotten for lack of room only makes joins rarer.
    fn recharge(&mut self) {
        if self.budget.is_exceeded() {
            if self.fed_shells.is_empty() {
                self.servers = None;
            }
            self.fed_shells = HashSet::default();
        }
        let servers = self.servers.as_ref().map_or(0, HashMap::len) * hash_entry::<Birth, Serving>();
        self.charge.force(servers + self.fed_shells.len() * hash_entry::<Birth, ()>(), &self.budget);
    }
}
