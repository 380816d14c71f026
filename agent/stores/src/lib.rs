//! Turns calls to vector stores and memory services into leaves.

#![forbid(unsafe_code)]

use std::sync::Arc;

use overhear_model::call::CallEvent;
use overhear_model::health::Health;
use overhear_model::http::{HttpEvent, HttpSink, Interest};
use overhear_model::limits::Limits;

/// Takes events as an `HttpSink`, and gives calls through `poll`.
///
/// Other stages read the same exchanges, so more events may come than it asked for.
pub struct Stores {}

impl Stores {
    /// `content` is whether leaves carry what a search asked and found.
    pub fn new(_content: bool, _limits: Limits, _health: Arc<Health>) -> Self {
        Self {}
    }

    pub fn poll(&mut self) -> Option<CallEvent> {
        None
    }
}

impl HttpSink for Stores {
    fn event(&mut self, _event: HttpEvent<'_>) -> Interest {
        Interest::Ignore
    }
}
