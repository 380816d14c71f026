//! OpenAI Decisions, where a model answers set questions about input like that of Responses.

use overhear_model::call::Operation;

use super::{Api, openai, responses};

pub static API: Api = Api {
    operation: Operation::Decision,
    route: |path| openai::route(path, &["/decisions"], false),
    fits: |request| request.has("model") && request.get("questions").is_array(),
    lists: &["input"],
    item: responses::item,
    request: |prompt, request| {
        openai::request(prompt, request);
        prompt.unlisted_input(request.get("input"));
    },
    answers: |_, answer| answer.get("answers").is_array(),
    answer: |reply, _, answer| {
        reply.identify(answer.get("id"), answer.get("model"));
        if openai::usage(reply, answer.get("usage")) {
            reply.meter.settle();
        }
        reply.conclude();
    },
    ..Api::BASE
};
