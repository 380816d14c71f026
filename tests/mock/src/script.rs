//! The script: rules that say, for any API, which requests get which reply.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::prompt::Prompt;

/// Counted as OpenTelemetry does. Each API's module converts to its own way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    /// With cache reads and writes.
    pub input: u64,
    /// With reasoning.
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub reasoning: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub when: When,
    /// Applies to this many requests only.
    pub times: Option<u64>,
    pub reply: Reply,
}

/// All that is set must hold. Texts match as substrings.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct When {
    api: Option<String>,
    model: Option<String>,
    system: Option<String>,
    user: Option<String>,
    last: Option<String>,
    tool: Option<String>,
    has_tools: Option<bool>,
    results: Option<u64>,
    results_below: Option<u64>,
    attempt: Option<u64>,
    stream: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reply {
    pub text: Option<String>,
    /// Pads the text to this many bytes.
    pub size: usize,
    pub tool_calls: Vec<ScriptedCall>,
    pub usage: Option<Usage>,
    pub finish: Option<Finish>,
    pub model: Option<String>,
    pub status: Option<u16>,
    /// The provider's error code. Without a status it ends a stream.
    pub error: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// How many events carry the text.
    pub events: Option<usize>,
    pub delay_ms: u64,
    pub pace_ms: f64,
    /// Holds the reply until this rule has matched a multiple of so many requests.
    pub gather: Option<usize>,
    /// Breaks the connection after so many events.
    pub cut_after: Option<usize>,
    /// Sends nothing more after so many events.
    pub hang_after: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedCall {
    pub name: String,
    pub arguments: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Stop,
    ToolCalls,
    Length,
    ContentFilter,
}

impl When {
    pub fn matches(&self, api: &str, prompt: &Prompt) -> bool {
        let within = |part: &Option<String>, text: &str| part.as_ref().is_none_or(|part| text.contains(part));
        within(&self.api, api)
            && within(&self.model, &prompt.model)
            && within(&self.system, &prompt.system)
            && within(&self.user, &prompt.user)
            && within(&self.last, &prompt.last)
            && self.tool.as_ref().is_none_or(|tool| prompt.tools.contains(tool))
            && self.has_tools.is_none_or(|has| has != prompt.tools.is_empty())
            && self.results.is_none_or(|count| prompt.results == count)
            && self.results_below.is_none_or(|count| prompt.results < count)
            && self.attempt.is_none_or(|attempt| prompt.attempt == attempt)
            && self.stream.is_none_or(|stream| prompt.stream == stream)
    }
}

impl Usage {
    /// Input as Anthropic and Bedrock count it.
    pub(crate) fn uncached(&self) -> u64 {
        self.input.saturating_sub(self.cache_read + self.cache_write)
    }

    pub(crate) fn total(&self) -> u64 {
        self.input + self.output
    }
}
