//! Model calls in flight. Turns attempts, and the several views of one call, into spans that count once.

mod retry;
mod twice;

use std::sync::Arc;

use foldhash::HashMap;
use overhear_model::call::{Call, CallId, CallKind, Cost, Inference, Usage};
use overhear_model::http::{Incomplete, Side};
use overhear_model::span::{
    Attempt, ModelSpan, Pending, PendingKind, Role, Span, SpanContext, SpanId, SpanKind,
};
use overhear_model::time::Time;

use self::retry::Held;
use self::twice::{Outer, Pairing};
use crate::index::Key;
use crate::output::Origin;
use crate::tree::{Place, Tree};
use crate::{Settings, size};

pub struct Calls {
    flights: HashMap<CallId, Flight>,
    pairing: Pairing,
    held: Held,
    /// Of `flights`.
    bytes: usize,
    budget: usize,
}

/// One view of one call.
struct Flight {
    /// As requested, until it has finished. Without its history.
    call: Box<Call>,
    id: SpanId,
    origin: Origin,
    /// Only the outermost view has one.
    place: Option<Place>,
    /// Of the first attempt.
    start: Time,
    failed_attempts: Vec<Attempt>,
    /// The view that this one lies within.
    outer: Option<Outer>,
    /// The view that lies within this one, unless it failed.
    inner: Option<CallId>,
    /// Some view lay within it, and may name it as its parent.
    named: bool,
    /// Equal calls were in flight together, so which lies within which is a guess.
    crowded: bool,
    /// For an inbound call, what its outbound form can be known by.
    gist: Vec<Key>,
    /// What a view nearer to the provider saw.
    billed: Option<(Usage, Option<Cost>)>,
}

impl Calls {
    pub fn new(settings: &Settings, budget: usize, held_budget: usize) -> Self {
        let held = Held::new(settings, held_budget);
        Self { flights: HashMap::default(), pairing: Pairing::default(), held, bytes: 0, budget }
    }

    pub fn requested(&mut self, call: Box<Call>, tree: &mut Tree) {
        // Past the budget a call is placed when it finishes.
        if self.bytes < self.budget && !self.flights.contains_key(&call.id) {
            self.admit(call, tree);
        }
    }

    pub fn finished(&mut self, mut call: Box<Call>, tree: &mut Tree) {
        if !self.flights.contains_key(&call.id) {
            if self.bytes >= self.budget {
                // Its other views may have been missed.
                call.incomplete.get_or_insert(Incomplete::MemoryLimit);
            }
            self.admit(call.clone(), tree);
        }
        let Some(mut flight) = self.take(call.id, tree) else { return };
        strip(&mut call);
        flight.call = call;
        self.report_to_outer(&flight);
        match self.held.deadline(&flight) {
            Some(deadline) => {
                if let Some(place) = &flight.place {
                    tree.may_be_resent(place, flight.call.connection.process.id);
                }
                self.held.insert(flight, deadline);
                while let Some(flight) = self.held.take_excess() {
                    flight.settle(tree);
                }
            }
            None => flight.settle(tree),
        }
    }

    pub fn withdrawn(&mut self, id: CallId, tree: &mut Tree) {
        let Some(flight) = self.take(id, tree) else { return };
        if flight.named || !flight.failed_attempts.is_empty() {
            // Another view or an earlier attempt shows that it was a call after all.
            let end = flight.call.end;
            flight.cut_short(end, Incomplete::Malformed, tree);
        } else if let Some(place) = flight.place {
            tree.abandon(place);
        }
    }

    pub fn tick(&mut self, now: Time, tree: &mut Tree) {
        while let Some(flight) = self.held.take_due(now) {
            flight.settle(tree);
        }
    }

