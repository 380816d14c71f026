//! The spans of a file, and the ways to show them.

use std::io::{self, Write};
use std::str::FromStr;

use overhear_model::span::{Span, TraceId};

use crate::digest::Digest;
use crate::findings::Detector;
use crate::format::{counted, trace_id};
use crate::json::document::Document;
use crate::node::Node;
use crate::page::details::Details;
use crate::text::block::{Block, Fold};
use crate::text::trees::Trees;
use crate::text::{Look, notes, totals};
use crate::trace::Trace;
use crate::{json, page};

/// Traces whose columns are measured together.
const BATCH: usize = 512;

/// Takes spans in any order.
#[derive(Default)]
pub struct Loader {
    nodes: Vec<Node>,
    details: Option<Details>,
}

pub struct Recording {
    pub(crate) traces: Vec<Trace>,
    pub(crate) digest: Digest,
    pub(crate) damaged_lines: u64,
    pub(crate) details: Details,
    fold: Fold,
}

/// A trace's id, or the start of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracePrefix(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("expected a trace id or its start: up to 32 hexadecimal digits")]
    BadTraceId,
    #[error("no trace id starts with {0}")]
    NoSuchTrace(String),
    #[error("several trace ids start with {0}, such as {1} and {2}: give more digits")]
    AmbiguousTrace(String, String, String),
    #[error("there are no prompts or answers to make a case of: capture them with --content SPAN_ONLY")]
    NoContent,
}

impl Loader {
    /// Also keeps what only the page shows: each span's details and content.
    pub fn with_details() -> Self {
        Self { nodes: Vec::new(), details: Some(Details::default()) }
    }

    pub fn add(&mut self, span: &Span) {
        self.nodes.push(Node::new(span));
        if let Some(details) = &mut self.details {
            details.add(span);
        }
    }

    /// Damaged lines may have held calls, so any makes the totals lower bounds.
    pub fn finish(self, only: Option<&TracePrefix>, damaged_lines: u64) -> Result<Recording, Error> {
        let mut traces = Trace::group(self.nodes);
        // Before any is left out, since a finding can rest on an earlier trace.
        let mut detector = Detector::default();
        for trace in &mut traces {
            trace.set_findings(detector.examine(trace));
        }
        if let Some(prefix) = only {
            let id = prefix.choose(traces.iter().map(|trace| trace.id))?;
            traces.retain(|trace| trace.id == id);
        }

        let mut digest = Digest::default();
        traces.iter().for_each(|trace| digest.add(trace));
        if damaged_lines > 0 || traces.iter().any(|trace| trace.lacks_calls) {
            digest.mark_partial();
        }
        let fold = if only.is_some() { Fold::Nothing } else { Fold::Effects };
        Ok(Recording { traces, digest, damaged_lines, details: self.details.unwrap_or_default(), fold })
    }
}

impl Recording {
    pub fn is_empty(&self) -> bool {
        self.traces.is_empty()
    }

    /// Every trace as a tree, then the totals.
    pub fn write_text(&self, look: Look, mut out: impl Write) -> io::Result<()> {
        if self.is_empty() {
            return writeln!(out, "There are no model calls, tools or runs to show.");
        }
        let (mut trees, mut text) = (Trees::default(), String::new());
        for (batch, traces) in self.traces.chunks(BATCH).enumerate() {
            trees.write(traces.iter().map(|trace| Block::new(trace, self.fold)), look, &mut text);
            out.write_all(if batch == 0 { text.trim_start_matches('\n') } else { &text }.as_bytes())?;
            text.clear();
        }
        totals::write(&self.digest, usize::MAX, look, &mut text);
        notes::write(&self.notes(), look, &mut text);
        out.write_all(text.as_bytes())
    }

    /// One JSON object, without content.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        json::write_line(&Document::new(self, None), out)
    }

    /// One HTML page that needs nothing else.
    pub fn write_page(&self, title: &str, out: impl Write) -> io::Result<()> {
        page::write(self, title, out)
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = notes::of_calls(&self.digest);
        if self.damaged_lines > 0 {
            notes.push(format!("{} could not be read.", counted(self.damaged_lines, "damaged line")));
        }
        if let short @ 1.. = self.traces.iter().filter(|trace| trace.lacks_calls).count() as u64 {
            notes.push(format!(
                "In {}, a run made more calls than there are spans for.",
                counted(short, "trace")
            ));
        }
        notes
    }
}

impl TracePrefix {
    pub(crate) fn matches(&self, id: TraceId) -> bool {
        trace_id(id).starts_with(&self.0)
    }

    /// The one id that it matches.
    pub(crate) fn choose(&self, ids: impl Iterator<Item = TraceId>) -> Result<TraceId, Error> {
        let mut matching = ids.filter(|&id| self.matches(id));
        let first = matching.next().ok_or_else(|| Error::NoSuchTrace(self.0.clone()))?;
        match matching.find(|&id| id != first) {
            Some(second) => Err(Error::AmbiguousTrace(self.0.clone(), trace_id(first), trace_id(second))),
            None => Ok(first),
        }
    }
}

impl FromStr for TracePrefix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let valid = (1..=32).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        valid.then(|| Self(text.to_ascii_lowercase())).ok_or(Error::BadTraceId)
    }
}
