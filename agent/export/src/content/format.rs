//! The JSON of messages, parts, tool definitions and documents, in both directions. The content store holds the same.

use std::borrow::Cow;

use overhear_model::content::{Media, Message, MessagePart, Text, ToolDefinition};
use overhear_model::search::Document;
pub use overhear_redact::is_json;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// One element of a content attribute's list.
pub trait Piece: Sized {
    fn to_json(&self) -> String;
    /// `None` if it is of a kind that we don't know.
    fn from_json(json: &str) -> Option<Self>;
    /// Visits all observed text.
    fn texts(&mut self, visit: &mut dyn FnMut(&mut String, Form));
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Text,
    Uri,
    Base64,
}

/// JSON as it stands, and other text as a JSON string.
pub fn value_json(text: &str) -> String {
    json(&Embedded(text))
}

pub fn parse_value(json: &str) -> Text {
    Text(serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()))
}

pub fn list_json(pieces: &[impl Piece]) -> String {
    format!("[{}]", pieces.iter().map(Piece::to_json).collect::<Vec<_>>().join(","))
}

/// Returns whether all of it was understood.
pub fn parse_list<T: Piece>(json: Option<Cow<'_, str>>, out: &mut Vec<T>) -> bool {
    let Some(Ok(pieces)) = json.as_deref().map(serde_json::from_str::<Vec<&RawValue>>) else { return false };
    *out = pieces.iter().filter_map(|piece| T::from_json(piece.get())).collect();
    out.len() == pieces.len()
}

impl Piece for Text {
    fn to_json(&self) -> String {
        json(&self.0)
    }

    fn from_json(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok().map(Self)
    }

    fn texts(&mut self, visit: &mut dyn FnMut(&mut String, Form)) {
        visit(&mut self.0, Form::Text);
    }
}

impl Piece for Message {
    fn to_json(&self) -> String {
        let (role, parts) = (Some(&*self.role), Some(self.parts.iter().map(part).collect()));
        json(&Written { role, parts, finish_reason: self.finish_reason.as_deref(), ..Written::default() })
    }

    fn from_json(json: &str) -> Option<Self> {
        let message: Parsed<'_> = serde_json::from_str(json).ok()?;
        Some(Self {
            role: message.role?,
            parts: message.parts?.into_iter().filter_map(parse_part).collect(),
            finish_reason: message.finish_reason,
        })
    }

    fn texts(&mut self, visit: &mut dyn FnMut(&mut String, Form)) {
        self.parts.iter_mut().for_each(|part| part.texts(visit));
    }
}

impl Piece for MessagePart {
    fn to_json(&self) -> String {
        json(&part(self))
    }

    fn from_json(json: &str) -> Option<Self> {
        parse_part(serde_json::from_str(json).ok()?)
    }

    fn texts(&mut self, visit: &mut dyn FnMut(&mut String, Form)) {
        match self {
            Self::Text(text)
            | Self::Reasoning(text)
            | Self::ToolCall { arguments: text, .. }
            | Self::ToolCallResponse { response: text, .. }
            | Self::File { id: text, .. } => visit(&mut text.0, Form::Text),
            Self::Blob { content, .. } => visit(&mut content.0, Form::Base64),
            Self::Uri { uri, .. } => visit(&mut uri.0, Form::Uri),
        }
    }
}

impl Piece for ToolDefinition {
    fn to_json(&self) -> String {
        json(&Written {
            r#type: Some(&self.kind),
            name: Some(&self.name),
            description: self.description.as_ref().map(|text| &*text.0),
            parameters: self.parameters.as_ref().map(|text| Embedded(&text.0)),
            ..Written::default()
        })
    }

    fn from_json(json: &str) -> Option<Self> {
        let tool: Parsed<'_> = serde_json::from_str(json).ok()?;
        Some(Self {
            kind: tool.r#type?,
            name: tool.name.unwrap_or_default(),
            description: tool.description.map(Text),
            parameters: tool.parameters.map(|raw| parse_value(raw.get())),
        })
    }

    fn texts(&mut self, visit: &mut dyn FnMut(&mut String, Form)) {
        self.description.iter_mut().chain(&mut self.parameters).for_each(|text| text.texts(visit));
    }
}

