//! What rules can ask about a request, whatever its API.

use serde_json::Value;

#[derive(Clone, Default)]
pub struct Prompt {
    pub model: String,
    pub stream: bool,
    pub system: String,
    /// The last user message that is no tool result.
    pub user: String,
    /// The last user message, or the tool results after it.
    pub last: String,
    pub tools: Vec<String>,
    /// Tool results since `user`.
    pub results: u64,
    /// From 1, by the SDK's retry header.
    pub attempt: u64,
    pub bytes: usize,
    /// False for a chat stream that does not ask for it.
    pub wants_usage: bool,
}

impl Prompt {
    pub fn add_system(&mut self, content: &Value) {
        self.system += &text(content);
    }

    pub fn add_user(&mut self, content: &Value) {
        self.user = text(content);
        self.last.clone_from(&self.user);
        self.results = 0;
    }

    pub fn add_assistant(&mut self) {
        self.last.clear();
    }

    pub fn add_result(&mut self, content: &Value) {
        self.last += &text(content);
        self.results += 1;
    }

    /// A user message of blocks. Agents put reminders beside tool results, and these start no turn.
    pub fn add_blocks(&mut self, blocks: &Value, result: impl Fn(&Value) -> Option<&Value>) {
        let mut results = items(blocks).filter_map(result).peekable();
        if results.peek().is_none() {
            self.add_user(blocks);
        }
        results.for_each(|content| self.add_result(content));
    }

    pub fn add_tool(&mut self, name: &Value) {
        self.tools.extend(name.as_str().map(str::to_owned));
    }
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A string, the texts of an array of blocks, or any other object as JSON.
fn text(content: &Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text).collect(),
        other => other.get("text").map_or_else(|| other.to_string(), text),
    }
}
