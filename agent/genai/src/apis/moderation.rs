//! OpenAI's and Mistral's moderation.

use overhear_model::call::Operation;

use super::{Api, openai};

pub static API: Api = Api {
    operation: Operation::Moderation,
    route: |path| openai::route(path, &["/moderations"], false),
    fits: |request| request.has("input"),
    lists: &["input"],
    request: |prompt, request| {
        prompt.model(request);
        prompt.unlisted_input(request.get("input"));
    },
    answers: |_, answer| answer.get("results").first().has_any(&["categories", "category_scores"]),
    answer: |reply, _, answer| {
        reply.identify(answer.get("id"), answer.get("model"));
        // OpenAI counts nothing, and charges nothing.
        openai::usage(reply, answer.get("usage"));
        reply.meter.settle();
        reply.conclude();
    },
    ..Api::BASE
};
