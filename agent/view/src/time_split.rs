//! Where a run's time went. Each moment goes to exactly one part, so the parts add up to the run's length.

use std::ops::Range;
use std::time::Duration;

use overhear_model::leaf::LeafKind;
use overhear_model::time::Time;

use crate::node::Kind;
use crate::trace::Trace;

/// Each run reads all spans under it, so without a limit a file of nested runs would take quadratic time.
const DEEPEST_RUN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Models,
    Effects(LeafKind),
    /// No call or effect was under way: the program computed, slept or waited for something that is not observed.
    Unexplained,
}

/// A moment goes to the first of these that is under way. A process comes late, since it waits for its own requests.
const PARTS: [Part; 9] = [
    Part::Models,
    Part::Effects(LeafKind::Unread),
    Part::Effects(LeafKind::Retrieval),
    Part::Effects(LeafKind::Memory),
    Part::Effects(LeafKind::Query),
    Part::Effects(LeafKind::Request),
    Part::Effects(LeafKind::Connection),
    Part::Effects(LeafKind::Process),
    Part::Unexplained,
];
const UNEXPLAINED: usize = PARTS.len() - 1;

/// Microseconds for each of `PARTS`. That is as fine as any view shows, so no rounding spoils the sum.
#[derive(Debug)]
pub struct TimeSplit([u64; PARTS.len()]);

/// The stretches in which nothing was under way, each with the total length of those before it.
#[derive(Default)]
struct Gaps(Vec<(Range<u64>, u64)>);

impl TimeSplit {
    /// `None` unless the span at `at` is a run.
    pub fn of(trace: &Trace, at: usize) -> Option<Self> {
        let entry = &trace.entries[at];
        let run = &entry.node;
        run.run().filter(|_| entry.depth <= DEEPEST_RUN)?;
        let offset = |time: Time| micros(time.min(run.end).since(run.start));

        // A time, the place of a part, and whether one of its spans begins or ends then.
        let mut edges = Vec::new();
        for entry in trace.below(at) {
            let (part, interval) = match (&entry.node.kind, entry.owner) {
                (Kind::Call(_), _) => (Part::Models, entry.node.within(run)),
                // A server that a tool left running explains no later wait.
                (Kind::Leaf(effect), Some(owner))
                    if effect.unfinished && trace.entries[owner].node.run().is_some() =>
                {
                    continue;
                }
                (Kind::Leaf(effect), Some(owner)) => {
                    (Part::Effects(effect.kind), entry.node.within(&trace.entries[owner].node))
                }
                _ => continue,
            };
            edges.extend([(offset(interval.start), place(part), 1), (offset(interval.end), place(part), -1)]);
        }
        edges.sort_unstable();
        edges.push((offset(run.end), UNEXPLAINED, 0));

        let mut split = Self([0; PARTS.len()]);
        let mut gaps = Gaps::default();
        let mut open = [0_i64; PARTS.len()];
        let mut now = 0;
        for (time, part, change) in edges {
            let foremost = open.iter().position(|&spans| spans > 0).unwrap_or(UNEXPLAINED);
            if foremost == UNEXPLAINED && time > now {
                gaps.0.push((now..time, split.0[UNEXPLAINED]));
            }
            split.0[foremost] += time - now;
            open[part] += change;
            now = time;
        }

        // Effects without spans have a total time but no place. It is taken from the gaps within their tool.
        for entry in trace.below(at) {
            let Some(inside) = &entry.inside else { continue };
            let mut room = gaps.before(offset(entry.node.end)) - gaps.before(offset(entry.node.start));
            for totals in inside.kinds.iter().rev() {
                let taken = micros(totals.busy_without_span).min(room).min(split.0[UNEXPLAINED]);
                room -= taken;
                split.0[UNEXPLAINED] -= taken;
                split.0[place(Part::Effects(totals.kind))] += taken;
            }
        }
        debug_assert_eq!(split.0.iter().sum::<u64>(), micros(run.duration()));
        Some(split)
    }

    /// The parts that took any time, longest first.
    pub fn parts(&self) -> Vec<(Part, Duration)> {
        let parts = PARTS.into_iter().zip(self.0.map(Duration::from_micros));
        let mut parts: Vec<_> = parts.filter(|(_, time)| !time.is_zero()).collect();
        parts.sort_by_key(|&(_, time)| std::cmp::Reverse(time));
        parts
    }
}

impl Gaps {
    /// How much of the time before `offset` lies in gaps.
    fn before(&self, offset: u64) -> u64 {
        let begun = &self.0[..self.0.partition_point(|(gap, _)| gap.start < offset)];
        begun.last().map_or(0, |(gap, earlier)| earlier + (gap.end.min(offset) - gap.start))
    }
}

fn place(part: Part) -> usize {
    PARTS.iter().position(|&known| known == part).expect("every kind of leaf is among the parts")
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}
