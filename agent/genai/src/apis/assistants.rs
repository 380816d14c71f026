//! The runs of OpenAI's Assistants, also on Azure. A run states its usage once, when it has ended.

use overhear_json::{Json, text};
use overhear_model::call::{Operation, Usage};

use super::{Api, Route, chat, id_after, openai};
use crate::fault::Fault;
use crate::part::{self, Part, Parts};
use crate::prompt::Prompt;
use crate::reply::Reply;

/// The statuses of a run that has not ended.
pub const PENDING: [&str; 4] = ["queued", "in_progress", "requires_action", "cancelling"];

pub static API: Api = Api {
    operation: Operation::InvokeAgent,
    route: |path| {
        let route = Route::matching(path, &["threads/runs", "threads/*/runs"])?;
        Some(Route {
            conversation: id_after(path, "threads").filter(|&id| id != "runs").and_then(text::id),
            ..route
        })
    },
    // LangGraph's server has the same path and key.
    fits: |request| request.word("assistant_id").starts_with(b"asst_"),
    request,
    answers: |name, answer| name.starts_with("thread.") || answer.word("object").starts_with(b"thread"),
    answer,
    ..Api::BASE
};

fn request(prompt: &mut Prompt, request: Json<'_>) {
    openai::request(prompt, request);
    prompt.inference.agent_id = request.get("assistant_id").str().id();
    prompt.instructions(request.get("instructions"), part::typed);
    let messages = request.at("thread.messages").or(request.get("additional_messages"));
    messages.items().for_each(|message| chat::item(prompt, "messages", message));
}

fn answer(reply: &mut Reply, _: &str, object: Json<'_>) {
    match object.word("object") {
        b"thread.message.delta" => {
            object
                .at("delta.content")
                .items()
                .for_each(|block| reply.push(Part::Text(block.at("text.value").str())));
        }
        b"thread.run" => run(reply, object),
        _ => {}
    }
}

fn run(reply: &mut Reply, run: Json<'_>) {
    reply.identify(run.get("id"), run.get("model"));
    reply.conversation_id = run.get("thread_id").str().id();
    let status = run.get("status").str();
    if PENDING.iter().any(|pending| pending.as_bytes() == status.raw()) {
        return;
    }
    if status.raw() == b"failed" {
        reply.fail(Some(Fault::of(run.get("last_error"))));
    }
    let usage = run.get("usage");
    if openai::usage(reply, usage) {
        let cache_read = usage.at("prompt_token_details.cached_tokens").count();
        reply.meter.update(Usage { cache_read, ..Usage::default() });
        reply.meter.settle();
    }
    // File search and the code interpreter have prices of their own.
    reply.meter.partial = run.get("tools").items().any(|tool| tool.word("type") != b"function");
    reply.finish_reason(status);
}
