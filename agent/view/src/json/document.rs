//! What `show --json` prints, and the page is drawn from.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, SecondsFormat, Utc};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::digest::{Section, Table};
use crate::findings::Fault;
use crate::format::{span_id, trace_id};
use crate::node::{Kind, role_name};
use crate::page::details::Details;
use crate::recording::Recording;
use crate::tally::{Sum, Tally};
use crate::trace::{Entry, Trace};

#[derive(Serialize)]
pub struct Document<'a> {
    totals: Totals,
    models: Vec<Row<'a>>,
    tools: Vec<Row<'a>>,
    damaged_lines: u64,
    notes: Vec<String>,
    traces: Traces<'a>,
}

impl<'a> Document<'a> {
    pub fn new(recording: &'a Recording, details: Option<&'a Details>) -> Self {
        let digest = &recording.digest;
        let rows = |table: fn(&Section) -> &Table, tally: &dyn Fn(&Tally) -> Counts| {
            let ranked = |(role, section)| table(section).ranked().into_iter().map(move |row| (role, row));
            let rows = digest.sections().flat_map(ranked);
            rows.map(|(role, (name, row))| Row { name, role: role_name(role), counts: tally(row) }).collect()
        };
        let (role, total) = digest.total();
        Self {
            totals: Totals {
                role: role_name(role),
                traces: recording.traces.len(),
                runs: digest.runs,
                findings: digest.faults.values().map(|sightings| sightings.count).sum(),
                model_calls: total.calls,
                failed_calls: total.failed_calls,
                incomplete_calls: total.incomplete_calls,
                unmetered_calls: total.unmetered_calls,
                unpriced_calls: total.unpriced_calls,
                tool_calls: total.tools,
                tool_errors: total.failed_tools,
                figures: Figures(total),
            },
            models: rows(|section| &section.models, &|row| Counts::Model(digest.bounded(*row))),
            tools: rows(|section| &section.tools, &|row| Counts::Tool(*row)),
            damaged_lines: recording.damaged_lines,
            notes: recording.notes(),
            traces: Traces(&recording.traces, details),
        }
    }
}

#[derive(Serialize)]
struct Totals {
    role: &'static str,
    traces: usize,
    runs: u64,
    findings: u64,
    model_calls: u64,
    failed_calls: u64,
    incomplete_calls: u64,
    unmetered_calls: u64,
    unpriced_calls: u64,
    tool_calls: u64,
    tool_errors: u64,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    role: &'static str,
    #[serde(flatten)]
    counts: Counts,
}

enum Counts {
    Model(Tally),
    Tool(Tally),
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Model(tally) => {
                map.serialize_entry("calls", &tally.calls)?;
                map.serialize_entry("failed", &tally.failed_calls)?;
                map.serialize_entry("retries", &tally.retries)?;
                map.serialize_entry("duration_ms", &millis(tally.call_time))?;
                figures(&mut map, tally)?;
            }
            Self::Tool(tally) => {
                map.serialize_entry("calls", &tally.tools)?;
                map.serialize_entry("failed", &tally.failed_tools)?;
                map.serialize_entry("duration_ms", &millis(tally.tool_time))?;
                map.serialize_entry("inferred", &tally.tool_time_inferred)?;
                sum(&mut map, "result_bytes", tally.result_bytes)?;
            }
        }
        map.end()
    }
}

struct Figures(Tally);

impl Serialize for Figures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        figures(&mut map, &self.0)?;
        map.end()
    }
}

/// Made one at a time, as they are written.
struct Traces<'a>(&'a [Trace], Option<&'a Details>);

impl Serialize for Traces<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|trace| TraceJson::new(trace, self.1)))
    }
}

#[derive(Serialize)]
struct TraceJson<'a> {
    id: String,
    start: String,
    duration_ms: f64,
    service: &'a str,
    model_calls: u64,
    tool_calls: u64,
    #[serde(flatten)]
    figures: Figures,
    findings: Vec<FindingJson<'a>>,
    spans: Vec<SpanJson<'a>>,
}

#[derive(Serialize)]
struct FindingJson<'a> {
    kind: Fault,
    title: &'static str,
    message: &'a str,
    spans: Vec<String>,
}

