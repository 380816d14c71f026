//! `google.ai.generativelanguage`, in versions `v1` and `v1beta`.

use serde::Serializer;

use super::google::{
    self, Blob, FileData, FunctionCall, FunctionResponse, ModalityTokenCount, PromptFeedback, Tool,
};
use super::{Method, convert, model_name};
use crate::apis::gemini;

pub static GENERATE: Method =
    Method { api: &gemini::API, request: convert::<Request>, answer: convert::<Response> };

messages! {
    Request {
        #[serde(serialize_with = "model_name")]
        model: String = (string, tag = 1),
        contents: Vec<Content> = (message, repeated, tag = 2),
        generation_config: Option<Config> = (message, optional, tag = 4),
        tools: Vec<Tool> = (message, repeated, tag = 5),
        system_instruction: Option<Content> = (message, optional, tag = 8),
    }
    Config {
        candidate_count: Option<i32> = (int32, optional, tag = 1),
        stop_sequences: Vec<String> = (string, repeated, tag = 2),
        max_output_tokens: Option<i32> = (int32, optional, tag = 4),
        temperature: Option<f32> = (float, optional, tag = 5),
        top_p: Option<f32> = (float, optional, tag = 6),
        top_k: Option<i32> = (int32, optional, tag = 7),
        seed: Option<i32> = (int32, optional, tag = 8),
        response_mime_type: Option<String> = (string, optional, tag = 13),
    }
    Content {
        parts: Vec<Part> = (message, repeated, tag = 1),
        role: String = (string, tag = 2),
    }
    Part {
        text: Option<String> = (string, optional, tag = 2),
        inline_data: Option<Box<Blob>> = (message, optional, boxed, tag = 3),
        function_call: Option<Box<FunctionCall>> = (message, optional, boxed, tag = 4),
        function_response: Option<Box<FunctionResponse>> = (message, optional, boxed, tag = 5),
        file_data: Option<Box<FileData>> = (message, optional, boxed, tag = 6),
        thought: Option<bool> = (bool, optional, tag = 11),
    }
    Response {
        candidates: Vec<Candidate> = (message, repeated, tag = 1),
        prompt_feedback: Option<PromptFeedback> = (message, optional, tag = 2),
        usage_metadata: Option<Usage> = (message, optional, tag = 3),
        model_version: String = (string, tag = 4),
        response_id: String = (string, tag = 5),
    }
    Candidate {
        content: Option<Content> = (message, optional, tag = 1),
        #[serde(serialize_with = "finish_reason")]
        finish_reason: Option<i32> = (int32, optional, tag = 2),
        index: i32 = (int32, tag = 3),
    }
    Usage {
        prompt_token_count: Option<i32> = (int32, optional, tag = 1),
        candidates_token_count: Option<i32> = (int32, optional, tag = 2),
        total_token_count: Option<i32> = (int32, optional, tag = 3),
        cached_content_token_count: Option<i32> = (int32, optional, tag = 4),
        prompt_tokens_details: Vec<ModalityTokenCount> = (message, repeated, tag = 5),
        cache_tokens_details: Vec<ModalityTokenCount> = (message, repeated, tag = 6),
        candidates_tokens_details: Vec<ModalityTokenCount> = (message, repeated, tag = 7),
        tool_use_prompt_token_count: Option<i32> = (int32, optional, tag = 8),
        tool_use_prompt_tokens_details: Vec<ModalityTokenCount> = (message, repeated, tag = 9),
        thoughts_token_count: Option<i32> = (int32, optional, tag = 10),
    }
}

/// Its numbers differ from Vertex's.
fn finish_reason<S: Serializer>(number: &Option<i32>, to: S) -> Result<S::Ok, S::Error> {
    const NAMES: [&str; 18] = [
        "",
        "STOP",
        "MAX_TOKENS",
        "SAFETY",
        "RECITATION",
        "OTHER",
        "LANGUAGE",
        "BLOCKLIST",
        "PROHIBITED_CONTENT",
        "SPII",
        "MALFORMED_FUNCTION_CALL",
        "IMAGE_SAFETY",
        "UNEXPECTED_TOOL_CALL",
        "TOO_MANY_TOOL_CALLS",
        "IMAGE_PROHIBITED_CONTENT",
        "IMAGE_OTHER",
        "NO_IMAGE",
        "IMAGE_RECITATION",
    ];
    google::named(&NAMES, *number, to)
}
