//! Turns calls to vector stores and memory services into leaves.
//!
//! Each module in `services` knows one service's paths and formats. `exchange` follows a request that one of
//! them claims, and has it read the request into a `Question` and the response into an `Answer`.

#![forbid(unsafe_code)]

mod answer;
mod body;
mod catalog;
mod exchange;
mod graphql;
mod hit;
mod memory;
mod proto;
mod question;
mod route;
mod services;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use overhear_model::call::CallEvent;
use overhear_model::health::Health;
use overhear_model::http::{ExchangeId, HttpEvent, HttpEventKind, HttpSink, Interest, Side};
use overhear_model::limits::Limits;
use overhear_model::memory::{Budget, Charge, HeapSize, hash_entry};

use crate::catalog::Catalog;
use crate::exchange::Exchange;

/// Takes events as an `HttpSink`, and gives calls through `poll`.
///
/// Other stages read the same exchanges, so more events may come than it asked for.
pub struct Stores {
    context: Context,
    exchanges: HashMap<ExchangeId, (Box<Exchange>, Charge)>,
}

/// What all exchanges share.
struct Context {
    content: bool,
    reads_keywords: bool,
    limits: Limits,
    /// For open exchanges.
    budget: Budget,
    catalog: Catalog,
    health: Arc<Health>,
    events: VecDeque<CallEvent>,
    /// How many calls have been announced.
    calls: u64,
}

impl Stores {
    /// `content` is whether leaves carry what a search asked and found.
    pub fn new(content: bool, limits: Limits, health: Arc<Health>) -> Self {
        let catalog_memory = limits.stores_memory() / 8;
        let context = Context {
            content,
            reads_keywords: true,
            limits,
            budget: Budget::new(limits.stores_memory() - catalog_memory),
            catalog: Catalog::new(catalog_memory),
            health,
            events: VecDeque::new(),
            calls: 0,
        };
        Self { context, exchanges: HashMap::default() }
    }

    pub fn poll(&mut self) -> Option<CallEvent> {
        self.context.events.pop_front()
    }

    /// Says whether the requests that begin from now on are read if they search by keywords alone. Those get a
    /// span only inside a run, so reading their answers is wasted on a program that calls no model.
    pub fn set_reads_keywords(&mut self, reads: bool) {
        self.context.reads_keywords = reads;
    }

    /// The bytes that open exchanges hold, as counted against the memory limit.
    pub fn size(&self) -> usize {
        self.context.budget.used()
    }
}

impl HttpSink for Stores {
    fn event(&mut self, event: HttpEvent<'_>) -> Interest {
        let Self { context, exchanges } = self;
        if let HttpEventKind::Request(request) = event.kind {
            // The client's end gives the span, so that a search counts once where both ends are observed.
            let is_client = request.side == Side::Client;
            let Some(route) = is_client.then(|| services::route(request)).flatten() else {
                return Interest::Ignore;
            };
            let exchange = Box::new(Exchange::open(context, route, request, event.time));
            exchanges.entry(event.exchange).or_insert((exchange, Charge::default()));
        }
        let Some((exchange, charge)) = exchanges.get_mut(&event.exchange) else { return Interest::Ignore };
        let mut interest = exchange.event(context, event.kind, event.time);
        let mut fits = |exchange: &Exchange, budget: &Budget| {
            let entry = hash_entry::<ExchangeId, (Box<Exchange>, Charge)>();
            charge.set(entry + exchange.total_size(), budget).is_ok()
        };
        if interest != Interest::Ignore && !fits(exchange, &context.budget) {
            interest = exchange.shed(context, event.time);
            if interest != Interest::Ignore && !fits(exchange, &context.budget) {
                interest = exchange.evict(context, event.time);
            }
        }
        if interest == Interest::Ignore {
            exchanges.remove(&event.exchange);
        }
        interest
    }
}
