//! How a run's context grows, by kind, and which tools' results take most of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use overhear_model::estimate::RequestBytes;

use crate::trace::Trace;

/// Of a run's own calls and tools. A sub-agent has a context of its own.
#[derive(Debug)]
pub struct Growth<'a> {
    pub first: RequestBytes,
    /// The last request, unless the history was shortened.
    pub largest: RequestBytes,
    /// Largest first.
    pub results: Vec<Results<'a>>,
}

/// All that one tool returned.
#[derive(Debug, Default, serde::Serialize)]
pub struct Results<'a> {
    pub tool: &'a str,
    pub calls: u64,
    pub bytes: u64,
}

impl<'a> Growth<'a> {
    /// `None` unless the span at `at` is a run whose requests were measured.
    pub fn of(trace: &'a Trace, at: usize) -> Option<Self> {
        trace.entries[at].node.run()?;
        let requests = || trace.children(at).filter_map(|node| node.prompted_call()?.request_bytes);
        let first = requests().next()?;
        let mut tools = BTreeMap::<&str, Results<'_>>::new();
        for node in trace.children(at) {
            if let Some(bytes) = node.tool().and_then(|tool| tool.result_bytes) {
                let results = tools.entry(node.label()).or_default();
                results.tool = node.label();
                results.calls += 1;
                results.bytes = results.bytes.saturating_add(bytes);
            }
        }
        let mut results: Vec<_> = tools.into_values().collect();
        results.sort_by_key(|results| Reverse(results.bytes));
        Some(Self { first, largest: requests().max_by_key(whole)?, results })
    }
}

/// Each kind's key in JSON, its name in a sentence, and its size.
pub fn kinds(bytes: &RequestBytes) -> [(&'static str, &'static str, u64); 4] {
    [
        ("system", "system prompt", bytes.system),
        ("tools", "tool definitions", bytes.tools),
        ("messages", "messages", bytes.messages),
        ("tool_results", "tool results", bytes.tool_results),
    ]
}

pub fn whole(bytes: &RequestBytes) -> u64 {
    kinds(bytes).into_iter().map(|(.., size)| size).fold(0, u64::saturating_add)
}
