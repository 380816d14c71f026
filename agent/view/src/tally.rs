//! Sums that know whether they are whole.

use std::time::Duration;

use overhear_model::call::Operation;
use overhear_model::span::Billing;

use crate::node::{Kind, Node};

/// Sums over model calls and tools.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub calls: u64,
    pub failed_calls: u64,
    pub retries: u64,
    pub incomplete_calls: u64,
    pub unmetered_calls: u64,
    /// Calls with usage but no price.
    pub unpriced_calls: u64,
    pub call_time: Duration,
    pub input: Sum<u64>,
    pub output: Sum<u64>,
    pub cache_read: Option<u64>,
    pub cost: Sum<f64>,
    pub tools: u64,
    pub failed_tools: u64,
    pub tool_time: Duration,
    /// Some of `tool_time` is an upper bound.
    pub tool_time_inferred: bool,
    pub result_bytes: Sum<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum<T> {
    /// Absent until a term is known.
    pub value: Option<T>,
    /// A term is missing, so the value is a lower bound.
    pub partial: bool,
}

impl Tally {
    /// Of one span, without those under it.
    pub fn of(node: &Node) -> Self {
        let failed = u64::from(node.error.is_some());
        match &node.kind {
            Kind::Call(call) if !call.duplicate => {
                let is_billed = call.billing != Billing::Refused;
                let is_unmetered = call.billing == Billing::Unmetered;
                let input = Sum::term(call.usage.input, is_unmetered && call.operation != Operation::Rerank);
                let output = Sum::term(call.usage.output, is_unmetered && call.operation.generates());
                Self {
                    calls: 1,
                    failed_calls: failed,
                    retries: call.retries,
                    incomplete_calls: call.incomplete.is_some().into(),
                    unmetered_calls: is_unmetered.into(),
                    unpriced_calls: (call.billing == Billing::Unpriced).into(),
                    call_time: node.duration(),
                    input,
                    output,
                    cache_read: call.usage.cache_read,
                    cost: Sum::term(call.cost, is_billed),
                    ..Self::default()
                }
            }
            Kind::Tool(tool) => Self {
                tools: 1,
                failed_tools: failed,
                tool_time: node.duration(),
                tool_time_inferred: tool.inferred,
                result_bytes: Sum::term(tool.result_bytes, !tool.unanswered),
                ..Self::default()
            },
            _ => Self::default(),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.failed_calls += other.failed_calls;
        self.retries += other.retries;
        self.incomplete_calls += other.incomplete_calls;
        self.unmetered_calls += other.unmetered_calls;
        self.unpriced_calls += other.unpriced_calls;
        self.call_time = self.call_time.saturating_add(other.call_time);
        self.input.add(other.input, u64::saturating_add);
        self.output.add(other.output, u64::saturating_add);
        self.cache_read = self.cache_read.into_iter().chain(other.cache_read).reduce(u64::saturating_add);
        self.cost.add(other.cost, |a, b| a + b);
        self.tools += other.tools;
        self.failed_tools += other.failed_tools;
        self.tool_time = self.tool_time.saturating_add(other.tool_time);
        self.tool_time_inferred |= other.tool_time_inferred;
        self.result_bytes.add(other.result_bytes, u64::saturating_add);
    }

    /// Notes that whole calls are missing from it.
    pub fn mark_partial(&mut self) {
        self.input.partial = true;
        self.output.partial = true;
        self.cost.partial = true;
    }

    /// The share of the known input that came from the prompt cache, rounded down.
    pub fn cached_percent(&self) -> Option<u128> {
        (u128::from(self.cache_read?) * 100).checked_div(self.input.value?.into())
    }
}

impl<T> Sum<T> {
    fn term(value: Option<T>, expected: bool) -> Self {
        Self { partial: expected && value.is_none(), value }
    }

    fn add(&mut self, other: Self, plus: fn(T, T) -> T) {
        self.value = self.value.take().into_iter().chain(other.value).reduce(plus);
        self.partial |= other.partial;
    }
}
