//! OpenAI Chat Completions.

use hyper::body::Bytes;
use serde_json::{Value, json};

use super::Api;
use crate::answer::{Answer, split};
use crate::prompt::{Prompt, items, string};
use crate::script::{Finish, Usage};

pub struct Chat;

impl Api for Chat {
    fn name(&self) -> &'static str {
        "openai.chat"
    }

    fn id_prefixes(&self) -> (&'static str, &'static str) {
        ("chatcmpl-", "call_")
    }

    fn read(&self, _: &str, body: &Value, prompt: &mut Prompt) {
        prompt.wants_usage = !prompt.stream || body["stream_options"]["include_usage"] == true;
        items(&body["tools"]).for_each(|tool| prompt.add_tool(&tool["function"]["name"]));
        for message in items(&body["messages"]) {
            match string(&message["role"]) {
                "system" | "developer" => prompt.add_system(&message["content"]),
                "assistant" => prompt.add_assistant(),
                "tool" | "function" => prompt.add_result(&message["content"]),
                _ => prompt.add_user(&message["content"]),
            }
        }
    }

    fn whole(&self, answer: &Answer, _: &Value) -> Value {
        let content = Some(&answer.text).filter(|text| !text.is_empty());
        let mut message =
            json!({"role": "assistant", "content": content, "refusal": null, "annotations": []});
        if !answer.tool_calls.is_empty() {
            message["tool_calls"] = (answer.tool_calls.iter())
                .map(|call| {
                    let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
                    json!({"id": call.id, "type": "function", "function": function})
                })
                .collect();
        }
        json!({
            "id": answer.id, "object": "chat.completion", "created": answer.created, "model": answer.model,
            "choices": [{"index": 0, "message": message, "logprobs": null, "finish_reason": reason(answer.finish)}],
            "usage": usage(answer.usage), "service_tier": "default", "system_fingerprint": "fp_mock",
        })
    }

    fn events(&self, answer: &Answer) -> Vec<Bytes> {
        // Written as text, since benchmarks ask for millions of these.
        let head = format!(
            r#"data: {{"id":"{}","object":"chat.completion.chunk","created":{},"model":{},"service_tier":"default","system_fingerprint":"fp_mock""#,
            answer.id,
            answer.created,
            json!(answer.model),
        );
        let tail = if answer.wants_usage { r#","usage":null"# } else { "" };
        let chunk = |delta: Value, finish: Value| {
            let choice = format!(r#"{{"index":0,"delta":{delta},"logprobs":null,"finish_reason":{finish}}}"#);
            Bytes::from(format!("{head},\"choices\":[{choice}]{tail}}}\n\n"))
        };
        let delta = |delta| chunk(delta, Value::Null);

        let mut events = vec![delta(json!({"role": "assistant", "content": "", "refusal": null}))];
        events.extend(answer.pieces().into_iter().map(|piece| delta(json!({"content": piece}))));
        for (index, call) in answer.tool_calls.iter().enumerate() {
            let function = json!({"name": call.name, "arguments": ""});
            let start = json!({"index": index, "id": call.id, "type": "function", "function": function});
            events.push(delta(json!({"tool_calls": [start]})));
            for piece in split(&call.arguments.to_string(), 3) {
                events
                    .push(delta(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})));
            }
        }
        events.push(chunk(json!({}), reason(answer.finish).into()));
        if answer.wants_usage {
            events.push(format!("{head},\"choices\":[],\"usage\":{}}}\n\n", usage(answer.usage)).into());
        }
        events.push("data: [DONE]\n\n".into());
        events
    }

    fn billed(&self, usage: Usage) -> Usage {
        Usage { cache_write: 0, ..usage }
    }
}

fn usage(usage: Usage) -> Value {
    json!({
        "prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": usage.total(),
        "prompt_tokens_details": {"cached_tokens": usage.cache_read, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning, "audio_tokens": 0},
    })
}

fn reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop => "stop",
        Finish::ToolCalls => "tool_calls",
        Finish::Length => "length",
        Finish::ContentFilter => "content_filter",
    }
}
