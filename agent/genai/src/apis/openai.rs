//! What OpenAI's APIs have in common, with the spellings of the hosts that copy them.

use overhear_json::{Json, text};
use overhear_model::call::{Detail, Usage};

use super::Route;
use crate::meter::{CACHED, INPUT, OUTPUT, add};
use crate::prompt::Prompt;
use crate::reply::Reply;

/// On Azure, a deployment in the path stands for the model.
pub fn route(path: &str, endings: &[&str], certain: bool) -> Option<Route> {
    let route = Route::ending(path, endings)?;
    let deployment = ["/deployments/", "/engines/"].iter().find_map(|kind| path.split_once(kind));
    let model = deployment.and_then(|(_, rest)| text::name(rest.split_once('/')?.0));
    Some(Route { certain: certain || model.is_some(), model, ..route })
}

pub fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.model(request);
    prompt.settings(request);
    prompt.user(request.get("user").or(request.get("safety_identifier")));
    requested_tier(prompt, request.get("service_tier"));
    // OpenRouter's and LiteLLM's.
    let session = request.get("session_id").or(request.get("litellm_session_id")).str().id();
    prompt.identity.session = prompt.identity.session.take().or(session);
}

/// In any API, a call has no price if it asks for a tier and the response names none.
pub fn requested_tier(prompt: &mut Prompt, tier: Json<'_>) {
    prompt.detail(Detail::OpenAiRequestServiceTier, tier.str().name().filter(|tier| tier != "auto"));
}

/// Reads a `usage` object. Gives whether it had counts.
pub fn usage(reply: &mut Reply, usage: Json<'_>) -> bool {
    let first = |object: Json<'_>, keys: &[&str]| object.any(keys).count();
    let input = first(usage, &["prompt_tokens", "input_tokens"]);
    let mut output = first(usage, &["completion_tokens", "output_tokens"]);
    let stated = add(input, output);
    // Some gateways put zeros in every chunk, even after the real counts.
    if stated.is_none() || stated == Some(0) && reply.meter.usage.input.is_some() {
        return false;
    }
    let inputs = usage.any(&["prompt_tokens_details", "input_tokens_details", "input_token_details"]);
    let outputs = usage.any(&["completion_tokens_details", "output_tokens_details", "output_token_details"]);
    let reasoning = first(outputs, &["reasoning_tokens"]).or(first(usage, &["reasoning_tokens"]));

    // xAI and Google leave reasoning out of the output, as their totals show. Perplexity bills it apart.
    let unlisted =
        first(usage, &["total_tokens"]).zip(stated).and_then(|(total, sum)| total.checked_sub(sum));
    let is_gemini = reply.model.as_ref().is_some_and(|model| model.contains("gemini"));
    if usage.has_any(&["citation_tokens", "num_search_queries"]) {
        output = add(output, reasoning);
    } else if input.is_some() && (unlisted == reasoning || is_gemini && reasoning.is_none()) {
        output = add(output, unlisted.filter(|&count| count > 0));
    }

    let read = ["prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens"];
    let written = ["cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens"];
    let cache_read = first(inputs, &read).max(first(usage, &read));
    let cache_write = first(inputs, &written).max(first(usage, &written));
    let meter = &mut reply.meter;
    meter.update(Usage { input, output, cache_read, cache_write, reasoning });
    // Gateways such as Portkey pass on Anthropic's input, which leaves the cache out. OpenRouter lists the tokens of
    // a cache that one call both made and read under both names, so there their sum proves nothing.
    let cached = add(cache_read, cache_write);
    let least_input = if inputs.has_any(&written) { cache_read.max(cache_write) } else { cached };
    meter.cache_apart = least_input > input || unlisted == cached && unlisted != reasoning;
    let lifetimes = [
        inputs.get("cache_creation_token_details"),
        inputs.get("cache_creation"),
        usage.get("cache_creation"),
    ];
    let hourly = lifetimes.into_iter().find_map(|details| details.get("ephemeral_1h_input_tokens").count());
    meter.unit("cache_write_1h_tokens", hourly);
    meter.unit("cache_write_12h_tokens", inputs.at("cache_write_tokens_details.ttl_12h_tokens").count());
    for (names, details) in
        [(INPUT, inputs), (OUTPUT, outputs), (CACHED, inputs.get("cached_tokens_details"))]
    {
        meter.unit(names[1], details.get("image_tokens").count());
        meter.unit(names[2], details.get("audio_tokens").count());
    }
    let searches = [
        usage.at("tool_calls_details.search_web.invocation"),
        usage.get("num_search_queries"),
        usage.any(&["server_tool_use", "server_tool_use_details"]).get("web_search_requests"),
        inputs.get("web_search_requests"),
    ];
    meter.unit("web_searches", searches.into_iter().find_map(Json::count));
    // Mistral bills the audio in a chat by its length, and xAI its live search by the source.
    meter.unit("input_audio_seconds", usage.get("prompt_audio_seconds").count());
    meter.partial |= usage.get("num_sources_used").count() > Some(0);
    if let Some(citations) = usage.get("citation_tokens").count() {
        meter.unit("output_citation_tokens", Some(citations));
        meter.unit("output_tokens", add(output, Some(citations)));
    }
    reply.tier(usage.get("service_tier").str());
    true
}
