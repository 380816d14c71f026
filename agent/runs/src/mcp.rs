//! MCP calls: each is merged into the tool span that a model asked for, or gets a span of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use overhear_model::call::{Call, CallId, CallKind, McpCall, ToolCall};
use overhear_model::chunk::Transport;
use overhear_model::hash::Hash;
use overhear_model::http::Side;
use overhear_model::span::{Mcp, Pending, PendingKind, Role, Span, SpanKind, ToolSpan};
use overhear_model::time::Time;

use crate::index::{Index, Key};
use crate::size;
use crate::tree::{Claim, Tree};

/// Agents start a tool while the response that asks for it is still streaming.
/// So a call that no tool claims waits this long for that response to end.
const EARLY_START_WAIT: Duration = Duration::from_secs(30);
/// How many equal calls are looked at for one that fits.
const MAX_TRIES: usize = 256;

pub struct McpCalls {
    calls: HashMap<u64, Watched>,
    /// Calls in flight whose second view has not come, by `View`.
    single: Index,
    /// Calls that no open tool fits, by their arguments.
    unclaimed: Index,
    /// Those of them that have finished.
    deadlines: BTreeSet<(Time, u64)>,
    bytes: usize,
    budget: usize,
}

struct Watched {
    call: Box<Call>,
    /// `None` for the second view of a call, which gets no span.
    claim: Option<Claim>,
    finished: bool,
}

#[derive(Hash)]
enum View<'a> {
    /// At the other end of a connection, or behind a relay.
    Message(&'a str, Option<Hash>, &'a str),
    /// Sent on by a proxy, under an id of its own.
    Forwarded(&'a str, Option<Hash>),
}

impl McpCalls {
    pub fn new(budget: usize) -> Self {
        Self {
            calls: HashMap::default(),
            single: Index::default(),
            unclaimed: Index::default(),
            deadlines: BTreeSet::new(),
            bytes: 0,
            budget,
        }
    }

    pub fn requested(&mut self, call: Box<Call>, tree: &mut Tree) {
        self.make_room(tree);
        // Past the budget a call is matched when it finishes.
        if self.bytes <= self.budget && !self.calls.contains_key(&call.id.0) {
            self.admit(call, tree);
        }
    }

    pub fn finished(&mut self, call: Box<Call>, tree: &mut Tree) {
        let id = call.id.0;
        if !self.calls.contains_key(&id) {
            self.admit(call.clone(), tree);
        }
        self.single.remove(id);
        let Some(watched) = self.calls.get_mut(&id) else { return };
        self.bytes = self.bytes + bytes(&call) - bytes(&watched.call);
        (watched.call, watched.finished) = (call, true);
        if watched.claim == Some(Claim::None) && tree.is_asking() {
            self.deadlines.insert((watched.call.end + EARLY_START_WAIT, id));
            self.make_room(tree);
        } else {
            self.settle(id, tree);
        }
    }

    /// The server asked for input, or made a task of the call.
    pub fn withdrawn(&mut self, id: CallId, tree: &mut Tree) {
        if let Some(Watched { claim: Some(Claim::Tool(tool)), .. }) = self.take(id.0) {
            tree.observe(tool, None);
        }
    }

    /// The unclaimed calls that a response, requested at `since`, may have asked for.
    pub fn started_early(&self, asked: &[ToolCall], since: Time) -> Vec<u64> {
        let keys = asked.iter().map(|tool| Key::of(tool.arguments_hash));
        let ids = keys.flat_map(|key| self.unclaimed.all(key).rev().take(MAX_TRIES));
        ids.filter(|id| self.calls.get(id).is_some_and(|watched| watched.call.start >= since)).collect()
    }

    pub fn claim_again(&mut self, ids: &[u64], tree: &mut Tree) {
        for &id in ids.iter().rev() {
            let Some(watched) = self.calls.get_mut(&id).filter(|watched| watched.claim == Some(Claim::None))
            else {
                continue;
            };
            watched.claim = mcp(&watched.call).map(|mcp| tree.claim(&watched.call, mcp));
            if watched.claim != Some(Claim::None) {
                self.unclaimed.remove(id);
                if watched.finished {
                    self.settle(id, tree);
                }
            }
        }
    }

    pub fn tick(&mut self, now: Time, tree: &mut Tree) {
        while let Some(&(deadline, id)) = self.deadlines.first()
            && (deadline <= now || !tree.is_asking())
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

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Those that are not pending as a model's tool.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        let own = |watched: &&Watched| matches!(watched.claim, Some(Claim::None | Claim::Ambiguous));
        self.calls.values().filter(|watched| !watched.finished).filter(own).filter_map(
            |Watched { call, .. }| {
                let (name, process) = (mcp(call)?.tool.name.clone(), call.connection.process.clone());
                Some(Pending { kind: PendingKind::Tool, name, since: call.start, process })
            },
        )
    }

