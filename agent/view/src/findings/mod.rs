//! What went wrong in a trace, and at which spans.

mod cache;
mod effects;

use std::collections::{BTreeMap, BTreeSet};

use overhear_model::span::RunSpan;
use serde::Serialize;

use crate::format::{bytes, count, counted};
use crate::node::{Call, Kind, Node, Run, distinct};
use crate::trace::Trace;

/// A context jumps when it doubles and gains this many tokens that the model did not write,
const JUMP_WHEN_DOUBLED: u64 = 4_000;
/// or gains this many from any size.
const JUMP: u64 = 25_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub fault: Fault,
    /// One sentence. It holds observed names as they are.
    pub message: String,
    /// Indexes into `Trace::entries`. Never empty.
    pub spans: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    FailedCall,
    ToolLoop,
    FailingTool,
    FailingEffect,
    EmptySearch,
    SlowEffect,
    CutOff,
    ContextJump,
    CacheMiss,
    Retries,
}

impl Fault {
    pub fn title(self) -> &'static str {
        match self {
            Self::FailedCall => "Failed call",
            Self::ToolLoop => "Tool loop",
            Self::FailingTool => "Failing tool",
            Self::FailingEffect => "Failing effect",
            Self::EmptySearch => "Empty search",
            Self::SlowEffect => "Slow effect",
            Self::CutOff => "Cut off",
            Self::ContextJump => "Context jump",
            Self::CacheMiss => "Cache miss",
            Self::Retries => "Retries",
        }
    }
}

/// Remembers what it needs of earlier traces.
#[derive(Debug, Default)]
pub struct Detector {
    caches: cache::Caches,
}

/// A span and its index in the trace.
type Placed<'a> = (usize, &'a Node);

impl Detector {
    /// Gives findings in the order of their first spans. The traces of a session must come oldest first.
    pub fn examine(&mut self, trace: &Trace) -> Vec<Finding> {
        let placed = || trace.entries.iter().map(|entry| &entry.node).enumerate();
        let mut findings = Vec::new();
        for calls in groups(placed(), |node| node.counted_call().map(|_| node.label())) {
            findings.extend([failed_calls(&calls), cut_off(&calls), retries(&calls)].into_iter().flatten());
        }
        let tools = groups(placed(), |node| node.tool().map(|_| node.label()));
        findings.extend(tools.filter_map(|tools| failing_tool(&tools)));

        let mut steps = vec![Vec::new(); trace.entries.len()];
        for (at, node) in placed() {
            trace.run_of(at).into_iter().for_each(|run| steps[run].push((at, node)));
        }
        for ((at, node), steps) in placed().zip(steps) {
            if let Kind::Run(run) = &node.kind {
                findings.extend(tool_loops(at, run, &steps));
                findings.extend(context_jumps(&steps));
            }
        }
        findings.extend(effects::examine(trace));
        findings.extend(self.caches.examine(trace));
        findings.sort_by_key(|finding| (finding.spans.first().copied(), finding.fault));
        findings
    }
}

/// The spans that have a key, grouped by it. No group is empty.
fn groups<'a, K: Ord>(
    spans: impl Iterator<Item = Placed<'a>>,
    key: impl Fn(&'a Node) -> Option<K>,
) -> impl Iterator<Item = Vec<Placed<'a>>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    for (at, node) in spans {
        if let Some(key) = key(node) {
            groups.entry(key).or_default().push((at, node));
        }
    }
    groups.into_values()
}

