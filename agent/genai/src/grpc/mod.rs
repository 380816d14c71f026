//! Model calls over gRPC. Each message is written as the JSON of the same API, which that API's module then reads.
//!
//! The structs have only the fields that those modules look at.

/// Defines protocol buffers messages that can be written as JSON. Each field gives its kind and tag as prost does.
macro_rules! messages {
    ($($name:ident { $($(#[$more:meta])* $field:ident: $type:ty = ($($kind:tt)*),)* })*) => {$(
        #[derive(prost::Message, serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $($(#[$more])* #[prost($($kind)*)] pub $field: $type,)*
        }
    )*};
}

mod gemini;
mod google;
mod vertex;
mod xai;

use overhear_model::http::Incomplete;
use prost::Message;
use prost::bytes::Buf;
use serde::Serialize;

use crate::apis::{self, Api, Route};

/// The packages of providers' services.
const PACKAGES: [&str; 3] = ["/google.ai.generativelanguage.", "/google.cloud.aiplatform.", "/xai_api."];
/// How many keys, lengths and values are read of one message. Two bytes can make a struct of hundreds.
const MAX_STEPS: u32 = 1 << 18;
const MAX_VARINT: usize = 10;

type Convert = fn(&[u8]) -> Result<Vec<u8>, Incomplete>;

pub struct Method {
    pub api: &'static Api,
    pub request: Convert,
    pub answer: Convert,
}

/// What a path such as `/package.Service/Method` leads to.
pub fn method(path: &str) -> Option<(&'static Method, Route)> {
    let [gemini, vertex, xai] = PACKAGES.map(|package| path.starts_with(package));
    let name = path.rsplit('.').next()?;
    let (method, owner) = match name {
        "GenerativeService/GenerateContent" | "GenerativeService/StreamGenerateContent" if gemini => {
            (&gemini::GENERATE, "gcp.gemini")
        }
        "PredictionService/GenerateContent" | "PredictionService/StreamGenerateContent" if vertex => {
            (&vertex::GENERATE, "gcp.vertex_ai")
        }
        "Chat/GetCompletion" if xai => (&xai::CHAT, "x_ai"),
        "Chat/GetCompletionChunk" if xai => (&xai::CHAT_STREAM, "x_ai"),
        _ => return None,
    };
    let stream = Some(name.contains("/Stream") || name.ends_with("Chunk"));
    Some((method, Route { stream, owner: Some(owner), ..Route::certain() }))
}

pub fn is_providers(path: &str) -> bool {
    PACKAGES.iter().any(|package| path.starts_with(package))
}

/// For a message whose fields are named as in JSON.
fn convert<M: Message + Default + Serialize>(bytes: &[u8]) -> Result<Vec<u8>, Incomplete> {
    serde_json::to_vec(&decode::<M>(bytes)?).map_err(|_| Incomplete::Malformed)
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, Incomplete> {
    let mut input = Rationed { bytes, steps: MAX_STEPS };
    let message = M::decode(&mut input);
    if input.steps == 0 { Err(Incomplete::MessageLimit) } else { message.map_err(|_| Incomplete::Malformed) }
}

/// Bytes that run out early once they have been read in too many steps.
struct Rationed<'a> {
    bytes: &'a [u8],
    steps: u32,
}

impl Buf for Rationed<'_> {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.steps = self.steps.saturating_sub(1);
        // prost reads a varint near the end byte by byte, and trusts the length that it saw before.
        let may_go_on = |rest: &&[u8]| self.steps > 0 || rest.len() <= MAX_VARINT;
        self.bytes = self.bytes.get(count..).filter(may_go_on).unwrap_or_default();
    }
}

/// Writes a model's name without the path to it.
fn model_name<S: serde::Serializer>(resource: &str, to: S) -> Result<S::Ok, S::Error> {
    apis::resource_name(resource).serialize(to)
}
