//! Alibaba's DashScope in its own API: generation, embeddings and reranking.

use overhear_json::Json;
use overhear_model::call::Operation;

use super::{Api, Route, chat, openai, vectors};
use crate::fault::Fault;
use crate::part::{self, Part, Parts};
use crate::prompt::{Prompt, Role};
use crate::reply::Reply;

const GENERATION: Api = Api {
    owner: "dashscope",
    route: |path| Route::ending(path, &["/text-generation/generation", "/multimodal-generation/generation"]),
    request_headers: |route, headers| route.stream = Some(headers.get("x-dashscope-sse") == Some("enable")),
    lists: &["input.messages", "parameters.tools"],
    item,
    request,
    answers: |_, answer| answer.has("output"),
    ..Api::BASE
};

/// Each event of a stream has only what is new.
pub static INCREMENTAL: Api =
    Api { fits: |request| request.at("parameters.incremental_output").is_true(), answer, ..GENERATION };

/// Each event of a stream repeats all the output so far.
pub static CUMULATIVE: Api = Api {
    fits: |request| request.has("model"),
    answer: |reply, name, event| {
        if event.has("output") {
            reply.restart();
        }
        answer(reply, name, event);
    },
    ..GENERATION
};

pub static VECTORS: Api = Api {
    owner: "dashscope",
    operation: Operation::Embeddings,
    route: |path| Route::ending(path, &["/text-embedding/text-embedding", "/text-rerank/text-rerank"]),
    fits: |request| request.get("input").has_any(&["texts", "query"]),
    lists: &["input.texts"],
    request: |prompt, request| {
        prompt.model(request);
        prompt.input(request.at("input.query"));
        prompt.operation = request.get("input").has("query").then_some(Operation::Rerank);
    },
    answers: |_, answer| answer.has("output"),
    answer: |reply, _, answer| {
        reply.identify(answer.get("request_id"), Json::default());
        answer.at("output.embeddings").items().for_each(|embedding| vectors::item(reply, embedding));
        reply.meter.settle_input(answer.at("usage.total_tokens").count());
        reply.conclude();
    },
    ..Api::BASE
};

fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list == "parameters.tools" {
        chat::item(prompt, "tools", item);
    } else if item.word("role") == b"tool" {
        chat::item(prompt, "messages", item);
    } else {
        prompt.message(Role::of(item));
        prompt.content(item.get("content"), block);
        chat::calls(prompt, item);
    }
}

/// A block is known by its one key, and has no type.
fn block(block: Json<'_>) -> Part<'_> {
    if block.get("text").is_string() { Part::Text(block.get("text").str()) } else { part::typed(block) }
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.model(request);
    prompt.settings(request.get("parameters"));
    prompt.input(request.at("input.prompt"));
}

fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    reply.identify(event.get("request_id"), Json::default());
    let output = event.get("output");
    if !output.exists() && !event.word("code").is_empty() {
        return reply.fail(Some(Fault::of(event)));
    }
    for (position, choice) in output.get("choices").or(output).each().enumerate() {
        reply.choose(choice.get("index").count().unwrap_or(position as u64));
        let message = choice.get("message");
        reply.push(Part::Reasoning(message.get("reasoning_content").str()));
        reply.content(message.get("content").or(choice.get("text")), block);
        for (position, piece) in message.get("tool_calls").items().enumerate() {
            let slot = piece.get("index").count().or(Some(position as u64));
            let name = piece.at("function.name").str();
            let arguments = piece.at("function.arguments");
            match name.is_empty() {
                true => reply.arguments(slot, arguments),
                false => reply.start(slot, Part::Call { id: piece.get("id").str(), name, arguments }),
            }
        }
        // Until the end, the reason is this string.
        if choice.word("finish_reason") != b"null" {
            reply.finish_reason(choice.get("finish_reason").str());
        }
    }
    if openai::usage(reply, event.get("usage")) {
        reply.settle_if_concluded();
    }
}
