//! What a view nearer to the provider knows of a call's tokens and cost.
//!
//! A gateway may drop or estimate usage, and its client may know the model by an alias without a price.

use overhear_model::call::{Inference, Usage};
use overhear_model::money::{Cost, CostSource, Terms};

#[derive(Clone)]
pub struct Bill {
    usage: Usage,
    cost: Option<Cost>,
    cost_at_least: Option<Cost>,
    terms: Terms,
}

impl Bill {
    pub fn of(inner: &Inference) -> Self {
        let Inference { usage, cost, cost_at_least, terms, .. } = inner;
        Self { usage: *usage, cost: cost.clone(), cost_at_least: cost_at_least.clone(), terms: terms.clone() }
    }

    /// Replaces an outer view's figures. Only a cost that the gateway states comes before one from the table.
    pub fn enter(self, outer: &mut Inference) {
        let is_stated =
            |cost: &Option<Cost>| cost.as_ref().is_some_and(|cost| cost.source == CostSource::Provider);
        if is_stated(&self.cost) || !is_stated(&outer.cost) {
            outer.cost = self.cost;
            outer.cost_at_least = self.cost_at_least;
            outer.terms = self.terms;
        }
        outer.usage = self.usage;
        outer.usage_missing = false;
        outer.estimate = None;
    }
}
