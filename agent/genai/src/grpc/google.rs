//! The messages that are the same in the Gemini API and on Vertex.

use std::collections::BTreeMap;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, Serializer};

messages! {
    Blob {
        mime_type: String = (string, tag = 1),
        #[serde(serialize_with = "base64")]
        data: Vec<u8> = (bytes = "vec", tag = 2),
    }
    FileData {
        mime_type: String = (string, tag = 1),
        file_uri: String = (string, tag = 2),
    }
    Tool {
        function_declarations: Vec<FunctionDeclaration> = (message, repeated, tag = 1),
    }
    FunctionDeclaration {
        name: String = (string, tag = 1),
        description: String = (string, tag = 2),
    }
    FunctionCall {
        name: String = (string, tag = 1),
        args: Option<Struct> = (message, optional, tag = 2),
        id: Option<String> = (string, optional, tag = 3),
    }
    FunctionResponse {
        name: String = (string, tag = 1),
        response: Option<Struct> = (message, optional, tag = 2),
        id: Option<String> = (string, optional, tag = 3),
    }
    PromptFeedback {
        block_reason: Option<i32> = (int32, optional, tag = 1),
    }
    ModalityTokenCount {
        modality: i32 = (int32, tag = 1),
        token_count: i32 = (int32, tag = 2),
    }
}

/// `google.protobuf.Struct`, which is a JSON object.
#[derive(Clone, PartialEq, prost::Message, Serialize)]
#[serde(transparent)]
pub struct Struct {
    #[prost(btree_map = "string, message", tag = 1)]
    fields: BTreeMap<String, Value>,
}

#[derive(Clone, PartialEq, prost::Message, Serialize)]
#[serde(transparent)]
struct Value {
    /// `None` for null.
    #[prost(oneof = "Kind", tags = "2, 3, 4, 5, 6")]
    kind: Option<Kind>,
}

#[derive(Clone, PartialEq, prost::Oneof, Serialize)]
#[serde(untagged)]
enum Kind {
    #[prost(double, tag = 2)]
    #[serde(serialize_with = "number")]
    Number(f64),
    #[prost(string, tag = 3)]
    Text(String),
    #[prost(bool, tag = 4)]
    Flag(bool),
    #[prost(message, tag = 5)]
    Object(Struct),
    #[prost(message, tag = 6)]
    List(List),
}

#[derive(Clone, PartialEq, prost::Message, Serialize)]
#[serde(transparent)]
struct List {
    #[prost(message, repeated, tag = 1)]
    values: Vec<Value>,
}

/// Writes an enum's number by the name at that index, or as it is if there is none.
pub fn named<S: Serializer>(names: &[&str], number: Option<i32>, to: S) -> Result<S::Ok, S::Error> {
    match number.and_then(|number| names.get(usize::try_from(number).ok()?)) {
        Some(name) => name.serialize(to),
        None => number.serialize(to),
    }
}

fn base64<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&Base64Display::new(bytes, &BASE64_STANDARD))
}

/// Every number is a double here, but a tool's `2` should not become `2.0`.
fn number<S: Serializer>(number: &f64, to: S) -> Result<S::Ok, S::Error> {
    if number.fract() == 0.0 && number.abs() < 9e15 {
        to.serialize_i64(*number as i64)
    } else {
        to.serialize_f64(*number)
    }
}
