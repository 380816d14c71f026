//! One module for each provider API: how it is asked, and how it answers.

mod anthropic;
mod bedrock;
mod chat;
mod embeddings;
mod gemini;
mod responses;

use std::collections::BTreeMap;

use hyper::body::Bytes;
pub use responses::Responses;
use serde_json::{Value, json};

use crate::answer::Answer;
use crate::prompt::Prompt;
use crate::script::Usage;

/// The defaults are OpenAI's ways.
pub trait Api: Sync {
    fn name(&self) -> &'static str;

    /// For responses and for tool calls.
    fn id_prefixes(&self) -> (&'static str, &'static str);

    fn read(&self, path: &str, body: &Value, prompt: &mut Prompt);

    fn whole(&self, answer: &Answer, request: &Value) -> Value;

    fn events(&self, answer: &Answer) -> Vec<Bytes>;

    fn error(&self, failure: &Failure) -> Value {
        let code = failure.code(["invalid_value", "invalid_api_key", "rate_limit_exceeded", "server_error"]);
        let kind = if failure.status >= 500 { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": failure.message(), "type": kind, "param": null, "code": code}})
    }

    fn error_event(&self, _: &Answer, failure: &Failure) -> Bytes {
        data_event(&self.error(failure))
    }

    fn headers(&self, answer: &Answer, _: Option<&Failure>) -> BTreeMap<String, String> {
        [("x-request-id".to_owned(), format!("req_{}", answer.id))].into()
    }

    fn stream_type(&self) -> &'static str {
        "text/event-stream; charset=utf-8"
    }

    fn has_response_id(&self) -> bool {
        true
    }

    /// The part of the scripted usage that this API can state.
    fn billed(&self, usage: Usage) -> Usage {
        usage
    }

    /// Whether a later request may build on this one.
    fn stores(&self, _request: &Value) -> bool {
        false
    }
}

pub struct Failure<'a> {
    status: u16,
    code: Option<&'a str>,
}

pub fn for_path(path: &str) -> Option<&'static dyn Api> {
    Some(match path.rsplit(['/', ':']).next()? {
        "completions" if path.ends_with("/chat/completions") => &chat::Chat,
        "responses" => &Responses,
        "embeddings" => &embeddings::Embeddings,
        "messages" => &anthropic::Messages,
        "generateContent" | "streamGenerateContent" => &gemini::Generate,
        "converse" | "converse-stream" => &bedrock::Converse,
        _ => return None,
    })
}

impl<'a> Failure<'a> {
    pub fn new(status: u16, code: Option<&'a str>) -> Self {
        Self { status, code }
    }

    /// The script's code, else the API's usual one for this status.
    fn code(&self, [invalid, denied, throttled, broken]: [&'a str; 4]) -> &'a str {
        self.code.unwrap_or(match self.status {
            401 | 403 => denied,
            429 => throttled,
            400..500 => invalid,
            _ => broken,
        })
    }

    /// Quotes the key, as real providers do.
    fn message(&self) -> String {
        format!("The mock provider refused the request with key {}.", crate::DUMMY_KEY)
    }
}

fn data_event(data: &Value) -> Bytes {
    format!("data: {data}\n\n").into()
}

/// An event that is named after its `type`.
fn typed_event(data: &Value) -> Bytes {
    format!("event: {}\ndata: {data}\n\n", crate::prompt::string(&data["type"])).into()
}