impl Piece for Document {
    fn to_json(&self) -> String {
        json(&Written {
            id: self.id.as_ref().map(|text| &*text.0),
            content: self.text.as_ref().map(|text| &*text.0),
            score: self.score.filter(|score| score.is_finite()),
            ..Written::default()
        })
    }

    fn from_json(json: &str) -> Option<Self> {
        let document: Parsed<'_> = serde_json::from_str(json).ok()?;
        Some(Self { id: document.id.map(Text), score: document.score, text: document.content.map(Text) })
    }

    fn texts(&mut self, visit: &mut dyn FnMut(&mut String, Form)) {
        self.id.iter_mut().chain(&mut self.text).for_each(|text| text.texts(visit));
    }
}

/// Declares the union of all pieces' fields. The order is part of the content store's hashes.
macro_rules! object {
    ($($name:ident: $kind:ty,)*) => {
        #[derive(Serialize, Deserialize)]
        struct Object<S, V> {
            $(#[serde(skip_serializing_if = "Option::is_none")] $name: Option<$kind>,)*
        }

        impl<S, V> Default for Object<S, V> {
            fn default() -> Self {
                Self { $($name: None,)* }
            }
        }
    };
}

object! {
    role: S,
    parts: Vec<Object<S, V>>,
    finish_reason: S,
    r#type: S,
    id: S,
    name: S,
    modality: S,
    mime_type: S,
    content: S,
    file_id: S,
    uri: S,
    description: S,
    arguments: V,
    response: V,
    parameters: V,
    score: f64,
}

type Written<'a> = Object<&'a str, Embedded<'a>>;
type Parsed<'a> = Object<String, &'a RawValue>;

/// Text that is written as the JSON that it is, or else as a string.
struct Embedded<'a>(&'a str);

impl Serialize for Embedded<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serde_json::from_str::<&RawValue>(self.0) {
            // Read back, a bare string would lose its quotes, and `null` would look absent.
            Ok(raw) if !raw.get().starts_with(['"', 'n']) => raw.serialize(serializer),
            _ => serializer.serialize_str(self.0),
        }
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("strings and lists always serialize")
}

fn part(part: &MessagePart) -> Written<'_> {
    fn with_media<'a>(kind: &'a str, media: &'a Media) -> Written<'a> {
        let (modality, mime_type) = (Some(&*media.modality), media.mime_type.as_deref());
        Written { r#type: Some(kind), modality, mime_type, ..Written::default() }
    }
    let of = |kind| Written { r#type: Some(kind), ..Written::default() };
    match part {
        MessagePart::Text(text) => Written { content: Some(&text.0), ..of("text") },
        MessagePart::Reasoning(text) => Written { content: Some(&text.0), ..of("reasoning") },
        MessagePart::ToolCall { id, name, arguments } => {
            let arguments = Some(Embedded(&arguments.0));
            Written { id: id.as_deref(), name: Some(name), arguments, ..of("tool_call") }
        }
        MessagePart::ToolCallResponse { id, response } => {
            Written { id: id.as_deref(), response: Some(Embedded(&response.0)), ..of("tool_call_response") }
        }
        MessagePart::Blob { media, content } => {
            Written { content: Some(&content.0), ..with_media("blob", media) }
        }
        MessagePart::File { media, id } => Written { file_id: Some(&id.0), ..with_media("file", media) },
        MessagePart::Uri { media, uri } => Written { uri: Some(&uri.0), ..with_media("uri", media) },
    }
}

fn parse_part(part: Parsed<'_>) -> Option<MessagePart> {
    let value = |raw: Option<&RawValue>| raw.map(|raw| parse_value(raw.get())).unwrap_or_default();
    let media = Media { modality: part.modality.unwrap_or_default(), mime_type: part.mime_type };
    Some(match part.r#type?.as_str() {
        "text" => MessagePart::Text(Text(part.content?)),
        "reasoning" => MessagePart::Reasoning(Text(part.content?)),
        "tool_call" => {
            MessagePart::ToolCall { id: part.id, name: part.name?, arguments: value(part.arguments) }
        }
        "tool_call_response" => MessagePart::ToolCallResponse { id: part.id, response: value(part.response) },
        "blob" => MessagePart::Blob { media, content: Text(part.content?) },
        "file" => MessagePart::File { media, id: Text(part.file_id?) },
        "uri" => MessagePart::Uri { media, uri: Text(part.uri?) },
        _ => return None,
    })
}
