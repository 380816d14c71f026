//! OpenAI Responses. Over WebSocket its requests and events are the same.

mod hosted;

use overhear_json::{Json, Str};
use overhear_model::call::Detail;
use overhear_model::process::Agent;

use super::{Api, openai};
use crate::fault::Fault;
use crate::part::{self, Attachment, Part, Parts, Source};
use crate::prompt::{Offer, Prompt, Role};
use crate::reply::Reply;

pub static API: Api = Api {
    route: |path| openai::route(path, &["/responses", "/responses/compact"], false),
    fits: |request| {
        request.has_any(&["model", "previous_response_id", "agent_reference", "agent"])
            || request.get("prompt").has("id")
    },
    is_own: |request| {
        let marks = ["instructions", "tools", "stream", "store", "previous_response_id", "max_output_tokens"];
        request.has("model")
            && request.has("input")
            && (request.has_any(&marks) || request.get("input").first().has("role"))
    },
    lists: &["input", "tools"],
    item,
    request,
    answers: |_, answer| {
        let kind = answer.word("type");
        kind.starts_with(b"response.")
            || kind == b"error" && !answer.has("error")
            || answer.word("object").starts_with(b"response")
            || answer.get("output").is_array() && answer.has("id")
    },
    answer,
    ..Api::BASE
};

/// Whether an event of this type ends its response.
pub fn is_last(kind: &[u8]) -> bool {
    matches!(
        kind.strip_prefix(b"response."),
        Some(b"completed" | b"incomplete" | b"failed" | b"cancelled" | b"done")
    )
}

pub fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list == "tools" {
        return offer(prompt, item);
    }
    match item.word("type") {
        b"" | b"message" if item.has("role") => {
            match Role::of(item) {
                Role::Assistant => prompt.resume(Role::Assistant),
                role => prompt.message(role),
            }
            prompt.content(item.get("content"), part::typed);
        }
        b"additional_tools" => item.get("tools").items().for_each(|tool| offer(prompt, tool)),
        kind if is_clients(kind.strip_suffix(b"_output").unwrap_or_default(), item) => {
            prompt.message(Role::User);
            prompt.push(Part::Result {
                id: item.get("call_id").or(item.get("id")).str(),
                name: item.get("name").str(),
                value: item.get("output").or(item.get("tools")),
                failed: item.word("status") == b"failed",
            });
        }
        b"" if item.is_string() => prompt.input(item),
        b"mcp_approval_response" | b"compaction" => {
            prompt.message(Role::User);
            prompt.push(Part::Other(item));
        }
        _ => {
            prompt.resume(Role::Assistant);
            output(prompt, item);
        }
    }
}

pub fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    match event.word("type") {
        // Each item comes again whole, so the pieces only mark time. A cut stream keeps its text.
        b"response.output_text.delta" | b"response.text.delta" | b"response.refusal.delta" => {
            reply.push(Part::Text(event.get("delta").str()));
        }
        kind if kind.ends_with(b".delta") && !event.get("delta").str().is_empty() => reply.note_output(),
        b"response.output_item.added" if event.get("item").has("call_id") => reply.note_output(),
        b"response.output_item.done" => {
            let item = event.get("item");
            hosted::item(&mut reply.meter, item);
            if item.word("type") != b"message" || reply.is_blank() {
                reply.read_repeated(|reply| output(reply, item));
            }
        }
        b"error" => reply.fail(Some(Fault::of(event))),
        b"" => response(reply, event, true),
        kind if event.has("response") => response(reply, event.get("response"), is_last(kind)),
        _ => {}
    }
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    openai::request(prompt, request);
    prompt.detail(Detail::OpenAiApiType, Some("responses".to_owned()));
    prompt.unlisted_input(request.get("input"));
    prompt.instructions(request.get("instructions"), part::typed);
    prompt.output_type(request.at("text.format").word("type"), Json::default());
    prompt.prewarm =
        request.get("generate").bool() == Some(false) || request.at("prompt_cache_options.prewarm").is_true();
    prompt.clues.previous_response = request.get("previous_response_id").str().id();
    let conversation = request.get("conversation");
    prompt.inference.conversation_id = conversation.get("id").or(conversation).str().id();

    // Codex repeats its headers here, since a WebSocket has them only once.
    let (codex, identity) = (request.get("client_metadata"), &mut prompt.identity);
    let fields = [
        ("session_id", &mut identity.session),
        ("thread_id", &mut identity.thread),
        ("x-codex-parent-thread-id", &mut identity.parent_thread),
    ];
    for (key, field) in fields {
        *field = codex.get(key).str().id().or(field.take());
    }
    // Azure's hosted agents.
    let agent = request.get("agent_reference").or(request.get("agent"));
    if let Some(name) = agent.get("name").or(codex.get("x-openai-subagent")).str().name() {
        identity.agent = Agent { name: Some(name), version: agent.get("version").label().name() };
    }
}

