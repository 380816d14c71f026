//! Metrics, from every span before sampling.
//!
//! Series are spread over pages, each with a meter provider of its own, because the SDK exports a provider's
//! series in one request and that request has a size limit.

mod health;
mod instruments;
mod labels;
mod leaves;
mod prometheus;
mod record;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use foldhash::HashMap;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{InstrumentKind, ManualReader, Pipeline, SdkMeterProvider, Temporality};
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use overhear_model::health::Health;
use overhear_model::span::{Pending, Span};
use overhear_redact::Redactor;

use self::instruments::{Id, Instruments};
use self::labels::{LabelSet, Values};
use crate::Dialect;
use crate::stats::{Stats, lock};

const MAX_SETS: usize = 2048;
/// A set has at most 24 series, and each takes at most 8 KiB of a request.
const SETS_PER_PAGE: usize = 20;

pub struct Metrics {
    series: Mutex<Series>,
    pending: Arc<Mutex<Vec<Pending>>>,
}

impl Metrics {
    /// `pushed` is the temporality for OTLP, if metrics go there.
    pub fn new(
        dialect: Dialect,
        pushed: Option<Temporality>,
        scraped: bool,
        health: Arc<Health>,
        stats: Arc<Stats>,
        redactor: &Redactor,
    ) -> Self {
        let mut pages =
            Pages { dialect, pushed, scraped, resource: own_resource(redactor), pages: Vec::new() };
        let pending = Arc::default();
        health::register(&pages.add(), health, stats, &pending);
        let (values, sets, instruments) = Default::default();
        Self { series: Series { pages, values, sets, instruments }.into(), pending }
    }

    pub fn record(&self, span: &Span) {
        lock(&self.series).record(span);
    }

    pub fn set_pending(&self, pending: Vec<Pending>) {
        *lock(&self.pending) = pending;
    }

    /// Each fits one request.
    pub fn collect_for_push(&self) -> impl Iterator<Item = ResourceMetrics> + use<> {
        self.collect(|page| &page.pushed)
    }

    pub fn prometheus(&self) -> String {
        prometheus::render(self.collect(|page| &page.scraped))
    }

    fn collect(&self, reader: fn(&Page) -> &Option<Reader>) -> impl Iterator<Item = ResourceMetrics> + use<> {
        let readers: Vec<_> =
            lock(&self.series).pages.pages.iter().filter_map(|page| reader(page).clone()).collect();
        readers.into_iter().filter_map(|reader| {
            let mut metrics = ResourceMetrics::default();
            reader.collect(&mut metrics).ok()?;
            let any = metrics.scope_metrics().next().is_some();
            any.then_some(metrics)
        })
    }
}

struct Series {
    pages: Pages,
    values: Values,
    /// Each set's page and attributes.
    sets: HashMap<LabelSet, (usize, Vec<KeyValue>)>,
    instruments: Vec<Instruments>,
}

impl Series {
    fn of(&mut self, mut set: LabelSet) -> Recorder<'_> {
        let count = self.sets.len();
        if count >= MAX_SETS && !self.sets.contains_key(&set) {
            set = set.overflowed();
        }
        let new = !self.sets.contains_key(&set);
        let (page, labels) =
            self.sets.entry(set).or_insert_with(|| (count / SETS_PER_PAGE, self.values.attributes(set)));
        if *page == self.instruments.len() {
            self.instruments.push(Instruments::new(self.pages.add()));
        }
        Recorder { instruments: &mut self.instruments[*page], labels, new }
    }
}

/// Records under one set of labels.
struct Recorder<'a> {
    instruments: &'a mut Instruments,
    labels: &'a mut Vec<KeyValue>,
    new: bool,
}

impl Recorder<'_> {
    fn add(&mut self, id: Id, value: Option<f64>) {
        if let Some(value) = value {
            self.instruments.record(id, value, self.labels);
        }
    }

    fn add_with(&mut self, id: Id, value: Option<f64>, (name, text): (&'static str, &'static str)) {
        self.labels.push(KeyValue::new(name, text));
        self.add(id, value);
        self.labels.pop();
    }

    /// A counter of rare events starts at zero, or `increase()` would miss its first.
    fn count(&mut self, id: Id, count: usize) {
        self.add(id, (self.new || count > 0).then_some(count as f64));
    }
}

struct Pages {
    dialect: Dialect,
    pushed: Option<Temporality>,
    scraped: bool,
    resource: Resource,
    pages: Vec<Page>,
}

struct Page {
    _provider: SdkMeterProvider,
    pushed: Option<Reader>,
    scraped: Option<Reader>,
}

impl Pages {
    fn add(&mut self) -> Meter {
        let mut provider = SdkMeterProvider::builder().with_resource(self.resource.clone());
        let reader =
            |temporality| Reader(Arc::new(ManualReader::builder().with_temporality(temporality).build()));
        let scraped = self.scraped.then(|| reader(Temporality::Cumulative));
        // Reading cumulative series changes nothing, so one reader serves both.
        let shared = scraped.clone().filter(|_| self.pushed == Some(Temporality::Cumulative));
        let own = self.pushed.filter(|_| shared.is_none()).map(reader);
        for reader in scraped.iter().chain(&own) {
            provider = provider.with_reader(reader.clone());
        }
        let provider = provider.build();
        let meter = provider.meter_with_scope(self.dialect.scope());
        self.pages.push(Page { _provider: provider, pushed: shared.or(own), scraped });
        meter
    }
}

/// overhear itself. Each process is an instance, so that two on one host never write the same series.
fn own_resource(redactor: &Redactor) -> Resource {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let instance = format!("{host}/{}", std::process::id());
    // Under `run`, these variables are the command's too.
    let given = EnvResourceDetector::new().detect();
    let given = given.iter().map(|(key, value)| {
        let value = redactor.redact_named(key.as_str(), &value.as_str()).into_owned();
        KeyValue::new(redactor.redact(key.as_str()).into_owned(), value)
    });
    Resource::builder_empty()
        .with_attribute(KeyValue::new("host.name", host))
        .with_attributes(given)
        .with_service_name("overhear")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attribute(KeyValue::new("service.instance.id", instance))
        .build()
}

/// A provider takes its reader by value, and we must keep it to collect.
#[derive(Clone, Debug)]
struct Reader(Arc<ManualReader>);

impl MetricReader for Reader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, metrics: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(metrics)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}
