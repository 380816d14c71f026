//! Mistral's conversations, whose history is on the server, with a model or a hosted agent.

use overhear_json::{Json, text};
use overhear_model::call::Operation;

use super::{Api, Route, chat, hosted, id_after, openai};
use crate::fault::Fault;
use crate::meter::add;
use crate::part::{self, Part, Parts};
use crate::prompt::{Prompt, Role};
use crate::reply::Reply;

pub static API: Api = Api {
    owner: "mistral_ai",
    route: |path| {
        // A restart makes a new conversation.
        Route::ending(path, &["/v1/conversations"])
            .or_else(|| Route::matching(path, &["v1/conversations/*/restart"]))
            .or_else(|| {
                let route = Route::matching(path, &["v1/conversations/*"])?;
                Some(Route { conversation: id_after(path, "conversations").and_then(text::id), ..route })
            })
    },
    // OpenAI's conversations have `items`, and are free.
    fits: |request| request.has_any(&["inputs", "tool_confirmations"]),
    lists: &["inputs", "tools"],
    item,
    request,
    answers: |_, answer| answer.has("conversation_id") || answer.word("type").contains(&b'.'),
    answer,
    ..Api::BASE
};

fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list == "tools" {
        return chat::item(prompt, list, item);
    }
    if item.has("result") {
        prompt.message(Role::User);
        let id = item.get("tool_call_id").str();
        prompt.push(Part::Result { id, name: Default::default(), value: item.get("result"), failed: false });
    } else if item.has("arguments") {
        prompt.resume(Role::Assistant);
        prompt.push(call(item));
    } else {
        prompt.message(Role::of(item));
        prompt.content(item.get("content"), part::typed);
    }
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.model(request);
    prompt.settings(request);
    prompt.settings(request.get("completion_args"));
    prompt.instructions(request.get("instructions"), part::typed);
    prompt.unlisted_input(request.get("inputs"));
    prompt.inference.agent_id = request.get("agent_id").str().id();
    prompt.operation = request.has("agent_id").then_some(Operation::InvokeAgent);
}

fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    reply.conversation_id = event.get("conversation_id").str().id().or(reply.conversation_id.take());
    event.get("outputs").or(event).each().for_each(|entry| output(reply, entry));
    let usage = event.get("usage");
    if openai::usage(reply, usage) {
        let meter = &mut reply.meter;
        // What the provider's own tools found is input too, and each use of one has a price.
        meter.usage.input = add(meter.usage.input, usage.get("connector_tokens").count());
        meter.partial |= usage.get("connectors").fields().next().is_some();
        meter.settle();
        reply.conclude();
    }
}

fn output(reply: &mut Reply, entry: Json<'_>) {
    let model = entry.get("model").str().name();
    if reply.model.is_some() && model.is_some() && reply.model != model {
        hosted::mix_models(reply);
    }
    reply.identify(Json::default(), entry.get("model"));
    let slot = entry.get("output_index").count();
    match entry.word("type") {
        b"message.output" | b"message.output.delta" => reply.content(entry.get("content"), part::typed),
        b"function.call" => reply.push(call(entry)),
        // Each piece repeats the call's id and name.
        b"function.call.delta" => {
            let id = entry.get("tool_call_id").str().id();
            match reply.calls().iter().rposition(|call| call.id == id) {
                Some(at) => reply.extend_call(at, entry.get("arguments")),
                None => reply.start(slot, call(entry)),
            }
        }
        b"conversation.response.error" => reply.fail(Some(Fault::default())),
        _ => {}
    }
}

fn call(entry: Json<'_>) -> Part<'_> {
    Part::Call {
        id: entry.get("tool_call_id").str(),
        name: entry.get("name").str(),
        arguments: entry.get("arguments"),
    }
}
