//! Bedrock Converse, whole or as an AWS event stream.

use std::collections::BTreeMap;

use hyper::body::Bytes;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{Api, Failure};
use crate::answer::{Answer, split};
use crate::prompt::{Prompt, items};
use crate::script::{Finish, Usage};

pub struct Converse;

const ERRORS: [&str; 4] =
    ["ValidationException", "AccessDeniedException", "ThrottlingException", "InternalServerException"];

impl Api for Converse {
    fn name(&self) -> &'static str {
        "bedrock.converse"
    }

    fn id_prefixes(&self) -> (&'static str, &'static str) {
        ("request-", "tooluse_")
    }

    fn read(&self, path: &str, body: &Value, prompt: &mut Prompt) {
        prompt.model =
            percent_decode_str(path.rsplit('/').nth(1).unwrap_or_default()).decode_utf8_lossy().into();
        prompt.stream = path.ends_with("-stream");
        prompt.add_system(&body["system"]);
        items(&body["toolConfig"]["tools"]).for_each(|tool| prompt.add_tool(&tool["toolSpec"]["name"]));
        for message in items(&body["messages"]) {
            match message["role"] == "assistant" {
                true => prompt.add_assistant(),
                false => prompt.add_blocks(&message["content"], |block| block.pointer("/toolResult/content")),
            }
        }
    }

    fn whole(&self, answer: &Answer, _: &Value) -> Value {
        let mut content = Vec::from_iter((!answer.text.is_empty()).then(|| json!({"text": answer.text})));
        for call in &answer.tool_calls {
            content
                .push(json!({"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}}));
        }
        let mut response = metadata(answer.usage);
        response["output"] = json!({"message": {"role": "assistant", "content": content}});
        response["stopReason"] = reason(answer.finish).into();
        response
    }

    fn events(&self, answer: &Answer) -> Vec<Bytes> {
        let delta =
            |index, delta| event("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}));
        let stop = |index| event("contentBlockStop", json!({"contentBlockIndex": index}));
        let mut events = vec![event("messageStart", json!({"role": "assistant"}))];
        let has_text = !answer.text.is_empty();
        events.extend(answer.pieces().into_iter().map(|text| delta(0, json!({"text": text}))));
        events.extend(has_text.then(|| stop(0)));
        for (index, call) in (usize::from(has_text)..).zip(&answer.tool_calls) {
            let start = json!({"toolUse": {"toolUseId": call.id, "name": call.name}});
            events.push(event("contentBlockStart", json!({"contentBlockIndex": index, "start": start})));
            for input in split(&call.arguments.to_string(), 3) {
                events.push(delta(index, json!({"toolUse": {"input": input}})));
            }
            events.push(stop(index));
        }
        events.push(event("messageStop", json!({"stopReason": reason(answer.finish)})));
        events.push(event("metadata", metadata(answer.usage)));
        events
    }

    fn error(&self, failure: &Failure) -> Value {
        json!({"message": failure.message()})
    }

    fn error_event(&self, _: &Answer, failure: &Failure) -> Bytes {
        frame("exception", failure.code(ERRORS), &self.error(failure))
    }

    fn headers(&self, answer: &Answer, failure: Option<&Failure>) -> BTreeMap<String, String> {
        let error = failure.map(|failure| ("x-amzn-errortype".to_owned(), failure.code(ERRORS).to_owned()));
        error.into_iter().chain([("x-amzn-requestid".to_owned(), answer.id.clone())]).collect()
    }

    fn stream_type(&self) -> &'static str {
        "application/vnd.amazon.eventstream"
    }

    fn has_response_id(&self) -> bool {
        false
    }

    fn billed(&self, usage: Usage) -> Usage {
        Usage { reasoning: 0, ..usage }
    }
}

fn metadata(usage: Usage) -> Value {
    json!({
        "metrics": {"latencyMs": 1},
        "usage": {
            "inputTokens": usage.uncached(), "outputTokens": usage.output, "totalTokens": usage.total(),
            "cacheReadInputTokens": usage.cache_read, "cacheWriteInputTokens": usage.cache_write,
        },
    })
}

fn reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop => "end_turn",
        Finish::ToolCalls => "tool_use",
        Finish::Length => "max_tokens",
        Finish::ContentFilter => "content_filtered",
    }
}

fn event(name: &str, payload: Value) -> Bytes {
    frame("event", name, &payload)
}

/// Two lengths and their checksum, string headers, the payload, and a checksum of it all.
fn frame(kind: &str, name: &str, payload: &Value) -> Bytes {
    const STRING: u8 = 7;
    let mut headers = Vec::new();
    for (key, value) in
        [(&*format!(":{kind}-type"), name), (":content-type", "application/json"), (":message-type", kind)]
    {
        headers.push(key.len() as u8);
        headers.extend(
            key.bytes().chain([STRING]).chain((value.len() as u16).to_be_bytes()).chain(value.bytes()),
        );
    }
    let payload = payload.to_string();
    let mut frame =
        [16 + headers.len() + payload.len(), headers.len()].map(|size| (size as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend(headers.into_iter().chain(payload.bytes()));
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.into()
}
