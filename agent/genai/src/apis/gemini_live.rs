//! The messages of Gemini Live, whose contents are those of `generateContent`.

use overhear_json::Json;
use overhear_model::call::{Operation, Usage};

use super::{Api, gemini, resource_name};
use crate::meter::{CACHED, INPUT, OUTPUT, add};
use crate::part::{Part, Parts};
use crate::reply::Reply;

pub static API: Api = Api {
    owner: "gcp.gemini",
    operation: Operation::GenerateContent,
    item: |prompt, list, item| (gemini::API.item)(prompt, list, item),
    request: |prompt, setup| {
        prompt.inference.request_model = resource_name(&setup.get("model").str().decode());
        prompt.inference.parameters.stream = Some(true);
        (gemini::API.request)(prompt, setup);
    },
    trust_ids: false,
    answers: |_, _| true,
    answer,
    ..Api::BASE
};

pub fn has_output(message: Json<'_>) -> bool {
    message.has("toolCall") || message.get("serverContent").has_any(&["modelTurn", "outputTranscription"])
}

/// A turn that was cut short may end with an empty object here.
pub fn has_usage(message: Json<'_>) -> bool {
    message.get("usageMetadata").has_any(&["promptTokenCount", "responseTokenCount", "candidatesTokenCount"])
}

fn answer(reply: &mut Reply, _: &str, message: Json<'_>) {
    let content = message.get("serverContent");
    for part in content.at("modelTurn.parts").items().map(gemini::block) {
        match part {
            Part::Text(_) | Part::Reasoning(_) => reply.push(part),
            // Audio comes in hundreds of pieces, of which the transcript says more.
            _ => reply.note_output(),
        }
    }
    reply.push(Part::Text(content.at("outputTranscription.text").str()));
    if message.has("toolCall") {
        reply.note_output();
    }
    if content.get("turnComplete").is_true() {
        reply.conclude();
    }
    if has_usage(message) {
        usage(reply, message.get("usageMetadata"));
        reply.conclude();
    }
}

/// Vertex calls the response `candidates`. Neither counts thoughts in it, or in the total.
fn usage(reply: &mut Reply, usage: Json<'_>) {
    let count = |key| usage.get(key).count();
    let reasoning = count("thoughtsTokenCount");
    let meter = &mut reply.meter;
    meter.update_final(Usage {
        input: add(count("promptTokenCount"), count("toolUsePromptTokenCount")),
        output: add(count("responseTokenCount").or(count("candidatesTokenCount")), reasoning).or(Some(0)),
        cache_read: count("cachedContentTokenCount"),
        cache_write: None,
        reasoning,
    });
    let inputs = [usage.get("promptTokensDetails"), usage.get("toolUsePromptTokensDetails")];
    meter.modalities(&INPUT, &inputs, "tokenCount");
    meter.modalities(&CACHED, &[usage.get("cacheTokensDetails")], "tokenCount");
    meter.modalities(
        &OUTPUT,
        &[usage.any(&["responseTokensDetails", "candidatesTokensDetails"])],
        "tokenCount",
    );
}
