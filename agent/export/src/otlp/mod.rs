//! Delivers spans, log records and metrics to OTLP receivers.

mod client;
mod config;
mod outcome;

use std::mem::take;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use opentelemetry_otlp::{Protocol, RetryPolicy};
use opentelemetry_sdk::metrics::Temporality;
use overhear_model::process::Service;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use tokio::sync::{Notify, oneshot};

pub use self::client::use_ring;
use self::client::{Client, Connection};
pub use self::config::Receivers;
use self::outcome::{Failure, Watcher};
use crate::error::root_cause;
use crate::item::Item;
use crate::metrics::Metrics;
use crate::queue::{Batch, Queue};
use crate::settings::variable;
use crate::stats::{Output, Stats, lock};
use crate::{Dialect, Error};

/// Requests under way at once. The next round waits for all, so none overtakes a `Retry-After`.
const PARALLEL: usize = 4;
const RECONNECT: Duration = Duration::from_secs(1);
const CHECK_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Traces,
    Logs,
    Metrics,
}

impl Signal {
    fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Logs => "logs",
            Self::Metrics => "metrics",
        }
    }
}

/// The queue of spans or log records between the worker and the network thread.
pub struct Outbox {
    signal: Signal,
    capacity: usize,
    queue: Mutex<Queue>,
    wake: Notify,
    closed: AtomicBool,
    stats: Arc<Stats>,
}

impl Outbox {
    pub fn new(signal: Signal, capacity: usize, stats: Arc<Stats>) -> Self {
        let queue = Queue::new(capacity).into();
        Self { signal, capacity, queue, wake: Notify::new(), closed: false.into(), stats }
    }

    pub fn push(&self, item: Arc<Item>) {
        match self.signal {
            Signal::Logs => lock(&self.queue).push(item, self.output()),
            _ => lock(&self.queue).push_span(item, self.output(), &self.stats),
        }
        if self.output().bytes() > self.capacity / 16 {
            self.wake();
        }
    }

    pub fn wake(&self) {
        if self.output().queued() > 0 {
            self.wake.notify_one();
        }
    }

    pub fn close(&self) {
        self.closed.store(true, SeqCst);
        self.wake.notify_one();
    }

    /// Ends once the outbox is closed and empty.
    pub async fn deliver(self: Arc<Self>, client: Client, dialect: Dialect) {
        let mut watcher = Watcher::new();
        let mut round = Vec::new();
        loop {
            let closed = self.closed.load(SeqCst);
            let room = PARALLEL - round.len();
            round.extend(std::iter::from_fn(|| lock(&self.queue).pop()).take(room));
            match (round.is_empty(), closed) {
                (true, true) => return,
                (true, false) => self.wake.notified().await,
                (false, _) => round = self.send(take(&mut round), &client, dialect, &mut watcher).await,
            }
        }
    }

    /// Returns the batches to send again.
    async fn send(
        &self,
        round: Vec<Batch>,
        client: &Client,
        dialect: Dialect,
        watcher: &mut Watcher,
    ) -> Vec<Batch> {
        let output = self.output();
        let requests = round.iter().map(async |Batch { service, items }| match self.signal {
            Signal::Logs => client.logs(service, items, dialect).await,
            _ => client.spans(service, items, dialect).await,
        });
        let (results, rejected) = watcher.watch(join_all(requests), output).await;
        let (mut again, mut accepted) = (Vec::new(), 0);
        for (batch, result) in round.into_iter().zip(results) {
            match result.map_err(Failure::from) {
                Ok(()) => accepted += batch.items.len(),
                Err(Failure::Connection(cause)) => {
                    output.failed(&cause);
                    again.push(batch);
                    continue;
                }
                Err(failure) => output.refused(batch.items.len(), &failure.to_string()),
            }
            batch.release(output);
        }
        let rejected = accepted.min(rejected as usize);
        if accepted > 0 {
            output.delivered(accepted - rejected);
        }
        if rejected > 0 {
            output.refused(rejected, "it rejected part of a request");
        }
        if !again.is_empty() {
            tokio::time::sleep(RECONNECT).await;
        }
        again
    }

    fn output(&self) -> &Output {
        if self.signal == Signal::Logs { &self.stats.logs } else { &self.stats.traces }
    }
}

/// When and how metrics are pushed.
pub struct Schedule {
    interval: Duration,
    pub temporality: Temporality,
}

