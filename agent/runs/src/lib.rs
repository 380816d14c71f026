//! Joins calls into retries, tool executions, runs and sessions.
//!
//! Events and the time go in, and spans are polled out. `calls` turns what was observed into one span a call,
//! `tree` decides where that span hangs, and `mcp` gives tools their real times.

#![forbid(unsafe_code)]

mod calls;
mod history;
mod index;
mod mcp;
mod output;
mod sessions;
mod settings;
mod size;
mod tree;

use std::sync::Arc;

use overhear_model::call::{CallEvent, CallKind};
use overhear_model::health::Health;
use overhear_model::limits::Limits;
use overhear_model::process::ProcessId;
use overhear_model::span::{Pending, Span};
use overhear_model::time::Time;

use crate::calls::Calls;
use crate::mcp::McpCalls;
use crate::output::Output;
pub use crate::settings::Settings;
use crate::tree::Tree;

#[derive(Clone)]
pub struct Config {
    /// Trace, span and session ids are drawn from it. Must be random, and new at each start.
    pub seed: [u8; 32],
    /// The name of an `invoke_workflow` span to put everything under.
    pub one_trace: Option<String>,
    pub settings: Settings,
}

/// Every span that names a parent of ours is followed by that parent, at `shutdown` if not before.
pub struct Runs {
    calls: Calls,
    mcp: McpCalls,
    tree: Tree,
}

impl Runs {
    pub fn new(config: Config, limits: Limits, health: Arc<Health>) -> Self {
        // Each part has a cap, and the runs get what the others leave.
        let memory = limits.runs_memory();
        Self {
            calls: Calls::new(&config.settings, memory / 4 * 3, memory / 16),
            mcp: McpCalls::new(memory / 8),
            tree: Tree::new(&config.settings, Output::new(&config), memory, health),
        }
    }

    pub fn event(&mut self, event: CallEvent) {
        match event {
            CallEvent::Requested(call) => match call.kind {
                CallKind::Model(_) => self.calls.requested(call, &mut self.tree),
                CallKind::Mcp(_) => self.mcp.requested(call, &mut self.tree),
            },
            CallEvent::Finished(call) => match &call.kind {
                CallKind::Model(inference) => {
                    let early = self.mcp.started_early(&inference.tool_calls, call.start);
                    self.calls.finished(call, &mut self.tree);
                    self.mcp.claim_again(&early, &mut self.tree);
                }
                CallKind::Mcp(_) => self.mcp.finished(call, &mut self.tree),
            },
            CallEvent::Withdrawn(id) => {
                self.calls.withdrawn(id, &mut self.tree);
                self.mcp.withdrawn(id, &mut self.tree);
            }
        }
        self.tree.evict(self.calls.bytes() + self.mcp.bytes());
    }

    /// Must follow the events of that process's calls.
    pub fn process_exit(&mut self, process: ProcessId, time: Time) {
        self.tree.process_exit(process, time);
    }

    /// Everything that happened before `now` has been handed in.
    pub fn tick(&mut self, now: Time) {
        self.calls.tick(now, &mut self.tree);
        self.mcp.tick(now, &mut self.tree);
        self.tree.tick(now);
    }

    /// Ends all that is open. Poll afterwards.
    pub fn shutdown(&mut self, now: Time) {
        self.calls.shutdown(now, &mut self.tree);
        self.mcp.shutdown(now, &mut self.tree);
        self.tree.shutdown(now);
    }

    pub fn poll(&mut self) -> Option<Span> {
        self.tree.output.poll()
    }

    /// The calls and tools that have not ended, oldest first.
    pub fn pending(&self) -> Vec<Pending> {
        let mut all: Vec<_> =
            self.calls.pending().chain(self.mcp.pending()).chain(self.tree.pending()).collect();
        all.sort_by(|a, b| (a.since, &a.name).cmp(&(b.since, &b.name)));
        all
    }
}
