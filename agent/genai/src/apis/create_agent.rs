//! Defining an agent at its provider: OpenAI's assistants and agents, and Anthropic's and Mistral's agents.

use overhear_json::Json;
use overhear_model::call::Operation;

use super::{Api, Route};
use crate::part;

pub static API: Api = Api {
    operation: Operation::CreateAgent,
    route: |path| Route::ending(path, &["/assistants", "/v1/agents"]),
    request_headers: |route, headers| route.owner = headers.get("anthropic-version").map(|_| "anthropic"),
    fits: |request| request.has("model"),
    request: |prompt, request| {
        prompt.inference.request_model = model(request).str().name();
        prompt.identity.agent.name = request.get("name").str().name();
        prompt.instructions(request.any(&["instructions", "system"]), part::typed);
    },
    answers: |_, answer| matches!(answer.any(&["object", "type"]).str().raw(), b"assistant" | b"agent"),
    answer: |reply, _, answer| {
        reply.identify(answer.get("id"), model(answer));
        reply.meter.settle();
        reply.conclude();
    },
    ..Api::BASE
};

fn model(agent: Json<'_>) -> Json<'_> {
    agent.at("model.id").or(agent.get("model"))
}
