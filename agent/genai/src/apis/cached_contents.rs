//! Gemini's and Vertex's `cachedContents`, which store a prompt for later calls.

use overhear_model::call::Operation;

use super::{Api, Route, gemini, resource_name};

pub static API: Api = Api {
    owner: "gcp.gemini",
    operation: Operation::CreateCache,
    route: |path| {
        let owner = path.contains("/locations/").then_some("gcp.vertex_ai");
        path.ends_with("/cachedContents").then(|| Route { owner, ..Route::certain() })
    },
    lists: &["contents", "tools"],
    item: |prompt, list, item| (gemini::API.item)(prompt, list, item),
    request: |prompt, request| {
        prompt.inference.request_model = resource_name(&request.get("model").str().decode());
        (gemini::API.request)(prompt, request);
    },
    trust_ids: false,
    answers: |_, answer| answer.has("name"),
    answer: |reply, _, answer| {
        reply.model = resource_name(&answer.get("model").str().decode());
        // On Vertex the rest of the name is the project's.
        reply.id = resource_name(&answer.get("name").str().decode());
        reply.meter.settle_input(answer.at("usageMetadata.totalTokenCount").count());
        // Storage is billed by the hour, until the cache expires or is deleted.
        reply.meter.partial = true;
        reply.conclude();
    },
    ..Api::BASE
};