impl<'a> TraceJson<'a> {
    fn new(trace: &'a Trace, details: Option<&'a Details>) -> Self {
        let findings = trace.findings.iter().map(|finding| FindingJson {
            kind: finding.fault,
            title: finding.fault.title(),
            message: &finding.message,
            spans: finding.spans.iter().map(|&at| span_id(trace.entries[at].node.context.span)).collect(),
        });
        Self {
            id: trace_id(trace.id),
            start: DateTime::<Utc>::from(SystemTime::from(trace.start))
                .to_rfc3339_opts(SecondsFormat::Millis, true),
            duration_ms: millis(trace.end.since(trace.start)),
            service: &trace.first().service,
            model_calls: trace.tally.calls,
            tool_calls: trace.tally.tools,
            figures: Figures(trace.tally),
            findings: findings.collect(),
            spans: trace.entries.iter().map(|entry| SpanJson { trace, entry, details }).collect(),
        }
    }
}

struct SpanJson<'a> {
    trace: &'a Trace,
    entry: &'a Entry,
    details: Option<&'a Details>,
}

impl Serialize for SpanJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let node = &self.entry.node;
        let mut object = serializer.serialize_map(None)?;
        let map = &mut object;
        map.serialize_entry("id", &span_id(node.context.span))?;
        known(map, "parent", node.parent.map(span_id))?;
        map.serialize_entry("depth", &self.entry.depth)?;
        map.serialize_entry("name", node.label())?;
        map.serialize_entry("offset_ms", &millis(node.start.since(self.trace.start)))?;
        map.serialize_entry("duration_ms", &millis(node.duration()))?;
        known(map, "error", node.error.as_ref())?;
        match &node.kind {
            Kind::Call(call) => {
                map.serialize_entry("kind", "call")?;
                map.serialize_entry("operation", call.operation.as_str())?;
                map.serialize_entry("role", role_name(node.role))?;
                known(map, "step", call.step)?;
                known(map, "first_chunk_ms", call.first_chunk.map(millis))?;
                known(map, "input_tokens", call.usage.input)?;
                known(map, "output_tokens", call.usage.output)?;
                known(map, "cache_read_tokens", call.usage.cache_read)?;
                known(map, "cache_write_tokens", call.usage.cache_write)?;
                known(map, "reasoning_tokens", call.usage.reasoning)?;
                known(map, "cost_usd", call.cost)?;
                map.serialize_entry("finish_reasons", &call.finish_reasons)?;
                known(map, "attempts", (call.retries > 0).then_some(call.retries + 1))?;
                known(map, "incomplete", call.incomplete.map(|cause| cause.as_str()))?;
                known(map, "usage_missing", call.usage_missing.then_some(true))?;
                known(map, "duplicate", call.duplicate.then_some(true))?;
            }
            Kind::Tool(tool) => {
                map.serialize_entry("kind", "tool")?;
                known(map, "result_bytes", tool.result_bytes)?;
                known(map, "inferred", tool.inferred.then_some(true))?;
                known(map, "unanswered", tool.unanswered.then_some(true))?;
            }
            Kind::Run(run) => {
                map.serialize_entry("kind", "run")?;
                known(map, "end", run.end.map(|end| end.as_str()))?;
                known(map, "joined_late", run.joined_late.then_some(true))?;
                known(map, "unplaced_calls", run.unplaced_calls)?;
            }
            Kind::Leaf(kind) => {
                map.serialize_entry("kind", "leaf")?;
                map.serialize_entry("operation", kind)?;
            }
            Kind::Workflow => map.serialize_entry("kind", "workflow")?,
        }
        self.entry.tally.iter().try_for_each(|tally| figures(map, tally))?;
        known(map, "details", self.details.and_then(|details| details.of(node.context)))?;
        object.end()
    }
}

fn figures<M: SerializeMap>(map: &mut M, tally: &Tally) -> Result<(), M::Error> {
    sum(map, "input_tokens", tally.input)?;
    sum(map, "output_tokens", tally.output)?;
    sum(map, "cache_read_tokens", Sum { value: tally.cache_read, partial: tally.input.partial })?;
    // Takes off the noise that adding binary fractions leaves.
    let usd = tally.cost.value.map(|usd| (usd * 1e12).round() / 1e12);
    sum(map, "cost_usd", Sum { value: usd, ..tally.cost })
}

/// A lower bound has a key of its own, so that no script takes it for the whole.
fn sum<M: SerializeMap>(map: &mut M, key: &str, sum: Sum<impl Serialize>) -> Result<(), M::Error> {
    if sum.partial { known(map, &format!("{key}_at_least"), sum.value) } else { known(map, key, sum.value) }
}

fn known<M: SerializeMap>(map: &mut M, key: &str, value: Option<impl Serialize>) -> Result<(), M::Error> {
    value.map_or(Ok(()), |value| map.serialize_entry(key, &value))
}

fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}
