//! MCP calls: each is merged into the tool span that a model asked for, or gets a span of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use overhear_model::call::{Call, CallId, CallKind, ToolCall};
use overhear_model::chunk::Transport;
use overhear_model::http::Side;
use overhear_model::memory::{Budget, Charge, HeapSize, hash_entry};
use overhear_model::span::{Mcp, Pending, PendingKind, Role, Span, SpanKind, ToolSpan};
use overhear_model::time::Time;

use crate::effects::McpWork;
use crate::index::{Index, Key};
use crate::matcher::Claim;
use crate::pairing::{Message, Paired, Pairing};
use crate::tenants::Owner;
use crate::tree::Tree;

/// Agents start a tool while the response that asks for it is still streaming.
/// So a call that no tool claims waits this long for that response to end.
const EARLY_START_WAIT: Duration = Duration::from_secs(30);
/// How many equal calls are looked at for one that fits.
const MAX_TRIES: usize = 256;

pub struct McpCalls {
    calls: HashMap<CallId, Watched>,
    pairing: Pairing,
    /// Calls that no open tool fits, by their arguments.
    unclaimed: Index<CallId>,
    /// Those of them that have finished.
    deadlines: BTreeSet<(Time, CallId)>,
    budget: Budget,
}

struct Watched {
    call: Box<Call>,
    /// `None` for a further view of a call, which gets no span.
    claim: Option<Claim>,
    /// The view that has the claim, which may be this one.
    claimant: CallId,
    /// For that view: those of the servers that carry the call out.
    served_by: Vec<CallId>,
    finished: bool,
    charge: Charge,
}

impl McpCalls {
    pub fn new(budget: Budget) -> Self {
        Self {
            calls: HashMap::default(),
            pairing: Pairing::new(&budget),
            unclaimed: Index::new(&budget),
            deadlines: BTreeSet::new(),
            budget,
        }
    }

    pub fn requested(&mut self, call: Box<Call>, tree: &mut Tree) {
        self.make_room(tree);
        // Past the budget a call is matched when it finishes.
        if !self.budget.is_exceeded() && !self.calls.contains_key(&call.id) {
            self.admit(call, tree);
        }
    }

    pub fn finished(&mut self, call: Box<Call>, tree: &mut Tree) {
        let id = call.id;
        if !self.calls.contains_key(&id) {
            self.admit(call.clone(), tree);
        }
        self.pairing.remove(id);
        let Some(watched) = self.calls.get_mut(&id) else { return };
        watched.charge.force(bytes(&call), &self.budget);
        watched.call = call;
        watched.finished = true;
        if watched.claim == Some(Claim::None) && tree.has_steps_in_flight() {
            self.deadlines.insert((watched.call.end + EARLY_START_WAIT, id));
            self.make_room(tree);
        } else {
            self.settle(id, tree);
        }
    }

    /// The server asked for input, or made a task of the call.
    pub fn withdrawn(&mut self, id: CallId, tree: &mut Tree) {
        if let Some(Watched { claim: Some(Claim::Tool(tool, _)), .. }) = self.take(id, tree) {
            tree.end_mcp_call(tool, None);
        }
    }

    /// The unclaimed calls that a response, requested at `since`, may have asked for.
    pub fn started_early(&self, asked: &[ToolCall], since: Time) -> Vec<CallId> {
        let keys = asked.iter().map(|tool| Key::of(tool.arguments_hash));
        let ids = keys.flat_map(|key| self.unclaimed.anywhere(key).rev().take(MAX_TRIES));
        ids.filter(|id| self.calls.get(id).is_some_and(|watched| watched.call.start >= since)).collect()
    }

    pub fn claim_again(&mut self, ids: &[CallId], tree: &mut Tree) {
        for &id in ids.iter().rev() {
            self.claim_again_as(id, None, tree);
        }
    }

    pub fn tick(&mut self, now: Time, tree: &mut Tree) {
        while let Some(&(deadline, id)) = self.deadlines.first()
            && (deadline <= now || !tree.has_steps_in_flight())
        {
            self.settle(id, tree);
        }
    }

