//! The table of TCP connections: which one a segment belongs to, and what to give up when it is full.

mod flow;
mod window;

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashlink::{LinkedHashMap, LruCache};
use overhear_model::chunk::{ConnectionId, Skip};
use overhear_model::ignored::Ignored;
use overhear_model::memory::{allocation, hash_entry};
use overhear_model::time::Time;

use self::flow::Flow;
use self::window::Window;
use crate::Warning;
use crate::context::Context;
use crate::packet::Segment;

/// How long a segment may be captured after one that acknowledges it, as on two interfaces.
pub const CAPTURE_SKEW: Duration = Duration::from_secs(2);
/// Longer than a model takes to answer.
const IDLE: Duration = Duration::from_secs(3600);

/// A connection's two ends, the lower first. A *side* is an index into it.
pub type Ends = [SocketAddr; 2];

pub struct Flows {
    /// The least recently active first.
    open: LinkedHashMap<Ends, Box<Flow>, RandomState>,
    /// Closed and ignored connections, so that their segments do not look like a new one.
    quiet: LruCache<Ends, Window, RandomState>,
    /// The open flows that wait for a missing segment.
    waiting: BTreeSet<Ends>,
    ids: HashMap<ConnectionId, Ends>,
    /// The last SYNs that had a timestamp option.
    syns: VecDeque<Syn>,
    /// What all open flows use, and the part of it that waits.
    used: Usage,
    max_open: usize,
    max_memory: usize,
}

impl Flows {
    const SYNS: usize = 64;

    pub fn new(connections: usize, memory: usize) -> Self {
        let quiet = connections.min(memory / 4 / linked_entry::<Window>());
        Self {
            open: LinkedHashMap::default(),
            quiet: LruCache::with_hasher(quiet.max(1), RandomState::default()),
            waiting: BTreeSet::new(),
            ids: HashMap::default(),
            syns: VecDeque::new(),
            used: Usage::default(),
            max_open: connections,
            max_memory: memory - memory / 4,
        }
    }

    pub fn segment(&mut self, segment: &Segment<'_>, context: &mut Context<'_>) {
        let (ends, side) = match segment.source <= segment.destination {
            true => ([segment.source, segment.destination], 0),
            false => ([segment.destination, segment.source], 1),
        };
        let translated = self.is_translated(segment);
        let known = self.open.to_back(&ends).is_some_and(|flow| flow.window.admits(side, segment));
        if !known && !self.begin(ends, side, segment, translated, context) {
            return;
        }
        self.update(ends, context, |flow, context| flow.segment(side, segment, context));
        while let Some((id, skip)) = context.sink.poll_skip() {
            match (skip, self.ids.get(&id)) {
                (Skip::Connection, Some(&ends)) => self.update(ends, context, Flow::ignore),
                (Skip::WhileIdle, Some(&ends)) => self.update(ends, context, |flow, _| flow.let_idle()),
                // A partial skip would save nothing: bytes in order are never copied.
                _ => {}
            }
        }
        self.enforce_limits(context);
    }

    /// Gives up on what has been missing or idle for too long.
    pub fn expire(&mut self, now: Time, context: &mut Context<'_>) {
        for ends in Vec::from_iter(self.waiting.iter().copied()) {
            self.update(ends, context, |flow, context| flow.expire(now, context));
        }
        while let Some((&ends, _)) = self.open.front().filter(|(_, flow)| now.since(flow.window.last) > IDLE)
        {
            self.forget(ends, context);
        }
    }

    pub fn close_all(&mut self, context: &mut Context<'_>) {
        while let Some((&ends, _)) = self.open.front() {
            self.forget(ends, context);
        }
    }

    /// Opens a flow for a segment that no open flow admits, unless the segment is of no interest.
    fn begin(
        &mut self,
        ends: Ends,
        side: usize,
        segment: &Segment<'_>,
        translated: bool,
        context: &mut Context<'_>,
    ) -> bool {
        if let Some(window) = self.quiet.get_mut(&ends).filter(|window| window.admits(side, segment)) {
            window.note(side, segment);
            return false;
        }
        // A lone zero is a keep-alive probe.
        if segment.tcp.rst() || !segment.tcp.syn() && matches!(segment.tcp.payload(), [] | [0]) {
            return false;
        }
        self.forget(ends, context);
        if translated {
            let mut window = Window::default();
            window.note(side, segment);
            self.quiet.insert(ends, window);
            return false;
        }
        let flow = Box::new(Flow::new(ends));
        self.used.total += Usage::of(&flow).total;
        self.open.insert(ends, flow);
        true
    }

