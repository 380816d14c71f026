//! What a call costs, and how far that is known.

use std::sync::Arc;

use crate::call::Inference;
use crate::heap_size;
use crate::span::ModelSpan;

/// The day on which the built-in price table was current.
pub const TABLE_DATE: &str = "2026-10-30";

#[derive(Clone, Debug, PartialEq)]
pub struct Cost {
    pub usd: f64,
    pub source: CostSource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CostSource {
    /// The response states it.
    Provider,
    /// It was worked out from the price table of this version.
    Table(Arc<str>),
}

/// What a call's price depends on besides its model and its usage, so that it can be priced later.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {}

heap_size!(Terms {});

impl Cost {
    pub fn from_table(usd: f64, version: impl Into<Arc<str>>) -> Self {
        Self { usd, source: CostSource::Table(version.into()) }
    }

    /// The version of the price table, if the cost is from one.
    pub fn table(&self) -> Option<&str> {
        match &self.source {
            CostSource::Provider => None,
            CostSource::Table(version) => Some(version),
        }
    }
}

/// What is known of a call's bill. Runs, metrics and views all count calls by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Billing {
    /// It failed before any answer, or is of a kind that nobody bills, so sums are whole without it.
    Refused,
    /// It may have been billed, but its final token counts are unknown.
    Unmetered,
    /// It has token counts, but no known price.
    Unpriced,
    Priced,
}

impl ModelSpan {
    /// `failed` is whether its span has an error.
    pub fn billing(&self, failed: bool) -> Billing {
        let Inference { operation, usage, usage_missing, cost, .. } = &self.inference;
        // Some calls are billed by the search or the second, and embeddings have no output tokens.
        let lacks_count = usage.input.is_none() && operation.counts_input_tokens()
            || usage.output.is_none() && operation.generates();
        let is_refused = failed && !usage_missing && usage.input.is_none() && self.incomplete.is_none();
        if is_refused || operation.is_free() {
            Billing::Refused
        } else if *usage_missing || lacks_count {
            Billing::Unmetered
        } else if cost.is_none() {
            Billing::Unpriced
        } else {
            Billing::Priced
        }
    }
}
