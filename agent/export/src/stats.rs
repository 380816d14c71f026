//! What each output has queued, delivered and lost. Also where its trouble is logged, once an outage.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use overhear_model::health::Counter;

const QUIET: Duration = Duration::from_secs(60);

pub struct Stats {
    pub intake: Output,
    pub file: Output,
    pub traces: Output,
    pub logs: Output,
    pub metrics: Output,
    pub store: Output,
    pub sampled_out: Counter,
    /// Spans that went without their content because a queue was short of room.
    pub content_dropped: Counter,
}

impl Stats {
    pub fn new() -> Self {
        Self {
            intake: Output::new("intake", "span", "the export thread"),
            file: Output::new("file", "record", "the --out file"),
            traces: Output::new("otlp_traces", "span", "the OTLP receiver"),
            logs: Output::new("otlp_logs", "log record", "the OTLP receiver"),
            metrics: Output::new("otlp_metrics", "metrics request", "the OTLP receiver"),
            store: Output::new("content_store", "content object", "the content store"),
            sampled_out: Counter::default(),
            content_dropped: Counter::default(),
        }
    }

    pub fn outputs(&self) -> [&Output; 6] {
        [&self.intake, &self.file, &self.traces, &self.logs, &self.metrics, &self.store]
    }

    /// What was dropped or is still queued, in words. Metrics are left out: many receivers take none.
    pub fn losses(&self) -> Vec<String> {
        let outputs = [&self.intake, &self.file, &self.traces, &self.logs, &self.store];
        let mut losses: Vec<String> = outputs.into_iter().filter_map(Output::loss).collect();
        if let count @ 1.. = self.content_dropped.get() {
            losses.push(format!(
                "{} went without content (a queue was full; see --max-memory)",
                counted(count, "span")
            ));
        }
        losses
    }
}

pub struct Output {
    pub label: &'static str,
    unit: &'static str,
    target: &'static str,
    queued: AtomicUsize,
    bytes: AtomicUsize,
    pub sent: Counter,
    pub dropped: Counter,
    pub failures: Counter,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failing: bool,
    cause: String,
    /// Its losses were reported at the end, so what fails while overhear exits is no news.
    is_reported: bool,
    warned_of_drops: Option<Instant>,
}

impl Output {
    fn new(label: &'static str, unit: &'static str, target: &'static str) -> Self {
        let (queued, bytes, sent, dropped, failures, state) = Default::default();
        Self { label, unit, target, queued, bytes, sent, dropped, failures, state }
    }

    /// Includes what is being sent.
    pub fn queued(&self) -> usize {
        self.queued.load(Relaxed)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn is_failing(&self) -> bool {
        lock(&self.state).failing
    }

    pub fn enter(&self, bytes: usize) {
        self.queued.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn leave(&self, count: usize, bytes: usize) {
        self.queued.fetch_sub(count, Relaxed);
        self.bytes.fetch_sub(bytes, Relaxed);
    }

    pub fn delivered(&self, count: usize) {
        self.sent.add(count as u64);
        if std::mem::take(&mut lock(&self.state).failing) {
            tracing::info!("{} takes {}s again", self.target, self.unit);
        }
    }

    /// An attempt failed, and will be repeated.
    pub fn failed(&self, cause: &str) {
        self.failures.add(1);
        let mut state = lock(&self.state);
        cause.clone_into(&mut state.cause);
        if !std::mem::replace(&mut state.failing, true) && !state.is_reported {
            tracing::warn!("cannot deliver {}s to {}: {cause}; retrying", self.unit, self.target);
        }
    }

    /// An attempt failed for good.
    pub fn refused(&self, count: usize, cause: &str) {
        self.failures.add(1);
        self.drop_unqueued(count, cause);
    }

    pub fn drop_unqueued(&self, count: usize, cause: &str) {
        self.dropped.add(count as u64);
        let mut state = lock(&self.state);
        if !state.failing {
            cause.clone_into(&mut state.cause);
        }
        if state.warned_of_drops.is_none_or(|warned| warned.elapsed() > QUIET) {
            state.warned_of_drops = Some(Instant::now());
            tracing::warn!("dropping {}s for {}: {cause}", self.unit, self.target);
        }
    }

    fn loss(&self) -> Option<String> {
        let lost = self.dropped.get() + self.queued() as u64;
        let mut state = lock(&self.state);
        state.is_reported = true;
        let cause = if state.cause.is_empty() { "out of time" } else { &state.cause };
        (lost > 0).then(|| format!("{} did not reach {} ({cause})", counted(lost, self.unit), self.target))
    }
}

fn counted(count: u64, unit: &str) -> String {
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

/// A panic on one thread must not take the others with it: capture calls in here.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
