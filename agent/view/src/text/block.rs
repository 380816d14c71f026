//! Turns a trace into rows of text, before any width is known.

use std::ops::Range;

use anstyle::Style;
use foldhash::{HashMap, HashMapExt};
use overhear_model::call::Operation;
use overhear_model::leaf::LeafKind;
use overhear_model::span::TraceId;
use overhear_model::time::Time;

use super::outcome::{join, outcome};
use super::outline::{Item, Subject, outline};
use super::remarks::{Remark, remarks};
use super::{BOLD, DIM, EFFECT, ERROR, Line, MODEL, PLAIN, TOOL, WARNING, figure};
use crate::effect::noun;
use crate::findings::Fault;
use crate::format::{count, counted, dollars, duration};
use crate::inside::{KindTotals, SHOWN};
use crate::node::Kind;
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
/// A long tree loses effects before it loses calls and tools. Each tool keeps this many.
const EFFECTS_IN_LONG_TREE: usize = 2;
/// Findings under a folded tree.
const FINDINGS: usize = 6;
/// Runs whose time and context are explained under a folded tree.
const EXPLAINED_RUNS: usize = 2;

/// What a tree leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Nothing,
    /// Most effects of a tool that has many.
    Effects,
    /// Those, and the middle of a long tree but for what findings point at.
    LongTrees,
}

