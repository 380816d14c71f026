//! What requests and queries share: the events to be polled, the memory budget, and the making of a call.

use std::collections::VecDeque;
use std::sync::Arc;

use overhear_model::call::{Call, CallEvent, CallId, CallKind, Clues, Maker, Server};
use overhear_model::chunk::Connection;
use overhear_model::health::Health;
use overhear_model::http::Side;
use overhear_model::leaf::{Leaf, Trail, names};
use overhear_model::limits::Limits;
use overhear_model::memory::Budget;
use overhear_model::time::Time;

pub struct Output {
    pub events: VecDeque<CallEvent>,
    pub budget: Budget,
    pub health: Arc<Health>,
    calls: u64,
}

/// Who asked whom, and when.
pub struct Origin {
    pub connection: Arc<Connection>,
    pub server: Option<Server>,
    pub offset: u64,
    pub start: Time,
}

impl Output {
    pub fn new(limits: Limits, health: Arc<Health>) -> Self {
        Self { events: VecDeque::new(), budget: Budget::new(limits.effects_memory()), health, calls: 0 }
    }

    /// Yields `Requested` for a new call.
    pub fn announce(&mut self, origin: &Origin, leaf: Leaf, trail: Trail, now: Time) -> CallId {
        self.calls += 1;
        let id = CallId::new(Maker::Effects, self.calls);
        let mut call = origin.call(id, leaf, now);
        call.clues.trail = Some(Box::new(trail));
        self.events.push_back(CallEvent::Requested(call));
        id
    }
}

impl Origin {
    /// A call that ends at `end`, and of whose answer nothing is known yet.
    pub fn call(&self, id: CallId, leaf: Leaf, end: Time) -> Box<Call> {
        Box::new(Call {
            id,
            connection: self.connection.clone(),
            side: Side::Client,
            offset: self.offset,
            start: self.start,
            end: end.max(self.start),
            server: self.server.clone(),
            status: None,
            error: None,
            incomplete: None,
            clues: Clues::default(),
            kind: CallKind::Leaf(leaf),
        })
    }

    pub fn name_server(&self, leaf: &mut Leaf) {
        leaf.set(names::SERVER_ADDRESS, self.server.as_ref().map(|server| &*server.address));
        leaf.set(names::SERVER_PORT, self.server.as_ref().and_then(|server| server.port));
    }
}
