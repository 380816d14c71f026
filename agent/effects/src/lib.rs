//! Turns the requests and queries that are no calls of a model or a store into leaves.

#![forbid(unsafe_code)]

use std::sync::Arc;

use overhear_model::call::CallEvent;
use overhear_model::health::Health;
use overhear_model::http::{ExchangeId, HttpEvent, HttpSink, Interest};
use overhear_model::limits::Limits;

/// Takes events as an `HttpSink`, and gives calls through `poll`.
///
/// Other stages read the same exchanges, so more events may come than it asked for.
pub struct Effects {}

impl Effects {
    /// `content` is whether leaves carry what a search asked and found.
    pub fn new(_content: bool, _limits: Limits, _health: Arc<Health>) -> Self {
        Self {}
    }

    pub fn poll(&mut self) -> Option<CallEvent> {
        None
    }

    /// Says that another stage has made a call of the exchange, or has taken that back.
    pub fn set_claimed(&mut self, _exchange: ExchangeId, _claimed: bool) {}
}

impl HttpSink for Effects {
    fn event(&mut self, _event: HttpEvent<'_>) -> Interest {
        Interest::Ignore
    }
}
