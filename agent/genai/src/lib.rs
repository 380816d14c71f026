//! Turns HTTP events into provider-neutral calls.
//!
//! `exchange` follows each request, and hands its JSON to one of the `apis`, which reports what it
//! finds to a `Prompt` and a `Reply`. `call` makes those into a `Call`. `later` holds the calls whose answers are
//! fetched afterwards, and `unread` notices those of APIs that no module reads.

#![forbid(unsafe_code)]

mod actions;
mod agent;
mod answering;
mod apis;
mod asking;
mod call;
mod capture;
mod context;
mod digest;
mod documents;
mod estimate;
mod exchange;
mod fault;
mod form;
mod grpc;
mod headers;
mod history;
mod later;
mod live;
mod mcp;
mod meter;
mod part;
mod prewarm;
mod prices;
mod prompt;
mod provider;
mod reply;
mod socket;
mod tool;
mod tool_choice;
mod unread;
mod wording;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use overhear_json::Tape;
use overhear_model::call::{CallEvent, Server};
use overhear_model::clock::Shift;
use overhear_model::hash::HashKey;
use overhear_model::health::Health;
use overhear_model::http::{Ending, ExchangeId, HttpEvent, HttpEventKind, HttpSink, Incomplete, Interest};
use overhear_model::ignored::Ignored;
use overhear_model::limits::Limits;
use overhear_model::memory::{Charge, HeapSize};
use overhear_model::time::Time;

use crate::context::Context;
use crate::exchange::Exchange;
pub use crate::prices::{Prices, PricesError};

/// Charges are rounded up to this, so that most events leave them as they are.
const CHARGE_STEP: usize = 512;
/// The most that the shared tape keeps between messages.
const IDLE_TAPE: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct Config {
    pub key: HashKey,
    /// Whether calls carry prompts and answers.
    pub content: bool,
    /// Each a host, perhaps with a port, and the name of its provider.
    pub providers: Vec<(String, String)>,
    pub prices: Prices,
}

/// Takes events as an `HttpSink`, and gives calls through `poll`.
pub struct Genai {
    context: Context,
    tape: Tape,
    exchanges: HashMap<ExchangeId, (Exchange, Charge)>,
    /// The exchanges that are the first to give up memory, by the size of their charge.
    large: BTreeSet<(usize, ExchangeId)>,
}

impl Genai {
    pub fn new(config: Config, limits: Limits, health: Arc<Health>) -> Self {
        Self {
            context: Context::new(config, limits, health),
            tape: Tape::default(),
            exchanges: HashMap::default(),
            large: BTreeSet::new(),
        }
    }

    /// Whether the server is a known provider's, or one that `--provider` names.
    pub fn is_provider(&self, server: &Server) -> bool {
        provider::configured(&self.context.config.providers, server).or(provider::known(server)).is_some()
    }

    pub fn poll(&mut self) -> Option<CallEvent> {
        let event = self.context.events.pop_front()?;
        if let CallEvent::Finished(call) = &event {
            self.context.unread.note(call);
        }
        Some(event)
    }

    /// Lets time pass for the calls that wait to be fetched.
    pub fn tick(&mut self, now: Time) {
        later::expire(&mut self.context, now);
    }

    /// Ends the calls that wait to be fetched. Poll afterwards.
    pub fn shutdown(&mut self, _now: Time) {
        later::expire(&mut self.context, Time(u64::MAX));
    }

    /// Says how far the wall clock has moved from the times that events have.
    pub fn set_clock_shift(&mut self, shift: Shift) {
        self.context.clock_shift = shift;
    }

    /// The bytes that open exchanges hold, as counted against the memory limit.
    pub fn size(&self) -> usize {
        self.context.budget.used()
    }

    /// Lets `step` work on an exchange, then counts its size anew or forgets it.
    fn update(
        &mut self,
        id: ExchangeId,
        step: impl FnOnce(&mut Exchange, &mut Context, &mut Tape) -> Interest,
    ) -> Interest {
        let Some((exchange, charge)) = self.exchanges.get_mut(&id) else { return Interest::Ignore };
        let interest = step(exchange, &mut self.context, &mut self.tape);
        let size =
            if interest == Interest::Keep { exchange.heap_size().next_multiple_of(CHARGE_STEP) } else { 0 };
        if size != charge.bytes() {
            self.large.remove(&(charge.bytes(), id));
            self.large.extend((size >= Charge::LARGE).then_some((size, id)));
            charge.force(size, &self.context.budget);
        }
        if interest == Interest::Ignore {
            self.exchanges.remove(&id);
        }
        if self.tape.heap_size() > IDLE_TAPE {
            self.tape = Tape::default();
        }
        interest
    }

    /// The largest exchanges give up their buffers. If that is not enough, they end.
    fn make_room(&mut self, current: ExchangeId, time: Time) {
        while self.context.budget.is_exceeded() {
            let victim = self.large.last().map_or(current, |&(_, id)| id);
            let before = self.size();
            self.update(victim, |exchange, context, tape| exchange.shed(context, tape, time));
            if self.size() >= before {
                let kind = HttpEventKind::Finish(Ending::Unknown(Incomplete::MemoryLimit));
                let event = HttpEvent { exchange: victim, time, kind };
                self.update(victim, |exchange, context, tape| {
                    if let Some(connection) = exchange.connection() {
                        context.health.ignore(Ignored::MemoryLimit, connection);
                    }
                    exchange.event(context, tape, event)
                });
            }
            if self.large.is_empty() && !self.exchanges.contains_key(&current) {
                return;
            }
        }
    }
}

impl HttpSink for Genai {
    fn event(&mut self, event: HttpEvent<'_>) -> Interest {
        let id = event.exchange;
        if let HttpEventKind::Request(request) = event.kind {
            match Exchange::open(&mut self.context, id, request, event.time) {
                Ok(exchange) => _ = self.exchanges.entry(id).or_insert((exchange, Charge::default())),
                Err(reason) => return self.context.ignore(reason, request.connection),
            }
        }
        let interest = self.update(id, |exchange, context, tape| exchange.event(context, tape, event));
        if !self.context.budget.is_exceeded() {
            return interest;
        }
        self.make_room(id, event.time);
        if self.exchanges.contains_key(&id) { Interest::Keep } else { Interest::Ignore }
    }
}