    fn admit(&mut self, call: Box<Call>, tree: &mut Tree) {
        let Some(mcp) = mcp(&call) else { return };
        let (id, process) = (call.id.0, call.connection.process.id);
        let message = Key::of(View::Message(&mcp.tool.name, mcp.tool.arguments_hash, &mcp.request_id));
        let forwarded = Key::of(View::Forwarded(&mcp.tool.name, mcp.tool.arguments_hash));
        let same = self
            .single
            .all(message)
            .take(MAX_TRIES)
            .find(|other| self.calls.get(other).is_some_and(|other| is_same_message(other, &call)));
        let inbound = self.single.within(forwarded, process).next().filter(|_| call.side == Side::Client);
        let first = inbound.or(same);
        let calls_itself = same
            .and_then(|first| self.calls.get(&first))
            .is_some_and(|first| first.call.connection.process.id == process);
        if let Some(first) = first {
            self.single.remove(first);
        }
        match call.side {
            Side::Server if calls_itself => {}
            Side::Server => self.single.set(id, process, [message, forwarded]),
            Side::Client if inbound.is_some() || same.is_none() => self.single.set(id, process, [message]),
            Side::Client => {}
        }
        let claim = first.is_none().then(|| tree.claim(&call, mcp));
        if claim == Some(Claim::None) {
            self.unclaimed.set(id, process, [Key::of(mcp.tool.arguments_hash)]);
        }
        self.bytes += bytes(&call);
        self.calls.insert(id, Watched { call, claim, finished: false });
    }

    fn make_room(&mut self, tree: &mut Tree) {
        while self.bytes > self.budget
            && let Some(&(_, id)) = self.deadlines.first()
        {
            self.settle(id, tree);
        }
    }

    fn take(&mut self, id: u64) -> Option<Watched> {
        let watched = self.calls.remove(&id)?;
        self.single.remove(id);
        self.unclaimed.remove(id);
        self.deadlines.remove(&(watched.call.end + EARLY_START_WAIT, id));
        self.bytes -= bytes(&watched.call);
        Some(watched)
    }

    fn settle(&mut self, id: u64, tree: &mut Tree) {
        let Some(Watched { call, claim: Some(claim), finished }) = self.take(id) else { return };
        if let Claim::Tool(tool) = claim {
            return tree.observe(tool, mcp(&call).filter(|_| finished).map(|mcp| (&*call, mcp)));
        }
        let (origin, agent) = (tree.output.origin(call.clues.traceparent), tree.output.agent(&call));
        let Call { connection, side, start, end, error, kind: CallKind::Mcp(mcp), .. } = *call else {
            return;
        };
        let transport = connection.transport;
        let kind = SpanKind::Tool(Box::new(ToolSpan {
            call: mcp.tool,
            result_bytes: mcp.result_bytes,
            result: mcp.result,
            inferred: false,
            unanswered: !finished,
            mcp: Some(Mcp { request_id: mcp.request_id, transport, standalone: true }),
        }));
        // A pipe is read at the server's end, but is seen only once.
        let role =
            if side == Side::Server && transport != Transport::Stdio { Role::Server } else { Role::Client };
        let span = origin.span(tree.output.span_id(), start, end, connection.process.clone(), kind);
        tree.output.push(Span { agent, role, error, ..span });
    }
}

fn mcp(call: &Call) -> Option<&McpCall> {
    match &call.kind {
        CallKind::Mcp(mcp) => Some(mcp),
        CallKind::Model(_) => None,
    }
}

/// With its entries in the indexes.
fn bytes(call: &Call) -> usize {
    256 + size::of_call(call)
}

/// Whether two calls with the same id, name and arguments are one message.
fn is_same_message(first: &Watched, second: &Call) -> bool {
    let (a, b) = (&first.call.connection, &second.connection);
    if a.transport != b.transport {
        return false;
    }
    if a.transport != Transport::Stdio {
        let mirrored = a.addresses.zip(b.addresses).is_some_and(|(a, b)| a.local == b.remote);
        return first.call.side != second.side && (mirrored || first.call.offset == second.offset);
    }
    // Two copies of one server may well get the same message at once. Two different programs don't.
    let (a, b) = (&a.process, &b.process);
    let other_program = (&a.executable, &a.service.name) != (&b.executable, &b.service.name);
    let is_child = a.pid.is_some() && b.parent_pid == a.pid;
    is_child || (other_program && first.claim.is_some())
}
