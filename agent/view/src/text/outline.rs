//! Which rows a trace's tree has, once its effects are folded.

use crate::inside::KindTotals;
use crate::trace::Trace;

#[derive(Debug)]
pub struct Item {
    pub subject: Subject,
    pub depth: usize,
    /// It has no later sibling.
    pub last: bool,
}

#[derive(Debug)]
pub enum Subject {
    /// A place in `Trace::entries`.
    Span(usize),
    /// So many effects of one kind have no row, and so many of them have a span.
    More { totals: KindTotals, rowless: u64, spans: u64 },
}

/// Each tool gets rows for so many `effects`, and the rest are summed up.
pub fn outline(trace: &Trace, effects: usize) -> Vec<Item> {
    let is_hidden = |at: usize| trace.entries[at].rank >= effects;
    let mut items = Vec::new();
    // The rows that close a tool, and wait for its last child.
    let mut closing: Vec<Item> = Vec::new();
    for (at, entry) in trace.entries.iter().enumerate().filter(|&(at, _)| !is_hidden(at)) {
        while let Some(item) = closing.pop_if(|item| item.depth > entry.depth) {
            items.push(item);
        }
        items.push(Item { subject: Subject::Span(at), depth: entry.depth, last: false });
        let Some(inside) = &entry.inside else { continue };
        for &totals in inside.kinds.iter().rev() {
            let is_of_kind =
                |at: usize| trace.entries[at].node.effect().is_some_and(|it| it.kind == totals.kind);
            let spans = inside.effects.iter().filter(|&&at| is_hidden(at) && is_of_kind(at)).count() as u64;
            if let rowless @ 1.. = spans + totals.omitted {
                let subject = Subject::More { totals, rowless, spans };
                closing.push(Item { subject, depth: entry.depth + 1, last: false });
            }
        }
    }
    items.extend(closing.into_iter().rev());

    // For each depth, whether a later sibling has been seen.
    let mut followed = Vec::new();
    for item in items.iter_mut().rev() {
        followed.resize(item.depth + 1, false);
        item.last = !std::mem::replace(&mut followed[item.depth], true);
    }
    items
}

impl Item {
    /// How many spans it stands for.
    pub fn spans(&self) -> u64 {
        match self.subject {
            Subject::Span(_) => 1,
            Subject::More { spans, .. } => spans,
        }
    }
}
