//! Cohere's chat, in both versions, and its embed.

use overhear_json::{Json, Str};
use overhear_model::call::{Operation, Usage};

use super::{Api, Route, chat};
use crate::fault::Fault;
use crate::meter::add;
use crate::part::{self, Part, Parts};
use crate::prompt::{Prompt, Role};
use crate::reply::Reply;

pub static CHAT: Api = Api {
    owner: "cohere",
    route: |path| Route::ending(path, &["/v1/chat", "/v2/chat"]),
    fits: |request| {
        request.has_any(&["message", "tool_results"]) || request.has("model") && request.has("messages")
    },
    is_own: |request| {
        request.get("message").is_string() && request.has_any(&["model", "chat_history", "preamble"])
    },
    lists: &["messages", "chat_history", "tools"],
    item,
    request,
    answers: |_, answer| {
        let kind = answer.word("type");
        answer.has_any(&["generation_id", "is_finished"]) && answer.has_any(&["event_type", "text"])
            || matches!(kind, b"message-start" | b"content-delta" | b"tool-call-start" | b"message-end")
            || answer.get("message").has("role") && answer.has("id")
    },
    answer,
    ..Api::BASE
};

pub static EMBED: Api = Api {
    owner: "cohere",
    operation: Operation::Embeddings,
    route: |path| Route::ending(path, &["/v1/embed", "/v2/embed"]),
    fits: |request| request.has_any(&["texts", "images", "inputs"]),
    is_own: |request| request.has("texts") && request.has_any(&["model", "input_type"]),
    lists: &["texts", "images", "inputs"],
    request: |prompt, request| {
        prompt.model(request);
        prompt.settings(request);
    },
    answers: |_, answer| answer.has("embeddings"),
    answer: |reply, _, answer| {
        reply.identify(answer.get("id"), Json::default());
        usage(reply, answer.get("meta"));
        reply.conclude();
    },
    ..Api::BASE
};

pub fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list != "chat_history" {
        return chat::item(prompt, list, item);
    }
    prompt.message(Role::of(item));
    prompt.push(Part::Text(item.get("message").str()));
    chat::calls(prompt, item);
    results(prompt, item);
}

/// Version 1 keeps the newest turn and the instructions apart from the history.
pub fn last_turn(prompt: &mut Prompt, request: Json<'_>) {
    prompt.instructions(request.get("preamble"), part::typed);
    if !request.get("message").str().is_empty() || request.get("tool_results").first().exists() {
        prompt.message(Role::User);
        results(prompt, request);
        prompt.push(Part::Text(request.get("message").str()));
    }
}

fn results(prompt: &mut Prompt, message: Json<'_>) {
    for result in message.get("tool_results").items() {
        let name = result.at("call.name").str();
        prompt.push(Part::Result { id: Str::default(), name, value: result.get("outputs"), failed: false });
    }
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.model(request);
    prompt.settings(request);
    prompt.output_type(request.get("response_format").word("type"), Json::default());
    prompt.inference.conversation_id = request.get("conversation_id").str().id();
    last_turn(prompt, request);
}

fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    let (slot, delta) = (event.get("index").count(), event.at("delta.message"));
    let function = delta.at("tool_calls.function");
    match event.get("type").or(event.get("event_type")).str().raw() {
        b"content-start" | b"content-delta" => {
            reply.push(Part::Reasoning(delta.at("content.thinking").str()));
            reply.push(Part::Text(delta.at("content.text").str()));
        }
        b"tool-plan-delta" => reply.push(Part::Reasoning(delta.get("tool_plan").str())),
        b"tool-call-start" => {
            let (id, name) = (delta.at("tool_calls.id").str(), function.get("name").str());
            reply.start(slot, Part::Call { id, name, arguments: function.get("arguments") });
        }
        b"tool-call-delta" => reply.arguments(slot, function.get("arguments")),
        b"message-start" => reply.identify(event.get("id"), Json::default()),
        b"message-end" => whole(reply, event.get("delta")),
        b"text-generation" => reply.push(Part::Text(event.get("text").str())),
        b"tool-calls-chunk" => reply.note_output(),
        b"stream-end" => {
            // It repeats the whole answer.
            reply.restart();
            reply.read_repeated(|reply| whole(reply, event.get("response")));
            end(reply, event);
        }
        b"" => whole(reply, event),
        _ => {}
    }
}

fn whole(reply: &mut Reply, answer: Json<'_>) {
    reply.identify(answer.get("response_id").or(answer.get("id")), Json::default());
    reply.push(Part::Text(answer.get("text").str()));
    chat::message(reply, answer.get("message"));
    chat::calls(reply, answer.get("message").or(answer));
    end(reply, answer);
    usage(reply, answer.get("usage").or(answer.get("meta")));
}

fn end(reply: &mut Reply, answer: Json<'_>) {
    let reason = answer.get("finish_reason").str();
    reply.finish_reason(reason);
    reply.fail(Fault::stated(answer.get("error")));
}

/// The raw counts include a preamble that is not billed.
fn usage(reply: &mut Reply, usage: Json<'_>) {
    let billed = usage.get("billed_units");
    let counts =
        if billed.has_any(&["input_tokens", "output_tokens"]) { billed } else { usage.get("tokens") };
    let pictured = billed.get("image_tokens").count();
    let input = add(counts.get("input_tokens").count(), pictured);
    reply.meter.update_final(Usage {
        input,
        output: counts.get("output_tokens").count(),
        ..Usage::default()
    });
    reply.meter.unit("input_image_tokens", pictured);
    // Older models bill each image.
    reply.meter.unit("input_images", billed.get("images").count().filter(|_| pictured.is_none()));
}
