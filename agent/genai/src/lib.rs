//! Turns HTTP events into provider-neutral calls.
//!
//! `exchange` follows each request, and hands its JSON to one of the `apis`, which reports what it
//! finds to a `Prompt` and a `Reply`. `call` makes those into a `Call`.

#![forbid(unsafe_code)]

mod apis;
mod call;
mod capture;
mod context;
mod digest;
mod exchange;
mod fault;
mod headers;
mod history;
mod json;
mod mcp;
mod meter;
mod part;
mod prices;
mod prompt;
mod provider;
mod reply;
mod socket;
mod tool;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use overhear_model::call::CallEvent;
use overhear_model::hash::HashKey;
use overhear_model::health::Health;
use overhear_model::http::{Ending, ExchangeId, HttpEvent, HttpEventKind, HttpSink, Incomplete, Interest};
use overhear_model::limits::Limits;
use overhear_model::time::Time;

use crate::context::Context;
use crate::exchange::Exchange;
use crate::json::Tape;
pub use crate::prices::{Prices, PricesError};

/// From this size, an exchange is among the first to give up memory.
const LARGE: usize = 16 << 10;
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
    /// Each with the size at which it is counted.
    exchanges: HashMap<ExchangeId, (Exchange, usize)>,
    large: BTreeSet<(usize, ExchangeId)>,
    size: usize,
}

impl Genai {
    pub fn new(config: Config, limits: Limits, health: Arc<Health>) -> Self {
        Self {
            context: Context::new(config, limits, health),
            tape: Tape::default(),
            exchanges: HashMap::default(),
            large: BTreeSet::new(),
            size: 0,
        }
    }

    pub fn poll(&mut self) -> Option<CallEvent> {
        self.context.events.pop_front()
    }

    /// The bytes that open exchanges hold, as counted against the memory limit.
    pub fn size(&self) -> usize {
        self.size + self.context.mcp.size()
    }

    /// Lets `step` work on an exchange, then counts its size anew or forgets it.
    fn update(
        &mut self,
        id: ExchangeId,
        step: impl FnOnce(&mut Exchange, &mut Context, &mut Tape) -> Interest,
    ) -> Interest {
        let Some((exchange, counted)) = self.exchanges.get_mut(&id) else { return Interest::Ignore };
        let interest = step(exchange, &mut self.context, &mut self.tape);
        let size = if interest == Interest::Keep { exchange.size().next_multiple_of(512) } else { 0 };
        let old = std::mem::replace(counted, size);
        if size != old {
            self.size = self.size + size - old;
            self.large.remove(&(old, id));
            self.large.extend((size >= LARGE).then_some((size, id)));
        }
        if interest == Interest::Ignore {
            self.exchanges.remove(&id);
        }
        if self.tape.size() > IDLE_TAPE {
            self.tape = Tape::default();
        }
        interest
    }

    /// The largest exchanges give up their buffers. If that is not enough, they end.
    fn make_room(&mut self, current: ExchangeId, time: Time) {
        while self.size() > self.context.limits.genai_memory() {
            let victim = self.large.last().map_or(current, |&(_, id)| id);
            let before = self.size();
            self.update(victim, |exchange, context, _| exchange.shed(context, time));
            if self.size() >= before {
                let kind = HttpEventKind::Finish(Ending::Unknown(Incomplete::MemoryLimit));
                let event = HttpEvent { exchange: victim, time, kind };
                self.update(victim, |exchange, context, tape| exchange.event(context, tape, event));
                self.context.health.messages_skipped.add(1);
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
            let Some(exchange) = Exchange::open(&self.context, id, request, event.time) else {
                return Interest::Ignore;
            };
            self.exchanges.entry(id).or_insert((exchange, 0));
        }
        let interest = self.update(id, |exchange, context, tape| exchange.event(context, tape, event));
        if self.size() <= self.context.limits.genai_memory() {
            return interest;
        }
        self.make_room(id, event.time);
        if self.exchanges.contains_key(&id) { Interest::Keep } else { Interest::Ignore }
    }
}
