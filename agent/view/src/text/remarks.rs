//! The lines under a tree that say where a run's time went and what fills its context.

use std::cmp::Reverse;

use crate::effect::noun;
use crate::format::{bytes, clock, duration, plural};
use crate::growth::{Growth, kinds, whole};
use crate::time_split::{Part, TimeSplit};
use crate::trace::Trace;

/// Tools that are named for the size of their results.
const NAMED_TOOLS: usize = 3;

/// A heading and its sentence.
pub type Remark = (String, String);

/// For the last `limit` runs that are no sub-agents.
pub fn remarks(trace: &Trace, limit: usize) -> Vec<Remark> {
    let mut runs = Vec::new();
    let mut at = 0;
    while let Some(entry) = trace.entries.get(at) {
        runs.extend(entry.node.run().map(|_| at));
        at = if entry.node.run().is_some() { entry.after } else { at + 1 };
    }
    let mut remarks = Vec::new();
    for &at in &runs[runs.len().saturating_sub(limit)..] {
        let run = &trace.entries[at].node;
        let which = if runs.len() > 1 {
            format!(" of {} at {}", run.label(), clock(run.start))
        } else {
            String::new()
        };
        remarks.extend(TimeSplit::of(trace, at).and_then(time).map(|text| (format!("Time{which}"), text)));
        let growth = Growth::of(trace, at).filter(|growth| growth.first != growth.largest);
        remarks.extend(growth.map(|growth| (format!("Context{which}"), context(&growth))));
    }
    remarks
}

/// `2.00s in requests (94%), 90ms in models (4%), 40ms unexplained (2%)`
fn time(split: TimeSplit) -> Option<String> {
    let parts = split.parts();
    let whole: f64 = parts.iter().map(|(_, time)| time.as_secs_f64()).sum();
    let phrases = parts.iter().map(|&(part, time)| {
        let place = match part {
            Part::Models => "in models".to_owned(),
            Part::Effects(kind) => format!("in {}", plural(noun(kind))),
            Part::Unexplained => "unexplained".to_owned(),
        };
        let share = match 100.0 * time.as_secs_f64() / whole {
            ..1.0 => "<1".to_owned(),
            share => format!("{share:.0}"),
        };
        format!("{} {place} ({share}%)", duration(time))
    });
    (!parts.is_empty()).then(|| phrases.collect::<Vec<_>>().join(", "))
}

/// `900 B → 96.9 kB (tool results 0 B → 96.0 kB, system prompt 900 B). Results: read_log 96.0 kB`
fn context(growth: &Growth<'_>) -> String {
    let change = |from, to| if from == to { bytes(to) } else { format!("{} → {}", bytes(from), bytes(to)) };
    let mut sizes: Vec<_> = kinds(&growth.first).into_iter().zip(kinds(&growth.largest)).collect();
    sizes.retain(|&((.., from), (.., to))| from > 0 || to > 0);
    sizes.sort_by_key(|&(_, (.., to))| Reverse(to));
    let sizes: Vec<_> =
        sizes.iter().map(|&((_, name, from), (.., to))| format!("{name} {}", change(from, to))).collect();
    let mut text = change(whole(&growth.first), whole(&growth.largest));
    if !sizes.is_empty() {
        text += &format!(" ({})", sizes.join(", "));
    }
    let tools = growth.results.iter().take(NAMED_TOOLS);
    let tools: Vec<_> = tools.map(|results| format!("{} {}", results.tool, bytes(results.bytes))).collect();
    if !tools.is_empty() {
        text += &format!(". Results: {}", tools.join(", "));
    }
    text
}
