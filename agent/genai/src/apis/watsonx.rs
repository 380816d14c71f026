//! IBM watsonx.ai: chat, text generation, embeddings and reranking.

use overhear_json::Json;
use overhear_model::call::{Operation, Usage};

use super::{Api, Route, chat, vectors};
use crate::part::{Part, Parts};
use crate::prompt::Prompt;
use crate::reply::Reply;

const OWNER: &str = "ibm.watsonx.ai";

pub static CHAT: Api = Api {
    owner: OWNER,
    route: |path| route(path, &["/text/chat", "/text/chat_stream"]),
    lists: &["messages", "tools"],
    item: chat::item,
    request,
    answers: |_, answer| answer.has("choices"),
    answer: |reply, name, answer| {
        reply.identify(Json::default(), answer.get("model_id"));
        chat::answer(reply, name, answer);
    },
    ..Api::BASE
};

pub static GENERATION: Api = Api {
    owner: OWNER,
    operation: Operation::TextCompletion,
    route: |path| {
        route(
            path,
            &["/text/generation", "/text/generation_stream", "/generation/text", "/generation/text_stream"],
        )
    },
    request,
    answers: |_, answer| answer.has("results"),
    answer: generated,
    ..Api::BASE
};

pub static EMBEDDINGS: Api = Api {
    owner: OWNER,
    operation: Operation::Embeddings,
    route: |path| route(path, &["/text/embeddings"]),
    lists: &["inputs"],
    request,
    answers: |_, answer| answer.has("results"),
    answer: counted,
    ..Api::BASE
};

pub static RERANK: Api = Api {
    owner: OWNER,
    operation: Operation::Rerank,
    route: |path| route(path, &["/text/rerank"]),
    request,
    answers: |_, answer| answer.has("results"),
    answer: counted,
    ..Api::BASE
};

fn route(path: &str, endings: &[&str]) -> Option<Route> {
    Route::ending(path, endings).filter(|_| path.contains("/ml/v1"))?;
    Some(Route { stream: path.ends_with("_stream").then_some(true), ..Route::certain() })
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.inference.request_model = request.get("model_id").str().name();
    prompt.settings(request);
    prompt.settings(request.get("parameters"));
    prompt.input(request.any(&["input", "query"]));
}

/// A stream states the input once, with zeros after that, and the output so far in each event.
fn generated(reply: &mut Reply, _: &str, answer: Json<'_>) {
    reply.identify(Json::default(), answer.get("model_id"));
    let result = answer.get("results").first();
    reply.push(Part::Text(result.get("generated_text").str()));
    let reason = result.get("stop_reason").str();
    if !reason.raw().eq_ignore_ascii_case(b"not_finished") {
        reply.finish_reason(reason);
    }
    let input = result.get("input_token_count").count().filter(|&count| count > 0);
    reply.meter.update(Usage {
        input,
        output: result.get("generated_token_count").count(),
        ..Usage::default()
    });
    reply.settle_if_concluded();
}

fn counted(reply: &mut Reply, _: &str, answer: Json<'_>) {
    reply.identify(Json::default(), answer.get("model_id"));
    answer.get("results").items().for_each(|result| vectors::item(reply, result));
    reply.meter.settle_input(answer.get("input_token_count").count());
    reply.conclude();
}
