//! Token counts of overhear's own, for calls whose provider states none.

use overhear_model::call::{Call, Usage};
use overhear_model::estimate::Estimate;
use overhear_model::heap_size;
use overhear_model::memory::Budget;

use crate::reply::Reply;

/// What all calls share.
#[derive(Default)]
pub struct Estimator {}

/// What a request holds on to in case its answer has no usage.
#[derive(Default)]
pub struct Uncounted {}

heap_size!(Uncounted {});

/// An estimate that has no cost yet.
pub struct Unpriced {
    pub estimate: Estimate,
    /// What to price: the counts that the provider did state, and the estimate's for the rest.
    pub usage: Usage,
}

impl Estimator {
    pub fn new(_whole: &Budget) -> Self {
        Self {}
    }

    /// Sees each call once its usage is known.
    pub fn estimate(&mut self, _request: Uncounted, _call: &Call, _reply: &Reply) -> Option<Unpriced> {
        None
    }

    pub fn finish(&mut self, request: Uncounted, call: &Call, reply: &Reply) -> Option<Estimate> {
        self.estimate(request, call, reply).map(|unpriced| unpriced.estimate)
    }
}
