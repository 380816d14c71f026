//! llama.cpp's own completion, and the counts that it adds to its OpenAI-style answers.

use overhear_json::Json;
use overhear_model::call::{Operation, Usage};

use super::{Api, Route};
use crate::meter::add;
use crate::part::{Part, Parts};
use crate::reply::Reply;

pub static API: Api = Api {
    owner: "llama_cpp",
    operation: Operation::TextCompletion,
    route: |path| Route::ending(path, &["/completion"]),
    fits: |request| request.has("prompt"),
    is_own: |request| request.has("prompt") && request.has("n_predict"),
    lists: &["prompt"],
    request: |prompt, request| {
        prompt.model(request);
        prompt.settings(request);
        prompt.unlisted_input(request.get("prompt"));
    },
    answers: |_, answer| answer.get("content").is_string() && answer.get("stop").bool().is_some(),
    answer,
    ..Api::BASE
};

/// Reads the server's own counts, which a stream has even where it has no `usage`.
pub fn timings(reply: &mut Reply, timings: Json<'_>) {
    // Without `cache_n`, which older servers lack, `prompt_n` may be only a part of the input.
    let cache_read = timings.get("cache_n").count();
    if let Some(output) = timings.get("predicted_n").count() {
        let input = cache_read.and(add(cache_read, timings.get("prompt_n").count()));
        reply.meter.update_final(Usage { input, output: Some(output), cache_read, ..Usage::default() });
    }
}

fn answer(reply: &mut Reply, _: &str, answer: Json<'_>) {
    reply.identify(Json::default(), answer.get("model"));
    reply.push(Part::Text(answer.get("content").str()));
    if answer.get("stop").is_true() {
        reply.finish_reason(answer.get("stop_type").str());
        timings(reply, answer.get("timings"));
        let (input, output) =
            (answer.get("tokens_evaluated").count(), answer.get("tokens_predicted").count());
        reply.meter.update(Usage { input, output, ..Usage::default() });
        if output.is_some() {
            reply.meter.settle();
        }
        reply.conclude();
    }
}
