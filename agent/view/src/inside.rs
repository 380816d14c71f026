//! The effects inside one tool or run: their totals, and which of many are shown.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use overhear_model::leaf::LeafKind;
use overhear_model::time::Time;

use crate::node::Node;
use crate::trace::Entry;

/// With more effects than this, the rest are folded.
pub const SHOWN: usize = 8;
/// Of those, so many at most are shown for their findings, and so many for their length.
const SHOWN_FOR_A_REASON: usize = 3;

#[derive(Debug)]
pub struct Inside {
    /// The places in `Trace::entries` of the effects that have spans, in tree order.
    pub effects: Vec<usize>,
    /// In the order of `LeafKind`. None has a count of zero.
    pub kinds: Vec<KindTotals>,
    /// For how long at least one effect of any kind was under way.
    pub busy: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct KindTotals {
    pub kind: LeafKind,
    pub count: u64,
    pub failed: u64,
    /// How many have no span.
    pub omitted: u64,
    /// For how long at least one of them was under way.
    pub busy: Duration,
    /// The part of `busy` that no span covers.
    pub busy_without_span: Duration,
}

impl Inside {
    /// Takes the owner's own totals, and fills in from the spans what they lack. `None` if it has no effects.
    pub fn new(entries: &[Entry], owner: &Node, effects: Vec<usize>) -> Option<Self> {
        let stated = owner.effect_totals();
        if effects.is_empty() && stated.is_empty() {
            return None;
        }
        let nodes = || effects.iter().map(|&at| &entries[at].node);
        let totals = |kind: LeafKind| {
            let own = || nodes().filter(|node| node.effect().is_some_and(|effect| effect.kind == kind));
            let spans = own().count() as u64;
            let covered = union(own().map(|node| node.within(owner)));
            let stated = stated.iter().find(|totals| totals.kind == kind);
            let omitted = stated.map_or(0, |totals| totals.omitted);
            let count = stated.map_or(0, |totals| totals.count).max(omitted.saturating_add(spans));
            let failed = own().filter(|node| node.error.is_some()).count() as u64;
            // Spans say it exactly, unless some are missing.
            let busy = stated.filter(|_| omitted > 0).map_or(covered, |totals| totals.busy.max(covered));
            (count > 0).then(|| KindTotals {
                kind,
                count,
                failed: stated.map_or(failed, |totals| totals.failed.max(failed)),
                omitted,
                busy,
                busy_without_span: busy - covered,
            })
        };
        let kinds: Vec<_> = LeafKind::ALL.into_iter().filter_map(totals).collect();
        let covered = union(nodes().map(|node| node.within(owner)));
        let busy = kinds.iter().map(|totals| totals.busy).fold(covered, Duration::max);
        Some(Self { effects, kinds, busy })
    }

    /// The effects that are worth a row, at most `SHOWN`: first those that findings point at, then the longest,
    /// each kind's first, and the earliest.
    pub fn foremost(&self, entries: &[Entry], is_marked: impl Fn(usize) -> bool) -> Vec<usize> {
        let all = || self.effects.iter().copied();
        let mut longest = self.effects.clone();
        longest.sort_by_key(|&at| Reverse(entries[at].node.duration()));
        let first_of = |totals: &KindTotals| {
            all().find(|&at| entries[at].node.effect().is_some_and(|effect| effect.kind == totals.kind))
        };
        let wanted = (all().filter(|&at| is_marked(at)).take(SHOWN_FOR_A_REASON))
            .chain(longest.into_iter().take(SHOWN_FOR_A_REASON))
            .chain(self.kinds.iter().filter_map(first_of))
            .chain(all());
        let mut shown = Vec::new();
        for at in wanted {
            if shown.len() < SHOWN && !shown.contains(&at) {
                shown.push(at);
            }
        }
        shown
    }
}

impl KindTotals {
    pub fn add(&mut self, other: &Self) {
        debug_assert_eq!(self.kind, other.kind);
        self.count = self.count.saturating_add(other.count);
        self.failed = self.failed.saturating_add(other.failed);
        self.omitted = self.omitted.saturating_add(other.omitted);
        self.busy = self.busy.saturating_add(other.busy);
        self.busy_without_span = self.busy_without_span.saturating_add(other.busy_without_span);
    }
}

/// The time that at least one of the intervals covers.
fn union(intervals: impl Iterator<Item = Range<Time>>) -> Duration {
    let mut intervals: Vec<_> = intervals.collect();
    intervals.sort_unstable_by_key(|interval| interval.start);
    let mut covered = Duration::ZERO;
    let mut reached = Time(0);
    for interval in intervals {
        covered += interval.end.since(interval.start.max(reached));
        reached = reached.max(interval.end);
    }
    covered
}
