//! Ollama's own chat, generate and embed.

use overhear_json::Json;
use overhear_model::call::{Operation, Usage};

use super::{Api, Route, chat, vectors};
use crate::part::{self, Part, Parts};
use crate::prompt::Prompt;
use crate::reply::Reply;

pub static CHAT: Api = Api {
    owner: "ollama",
    route: |path| Route::ending(path, &["/api/chat"]),
    fits: |request| request.get("model").is_string() && request.get("messages").is_array(),
    is_own: |request| request.has("messages") && is_marked(request),
    lists: &["messages", "tools"],
    item: chat::item,
    request,
    answers: |_, answer| answer.has("done") && answer.has("message"),
    answer,
    ..Api::BASE
};

pub static GENERATE: Api = Api {
    owner: "ollama",
    operation: Operation::TextCompletion,
    route: |path| Route::ending(path, &["/api/generate"]),
    fits: |request| request.get("model").is_string() && request.has("prompt"),
    is_own: |request| request.has("prompt") && is_marked(request),
    request,
    answers: |_, answer| answer.has("done") && answer.has("model"),
    answer,
    ..Api::BASE
};

pub static EMBED: Api = Api {
    owner: "ollama",
    operation: Operation::Embeddings,
    route: |path| Route::ending(path, &["/api/embed", "/api/embeddings"]),
    fits: |request| request.has("model") && request.has_any(&["input", "prompt"]),
    lists: &["input"],
    request: |prompt, request| {
        prompt.model(request);
        prompt.settings(request);
        prompt.unlisted_input(request.get("input").or(request.get("prompt")));
    },
    answers: |_, answer| {
        answer.get("embedding").is_array() || answer.has("embeddings") && answer.has("model")
    },
    answer: |reply, _, answer| {
        reply.identify(Json::default(), answer.get("model"));
        vectors::item(reply, answer.get("embedding"));
        reply.meter.settle_input(answer.get("prompt_eval_count").count());
        reply.conclude();
    },
    ..Api::BASE
};

fn is_marked(request: Json<'_>) -> bool {
    request.has("model") && request.has_any(&["options", "keep_alive", "think", "format"])
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.model(request);
    prompt.settings(request.get("options"));
    prompt.inference.parameters.stream = Some(request.get("stream").bool().unwrap_or(true));
    let format = request.get("format");
    prompt.output_type(if format.is_object() { b"json" } else { format.str().raw() }, Json::default());
    prompt.instructions(request.get("system"), part::typed);
    prompt.input(request.get("prompt"));
    request.get("images").items().for_each(|image| prompt.push(chat::image(image)));
}

fn answer(reply: &mut Reply, _: &str, answer: Json<'_>) {
    reply.identify(Json::default(), answer.get("model"));
    let message = answer.get("message");
    chat::message(reply, message);
    chat::calls(reply, message);
    reply.push(Part::Reasoning(answer.get("thinking").str()));
    reply.push(Part::Text(answer.get("response").str()));
    if answer.get("done").is_true() {
        reply.finish_reason(answer.get("done_reason").str());
        let (input, output) = (answer.get("prompt_eval_count").count(), answer.get("eval_count").count());
        let cache_read = answer.get("prompt_eval_cached_count").count();
        reply.meter.update_final(Usage { input, output, cache_read, ..Usage::default() });
        reply.conclude();
    }
}
