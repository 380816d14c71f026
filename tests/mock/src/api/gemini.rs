//! Gemini's generateContent, whole or as SSE.

use hyper::body::Bytes;
use serde_json::{Value, json};

use super::{Api, Failure};
use crate::answer::Answer;
use crate::prompt::{Prompt, items};
use crate::script::{Finish, Usage};

pub struct Generate;

impl Api for Generate {
    fn name(&self) -> &'static str {
        "gemini.generate_content"
    }

    fn id_prefixes(&self) -> (&'static str, &'static str) {
        ("gemini-response-", "gemini-call-")
    }

    fn read(&self, path: &str, body: &Value, prompt: &mut Prompt) {
        let (model, method) =
            path.rsplit('/').next().and_then(|last| last.split_once(':')).unwrap_or_default();
        prompt.model = model.to_owned();
        prompt.stream = method == "streamGenerateContent";
        prompt.add_system(&body["systemInstruction"]["parts"]);
        for function in items(&body["tools"]).flat_map(|tool| items(&tool["functionDeclarations"])) {
            prompt.add_tool(&function["name"]);
        }
        for content in items(&body["contents"]) {
            match content["role"] == "model" {
                true => prompt.add_assistant(),
                false => {
                    prompt.add_blocks(&content["parts"], |part| part.pointer("/functionResponse/response"))
                }
            }
        }
    }

    fn whole(&self, answer: &Answer, _: &Value) -> Value {
        chunk(answer, &answer.text, true)
    }

    fn events(&self, answer: &Answer) -> Vec<Bytes> {
        let mut pieces = answer.pieces();
        let last = chunk(answer, pieces.pop().unwrap_or_default(), true);
        let chunks = pieces.into_iter().map(|text| chunk(answer, text, false)).chain([last]);
        chunks.map(|chunk| format!("data: {chunk}\r\n\r\n").into()).collect()
    }

    fn error(&self, failure: &Failure) -> Value {
        let status =
            failure.code(["INVALID_ARGUMENT", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "INTERNAL"]);
        let code = if failure.status < 400 { 500 } else { failure.status };
        json!({"error": {"code": code, "message": failure.message(), "status": status}})
    }

    fn billed(&self, usage: Usage) -> Usage {
        Usage { cache_write: 0, ..usage }
    }
}

fn chunk(answer: &Answer, text: &str, last: bool) -> Value {
    let usage = answer.usage;
    let mut parts = Vec::from_iter((!text.is_empty()).then(|| json!({"text": text})));
    let mut candidate = json!({"index": 0});
    let mut counts = json!({"promptTokenCount": usage.input, "totalTokenCount": usage.input});
    if last {
        for call in &answer.tool_calls {
            parts.push(json!({"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}));
        }
        candidate["finishReason"] = reason(answer.finish).into();
        counts["totalTokenCount"] = usage.total().into();
        for (name, count) in [
            ("candidatesTokenCount", usage.output.saturating_sub(usage.reasoning)),
            ("thoughtsTokenCount", usage.reasoning),
            ("cachedContentTokenCount", usage.cache_read),
        ] {
            // Protocol buffers leave out a zero.
            if count > 0 {
                counts[name] = count.into();
            }
        }
    }
    candidate["content"] = json!({"role": "model", "parts": parts});
    json!({"candidates": [candidate], "usageMetadata": counts, "modelVersion": answer.model, "responseId": answer.id})
}

fn reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop | Finish::ToolCalls => "STOP",
        Finish::Length => "MAX_TOKENS",
        Finish::ContentFilter => "SAFETY",
    }
}
