//! Turns a trace into rows of text, before any width is known.

use std::ops::Range;

use anstyle::Style;
use foldhash::{HashMap, HashMapExt};
use overhear_model::call::Operation;
use overhear_model::span::{Role, RunEnd, TraceId};
use overhear_model::time::Time;

use super::{BOLD, DIM, ERROR, Line, MODEL, PLAIN, TOOL, WARNING, sum};
use crate::findings::Fault;
use crate::format::{bytes, count, counted, dollars, duration};
use crate::node::{Kind, Node, role_name};
use crate::tally::Tally;
use crate::trace::{Entry, Trace};

/// The headings of `Row::figures`.
pub const FIGURES: [&str; 5] = ["time", "in", "out", "cached", "cost"];
pub const TIME: usize = 0;
pub const CACHED: usize = 3;
pub const COST: usize = 4;
/// Deeper spans are drawn at this depth.
const DEPTH: usize = 10;
/// A folded tree keeps this many rows at each end, and as many that have findings.
const FOLD: usize = 10;
/// Findings under a folded tree.
const FINDINGS: usize = 6;

#[derive(Debug)]
pub struct Block {
    pub start: Time,
    /// The service and its process.
    pub source: (String, Option<u32>),
    pub id: TraceId,
    pub fragment: bool,
    pub rows: Vec<Row>,
    pub findings: Vec<(Fault, String)>,
    pub findings_left_out: usize,
}

#[derive(Debug, Default)]
pub struct Row {
    pub name: Line,
    /// The numbers of its findings.
    pub marks: String,
    pub bar: Option<Bar>,
    pub figures: [String; 5],
    pub style: Style,
    pub outcome: Line,
}

#[derive(Debug)]
pub struct Bar {
    /// As shares of the trace's duration.
    pub extent: Range<f64>,
    pub style: Style,
    pub thin: bool,
}

impl Block {
    /// With `fold`, a long tree keeps only its ends and what findings point at.
    pub fn new(trace: &Trace, fold: bool) -> Self {
        let findings = &trace.findings[..trace.findings.len().min(if fold { FINDINGS } else { usize::MAX })];
        let mut marks = HashMap::<usize, Vec<String>>::new();
        for (number, finding) in (1..).zip(findings) {
            for &at in &finding.spans {
                marks.entry(at).or_default().push(format!("{number}"));
            }
        }

        let length = trace.entries.len();
        let middle = if fold && length > 3 * FOLD { FOLD..length - FOLD } else { 0..0 };
        let marked = findings.iter().flat_map(|finding| finding.spans.iter().take(2));
        let marked: Vec<_> = marked.filter(|at| middle.contains(at)).take(FOLD).collect();
        let (mut rows, mut hidden, mut rails) = (Vec::new(), 0, Vec::<&str>::new());
        for (at, entry) in trace.entries.iter().enumerate() {
            rails.truncate(entry.depth.min(DEPTH).saturating_sub(1));
            if middle.contains(&at) && !marked.contains(&&at) {
                hidden += 1;
            } else {
                if hidden > 0 {
                    let name = Line::new(DIM, &format!("┊  {}", counted(hidden, "more span")));
                    rows.push(Row { name, ..Row::default() });
                    hidden = 0;
                }
                let mut row = Row::new(trace, entry, &rails.concat());
                row.marks = marks.get(&at).map(|marks| format!(" [{}]", marks.join(","))).unwrap_or_default();
                rows.push(row);
            }
            if entry.depth > 0 {
                rails.push(if entry.last { "   " } else { "│  " });
            }
        }

        Self {
            start: trace.start,
            source: (trace.first().service.clone(), trace.first().pid),
            id: trace.id,
            fragment: trace.is_fragment(),
            rows,
            findings: findings.iter().map(|finding| (finding.fault, finding.message.clone())).collect(),
            findings_left_out: trace.findings.len() - findings.len(),
        }
    }

    /// A call that is a trace by itself takes one line, without a bar.
    pub fn is_single(&self) -> bool {
        self.rows.len() == 1 && !self.fragment && self.rows[0].style == PLAIN
    }

    /// About how many lines it takes.
    pub fn height(&self) -> usize {
        self.rows.len() + self.findings.len() + if self.is_single() { 0 } else { 2 }
    }
}

