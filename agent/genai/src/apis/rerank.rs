//! Cohere Rerank, and the hosts that speak it: Jina, Voyage, Together, vLLM.

use overhear_json::Json;
use overhear_model::call::Operation;

use super::{Api, Route};
use crate::reply::Reply;

pub static API: Api = Api {
    owner: "cohere",
    operation: Operation::Rerank,
    route: |path| Route::ending(path, &["/rerank", "/reranking"]),
    fits: is_own,
    is_own,
    lists: &["documents"],
    request: |prompt, request| {
        prompt.model(request);
        prompt.input(request.get("query"));
    },
    answers: |_, answer| {
        answer.get("results").first().has("relevance_score")
            || answer.has_any(&["results", "data"])
                && answer.has_any(&["meta", "usage"])
                && !answer.has("object")
    },
    answer,
    ..Api::BASE
};

fn is_own(request: Json<'_>) -> bool {
    request.has("query") && request.has("documents")
}

fn answer(reply: &mut Reply, _: &str, answer: Json<'_>) {
    reply.identify(answer.get("id"), answer.get("model"));
    let (billed, usage) = (answer.at("meta.billed_units"), answer.get("usage"));
    let tokens = billed.get("input_tokens").or(usage.get("prompt_tokens")).or(usage.get("total_tokens"));
    reply.meter.settle_input(tokens.count());
    // Cohere bills searches, so no count of tokens is missing.
    let searches = billed.get("search_units").count();
    reply.meter.unit("rerank_searches", searches);
    if searches.is_some() {
        reply.meter.settle();
    }
    reply.conclude();
}
