//! What Anthropic bills for a message: its own tokens and searches, the work that the server did besides, and
//! nothing for some refusals.

use overhear_json::Json;
use overhear_model::call::Usage;

use crate::meter::{Meter, Refusal};

const MAX_ITERATIONS: usize = 64;

/// Reads a whole message, or a stream's `message_delta`, whose other fields are in `delta`.
pub fn message(meter: &mut Meter, usage: Json<'_>, fields: Json<'_>) {
    counts(meter, usage);
    meter.tier = usage.get("service_tier").str().name().or(meter.tier.take());
    meter.fast |= usage.word("speed") == b"fast";
    if !matches!(usage.word("inference_geo"), b"" | b"global" | b"not_available") {
        meter.region = usage.get("inference_geo").str().name();
    }
    // A container is billed by the hour, but not when it serves web search or fetch.
    let web = ["web_search_requests", "web_fetch_requests"].map(|key| usage.get("server_tool_use").get(key));
    meter.partial |= fields.has("container") && web.iter().all(|requests| requests.count().unwrap_or(0) == 0);
    if usage.has("iterations") {
        iterations(meter, usage.get("iterations"));
    }
    if fields.word("stop_reason") == b"refusal" && meter.usage.output == Some(0) {
        let refusal = refusal(fields.get("stop_details"));
        meter.waived = refusal != Refusal::Billed;
        meter.partial |= refusal == Refusal::Unknown;
    }
}

/// Notes why an attempt was declined, if this is the block that says so.
pub fn block(meter: &mut Meter, block: Json<'_>) {
    if block.word("type") == b"fallback" && meter.declined.len() < MAX_ITERATIONS {
        let trigger = block.get("trigger");
        meter.declined.push(if trigger.is_object() { refusal(trigger) } else { Refusal::Unknown });
    }
}

fn refusal(details: Json<'_>) -> Refusal {
    match details.word("category") {
        b"bio" | b"frontier_llm" | b"reasoning_extraction" => Refusal::Billed,
        b"" | b"cyber" | b"cryptanalysis" | b"general_harms" => Refusal::Free,
        _ => Refusal::Unknown,
    }
}

/// The message's own counts leave out compactions, advisors, and the attempts before a fallback.
fn iterations(meter: &mut Meter, list: Json<'_>) {
    meter.partial |= list.items().nth(MAX_ITERATIONS).is_some();
    let all: Vec<_> = list.items().take(MAX_ITERATIONS).collect();
    let of_type = |kind: &'static [u8]| all.iter().copied().filter(move |entry| entry.word("type") == kind);
    let mut billed: Vec<_> = of_type(b"compaction").chain(of_type(b"advisor_message")).collect();
    if let Some(served) = of_type(b"fallback_message").next() {
        let is_declined = |entry: &Json<'_>| entry.word("model") != served.word("model");
        let declined: Vec<_> = of_type(b"message").filter(is_declined).collect();
        for (index, attempt) in declined.chunk_by(|a, b| a.word("model") == b.word("model")).enumerate() {
            let has_output = attempt.iter().any(|entry| entry.get("output_tokens").count() > Some(0));
            match if has_output { Some(&Refusal::Billed) } else { meter.declined.get(index) } {
                Some(Refusal::Billed) if attempt.iter().all(|entry| entry.has("model")) => {
                    billed.extend(attempt)
                }
                Some(Refusal::Free) => {}
                _ => meter.partial = true,
            }
        }
    }
    let extra = |entry: Json<'_>| {
        let mut extra = Meter::default();
        counts(&mut extra, entry);
        (entry.get("model").str().name(), extra)
    };
    meter.extras = billed.into_iter().map(extra).collect();
}

fn counts(meter: &mut Meter, usage: Json<'_>) {
    meter.cache_apart = true;
    meter.update(Usage {
        input: usage.get("input_tokens").count(),
        output: usage.get("output_tokens").count(),
        cache_read: usage.get("cache_read_input_tokens").count(),
        cache_write: usage.get("cache_creation_input_tokens").count(),
        reasoning: usage.at("output_tokens_details.thinking_tokens").count(),
    });
    meter.unit("cache_write_1h_tokens", usage.at("cache_creation.ephemeral_1h_input_tokens").count());
    meter.unit("web_searches", usage.at("server_tool_use.web_search_requests").count());
}
