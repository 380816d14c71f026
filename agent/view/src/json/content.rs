//! Messages and tool definitions as cases and the page give them.

use overhear_model::content::{self, MessagePart, Text};
use serde::Serialize;
use serde_json::value::RawValue;

#[derive(Serialize)]
pub struct Message<'a> {
    role: &'a str,
    parts: Vec<Part<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finish_reason: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part<'a> {
    Text { content: &'a str },
    Reasoning { content: &'a str },
    ToolCall { id: Option<&'a str>, name: &'a str, arguments: Value<'a> },
    ToolCallResponse { id: Option<&'a str>, response: &'a str },
    Blob { modality: &'a str, mime_type: Option<&'a str>, content: &'a str },
    File { modality: &'a str, mime_type: Option<&'a str>, file_id: &'a str },
    Uri { modality: &'a str, mime_type: Option<&'a str>, uri: &'a str },
}

#[derive(Serialize)]
pub struct ToolDefinition<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    name: &'a str,
    description: Option<&'a str>,
    parameters: Option<Value<'a>>,
}

/// Text that is meant to be JSON.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Json(&'a RawValue),
    Text(&'a str),
}

/// How text that is meant to be JSON is given.
pub type Spelling = for<'a> fn(&'a Text) -> Value<'a>;

impl Value<'_> {
    /// As JSON, if it is valid.
    pub fn json(Text(text): &Text) -> Value<'_> {
        serde_json::from_str(text).map_or(Value::Text(text), Value::Json)
    }

    /// As a string, where the reader would round large numbers.
    pub fn text(Text(text): &Text) -> Value<'_> {
        Value::Text(text)
    }
}

impl<'a> Message<'a> {
    pub fn new(message: &'a content::Message, spell: Spelling) -> Self {
        Self {
            finish_reason: message.finish_reason.as_deref(),
            ..Self::from_parts(&message.role, &message.parts, spell)
        }
    }

    pub fn from_parts(role: &'a str, parts: &'a [MessagePart], spell: Spelling) -> Self {
        Self { role, parts: parts.iter().map(|part| Part::new(part, spell)).collect(), finish_reason: None }
    }
}

impl<'a> Part<'a> {
    pub fn new(part: &'a MessagePart, spell: Spelling) -> Self {
        match part {
            MessagePart::Text(Text(content)) => Self::Text { content },
            MessagePart::Reasoning(Text(content)) => Self::Reasoning { content },
            MessagePart::ToolCall { id, name, arguments } => {
                Self::ToolCall { id: id.as_deref(), name, arguments: spell(arguments) }
            }
            MessagePart::ToolCallResponse { id, response: Text(response) } => {
                Self::ToolCallResponse { id: id.as_deref(), response }
            }
            MessagePart::Blob { media, content: Text(content) } => {
                Self::Blob { modality: &media.modality, mime_type: media.mime_type.as_deref(), content }
            }
            MessagePart::File { media, id: Text(file_id) } => {
                Self::File { modality: &media.modality, mime_type: media.mime_type.as_deref(), file_id }
            }
            MessagePart::Uri { media, uri: Text(uri) } => {
                Self::Uri { modality: &media.modality, mime_type: media.mime_type.as_deref(), uri }
            }
        }
    }
}

impl<'a> ToolDefinition<'a> {
    pub fn new(tool: &'a content::ToolDefinition, spell: Spelling) -> Self {
        Self {
            kind: &tool.kind,
            name: &tool.name,
            description: tool.description.as_ref().map(|text| text.0.as_str()),
            parameters: tool.parameters.as_ref().map(spell),
        }
    }
}
