//! Token counts of overhear's own, for calls whose provider states none.

use overhear_model::call::Call;
use overhear_model::estimate::Estimate;
use overhear_model::heap_size;

use crate::reply::Reply;

/// What all calls share.
#[derive(Default)]
pub struct Estimator {}

/// What a request holds on to in case its answer has no usage.
#[derive(Default)]
pub struct Uncounted {}

heap_size!(Uncounted {});

impl Estimator {
    /// Sees each call once its usage is known. The estimate has no cost yet.
    pub fn finish(&mut self, _request: Uncounted, _call: &Call, _reply: &Reply) -> Option<Estimate> {
        None
    }
}