/// One finding for all spans that have the fault. `describe` gets the first one's name, and all of them.
fn gather<'a>(
    fault: Fault,
    spans: &[Placed<'a>],
    has_fault: impl Fn(&Node) -> bool,
    describe: impl FnOnce(&str, &[&'a Node]) -> String,
) -> Option<Finding> {
    let (spans, nodes): (Vec<_>, Vec<_>) = spans.iter().copied().filter(|(_, node)| has_fault(node)).unzip();
    Some(Finding { fault, message: describe(nodes.first()?.label(), &nodes), spans })
}

fn times(number: usize) -> String {
    if number == 1 { String::new() } else { format!(" {} times", count(number as u64)) }
}

fn failed_calls(calls: &[Placed]) -> Option<Finding> {
    // A program that stops reading has not failed.
    let failed = |node: &Node| node.error.as_ref().is_some_and(|error| error != "cancelled");
    gather(Fault::FailedCall, calls, failed, |model, nodes| {
        let errors = distinct(nodes.iter().flat_map(|node| &node.error)).join(", ");
        format!("{model} failed{} with {errors}.", times(nodes.len()))
    })
}

fn cut_off(calls: &[Placed]) -> Option<Finding> {
    // A limit of one token is how programs test a key or classify.
    let cut = |call: &Call| call.cut_off() && call.max_tokens != Some(1);
    gather(
        Fault::CutOff,
        calls,
        |node| node.call().is_some_and(cut),
        |model, nodes| {
            let limits = nodes.iter().map(|node| node.call().and_then(|call| call.max_tokens));
            let limit = limits.reduce(|a, b| a.filter(|_| a == b)).flatten();
            let limit = limit.map(|tokens| format!(" of {}", count(tokens))).unwrap_or_default();
            format!("{model} stopped{} at the token limit{limit}.", times(nodes.len()))
        },
    )
}

fn retries(calls: &[Placed]) -> Option<Finding> {
    let retried = |node: &Node| node.call().is_some_and(|call| call.retries > 0);
    gather(Fault::Retries, calls, retried, |model, nodes| {
        let calls = || nodes.iter().filter_map(|node| node.call());
        let errors = distinct(calls().flat_map(|call| &call.retry_errors)).join(", ");
        let attempts = count(calls().map(|call| call.retries + 1).sum());
        format!(
            "{} to {model} took {attempts} attempts, after {errors}.",
            counted(nodes.len() as u64, "call")
        )
    })
}

fn failing_tool(tools: &[Placed]) -> Option<Finding> {
    gather(
        Fault::FailingTool,
        tools,
        |node| node.error.is_some(),
        |tool, nodes| {
            format!(
                "{tool} failed in {} of {}.",
                count(nodes.len() as u64),
                counted(tools.len() as u64, "call")
            )
        },
    )
}

fn tool_loops(run_at: usize, run: &Run, steps: &[Placed]) -> Vec<Finding> {
    let finding = |tool: &str, repeats: u64, spans| Finding {
        fault: Fault::ToolLoop,
        message: format!("{tool} was called {} times with the same arguments.", count(repeats)),
        spans,
    };
    let mut findings = Vec::new();
    for same in groups(steps.iter().copied(), |node| Some((&node.name, node.tool()?.arguments_hash?))) {
        let (_, first) = same[0];
        let hash = first.tool().and_then(|tool| tool.arguments_hash);
        let unanswered = run.unanswered.iter().filter(|call| (&call.0, call.1) == (&first.name, hash));
        let repeats = (same.len() + unanswered.count()) as u64;
        if repeats >= RunSpan::LOOP_REPEATS {
            findings.push(finding(first.label(), repeats, same.iter().map(|&(at, _)| at).collect()));
        }
    }
    let repeated: BTreeSet<_> = findings.iter().flat_map(|finding| &finding.spans).copied().collect();
    for calls in groups(steps.iter().copied(), |node| node.tool().map(|_| &node.name)) {
        findings.extend(stall(&calls).filter(|stall| !stall.spans.iter().all(|at| repeated.contains(at))));
    }
    if findings.is_empty() && run.max_repeats >= RunSpan::LOOP_REPEATS {
        findings.push(finding("One tool", run.max_repeats, vec![run_at]));
    }
    findings
}

/// The longest row of one tool's `calls` that gave one result, whatever their arguments.
fn stall(calls: &[Placed]) -> Option<Finding> {
    let stalls = calls.iter().enumerate().filter_map(|(at, (_, node))| Some((node.tool()?.stalled_for?, at)));
    let (steps, last) = stalls.max()?;
    let (_, node) = calls[last];
    let what = if node.error.is_some() { "failed in the same way" } else { "gave the same result" };
    Some(Finding {
        fault: Fault::ToolLoop,
        message: format!("{} {what} {} times in a row.", node.label(), count(steps.into())),
        spans: calls[(last + 1).saturating_sub(steps as usize)..=last].iter().map(|&(at, _)| at).collect(),
    })
}

fn context_jumps(steps: &[Placed]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut previous: Option<(u64, u64)> = None;
    // The sizes and places of the results since the previous call.
    let mut results = Vec::new();
    for &(at, node) in steps {
        results.extend(node.tool().and_then(|tool| Some((tool.result_bytes?, at, node.label()))));
        let Some(call) = node.prompted_call() else { continue };
        let sizes = call.usage.input.map(|input| (input, call.usage.output.unwrap_or_default()));
        if let (Some((before, written)), Some((after, _))) = (previous, sizes) {
            let gained = after.saturating_sub(before).saturating_sub(written);
            if gained >= JUMP || (gained >= JUMP_WHEN_DOUBLED && after / 2 >= before) {
                // Results far too small to account for it are not blamed.
                let returned = results.iter().map(|&(size, ..)| size).fold(0, u64::saturating_add);
                let cause = results.iter().max().filter(|_| returned >= gained / 4);
                let why = cause.map(|&(size, _, tool)| format!(" after {tool} returned {}", bytes(size)));
                let (before, after, why) = (count(before), count(after), why.unwrap_or_default());
                findings.push(Finding {
                    fault: Fault::ContextJump,
                    message: format!("The input grew from {before} to {after} tokens{why}."),
                    spans: cause.map(|&(_, tool, _)| tool).into_iter().chain([at]).collect(),
                });
            }
        }
        previous = sizes;
        results.clear();
    }
    findings
}
