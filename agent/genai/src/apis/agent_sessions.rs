//! A turn of one of Anthropic's hosted agents: the user's message, and then the events of its session.

use overhear_json::{Json, text};
use overhear_model::call::{Operation, Usage};

use super::{Api, Route, hosted, id_after};
use crate::meter::Meter;
use crate::part::{self, Parts};
use crate::prompt::Role;
use crate::reply::Reply;

pub static API: Api = Api {
    owner: "anthropic",
    operation: Operation::InvokeAgent,
    route: |path| {
        let route = Route::matching(path, &["v1/sessions/*/events"])?;
        Some(Route { conversation: id_after(path, "sessions").and_then(text::id), ..route })
    },
    // Results and confirmations only let a turn go on.
    fits: |request| request.get("events").items().any(is_message),
    request: |prompt, request| {
        for message in request.get("events").items().filter(|&event| is_message(event)) {
            prompt.message(Role::User);
            prompt.content(message.get("content"), part::typed);
        }
    },
    answers: |_, _| true,
    answer,
    ..Api::BASE
};

fn ends_turn(event: Json<'_>) -> bool {
    match event.word("type") {
        b"session.status_idle" => event.get("stop_reason").word("type") != b"requires_action",
        kind => kind == b"session.status_terminated",
    }
}

fn is_message(event: Json<'_>) -> bool {
    matches!(event.word("type"), b"user.message" | b"user.define_outcome")
}

fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    match event.word("type") {
        b"agent.message" => reply.content(event.get("content"), part::typed),
        b"span.model_request_end" => {
            let usage = event.get("model_usage");
            let mut request = Meter::default();
            request.cache_apart = true;
            request.fast = usage.word("speed") == b"fast";
            request.update_final(Usage {
                input: usage.get("input_tokens").count(),
                output: usage.get("output_tokens").count(),
                cache_read: usage.get("cache_read_input_tokens").count(),
                cache_write: usage.get("cache_creation_input_tokens").count(),
                reasoning: None,
            });
            hosted::add_request(reply, None, request);
        }
        // Other threads and graders make model requests that this stream does not show.
        b"session.thread_created" | b"session.thread_status_running" | b"span.outcome_evaluation_start" => {
            reply.lose()
        }
        _ if ends_turn(event) => {
            // The time that the session runs is billed too.
            reply.meter.partial = true;
            reply.finish_reason(event.at("stop_reason.type").str());
            reply.conclude();
        }
        _ => {}
    }
}
