//! Puts the spans of a trace in tree order.

use foldhash::{HashMap, HashMapExt};
use overhear_model::span::{Role, TraceId};
use overhear_model::time::Time;

use crate::findings::Finding;
use crate::node::{Kind, Node};
use crate::tally::Tally;

#[derive(Debug)]
pub struct Trace {
    pub id: TraceId,
    pub start: Time,
    pub end: Time,
    /// Depth first. Siblings come by start, and tools that were asked for together in the model's order. Never empty.
    pub entries: Vec<Entry>,
    /// The outermost role that saw a call. Sums take this one only, as the others may have seen the same calls.
    pub role: Role,
    pub tally: Tally,
    /// A run made more calls than it has spans for.
    pub lacks_calls: bool,
    /// Empty until a `Detector` has examined it.
    pub findings: Vec<Finding>,
}

#[derive(Debug)]
pub struct Entry {
    pub node: Node,
    /// An index into `Trace::entries`.
    pub parent: Option<usize>,
    pub depth: usize,
    /// It has no later sibling.
    pub last: bool,
    /// With everything under it. Only for runs and workflows.
    pub tally: Option<Box<Tally>>,
}

impl Trace {
    /// Sorts spans into traces, oldest first. Of spans with one id, the first stays.
    pub fn group(nodes: impl IntoIterator<Item = Node>) -> Vec<Self> {
        let mut nodes: Vec<_> = nodes.into_iter().map(Box::new).collect();
        nodes.sort_by_key(|node| (node.context.trace, node.context.span));
        nodes.dedup_by_key(|node| node.context);
        let mut nodes = nodes.into_iter().peekable();
        let mut traces = Vec::new();
        while let Some(first) = nodes.next() {
            let id = first.context.trace;
            let rest = std::iter::from_fn(|| nodes.next_if(|node| node.context.trace == id));
            traces.push(Self::new(id, [first].into_iter().chain(rest).map(|node| *node).collect()));
        }
        traces.sort_by_key(|trace| trace.start);
        traces
    }

    pub fn first(&self) -> &Node {
        &self.entries[0].node
    }

    /// The place of the run that the span at `at` is a step of.
    pub fn run_of(&self, at: usize) -> Option<usize> {
        self.entries[at].parent.filter(|&parent| matches!(self.entries[parent].node.kind, Kind::Run(_)))
    }

    pub fn is_joined_late(&self) -> bool {
        self.entries.iter().any(|entry| entry.node.run().is_some_and(|run| run.joined_late))
    }

    /// Whether a span's parent is absent: it had not ended, or it is in another file.
    pub fn is_fragment(&self) -> bool {
        self.entries.iter().any(|entry| entry.parent.is_none() && !entry.node.root)
    }

    fn new(id: TraceId, nodes: Vec<Node>) -> Self {
        let roles = nodes.iter().filter(|node| node.counted_call().is_some()).map(|node| node.role);
        let mut trace = Self {
            id,
            start: nodes.iter().map(|node| node.start).min().unwrap_or_default(),
            end: nodes.iter().map(|node| node.end).max().unwrap_or_default(),
            role: roles.min_by_key(|&role| role as u8).unwrap_or_default(),
            entries: arrange(nodes),
            tally: Tally::default(),
            lacks_calls: false,
            findings: Vec::new(),
        };
        trace.sum_up();
        trace
    }

    fn sum_up(&mut self) {
        // What lies under each span whose turn is still to come, and how many calls are its own children.
        let mut below = HashMap::<usize, (Tally, u64)>::new();
        for (at, entry) in self.entries.iter_mut().enumerate().rev() {
            let (mut tally, calls) = below.remove(&at).unwrap_or_default();
            let node = &entry.node;
            if node.role == self.role || node.call().is_none() {
                tally.add(&Tally::of(node));
            }
            if matches!(&node.kind, Kind::Run(run) if run.model_calls > calls) {
                tally.mark_partial();
                self.lacks_calls = true;
            }
            if node.run().is_some_and(|run| run.joined_late) {
                tally.mark_partial();
            }
            if matches!(node.kind, Kind::Run(_) | Kind::Workflow) {
                entry.tally = Some(Box::new(tally));
            }
            match entry.parent {
                Some(parent) => {
                    let (sum, calls) = below.entry(parent).or_default();
                    sum.add(&tally);
                    *calls += u64::from(node.call().is_some());
                }
                None => self.tally.add(&tally),
            }
        }
    }
}

/// Walks without recursion, since a file can nest spans to any depth, or in a circle.
fn arrange(mut nodes: Vec<Node>) -> Vec<Entry> {
    let asked = |node: &Node| node.tool().and_then(|tool| tool.asked);
    let mut first_starts = HashMap::new();
    for (node, (asker, _)) in nodes.iter().filter_map(|node| Some((node, asked(node)?))) {
        let first = first_starts.entry(asker).or_insert(node.start);
        *first = node.start.min(*first);
    }
    nodes.sort_by_key(|node| match asked(node) {
        Some((asker, index)) => (first_starts[&asker], Some((asker, index)), node.end),
        None => (node.start, None, node.end),
    });
    let index: HashMap<_, _> = nodes.iter().enumerate().map(|(at, node)| (node.context.span, at)).collect();
    let mut children = vec![Vec::new(); nodes.len()];
    let mut roots = Vec::new();
    for (at, node) in nodes.iter().enumerate() {
        match node.parent.and_then(|parent| index.get(&parent)) {
            Some(&parent) => children[parent].push(at),
            None => roots.push(at),
        }
    }

    let mut entries: Vec<Entry> = Vec::with_capacity(nodes.len());
    let mut waiting: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut stack = Vec::new();
    // What no root leads to is in a circle, and its first span serves as a root.
    for root in roots.into_iter().chain(0..waiting.len()) {
        stack.push((root, None, true));
        while let Some((at, parent, last)) = stack.pop() {
            let Some(node) = waiting[at].take() else { continue };
            let below = children[at].iter().rev().enumerate();
            stack.extend(below.map(|(from_end, &child)| (child, Some(entries.len()), from_end == 0)));
            let depth = parent.map_or(0, |parent: usize| entries[parent].depth + 1);
            entries.push(Entry { node, parent, depth, last, tally: None });
        }
    }
    entries
}
