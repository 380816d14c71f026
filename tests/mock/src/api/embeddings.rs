//! OpenAI Embeddings.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Bytes;
use serde_json::{Value, json};

use super::Api;
use crate::answer::Answer;
use crate::prompt::Prompt;
use crate::script::Usage;

pub struct Embeddings;

impl Api for Embeddings {
    fn name(&self) -> &'static str {
        "openai.embeddings"
    }

    fn id_prefixes(&self) -> (&'static str, &'static str) {
        ("embedding_", "")
    }

    fn read(&self, _: &str, body: &Value, prompt: &mut Prompt) {
        prompt.stream = false;
        prompt.add_user(&body["input"]);
    }

    fn whole(&self, answer: &Answer, request: &Value) -> Value {
        let dimensions = request["dimensions"].as_u64().unwrap_or(1536);
        let numbers = (0..dimensions).map(|index| (index as f32).sin());
        let vector: Value = match request["encoding_format"] == "base64" {
            true => BASE64_STANDARD.encode(numbers.flat_map(f32::to_le_bytes).collect::<Vec<_>>()).into(),
            false => numbers.collect(),
        };
        // An array of numbers is one input, already tokenised.
        let inputs =
            request["input"].as_array().filter(|_| !request["input"][0].is_number()).map_or(1, Vec::len);
        let data: Value = (0..inputs)
            .map(|index| json!({"object": "embedding", "index": index, "embedding": vector}))
            .collect();
        let usage = json!({"prompt_tokens": answer.usage.input, "total_tokens": answer.usage.input});
        json!({"object": "list", "data": data, "model": answer.model, "usage": usage})
    }

    fn events(&self, _: &Answer) -> Vec<Bytes> {
        unreachable!("`read` turns streaming off")
    }

    fn has_response_id(&self) -> bool {
        false
    }

    fn billed(&self, usage: Usage) -> Usage {
        Usage { input: usage.input, ..Usage::default() }
    }
}
