//! The provider's own record of what it served, to compare spans with.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::script::Usage;

/// Also served as JSON at `/ledger`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// One for each HTTP attempt at a model call, in the order of arrival.
    pub calls: Vec<Entry>,
    /// The method and path of every other request.
    pub other: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Such as `openai.chat`.
    pub api: String,
    /// `http/1.1`, `h2` or `websocket`.
    pub transport: String,
    /// The index of the rule that matched.
    pub rule: Option<usize>,
    /// Absent for errors, and where the API has no response id.
    pub id: Option<String>,
    pub model: String,
    pub stream: bool,
    pub status: u16,
    /// Absent when the response does not state its final usage.
    pub usage: Option<Usage>,
    pub tool_calls: Vec<ToolCall>,
    pub request_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl Ledger {
    /// Input and output tokens over all calls.
    pub fn tokens(&self) -> (u64, u64) {
        let usages = self.calls.iter().filter_map(|call| call.usage);
        usages.fold((0, 0), |(input, output), usage| (input + usage.input, output + usage.output))
    }
}