    pub fn shutdown(&mut self, now: Time, tree: &mut Tree) {
        let mut ids: Vec<_> = self.flights.keys().copied().collect();
        ids.sort_unstable();
        for id in ids.into_iter().rev() {
            if let Some(flight) = self.take(id, tree) {
                flight.cut_short(now, Incomplete::ObservationEnded, tree);
            }
        }
        self.tick(Time(u64::MAX), tree);
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.held.bytes()
    }

    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        self.flights.values().filter(|flight| flight.outer.is_none()).map(|flight| Pending {
            kind: PendingKind::Call,
            name: inference(&flight.call)
                .and_then(|inference| inference.request_model.clone())
                .unwrap_or_default(),
            since: flight.start,
            process: flight.call.connection.process.clone(),
        })
    }

    fn admit(&mut self, mut call: Box<Call>, tree: &mut Tree) {
        let Some(inference) = inference(&call) else { return };
        let outer = self.find_outer(&call, inference);
        // A server can read a request before we hear that its client wrote it.
        let early = self.find_early_server(&call, outer.is_some());
        let mut inherited = early.and_then(|id| self.flights.get_mut(&id)?.place.take());
        let traceparent = call.clues.traceparent;
        let (id, origin, place, start, failed_attempts, named) = match self.held.take_retried(&call, outer) {
            Some(earlier) => {
                let Flight { call: failed, id, origin, place, start, mut failed_attempts, named, .. } =
                    earlier;
                let error = failed.error.unwrap_or_default();
                failed_attempts.push(Attempt { end: failed.end, status: failed.status, error });
                (id, origin, place, start, failed_attempts, named)
            }
            None => {
                let place =
                    outer.is_none().then(|| inherited.take().unwrap_or_else(|| tree.begin(&call, inference)));
                let origin = match (&place, outer.and_then(|outer| outer.context)) {
                    (Some(place), _) => place.origin,
                    (None, Some(parent)) => Origin::under(parent, None),
                    (None, None) => tree.output.origin(traceparent),
                };
                (tree.output.span_id(), origin, place, call.start, Vec::new(), false)
            }
        };
        if let Some(unused) = inherited {
            tree.abandon(unused);
        }
        let gist = twice::gist_offered(&call, inference);
        strip(&mut call);
        let call_id = call.id;
        let flight = Flight {
            call,
            id,
            origin,
            place,
            start,
            failed_attempts,
            outer,
            inner: None,
            named,
            crowded: false,
            gist,
            billed: None,
        };
        self.bytes += flight.bytes();
        self.flights.insert(call_id, flight);
        self.register(call_id, early);
    }

    /// Takes a call out of flight. What failed within it can no longer be retried.
    fn take(&mut self, id: CallId, tree: &mut Tree) -> Option<Flight> {
        let flight = self.flights.remove(&id)?;
        self.bytes -= flight.bytes();
        self.pairing.remove(id);
        while let Some(failed) = self.held.take_within(id) {
            failed.settle(tree);
        }
        Some(flight)
    }
}

impl Flight {
    fn context(&self) -> SpanContext {
        SpanContext { trace: self.origin.trace, span: self.id }
    }

    /// With its entries in the indexes.
    fn bytes(&self) -> usize {
        size_of::<Self>() + 256 + size::of_call(&self.call)
    }

    /// Whether a client's view of the same call lies around this one.
    fn is_covered(&self) -> bool {
        self.outer.is_some_and(|outer| outer.has_client)
    }

    fn cut_short(mut self, end: Time, why: Incomplete, tree: &mut Tree) {
        (self.call.end, self.call.incomplete) = (end, Some(why));
        if let CallKind::Model(inference) = &mut self.call.kind {
            inference.usage_missing = true;
        }
        self.settle(tree);
    }

    fn settle(self, tree: &mut Tree) {
        let side = self.call.side;
        let forwarded = side == Side::Server && (self.inner.is_some() || self.crowded);
        let duplicate = forwarded || self.is_covered();
        let role = match side {
            Side::Client if self.outer.is_none() => Role::Client,
            Side::Server if !self.named && !self.crowded => Role::Server,
            _ => Role::Gateway,
        };
        let agent = tree.output.agent(&self.call);
        let Call { connection, end, server, status, error, incomplete, clues, kind, .. } = *self.call;
        let CallKind::Model(mut inference) = kind else { return };
        // A gateway may drop or estimate usage, and its client may know the model by an alias without a price.
        if let Some((usage, cost)) = self.billed {
            (inference.usage, inference.cost, inference.usage_missing) = (usage, cost, false);
        }
        let failed_attempts = self.failed_attempts;
        let inference = *inference;
        let model =
            ModelSpan { inference, side, duplicate, server, status, incomplete, step: None, failed_attempts };
        let kind = SpanKind::Model(Box::new(model));
        let span = self.origin.span(self.id, self.start, end, connection.process.clone(), kind);
        let span = Span { agent, role, error, ..span };
        match self.place {
            Some(place) => tree.finish(place, span, &clues.outputs),
            None => tree.output.push(span),
        }
    }
}

fn inference(call: &Call) -> Option<&Inference> {
    match &call.kind {
        CallKind::Model(inference) => Some(inference),
        CallKind::Mcp(_) => None,
    }
}

fn strip(call: &mut Call) {
    (call.clues.history, call.clues.results) = (Arc::default(), Arc::default());
}
