//! Learns how a request went.
//!
//! opentelemetry-otlp retries with backoff and honours `Retry-After`, but it tells of retries and partial success
//! only in its log, and of a final failure only in words. So this module listens to that log, which also keeps
//! the receivers' answers out of ours. The tests in `tests/export/otlp.rs` hold the names that it relies on.

use std::pin::pin;

use opentelemetry_sdk::error::OTelSdkError;
use tokio::sync::mpsc;
use tracing::field::{Field, Visit};
use tracing::instrument::WithSubscriber;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Event, Metadata, Subscriber, span};

use crate::stats::Output;

/// Why the exporter gave up.
#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Http(u16),
    /// The name of a status that the receiver sent.
    Grpc(String),
    /// The gRPC connection failed. The exporter gives up on those that break during a request.
    Connection(String),
    Other(String),
}

impl From<OTelSdkError> for Failure {
    fn from(error: OTelSdkError) -> Self {
        let text = error.to_string();
        if let Some((_, status)) = text.split_once("gRPC code: ") {
            // Only a status made on our side has a cause after it.
            return match status.split_once(": ") {
                Some((_, causes)) => {
                    let mut causes: Vec<_> = causes.split(": ").collect();
                    causes.dedup();
                    Self::Connection(causes[causes.len().saturating_sub(2)..].join(": "))
                }
                None => Self::Grpc(status.to_owned()),
            };
        }
        let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
        status.map_or(Self::Other(text), Self::Http)
    }
}

impl Failure {
    /// The receiver does not take this signal at all.
    pub fn is_unsupported(&self) -> bool {
        matches!(self, Self::Http(404 | 405)) || matches!(self, Self::Grpc(code) if code == "Unimplemented")
    }

    pub fn is_unauthorized(&self) -> bool {
        matches!(self, Self::Http(401 | 403))
            || matches!(self, Self::Grpc(code) if code == "Unauthenticated" || code == "PermissionDenied")
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Http(status) => write!(f, "HTTP status {status}"),
            Self::Grpc(code) => write!(f, "gRPC status {code}"),
            Self::Connection(cause) | Self::Other(cause) => f.write_str(cause),
        }
    }
}

pub struct Watcher {
    dispatch: Dispatch,
    notes: mpsc::UnboundedReceiver<Note>,
}

impl Watcher {
    pub fn new() -> Self {
        let (sender, notes) = mpsc::unbounded_channel();
        Self { dispatch: Dispatch::new(Listener(sender)), notes }
    }

    /// Runs requests and counts their failed attempts. Also returns how many records the receiver rejected.
    pub async fn watch<T>(&mut self, requests: impl Future<Output = T>, output: &Output) -> (T, u64) {
        let mut requests = pin!(requests.with_subscriber(self.dispatch.clone()));
        let (mut rejected, mut status) = (0u64, None);
        let mut take = |note| match note {
            Note::Status(code) => status = Some(Failure::Http(code).to_string()),
            Note::Retry => output.failed(&status.take().unwrap_or_else(|| "it is down or busy".to_owned())),
            Note::Rejected(count) => rejected = rejected.saturating_add(count),
        };
        let result = loop {
            tokio::select! {
                result = &mut requests => break result,
                Some(note) = self.notes.recv() => take(note),
            }
        };
        while let Ok(note) = self.notes.try_recv() {
            take(note);
        }
        (result, rejected)
    }
}

enum Note {
    Status(u16),
    Retry,
    Rejected(u64),
}

struct Listener(mpsc::UnboundedSender<Note>);

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target() == "opentelemetry-otlp"
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event<'_>) {
        if event.metadata().name().starts_with("Export.InProgress.") {
            _ = self.0.send(Note::Retry);
        }
        event.record(&mut &*self);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

impl Visit for &Listener {
    fn record_u64(&mut self, field: &Field, value: u64) {
        if let ("status_code", Ok(status)) = (field.name(), value.try_into()) {
            _ = self.0.send(Note::Status(status));
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        if let (true, Ok(count)) = (field.name().starts_with("rejected_"), value.try_into()) {
            _ = self.0.send(Note::Rejected(count));
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}
