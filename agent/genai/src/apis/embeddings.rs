//! OpenAI Embeddings, and the hosts that speak it.

use overhear_json::Json;
use overhear_model::call::Operation;

use super::{Api, openai};
use crate::reply::Reply;

pub static API: Api = Api {
    operation: Operation::Embeddings,
    route: |path| openai::route(path, &["/embeddings"], false),
    fits: |request| request.has("input") || request.has("model") && request.has("messages"),
    is_own: |request| request.has("model") && request.has("input"),
    lists: &["input"],
    request: |prompt, request| {
        openai::request(prompt, request);
        prompt.unlisted_input(request.get("input"));
    },
    answers: |_, answer| answer.get("data").is_array() && answer.has_any(&["usage", "model", "object"]),
    answer,
    ..Api::BASE
};

fn answer(reply: &mut Reply, _: &str, answer: Json<'_>) {
    reply.identify(answer.get("id"), answer.get("model"));
    let usage = answer.get("usage");
    // Voyage and Jina give only a total.
    reply.meter.settle_input(usage.get("prompt_tokens").or(usage.get("total_tokens")).count());
    // Other models' base64 may hold numbers of any width.
    if reply.model.as_ref().is_some_and(|model| model.contains("text-embedding")) {
        reply.dimensions = reply.dimensions.or(reply.vector_bytes.map(|bytes| bytes / 4));
    }
    reply.conclude();
}