#[derive(Debug)]
pub struct Block {
    pub start: Time,
    /// The service and its process.
    pub source: (String, Option<u32>),
    pub id: TraceId,
    pub fragment: bool,
    pub rows: Vec<Row>,
    pub remarks: Vec<Remark>,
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
    pub fn new(trace: &Trace, fold: Fold) -> Self {
        let is_brief = fold == Fold::LongTrees;
        let mut items = outline(trace, if fold == Fold::Nothing { usize::MAX } else { SHOWN });
        if is_brief && items.len() > 3 * FOLD {
            items = outline(trace, EFFECTS_IN_LONG_TREE);
        }
        let findings =
            &trace.findings[..trace.findings.len().min(if is_brief { FINDINGS } else { usize::MAX })];
        let mut marks = HashMap::<usize, Vec<String>>::new();
        for (number, finding) in (1..).zip(findings) {
            for &at in &finding.spans {
                marks.entry(at).or_default().push(format!("{number}"));
            }
        }

        let length = items.len();
        let middle = if is_brief && length > 3 * FOLD { FOLD..length - FOLD } else { 0..0 };
        let marked = findings.iter().flat_map(|finding| finding.spans.iter().take(2));
        // An effect says little without its tool.
        let marked = marked.flat_map(|&at| trace.entries[at].owner.into_iter().chain([at]));
        let place = |span| {
            items[middle.clone()]
                .iter()
                .position(|item| matches!(item.subject, Subject::Span(at) if at == span))
        };
        let marked: Vec<_> = marked.filter_map(place).take(FOLD).map(|at| middle.start + at).collect();
        let (mut rows, mut hidden, mut rails) = (Vec::new(), 0, Vec::<&str>::new());
        for (place, item) in items.iter().enumerate() {
            rails.truncate(item.depth.min(DEPTH).saturating_sub(1));
            if middle.contains(&place) && !marked.contains(&place) {
                hidden += item.spans();
            } else {
                if hidden > 0 {
                    let name = Line::new(DIM, &format!("┊  {}", counted(hidden, "more span")));
                    rows.push(Row { name, ..Row::default() });
                    hidden = 0;
                }
                let branch = rails.concat() + branch(item);
                rows.push(match item.subject {
                    Subject::Span(at) => Row {
                        marks: marks
                            .get(&at)
                            .map(|marks| format!(" [{}]", marks.join(",")))
                            .unwrap_or_default(),
                        ..Row::of_span(trace, &trace.entries[at], &branch)
                    },
                    Subject::More { totals, rowless, .. } => Row::of_more(&totals, rowless, &branch),
                });
            }
            if item.depth > 0 {
                rails.push(if item.last { "   " } else { "│  " });
            }
        }

        Self {
            start: trace.start,
            source: (trace.first().service.clone(), trace.first().pid),
            id: trace.id,
            fragment: trace.is_fragment(),
            rows,
            remarks: remarks(trace, if is_brief { EXPLAINED_RUNS } else { usize::MAX }),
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
        self.rows.len() + self.remarks.len() + self.findings.len() + if self.is_single() { 0 } else { 2 }
    }
}

impl Row {
    fn of_span(trace: &Trace, entry: &Entry, branch: &str) -> Self {
        let node = &entry.node;
        let (name_style, bar_style, style) = match node.kind {
            Kind::Call(_) => (PLAIN, MODEL, PLAIN),
            Kind::Tool(_) => (TOOL, TOOL, PLAIN),
            Kind::Leaf(_) => (PLAIN, EFFECT, PLAIN),
            Kind::Run(_) | Kind::Workflow => (BOLD, DIM, BOLD),
        };
        let kind = match &node.kind {
            Kind::Tool(_) => "tool",
            Kind::Call(call) => match call.operation {
                Operation::Chat | Operation::TextCompletion | Operation::GenerateContent => "",
                Operation::Embeddings => "embed",
                other => other.as_str(),
            },
            Kind::Leaf(effect) if effect.kind == LeafKind::Process => "exec",
            _ => "",
        };
        let gap = if kind.is_empty() { "" } else { " " };
        let target = node.target().map(|target| format!(" {target}")).unwrap_or_default();

        let whole = trace.end.since(trace.start).as_secs_f64().max(1e-9);
        let share = |time: Time| time.since(trace.start).as_secs_f64() / whole;
        let is_bound = node.tool().is_some_and(|tool| tool.inferred);
        let bound = if is_bound { "≤" } else { "" };
        let tally = entry.tally.as_deref().copied().unwrap_or_else(|| Tally::of(node));
        Self {
            name: Line::new(DIM, &[branch, kind, gap].concat())
                .and(name_style, node.label())
                .and(DIM, &target),
            marks: String::new(),
            bar: Some(Bar {
                extent: share(node.start)..share(node.end),
                style: if node.error.is_some() { ERROR } else { bar_style },
                // Where a tool has only bounds, the observed times of its effects are what should stand out.
                thin: entry.tally.is_some() || (is_bound && entry.inside.is_some()),
            }),
            figures: [
                format!("{bound}{}", duration(node.duration())),
                figure(tally.input, count),
                figure(tally.output, count),
                cached(&tally),
                figure(tally.cost, dollars),
            ],
            style,
            outcome: outcome(node),
        }
    }

    /// Stands for the `rowless` effects of one kind.
    fn of_more(totals: &KindTotals, rowless: u64, branch: &str) -> Self {
        let is_part = rowless < totals.count;
        let noun = format!("{}{}", if is_part { "more " } else { "" }, noun(totals.kind));
        let words = [
            is_part.then(|| (DIM, format!("{} in all", count(totals.count)))),
            (totals.failed > 0).then(|| (WARNING, format!("{} failed", count(totals.failed)))),
        ];
        Self {
            name: Line::new(DIM, &[branch, &counted(rowless, &noun)].concat()),
            outcome: join(words.into_iter().flatten()),
            ..Self::default()
        }
    }
}

fn branch(item: &Item) -> &'static str {
    match (item.depth, item.last) {
        (0, _) => "",
        (_, false) => "├─ ",
        (_, true) => "└─ ",
    }
}

/// Nothing where the cache gave nothing, so that the column goes when no call used one.
pub fn cached(tally: &Tally) -> String {
    let percent = tally.cached_percent().filter(|_| tally.cache_read > Some(0));
    percent.map(|percent| format!("{percent}%")).unwrap_or_default()
}
