//! Anthropic Messages.

use std::collections::BTreeMap;

use hyper::body::Bytes;
use serde_json::{Value, json};

use super::{Api, Failure, typed_event};
use crate::answer::{Answer, split};
use crate::ledger::ToolCall;
use crate::prompt::{Prompt, items, string};
use crate::script::{Finish, Usage};

pub struct Messages;

impl Api for Messages {
    fn name(&self) -> &'static str {
        "anthropic.messages"
    }

    fn id_prefixes(&self) -> (&'static str, &'static str) {
        ("msg_", "toolu_")
    }

    fn read(&self, _: &str, body: &Value, prompt: &mut Prompt) {
        prompt.add_system(&body["system"]);
        items(&body["tools"]).for_each(|tool| prompt.add_tool(&tool["name"]));
        for message in items(&body["messages"]) {
            let content = &message["content"];
            match string(&message["role"]) {
                "system" => prompt.add_system(content),
                "assistant" => prompt.add_assistant(),
                _ => prompt
                    .add_blocks(content, |block| (block["type"] == "tool_result").then(|| &block["content"])),
            }
        }
    }

    fn whole(&self, answer: &Answer, _: &Value) -> Value {
        let text = (!answer.text.is_empty()).then(|| json!({"type": "text", "text": answer.text}));
        let calls = answer.tool_calls.iter().map(|call| tool_use(call, &call.arguments));
        message(answer, text.into_iter().chain(calls).collect(), Some(reason(answer.finish)), answer.usage)
    }

    fn events(&self, answer: &Answer) -> Vec<Bytes> {
        let mut blocks = Vec::new();
        if !answer.text.is_empty() {
            let deltas = answer.pieces().into_iter().map(|text| json!({"type": "text_delta", "text": text}));
            blocks.push((json!({"type": "text", "text": ""}), deltas.collect::<Vec<_>>()));
        }
        for call in &answer.tool_calls {
            let delta = |piece| json!({"type": "input_json_delta", "partial_json": piece});
            let deltas = split(&call.arguments.to_string(), 3).into_iter().map(delta).collect();
            blocks.push((tool_use(call, &json!({})), deltas));
        }

        let start = message(answer, Vec::new(), None, Usage { output: 1, ..answer.usage });
        let mut events = vec![json!({"type": "message_start", "message": start}), json!({"type": "ping"})];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            events.extend(
                deltas
                    .iter()
                    .map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
            );
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let delta = json!({"stop_reason": reason(answer.finish), "stop_sequence": null});
        events.push(json!({"type": "message_delta", "delta": delta, "usage": usage(answer.usage)}));
        events.push(json!({"type": "message_stop"}));
        events.iter().map(typed_event).collect()
    }

    fn error(&self, failure: &Failure) -> Value {
        let kind =
            failure.code(["invalid_request_error", "authentication_error", "rate_limit_error", "api_error"]);
        json!({"type": "error", "error": {"type": kind, "message": failure.message()}})
    }

    fn error_event(&self, _: &Answer, failure: &Failure) -> Bytes {
        typed_event(&self.error(failure))
    }

    fn headers(&self, answer: &Answer, _: Option<&Failure>) -> BTreeMap<String, String> {
        [("request-id".to_owned(), format!("req_{}", answer.id))].into()
    }

    fn billed(&self, usage: Usage) -> Usage {
        Usage { reasoning: 0, ..usage }
    }
}

fn message(answer: &Answer, content: Vec<Value>, reason: Option<&str>, counts: Usage) -> Value {
    json!({
        "id": answer.id, "type": "message", "role": "assistant", "model": answer.model, "content": content,
        "stop_reason": reason, "stop_sequence": null, "usage": usage(counts),
    })
}

fn tool_use(call: &ToolCall, input: &Value) -> Value {
    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
}

fn usage(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.uncached(), "output_tokens": usage.output,
        "cache_read_input_tokens": usage.cache_read, "cache_creation_input_tokens": usage.cache_write,
    })
}

fn reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop => "end_turn",
        Finish::ToolCalls => "tool_use",
        Finish::Length => "max_tokens",
        Finish::ContentFilter => "refusal",
    }
}
