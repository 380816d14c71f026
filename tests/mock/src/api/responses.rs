//! OpenAI Responses.

use hyper::body::Bytes;
use serde_json::{Value, json};

use super::{Api, Failure, typed_event};
use crate::answer::{Answer, split};
use crate::ledger::ToolCall;
use crate::prompt::{Prompt, items, string};
use crate::script::Finish;

pub struct Responses;

impl Api for Responses {
    fn name(&self) -> &'static str {
        "openai.responses"
    }

    fn id_prefixes(&self) -> (&'static str, &'static str) {
        ("resp_", "call_")
    }

    fn read(&self, _: &str, body: &Value, prompt: &mut Prompt) {
        if body["instructions"].is_string() {
            prompt.system.clear();
            prompt.add_system(&body["instructions"]);
        }
        if body["tools"].is_array() {
            prompt.tools.clear();
            add_tools(&body["tools"], prompt);
        }
        if body["input"].is_string() {
            prompt.add_user(&body["input"]);
        }
        for item in items(&body["input"]) {
            match (string(&item["type"]), string(&item["role"])) {
                (kind, _) if kind.ends_with("_output") => prompt.add_result(&item["output"]),
                _ if item["tools"].is_array() => add_tools(&item["tools"], prompt),
                (_, "system" | "developer") => prompt.add_system(&item["content"]),
                (_, "user") => prompt.add_user(&item["content"]),
                _ => prompt.add_assistant(),
            }
        }
    }

    fn whole(&self, answer: &Answer, _: &Value) -> Value {
        let message = (!answer.text.is_empty()).then(|| message(answer, true));
        let calls = answer.tool_calls.iter().map(|call| tool_call(call, true));
        let cut = match answer.finish {
            Finish::Length => Some("max_output_tokens"),
            Finish::ContentFilter => Some("content_filter"),
            Finish::Stop | Finish::ToolCalls => None,
        };
        let usage = answer.usage;
        let mut response = response(answer, if cut.is_some() { "incomplete" } else { "completed" });
        response["output"] = message.into_iter().chain(calls).collect();
        response["incomplete_details"] = json!(cut.map(|reason| json!({"reason": reason})));
        response["usage"] = json!({
            "input_tokens": usage.input, "output_tokens": usage.output, "total_tokens": usage.total(),
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        });
        response
    }

    fn events(&self, answer: &Answer) -> Vec<Bytes> {
        let mut events = Events::default();
        for kind in ["created", "in_progress"] {
            events.push(kind, json!({"response": response(answer, "in_progress")}));
        }
        if !answer.text.is_empty() {
            events.message(answer);
        }
        for call in &answer.tool_calls {
            events.tool_call(call);
        }
        let last = self.whole(answer, &Value::Null);
        events.push(string(&last["status"]), json!({"response": last}));
        events.framed
    }

    fn error_event(&self, answer: &Answer, failure: &Failure) -> Bytes {
        let mut failed = response(answer, "failed");
        failed["error"] = json!({"code": self.error(failure)["error"]["code"], "message": failure.message()});
        typed_event(&json!({"type": "response.failed", "response": failed, "sequence_number": 9999}))
    }

    /// A WebSocket keeps its last response even with `store: false`.
    fn stores(&self, request: &Value) -> bool {
        request["store"] != false || request["type"] == "response.create"
    }
}

#[derive(Default)]
struct Events {
    framed: Vec<Bytes>,
    items: usize,
}

impl Events {
    fn message(&mut self, answer: &Answer) {
        self.item(message(answer, false), message(answer, true), |emit| {
            emit("content_part.added", json!({"content_index": 0, "part": text_part("")}));
            for delta in answer.pieces() {
                emit("output_text.delta", json!({"content_index": 0, "delta": delta, "logprobs": []}));
            }
            emit("output_text.done", json!({"content_index": 0, "text": answer.text, "logprobs": []}));
            emit("content_part.done", json!({"content_index": 0, "part": text_part(&answer.text)}));
        });
    }

    fn tool_call(&mut self, call: &ToolCall) {
        let (kind, field, text) = shape(call);
        self.item(tool_call(call, false), tool_call(call, true), |emit| {
            for delta in split(&text, 3) {
                emit(&format!("{kind}_{field}.delta"), json!({"delta": delta}));
            }
            emit(&format!("{kind}_{field}.done"), json!({field: text, "name": call.name}));
        });
    }

    fn item(&mut self, added: Value, done: Value, between: impl FnOnce(&mut dyn FnMut(&str, Value))) {
        let index = self.items;
        self.items += 1;
        self.push("output_item.added", json!({"output_index": index, "item": added}));
        between(&mut |kind, mut event| {
            event["item_id"] = added["id"].clone();
            event["output_index"] = index.into();
            self.push(kind, event);
        });
        self.push("output_item.done", json!({"output_index": index, "item": done}));
    }

    fn push(&mut self, kind: &str, mut event: Value) {
        event["type"] = format!("response.{kind}").into();
        event["sequence_number"] = self.framed.len().into();
        self.framed.push(typed_event(&event));
    }
}

fn add_tools(tools: &Value, prompt: &mut Prompt) {
    for tool in items(tools) {
        prompt.add_tool(tool.get("name").unwrap_or(&tool["type"]));
        add_tools(&tool["tools"], prompt);
    }
}

fn response(answer: &Answer, status: &str) -> Value {
    json!({
        "id": answer.id, "object": "response", "created_at": answer.created, "status": status, "model": answer.model,
        "output": [], "usage": null, "error": null, "incomplete_details": null,
        "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "service_tier": "default",
    })
}

fn message(answer: &Answer, done: bool) -> Value {
    let content = Vec::from_iter(done.then(|| text_part(&answer.text)));
    json!({"id": format!("msg_{}", answer.id), "type": "message", "role": "assistant", "status": status(done), "content": content})
}

fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

fn tool_call(call: &ToolCall, done: bool) -> Value {
    let (kind, field, text) = shape(call);
    let text = if done { &*text } else { "" };
    let mut item = json!({"id": format!("fc_{}", call.id), "type": kind, "status": status(done), "call_id": call.id, field: text});
    item["name"] = match call.name.split_once('/') {
        Some((namespace, name)) => {
            item["namespace"] = namespace.into();
            name.into()
        }
        None => call.name.clone().into(),
    };
    item
}

/// Arguments that are a string make a custom tool call.
fn shape(call: &ToolCall) -> (&'static str, &'static str, String) {
    match &call.arguments {
        Value::String(input) => ("custom_tool_call", "input", input.clone()),
        arguments => ("function_call", "arguments", arguments.to_string()),
    }
}

fn status(done: bool) -> &'static str {
    if done { "completed" } else { "in_progress" }
}
