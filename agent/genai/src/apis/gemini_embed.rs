//! Gemini's `embedContent`, and Vertex's `predict` for embedding models.

use overhear_json::Json;
use overhear_model::call::Operation;

use super::{Api, Route, gemini, vectors};
use crate::meter::INPUT;
use crate::part::Parts;
use crate::prompt::{Prompt, Role};
use crate::reply::Reply;

pub static API: Api = Api {
    owner: "gcp.gemini",
    operation: Operation::Embeddings,
    route: |path| {
        let predict = Route::google(path, &["predict"]).filter(|_| path.contains("embedding"));
        let route = Route::google(path, &["embedContent", "batchEmbedContents"]).or(predict)?;
        Some(Route { stream: None, ..route })
    },
    is_own: |request| request.get("requests").first().or(request).get("content").has("parts"),
    lists: &["requests", "instances"],
    item: |prompt, _, item| input(prompt, item),
    request: |prompt, request| {
        input(prompt, request);
        prompt.settings(request.get("parameters").or(request.either_case("embedContentConfig")));
    },
    answers: |_, answer| {
        answer.get("embedding").has("values")
            || answer.has("predictions")
            || answer.has("embeddings") && !answer.has_any(&["model", "id"])
    },
    answer,
    ..Api::BASE
};

fn input(prompt: &mut Prompt, request: Json<'_>) {
    prompt.settings(request);
    let content = request.get("content");
    if content.exists() {
        prompt.resume(Role::User);
        prompt.content(content.get("parts").or(content), gemini::block);
    }
}

fn answer(reply: &mut Reply, _: &str, answer: Json<'_>) {
    vectors::item(reply, answer.get("embedding"));
    let usage = answer.get("usageMetadata");
    // The sum is whole only if the list's end was seen.
    let summed = reply.vector_tokens.filter(|_| answer.has_any(&["predictions", "embeddings"]));
    reply.meter.settle_input(usage.get("promptTokenCount").count().or(summed));
    let details = usage.get("promptTokensDetails").or(usage.get("promptTokenDetails"));
    reply.meter.modalities(&INPUT, &[details], "tokenCount");
    reply.conclude();
}