    /// Whether this is a SYN that was just seen with other addresses, before it crossed a NAT.
    fn is_translated(&mut self, segment: &Segment<'_>) -> bool {
        if !segment.tcp.syn() || segment.tcp.ack() {
            return false;
        }
        let Some(timestamp) = segment.timestamp() else { return false };
        let syn = Syn { mark: (segment.start(), timestamp), from: segment.source, to: segment.destination };
        if let Some(first) = self.syns.iter().find(|seen| seen.mark == syn.mark) {
            return first.from.ip() != syn.from.ip() || first.to != syn.to;
        }
        self.syns.truncate(Self::SYNS - 1);
        self.syns.push_front(syn);
        false
    }

    /// Changes a flow and keeps the books.
    fn update(
        &mut self,
        ends: Ends,
        context: &mut Context<'_>,
        change: impl FnOnce(&mut Flow, &mut Context<'_>),
    ) {
        let Some(flow) = self.open.get_mut(&ends) else { return };
        let (before, was_waiting, old_id) = (Usage::of(flow), flow.is_waiting(), flow.id());
        change(flow, context);
        let over = flow.is_over();
        let (after, waiting, id) = match over {
            true => (Usage::default(), false, None),
            false => (Usage::of(flow), flow.is_waiting(), flow.id()),
        };
        self.used.total = self.used.total + after.total - before.total;
        self.used.held = self.used.held + after.held - before.held;
        match (was_waiting, waiting) {
            (false, true) => drop(self.waiting.insert(ends)),
            (true, false) => drop(self.waiting.remove(&ends)),
            _ => {}
        }
        if id != old_id {
            old_id.and_then(|id| self.ids.remove(&id));
            self.ids.extend(id.map(|id| (id, ends)));
        }
        if over && let Some(flow) = self.open.remove(&ends) {
            self.quiet.insert(ends, flow.window);
        }
    }

    /// Closes a flow and leaves no trace of it: if it lives on, it is joined again.
    fn forget(&mut self, ends: Ends, context: &mut Context<'_>) {
        self.update(ends, context, Flow::close);
        self.quiet.remove(&ends);
    }

    fn enforce_limits(&mut self, context: &mut Context<'_>) {
        if self.used.total > self.max_memory && self.used.held > self.max_memory / 4 {
            // The largest go first, so that a bulk transfer costs no model call its retransmission.
            let mut waiting = Vec::from_iter(self.waiting.iter().copied());
            waiting.sort_by_cached_key(|ends| Reverse(self.open.get(ends).map(|flow| flow.held())));
            let target = self.used.held / 2;
            for ends in waiting {
                self.update(ends, context, Flow::flush);
                if self.used.held <= target {
                    break;
                }
            }
        }
        while (self.used.total > self.max_memory || self.open.len() > self.max_open)
            && let Some((&ends, _)) = self.open.front()
        {
            let too_many = self.open.len() > self.max_open;
            context.ignore(if too_many { Ignored::ConnectionLimit } else { Ignored::ConnectionMemory }, ends);
            context.warn(Warning::Full);
            self.forget(ends, context);
        }
    }
}

/// What an entry takes in a linked table: a node with two links, and the table's pointer to it.
const fn linked_entry<V>() -> usize {
    allocation(size_of::<(Ends, V, [usize; 2])>()) + hash_entry::<usize, ()>()
}

struct Syn {
    /// The sequence number and timestamp, which a NAT leaves alone.
    mark: (u32, u32),
    from: SocketAddr,
    to: SocketAddr,
}

#[derive(Default)]
struct Usage {
    total: usize,
    held: usize,
}

impl Usage {
    fn of(flow: &Flow) -> Self {
        Self {
            total: flow.memory() + linked_entry::<Box<Flow>>() + hash_entry::<ConnectionId, Ends>(),
            held: flow.held(),
        }
    }
}