    pub fn shutdown(&mut self, now: Time, tree: &mut Tree) {
        let mut ids: Vec<_> = self.calls.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            if let Some(watched) = self.calls.get_mut(&id).filter(|watched| !watched.finished) {
                watched.call.end = now;
            }
            self.settle(id, tree);
        }
    }

    /// Those that are not pending as a model's tool.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        let own = |watched: &&Watched| matches!(watched.claim, Some(Claim::None | Claim::Ambiguous));
        self.calls.values().filter(|watched| !watched.finished).filter(own).filter_map(
            |Watched { call, .. }| {
                let (name, process) = (call.mcp()?.tool.name.clone(), call.connection.process.clone());
                Some(Pending { kind: PendingKind::Tool, name, since: call.start, process })
            },
        )
    }

    fn admit(&mut self, call: Box<Call>, tree: &mut Tree) {
        let Some(mcp) = call.mcp() else { return };
        // A proxy sends a call on under an id of its own.
        let essence = Key::of((&mcp.tool.name, mcp.tool.arguments_hash));
        let message = Message { exact: Some(Key::of((essence, &mcp.request_id))), essences: vec![essence] };
        let Paired { outer, inner } = self.pairing.add(&call, &message);
        let claim = (outer.is_none() && inner.is_none()).then(|| tree.claim(&call));
        if claim == Some(Claim::None) {
            self.unclaimed.set(call.id, Owner::default(), [Key::of(mcp.tool.arguments_hash)]);
        }
        if let Some(outer) = outer {
            tree.output.note_merged(outer.evidence, &call);
        }
        // The server's view came first, and may be of another tenant than the tool.
        if let Some(server) = inner {
            self.claim_again_as(server, Some(&call), tree);
        }
        let charge = Charge::forced(bytes(&call), &self.budget);
        let other = outer.map(|outer| outer.id).or(inner).and_then(|id| self.calls.get(&id));
        let (id, is_served) = (call.id, call.side == Side::Server);
        let claimant = other.map_or(id, |other| other.claimant);
        self.calls
            .insert(id, Watched { call, claim, claimant, served_by: Vec::new(), finished: false, charge });
        if is_served {
            self.calls.entry(claimant).and_modify(|watched| watched.served_by.push(id));
            self.name_servers_tool(claimant, tree);
        }
    }

    /// Says for which tool the servers of a call are at work, so that what they do hangs under it.
    fn name_servers_tool(&self, claimant: CallId, tree: &mut Tree) {
        let Some(watched) = self.calls.get(&claimant) else { return };
        let tool = if let Some(Claim::Tool(tool, _)) = watched.claim { Some(tool) } else { None };
        for Watched { call, .. } in watched.served_by.iter().filter_map(|id| self.calls.get(id)) {
            if let Some(&server) = call.connection.process.lineage.first() {
                tree.surroundings()
                    .begin_mcp_work(server, McpWork { call: call.id, start: call.start, tool });
            }
        }
    }

    /// Lets a call that no tool has claimed try again, itself or through its client's `view`.
    fn claim_again_as(&mut self, id: CallId, view: Option<&Call>, tree: &mut Tree) {
        let Some(watched) = self.calls.get_mut(&id).filter(|watched| watched.claim == Some(Claim::None))
        else {
            return;
        };
        watched.claim = Some(tree.claim(view.unwrap_or(&watched.call)));
        if watched.claim != Some(Claim::None) {
            let is_finished = watched.finished;
            self.unclaimed.remove(id);
            self.name_servers_tool(id, tree);
            if is_finished {
                self.settle(id, tree);
            }
        }
    }

    fn make_room(&mut self, tree: &mut Tree) {
        while self.budget.is_exceeded()
            && let Some(&(_, id)) = self.deadlines.first()
        {
            self.settle(id, tree);
        }
    }

    fn take(&mut self, id: CallId, tree: &mut Tree) -> Option<Watched> {
        let watched = self.calls.remove(&id)?;
        if let (Side::Server, Some(&server)) =
            (watched.call.side, watched.call.connection.process.lineage.first())
        {
            tree.surroundings().end_mcp_work(server, id);
        }
        self.pairing.remove(id);
        self.unclaimed.remove(id);
        self.deadlines.remove(&(watched.call.end + EARLY_START_WAIT, id));
        Some(watched)
    }

    fn settle(&mut self, id: CallId, tree: &mut Tree) {
        let Some(Watched { call, claim: Some(claim), finished, .. }) = self.take(id, tree) else { return };
        if let Claim::Tool(tool, _) = claim {
            return tree.end_mcp_call(tool, finished.then_some(&call));
        }
        let (origin, agent) = (tree.output.origin(call.clues.traceparent, None), tree.output.agent(&call));
        let Call { connection, side, start, end, error, kind: CallKind::Mcp(mcp), .. } = *call else {
            return;
        };
        let transport = connection.transport;
        let kind = SpanKind::Tool(Box::new(ToolSpan {
            call: mcp.tool,
            result_bytes: mcp.result_bytes,
            result: mcp.result,
            unanswered: !finished,
            mcp: Some(Mcp { request_id: mcp.request_id, transport, standalone: true }),
            ..ToolSpan::default()
        }));
        // A pipe is read at the server's end, but is seen only once.
        let role =
            if side == Side::Server && transport != Transport::Stdio { Role::Server } else { Role::Client };
        let span = origin.span(tree.output.span_id(), start, end, connection.process.clone(), kind);
        tree.output.push(Span { agent, role, error, ..span });
    }
}

fn bytes(call: &Call) -> usize {
    hash_entry::<CallId, Watched>() + call.total_size()
}
