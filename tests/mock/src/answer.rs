//! A rule's reply, filled in for one request.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::api::Api;
use crate::ledger::ToolCall;
use crate::prompt::Prompt;
use crate::script::{Finish, Reply, Usage};

pub struct Answer {
    pub id: String,
    pub model: String,
    pub created: u64,
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    pub usage: Usage,
    pub wants_usage: bool,
    pub finish: Finish,
    events: Option<usize>,
}

const DEFAULT_TEXT: &str = "Hello from the mock provider.";
const FILLER: &str = " The quick brown fox jumps over the lazy dog.";

impl Answer {
    pub fn new(api: &dyn Api, serial: u64, prompt: &Prompt, reply: &Reply) -> Self {
        let (response_prefix, call_prefix) = api.id_prefixes();
        let fill = |text: &str| {
            text.replace("{serial}", &serial.to_string())
                .replace("{user}", &prompt.user)
                .replace("{last}", &prompt.last)
        };
        let default_text = if reply.tool_calls.is_empty() { DEFAULT_TEXT } else { "" };
        let mut text = fill(reply.text.as_deref().unwrap_or(default_text));
        let missing = reply.size.saturating_sub(text.len());
        text += &FILLER.repeat(missing.div_ceil(FILLER.len()))[..missing];

        let tool_calls: Vec<_> = (reply.tool_calls.iter().enumerate())
            .map(|(index, call)| ToolCall {
                id: format!("{call_prefix}{serial:08}n{index}"),
                name: call.name.clone(),
                arguments: call
                    .arguments
                    .as_ref()
                    .map_or(json!({}), |arguments| map_strings(arguments, &fill)),
            })
            .collect();
        // These vary with the call, so that a span with another call's counts is noticed.
        let usage = Usage {
            input: prompt.bytes as u64 / 4 + 1,
            output: (text.len() / 4 + 10 * tool_calls.len()) as u64 + serial % 7 + 2,
            ..Usage::default()
        };
        Self {
            id: format!("{response_prefix}{serial:08}"),
            model: reply.model.clone().unwrap_or_else(|| prompt.model.clone()),
            created: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
            finish: reply.finish.unwrap_or(if tool_calls.is_empty() {
                Finish::Stop
            } else {
                Finish::ToolCalls
            }),
            usage: reply.usage.unwrap_or(usage),
            wants_usage: prompt.wants_usage,
            events: reply.events,
            text,
            tool_calls,
        }
    }

    /// The text, one piece for each event.
    pub fn pieces(&self) -> Vec<&str> {
        split(&self.text, self.events.unwrap_or(4))
    }
}

/// `count` pieces of about the same size, fewer if the text is too short.
pub fn split(text: &str, count: usize) -> Vec<&str> {
    let bound = |index| text.floor_char_boundary(text.len() * index / count.max(1));
    (0..count.max(1))
        .map(|index| &text[bound(index)..bound(index + 1)])
        .filter(|piece| !piece.is_empty())
        .collect()
}

fn map_strings(value: &Value, map: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => map(text).into(),
        Value::Array(items) => items.iter().map(|item| map_strings(item, map)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, item)| (key.clone(), map_strings(item, map))).collect()
        }
        other => other.clone(),
    }
}
