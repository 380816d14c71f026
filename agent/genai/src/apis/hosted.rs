//! What the agents that providers run have in common: one turn makes many model requests.

use overhear_model::call::Usage;

use crate::meter::{Meter, add};
use crate::reply::Reply;

const MAX_REQUESTS: usize = 256;

/// Adds a request's counts to the turn's. It is priced by itself, since rates can depend on a request's size.
///
/// After a gap the sum would fall short, so the turn then has none.
pub fn add_request(reply: &mut Reply, model: Option<String>, request: Meter) {
    if reply.gap {
        return;
    }
    let meter = &mut reply.meter;
    let sum = meter.usage;
    let new = request.totals();
    meter.update(Usage {
        input: add(sum.input, new.input),
        output: add(sum.output, new.output),
        cache_read: add(sum.cache_read, new.cache_read),
        cache_write: add(sum.cache_write, new.cache_write),
        reasoning: None,
    });
    if meter.shares.len() < MAX_REQUESTS {
        meter.shares.push((model, request));
    } else {
        meter.partial = true;
    }
}
