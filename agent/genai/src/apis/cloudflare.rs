//! Cloudflare's Workers AI, for the models that write text or make embeddings.

use overhear_json::{Json, text};
use overhear_model::call::Operation;

use super::{Api, Route, chat, openai};
use crate::part::{Part, Parts};
use crate::prompt::Prompt;
use crate::reply::Reply;

/// Models that take a `prompt` or a `text` too, and answer with a picture, a sound or a label.
const NOT_LANGUAGE: [&str; 9] =
    ["flux", "diffusion", "dreamshaper", "leonardo", "tts", "deepgram", "m2m", "indictrans", "sst-2"];

pub static API: Api = Api {
    owner: "cloudflare",
    route: |path| {
        let (service, model) = path.split_at(path.find('@')?);
        Route::ending(service, &["/ai/run/", "/workers-ai/"])?;
        let is_language = !NOT_LANGUAGE.iter().any(|family| model.contains(family));
        is_language.then(|| Route { model: text::name(model), ..Route::default() })
    },
    fits: |request| request.has_any(&["messages", "prompt", "text"]),
    lists: &["messages", "tools", "text"],
    item: |prompt, list, item| {
        if list == "text" { prompt.input(item) } else { chat::item(prompt, list, item) }
    },
    request,
    answers: |_, answer| {
        answer.get("result").or(answer).has_any(&["response", "choices", "tool_calls", "shape", "usage"])
    },
    answer,
    ..Api::BASE
};

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.settings(request);
    prompt.unlisted_input(request.any(&["prompt", "text"]));
    if !request.has("messages") {
        prompt.operation =
            Some(if request.has("text") { Operation::Embeddings } else { Operation::TextCompletion });
    }
}

fn answer(reply: &mut Reply, name: &str, event: Json<'_>) {
    let result = event.get("result").or(event);
    if result.has("choices") {
        return chat::answer(reply, name, result);
    }
    reply.push(Part::Text(result.get("response").label()));
    chat::calls(reply, result);
    reply.dimensions = result.get("shape").items().nth(1).and_then(Json::count);
    let has_usage = openai::usage(reply, result.get("usage"));
    // A stream's counts are final only at its closing word.
    if event.has("result") {
        reply.conclude();
        if has_usage {
            reply.meter.settle();
        }
    }
}