fn offer(prompt: &mut Prompt, tool: Json<'_>) {
    let kind = tool.get("type").str();
    let hosted = match kind.raw() {
        b"namespace" => return tool.get("tools").items().for_each(|tool| prompt.offer(function(tool))),
        b"function" | b"custom" | b"local_shell" | b"apply_patch" | b"computer" | b"computer_use_preview" => {
            false
        }
        b"shell" => tool.get("environment").word("type").starts_with(b"container"),
        _ => tool.word("execution") != b"client",
    };
    prompt.offer(Offer { hosted, ..function(tool) });
}

fn function(tool: Json<'_>) -> Offer<'_> {
    Offer { kind: tool.get("type").str(), definition: tool, hosted: false }
}

/// Whether an item of this type is a call that the client runs.
fn is_clients(kind: &[u8], item: Json<'_>) -> bool {
    match kind {
        b"function_call" | b"custom_tool_call" | b"computer_call" | b"local_shell_call"
        | b"apply_patch_call" => true,
        b"shell_call" => !item.get("environment").word("type").starts_with(b"container"),
        b"tool_search_call" | b"tool_search" => item.word("execution") == b"client",
        _ => false,
    }
}

/// Reads an item that the model made.
fn output(to: &mut impl Parts, item: Json<'_>) {
    match item.word("type") {
        b"message" => to.content(item.get("content"), part::typed),
        b"reasoning" => to.content(
            if item.at("summary").first().exists() { item.get("summary") } else { item.get("content") },
            part::typed,
        ),
        b"image_generation_call" => {
            let (source, value) = (Source::Base64, item.get("result").str());
            to.push(Part::Media(Attachment { modality: "image", mime_type: Str::default(), source, value }));
        }
        kind if is_clients(kind, item) => {
            let keys = ["arguments", "input", "action", "actions", "operation"];
            to.push(Part::Call {
                id: item.get("call_id").or(item.get("id")).str(),
                name: item.get("name").str().or(Str::new(kind.strip_suffix(b"_call").unwrap_or(kind))),
                arguments: item.any(&keys),
            });
        }
        _ => {}
    }
}

fn response(reply: &mut Reply, response: Json<'_>, last: bool) {
    if last {
        reply.model = response.get("model").str().name().or(reply.model.take());
    }
    reply.identify(response.get("id"), response.get("model"));
    reply.conversation_id = response.at("conversation.id").or(response.get("conversation_id")).str().id();
    if !last {
        return;
    }
    // ChatGPT's backend leaves the output empty here.
    if response.get("output").first().exists() {
        reply.restart();
        reply.read_repeated(|reply| response.get("output").items().for_each(|item| output(reply, item)));
    }
    reply.tier(response.get("service_tier").str());
    hosted::response(reply, response);
    if openai::usage(reply, response.get("usage")) {
        reply.meter.settle();
    }
    let details = response.get("incomplete_details").or(response.get("status_details"));
    let reason: &[u8] = match (response.word("status"), details.word("reason")) {
        (b"failed", _) => {
            reply.fail(Some(Fault::of(response.get("error").or(details.get("error")))));
            b"error"
        }
        (b"queued" | b"in_progress", _) => b"",
        (b"cancelled", _) => b"cancelled",
        (_, b"content_filter") => b"content_filter",
        (b"incomplete", reason) if reason != b"steered" => b"length",
        _ if !reply.calls().is_empty() => b"tool_calls",
        // A tool call may have been in the gap.
        _ if reply.gap => b"",
        _ => b"stop",
    };
    reply.finish_reason(Str::new(reason));
    reply.conclude();
}
