//! Anthropic Messages: on its own host, on Vertex, and on the hosts that speak it.

mod billing;

use overhear_json::{Json, Str, Tape, text};

use super::{Api, Route};
use crate::part::{self, Part, Parts};
use crate::prompt::{Offer, Prompt, Role};
use crate::reply::Reply;

const HOSTED_TOOLS: [&str; 6] =
    ["web_search", "web_fetch", "code_execution", "tool_search", "mcp_toolset", "advisor"];

pub static API: Api = Api {
    owner: "anthropic",
    route: |path| {
        let vertex =
            Route::google(path, &["rawPredict", "streamRawPredict"]).filter(|_| path.contains("/anthropic/"));
        vertex.or_else(|| Route::ending(path, &["/messages"]))
    },
    fits: |request| request.get("messages").is_array() && request.has_any(&["model", "max_tokens"]),
    is_own,
    lists: &["messages", "tools"],
    item,
    request,
    answers: |_, answer| {
        let kind = answer.word("type");
        kind.starts_with(b"message_")
            || kind.starts_with(b"content_block_")
            || answer.get("content").is_array() && answer.has_any(&["stop_reason", "usage"])
    },
    answer,
    ..Api::BASE
};

pub fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list == "messages" {
        prompt.message(Role::of(item));
        return prompt.content(item.get("content"), block);
    }
    let kind = item.get("type").str();
    let hosted = HOSTED_TOOLS.iter().any(|tool| kind.raw().starts_with(tool.as_bytes()));
    prompt.offer(Offer {
        kind: if kind.raw() == b"custom" { Str::default() } else { kind },
        definition: item,
        hosted,
    });
}

pub fn block(block: Json<'_>) -> Part<'_> {
    match block.word("type") {
        b"tool_use" => Part::Call {
            id: block.get("id").str(),
            name: block.get("name").str(),
            arguments: block.get("input"),
        },
        b"tool_result" => Part::Result {
            id: block.get("tool_use_id").str(),
            name: Str::default(),
            value: block.get("content"),
            failed: block.get("is_error").is_true(),
        },
        _ => part::typed(block),
    }
}

/// Reads what Bedrock's requests have too.
pub fn options(prompt: &mut Prompt, request: Json<'_>) {
    prompt.settings(request);
    let format = request.at("output_config.format").or(request.get("output_format"));
    prompt.output_type(format.word("type"), Json::default());
    prompt.clues.previous_response = request.at("thread.previous_message_id").str().id();
    let user = request.at("metadata.user_id");
    prompt.user(user);
    if prompt.identity.session.is_none() {
        prompt.identity.session = claude_code_session(&user.str().decode());
    }
}

fn is_own(request: Json<'_>) -> bool {
    let blocks = || request.get("messages").items().flat_map(|message| message.get("content").items());
    request.get("messages").is_array()
        && (request.has_any(&["system", "anthropic_version", "stop_sequences"]) && request.has("max_tokens")
            || request.get("tools").items().any(|tool| tool.has("input_schema"))
            || blocks().any(|block| matches!(block.word("type"), b"tool_use" | b"tool_result" | b"image")))
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.model(request);
    prompt.instructions(request.get("system"), part::typed);
    options(prompt, request);
}

/// Claude Code's user id is a JSON object, or in older releases ends in `_session_ID`.
fn claude_code_session(user: &str) -> Option<String> {
    match Tape::default().parse(user.as_bytes(), 4) {
        Ok(user) => user.get("session_id").str().id(),
        Err(_) => text::id(user.strip_prefix("user_")?.rsplit_once("_session_")?.1),
    }
}

fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    let slot = || event.get("index").count();
    match event.word("type") {
        b"content_block_delta" => {
            let delta = event.get("delta");
            match delta.word("type") {
                b"input_json_delta" => reply.arguments(slot(), delta.get("partial_json")),
                b"thinking_delta" => reply.push(Part::Reasoning(delta.get("thinking").str())),
                _ => reply.push(Part::Text(delta.get("text").str())),
            }
        }
        b"content_block_start" => {
            let start = event.get("content_block");
            if start.word("type") == b"fallback" {
                reply.model = start.at("to.model").str().name().or(reply.model.take());
            }
            billing::block(&mut reply.meter, start);
            reply.start(slot(), block(start));
        }
        // The block is left out of the message, and its tool must not be run.
        b"content_block_stop" if event.get("incomplete").is_true() => {
            reply.calls().pop_if(|call| call.slot == slot());
        }
        b"message_start" => {
            let start = event.get("message");
            message(reply, start);
            if !reply.is_concluded() {
                // Its count of output is a placeholder.
                reply.meter.usage.output = None;
                reply.meter.usage.reasoning = None;
                reply.meter.reopen();
            }
        }
        b"message_delta" => {
            let (counts, cache_known) = (event.get("usage"), reply.meter.usage.input.is_some() || !reply.gap);
            reply.finish_reason(event.at("delta.stop_reason").str());
            billing::message(&mut reply.meter, counts, event.get("delta"));
            if counts.has("output_tokens") && reply.is_concluded() {
                reply.meter.settle();
            }
            if !cache_known && !counts.has("cache_read_input_tokens") {
                reply.meter.usage.input = None;
            }
        }
        b"message_stop" => reply.conclude(),
        b"message" | b"" => message(reply, event),
        _ => {}
    }
}

fn message(reply: &mut Reply, message: Json<'_>) {
    reply.identify(message.get("id"), message.get("model"));
    reply.content(message.get("content"), block);
    reply.finish_reason(message.get("stop_reason").str());
    message.get("content").items().for_each(|block| billing::block(&mut reply.meter, block));
    billing::message(&mut reply.meter, message.get("usage"), message);
    if message.get("usage").has("output_tokens") {
        reply.meter.settle();
    }
}
