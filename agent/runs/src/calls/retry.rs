//! Holds a failed call for as long as its retry may come.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use overhear_model::call::{Call, CallId};
use overhear_model::hash::Hash;
use overhear_model::http::Side;
use overhear_model::span::TraceId;
use overhear_model::time::Time;

use super::twice::Outer;
use super::{Flight, inference};
use crate::Settings;
use crate::index::{Index, Key, Pick};

/// A program that polls a broken server would otherwise never get a span.
const MAX_ATTEMPTS: usize = 32;

pub struct Held {
    flights: HashMap<u64, (Time, Flight)>,
    index: Index,
    deadlines: BTreeSet<(Time, u64)>,
    wait: Duration,
    max_wait: Duration,
    bytes: usize,
    budget: usize,
}

/// What a held call can be found by.
#[derive(Hash)]
enum Sign {
    Invocation(Hash, Side, Option<CallId>),
    Request(Hash, Side, Option<CallId>),
    /// With the next attempt's count and trace, which tell equal requests apart.
    Attempt(Hash, Side, Option<CallId>, Option<u32>, Option<TraceId>),
    Within(CallId),
}

impl Held {
    pub fn new(settings: &Settings, budget: usize) -> Self {
        Self {
            flights: HashMap::default(),
            index: Index::default(),
            deadlines: BTreeSet::new(),
            wait: settings.retry_wait,
            max_wait: settings.max_retry_wait,
            bytes: 0,
            budget,
        }
    }

    /// Until when a finished call may be retried, if at all.
    pub fn deadline(&self, flight: &Flight) -> Option<Time> {
        let call = &flight.call;
        let counted = call.clues.retry_count.is_some() || call.clues.invocation.is_some();
        let retryable = match call.error.as_deref()? {
            _ if matches!(call.status, Some(408 | 409 | 429 | 500..)) => true,
            "connection_closed" => true,
            // An SDK's timeout. Without its headers, the next call could as well be a person's.
            "cancelled" => counted && call.status.is_none(),
            _ => false,
        };
        // An attempt that was billed needs a span of its own for its tokens.
        let billed = flight.billed.is_some() || inference(call)?.usage.input.is_some();
        // A server's attempts hang, one by one, under the client's span.
        let served = call.side == Side::Server && flight.outer.is_some();
        let wait = self.wait.saturating_add(call.clues.retry_after.unwrap_or_default()).min(self.max_wait);
        (retryable && !billed && !served && flight.failed_attempts.len() + 1 < MAX_ATTEMPTS)
            .then_some(call.end + wait)
    }

    pub fn insert(&mut self, flight: Flight, deadline: Time) {
        let call = &flight.call;
        let outer = flight.outer.map(|outer| outer.id);
        let next = call.clues.retry_count.map(|count| count.saturating_add(1));
        let keys = keys(call, outer, next).chain(outer.map(Sign::Within).map(Key::of));
        self.index.set(call.id.0, call.connection.process.id, keys);
        self.deadlines.insert((deadline, call.id.0));
        self.bytes += flight.bytes();
        self.flights.insert(call.id.0, (deadline, flight));
    }

    /// The failed attempt that `call` repeats.
    pub fn take_retried(&mut self, call: &Call, outer: Option<Outer>) -> Option<Flight> {
        let clues = &call.clues;
        if self.flights.is_empty() || clues.retry_count == Some(0) {
            return None;
        }
        let process = call.connection.process.id;
        let keys = || keys(call, outer.map(|outer| outer.id), clues.retry_count);
        let own = keys().find_map(|key| self.index.within(key, process).next());
        // Headers that say so can mark a retry by another process, such as the next curl of a loop.
        let marked = clues.retry_count.is_some() || clues.invocation.is_some();
        let id = own.or_else(|| match self.index.pick(keys().next().filter(|_| marked)?, process) {
            Pick::One(id) => Some(id),
            Pick::None | Pick::Several(..) => None,
        })?;
        self.take_if(id, |deadline| call.start <= deadline)
    }

    pub fn take_within(&mut self, outer: CallId) -> Option<Flight> {
        let id = self.index.all(Key::of(Sign::Within(outer))).next()?;
        self.take_if(id, |_| true)
    }

    pub fn take_due(&mut self, now: Time) -> Option<Flight> {
        self.take_if(self.deadlines.first()?.1, |deadline| deadline <= now)
    }

    pub fn take_excess(&mut self) -> Option<Flight> {
        let full = self.bytes > self.budget;
        self.take_if(self.deadlines.first()?.1, |_| full)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn take_if(&mut self, id: u64, wanted: impl FnOnce(Time) -> bool) -> Option<Flight> {
        self.flights.get(&id).filter(|(deadline, _)| wanted(*deadline))?;
        let (deadline, flight) = self.flights.remove(&id)?;
        self.index.remove(id);
        self.deadlines.remove(&(deadline, id));
        self.bytes -= flight.bytes();
        Some(flight)
    }
}

/// The most telling first.
fn keys(call: &Call, outer: Option<CallId>, count: Option<u32>) -> impl Iterator<Item = Key> + use<> {
    let (clues, side) = (&call.clues, call.side);
    let trace = clues.traceparent.map(|parent| parent.trace);
    let invocation = clues.invocation.map(|id| Sign::Invocation(id, side, outer));
    let request = clues.request_hash.filter(|_| invocation.is_none());
    let request = request
        .map(|hash| [Sign::Attempt(hash, side, outer, count, trace), Sign::Request(hash, side, outer)]);
    invocation.into_iter().chain(request.into_iter().flatten()).map(Key::of)
}
