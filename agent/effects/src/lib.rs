//! Turns the requests and queries that are no calls of a model or a store into leaves.
//!
//! What was asked, such as a URL or a statement, goes only into a leaf's `Trail`. Every name and attribute comes
//! from a closed list or is a number, but for a server's host and a searched table's name.

#![forbid(unsafe_code)]

mod evidence;
mod noise;
mod output;
mod pgvector;
mod queries;
mod requests;
mod serving;

use std::sync::Arc;

use overhear_model::call::CallEvent;
use overhear_model::health::Health;
use overhear_model::http::{
    ExchangeId, HttpEvent, HttpEventKind, HttpSink, Interest, Protocol, Remark, Side,
};
use overhear_model::limits::Limits;
use overhear_model::query::QueryEvent;

use crate::output::Output;
use crate::queries::Queries;
use crate::requests::Requests;
use crate::serving::Servers;

/// Takes events as an `HttpSink`, and gives calls through `poll`.
///
/// Other stages read the same exchanges, so more events may come than it asked for.
pub struct Effects {
    output: Output,
    requests: Requests,
    queries: Queries,
    servers: Servers,
}

impl Effects {
    /// `content` is whether leaves carry what a search asked and found.
    pub fn new(content: bool, limits: Limits, health: Arc<Health>) -> Self {
        let output = Output::new(limits, health);
        Self {
            requests: Requests::new(&output.budget),
            queries: Queries::new(content),
            servers: Servers::default(),
            output,
        }
    }

    pub fn poll(&mut self) -> Option<CallEvent> {
        self.output.events.pop_front()
    }

    /// Says that another stage has made a call of the exchange, or has taken that back.
    pub fn set_claimed(&mut self, exchange: ExchangeId, claimed: bool) {
        self.requests.set_claimed(exchange, claimed, &mut self.output);
    }

    /// The bytes that open requests and queries hold, as counted against the memory limit.
    pub fn size(&self) -> usize {
        self.output.budget.used()
    }
}

impl HttpSink for Effects {
    fn event(&mut self, event: HttpEvent<'_>) -> Interest {
        let HttpEvent { exchange, time, kind } = event;
        let output = &mut self.output;
        match kind {
            HttpEventKind::Request(request) => match request.side {
                _ if request.protocol == Protocol::Stdio => Interest::Ignore,
                Side::Client => self.requests.open(exchange, request, time, output),
                Side::Server => self.servers.open(exchange, request, time, output),
            },
            _ => self.servers.event(event, output).unwrap_or_else(|| self.requests.event(event, output)),
        }
    }

    fn remark(&mut self, exchange: ExchangeId, remark: Remark<'_>) {
        self.requests.remark(exchange, remark);
    }

    fn wants_queries(&self) -> bool {
        true
    }

    fn query(&mut self, event: QueryEvent<'_>) {
        self.queries.event(event, &mut self.output);
    }
}
