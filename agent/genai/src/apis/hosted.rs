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
    meter.update(sum(meter.usage, request.totals()));
    if meter.shares.len() < MAX_REQUESTS {
        meter.shares.push((model, request));
    } else {
        meter.partial = true;
    }
}

/// Notes that the usage is that of several models, in unknown parts. No table has a rate for such a tier.
pub fn mix_models(reply: &mut Reply) {
    reply.meter.tier = Some("several_models".to_owned());
}

/// Notes a request that has begun, and whose counts will come without the model's name.
pub fn begin_request(reply: &mut Reply, model: Option<String>) {
    if reply.meter.shares.len() < MAX_REQUESTS {
        reply.meter.shares.push((model, Meter::default()));
    }
}

/// Adds the counts of one of the requests that have begun.
pub fn end_request(reply: &mut Reply, request: Meter) {
    let shares = &mut reply.meter.shares;
    let is_open = |(_, meter): &(_, Meter)| !meter.is_final();
    let model = shares.iter().position(is_open).and_then(|at| shares.remove(at).0);
    if shares.iter().any(|share| is_open(share) && share.0 != model) {
        mix_models(reply);
    }
    add_request(reply, model, request);
}

pub fn sum(first: Usage, second: Usage) -> Usage {
    Usage {
        input: add(first.input, second.input),
        output: add(first.output, second.output),
        cache_read: add(first.cache_read, second.cache_read),
        cache_write: add(first.cache_write, second.cache_write),
        reasoning: add(first.reasoning, second.reasoning),
    }
}
