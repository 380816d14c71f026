//! Anthropic's legacy Text Completions, which state no usage.

use overhear_model::call::Operation;

use super::{Api, Route};
use crate::part::{Part, Parts};

pub static API: Api = Api {
    owner: "anthropic",
    operation: Operation::TextCompletion,
    route: |path| Route::ending(path, &["/v1/complete"]),
    fits: |request| request.has("prompt") && request.has("max_tokens_to_sample"),
    request: |prompt, request| {
        prompt.model(request);
        prompt.settings(request);
        prompt.input(request.get("prompt"));
        prompt.user(request.at("metadata.user_id"));
    },
    answers: |_, answer| answer.has("completion"),
    answer: |reply, _, answer| {
        reply.identify(answer.get("id"), answer.get("model"));
        reply.push(Part::Text(answer.get("completion").str()));
        reply.finish_reason(answer.get("stop_reason").str());
    },
    ..Api::BASE
};