impl Schedule {
    pub fn from_environment() -> Result<Self, Error> {
        const INTERVAL: &str = "OTEL_METRIC_EXPORT_INTERVAL";
        const TEMPORALITY: &str = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE";
        let interval = variable(INTERVAL).map(|value| config::milliseconds(INTERVAL, &value)).transpose()?;
        let temporality = match variable(TEMPORALITY).map(|value| value.to_ascii_lowercase()).as_deref() {
            None | Some("cumulative") => Temporality::Cumulative,
            Some("delta") => Temporality::Delta,
            Some("lowmemory") => Temporality::LowMemory,
            Some(_) => return Err(Error::setting(TEMPORALITY, "expected cumulative, delta or lowmemory")),
        };
        Ok(Self { interval: interval.unwrap_or(Duration::from_secs(60)), temporality })
    }

    /// Pushes at each interval, and once more when the worker has ended.
    pub async fn push(
        self,
        client: Client,
        metrics: Arc<Metrics>,
        stats: Arc<Stats>,
        mut ended: oneshot::Receiver<()>,
    ) {
        let (mut watcher, output) = (Watcher::new(), &stats.metrics);
        let mut last = false;
        while !last {
            last = tokio::time::timeout(self.interval, &mut ended).await.is_ok();
            for page in metrics.collect_for_push() {
                let (result, rejected) = watcher.watch(client.metrics(&page), output).await;
                match result.map_err(Failure::from) {
                    Ok(()) if rejected > 0 => output.refused(1, "it rejected part of a request"),
                    Ok(()) => output.delivered(1),
                    // As backends that store only traces do.
                    Err(failure) if failure.is_unsupported() => {
                        output.failures.add(1);
                        tracing::debug!("the OTLP receiver takes no metrics ({failure})");
                        break;
                    }
                    Err(failure) => output.refused(1, &failure.to_string()),
                }
            }
        }
    }
}

/// Sends an empty request to the receiver of traces. One that is only busy counts as answering.
pub async fn check(receivers: &Receivers) -> Result<(), Error> {
    let Some(receiver) = &receivers.traces else { return Ok(()) };
    let client = Client { retries: RetryPolicy::disabled(), ..receiver.connect()? };
    let answer = tokio::time::timeout(CHECK_PATIENCE, probe(&client)).await;
    let silent = Failure::Connection(format!("nothing came in {} s", CHECK_PATIENCE.as_secs()));
    let protocol = if receiver.protocol == Protocol::Grpc { "gRPC" } else { "HTTP" };
    let problem = match answer.unwrap_or(Err(silent)) {
        Err(Failure::Connection(cause) | Failure::Other(cause))
            if cause.to_lowercase().contains("certificate") =>
        {
            format!(
                "failed the TLS handshake: {cause}; check --otlp-certificate and --otlp-client-certificate"
            )
        }
        Err(Failure::Connection(cause) | Failure::Other(cause)) => format!(
            "does not answer over {protocol}: {cause}; start it, or correct --otlp \
             (OTEL_EXPORTER_OTLP_ENDPOINT) or --otlp-protocol"
        ),
        Err(failure) if failure.is_unauthorized() => {
            format!("refuses us with {failure}; put its credentials in OTEL_EXPORTER_OTLP_HEADERS")
        }
        Err(failure) if failure.is_unsupported() || matches!(failure, Failure::Http(300..400 | 415)) => {
            format!("takes no traces this way ({failure}); correct the URL or --otlp-protocol")
        }
        _ => return Ok(()),
    };
    Err(Error::Receiver { endpoint: receiver.name(), problem })
}

async fn probe(client: &Client) -> Result<(), Failure> {
    let Connection::Http(http) = &client.connection else {
        let service = Service::default();
        let request = client.spans(&service, &[], Dialect::default());
        return Ok(Watcher::new().watch(request, &Stats::new().traces).await.0?);
    };
    // Not through the exporter, which hides why a connection failed.
    let receiver = &client.receiver;
    let (kind, body) = match receiver.protocol {
        Protocol::HttpJson => ("application/json", r#"{"resourceSpans":[]}"#),
        _ => ("application/x-protobuf", ""),
    };
    let request = http.post(receiver.url.clone()).headers(receiver.headers.clone());
    match request.header(CONTENT_TYPE, kind).header(CONTENT_LENGTH, body.len()).body(body).send().await {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(Failure::Http(response.status().as_u16())),
        Err(error) => Err(Failure::Connection(root_cause(&error.without_url()))),
    }
}