impl Row {
    fn new(trace: &Trace, entry: &Entry, rails: &str) -> Self {
        let node = &entry.node;
        let branch = match (entry.depth, entry.last) {
            (0, _) => "",
            (_, false) => "├─ ",
            (_, true) => "└─ ",
        };
        let (name_style, bar_style, style) = match node.kind {
            Kind::Call(_) => (PLAIN, MODEL, PLAIN),
            Kind::Tool(_) => (TOOL, TOOL, PLAIN),
            Kind::Leaf(_) => (PLAIN, TOOL, PLAIN),
            Kind::Run(_) | Kind::Workflow => (BOLD, DIM, BOLD),
        };
        let kind = match &node.kind {
            Kind::Tool(_) => "tool ",
            Kind::Call(call) if call.operation == Operation::Embeddings => "embed ",
            Kind::Call(call) if call.operation == Operation::Rerank => "rerank ",
            _ => "",
        };

        let whole = trace.end.since(trace.start).as_secs_f64().max(1e-9);
        let share = |time: Time| time.since(trace.start).as_secs_f64() / whole;
        let bound = if node.tool().is_some_and(|tool| tool.inferred) { "≤" } else { "" };
        let tally = entry.tally.as_deref().copied().unwrap_or_else(|| Tally::of(node));
        Self {
            name: Line::new(DIM, &[rails, branch, kind].concat()).and(name_style, node.label()),
            marks: String::new(),
            bar: Some(Bar {
                extent: share(node.start)..share(node.end),
                style: if node.error.is_some() { ERROR } else { bar_style },
                thin: entry.tally.is_some(),
            }),
            figures: [
                format!("{bound}{}", duration(node.duration())),
                sum(tally.input, count),
                sum(tally.output, count),
                cached(&tally),
                sum(tally.cost, dollars),
            ],
            style,
            outcome: outcome(node),
        }
    }
}

/// Nothing where the cache gave nothing, so that the column goes when no call used one.
pub fn cached(tally: &Tally) -> String {
    let percent = tally.cached_percent().filter(|_| tally.cache_read > Some(0));
    percent.map(|percent| format!("{percent}%")).unwrap_or_default()
}

/// How it ended, worst news first.
fn outcome(node: &Node) -> Line {
    let mut words: Vec<(Style, String)> = Vec::from_iter(node.error.clone().map(|error| (ERROR, error)));
    match &node.kind {
        Kind::Call(call) => {
            words.extend(call.incomplete.map(|cause| (WARNING, format!("incomplete: {}", cause.as_str()))));
            let style = if call.cut_off() { WARNING } else { DIM };
            words.extend(call.finish_reasons.iter().map(|reason| (style, reason.clone())));
            words.extend((call.retries > 0).then(|| (WARNING, counted(call.retries + 1, "attempt"))));
            words.extend(call.usage_missing.then(|| (WARNING, "no usage".to_owned())));
            words.extend((node.role != Role::Client).then(|| (DIM, format!("at {}", role_name(node.role)))));
            words.extend(call.duplicate.then(|| (DIM, "seen twice".to_owned())));
        }
        Kind::Tool(tool) => {
            words.extend(tool.unanswered.then(|| (WARNING, "unanswered".to_owned())));
            words.extend(tool.result_bytes.map(|size| (DIM, bytes(size))));
        }
        Kind::Run(run) => {
            let style = |end| if matches!(end, RunEnd::Answered | RunEnd::Handoff) { DIM } else { WARNING };
            words.extend(
                run.end.filter(|_| node.error.is_none()).map(|end| (style(end), end.as_str().to_owned())),
            );
            words.extend(run.joined_late.then(|| (WARNING, "joined late".to_owned())));
            words.extend(
                run.unplaced_calls.map(|calls| (DIM, format!("may lack {}", counted(calls, "call")))),
            );
            words.extend(run.unanswered.iter().map(|(name, _)| (WARNING, format!("{name} unanswered"))));
        }
        Kind::Leaf(kind) => words.push((DIM, kind.clone())),
        Kind::Workflow => {}
    }
    let separators = std::iter::once("").chain(std::iter::repeat(", "));
    separators
        .zip(words)
        .fold(Line::default(), |line, (gap, (style, word))| line.and(DIM, gap).and(style, &word))
}
