//! The worker thread: counts each span, samples it, applies the content policy, and feeds the outputs.

use std::sync::Arc;
use std::time::Duration;

use crate::content::Policy;
use crate::file::SpanFile;
use crate::intake::{Entry, Intake};
use crate::metrics::Metrics;
use crate::otlp::Outbox;
use crate::sample::Sampler;
use crate::stats::Stats;

const STUCK_FILE_RETRY: Duration = Duration::from_secs(1);

pub struct Worker {
    pub intake: Arc<Intake>,
    pub metrics: Option<Arc<Metrics>>,
    pub sampler: Sampler,
    pub policy: Policy,
    pub file: Option<SpanFile>,
    pub traces: Option<Arc<Outbox>>,
    pub logs: Option<Arc<Outbox>>,
    pub stats: Arc<Stats>,
}

impl Worker {
    /// Ends once the intake is closed and empty. Returns the file, whose last lines must delay no other output.
    pub fn run(mut self) -> Option<SpanFile> {
        let mut kept = Vec::new();
        loop {
            let stuck = self.file.as_ref().is_some_and(SpanFile::is_stuck);
            let (entries, last) = self.intake.take(if stuck { STUCK_FILE_RETRY } else { Duration::MAX });
            for entry in entries {
                if let Some(metrics) = &self.metrics {
                    metrics.record(&entry.span);
                }
                let weight = entry.weight;
                self.stats.sampled_out.add(self.sampler.offer(entry, &mut kept) as u64);
                kept.drain(..).for_each(|entry| self.export(entry));
                self.stats.intake.leave(1, weight);
                self.stats.intake.sent.add(1);
            }
            if last {
                self.sampler.finish(&mut kept);
                kept.drain(..).for_each(|entry| self.export(entry));
            }
            self.outboxes().for_each(Outbox::wake);
            if last {
                self.outboxes().for_each(Outbox::close);
                return self.file;
            }
            if let Some(file) = &mut self.file {
                file.flush();
            }
        }
    }

    fn export(&mut self, entry: Entry) {
        let (span, event) = self.policy.apply(entry.span, entry.content);
        let (span, event) = (Arc::new(span), event.map(Arc::new));
        if let Some(traces) = &self.traces {
            traces.push(span.clone());
        }
        if let (Some(logs), Some(event)) = (&self.logs, &event) {
            logs.push(event.clone());
        }
        if let Some(file) = &mut self.file {
            file.push(span, event);
        }
    }

    fn outboxes(&self) -> impl Iterator<Item = &Outbox> {
        self.traces.iter().chain(&self.logs).map(|outbox| &**outbox)
    }
}
