//! Requests of the Responses API that ask for no output.
//!
//! One that sets `prompt_cache_options.prewarm` is billed, and is a call like any other. One that only sets
//! `generate: false`, as Codex does to open a connection, is a call only if its answer shows a charge.

use overhear_json::Json;
use overhear_model::http::Ending;
use overhear_model::ignored::Ignored;
use overhear_model::time::Time;

use crate::call::ModelCall;
use crate::context::Context;
use crate::prompt::Prompt;

/// Such a call is not announced, and must end through [`finish`].
pub fn is_free_unless_cached(prompt: &Prompt, request: Json<'_>) -> bool {
    prompt.prewarm && !request.at("prompt_cache_options.prewarm").is_true()
}

pub fn finish(call: ModelCall, context: &mut Context, ending: Ending, time: Time) {
    let meter = &call.reply.meter;
    let is_billed = meter.usage.cache_write.is_some_and(|tokens| tokens > 0)
        || meter.stated_usd.is_some_and(|usd| usd > 0.0);
    // The views of a call are paired when they are announced, so here the first to end stands for all.
    let id = call.reply.id.as_ref().map(|id| context.digest.bytes(id.as_bytes()));
    if is_billed && id.is_none_or(|id| context.later.counted.insert(id)) {
        call.finish(context, ending, time);
    } else {
        context.ignore(Ignored::Prewarm, call.connection());
    }
}
