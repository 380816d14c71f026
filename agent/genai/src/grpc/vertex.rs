//! `google.cloud.aiplatform`, in versions `v1` and `v1beta1`.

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
        contents: Vec<Content> = (message, repeated, tag = 2),
        generation_config: Option<Config> = (message, optional, tag = 4),
        #[serde(serialize_with = "model_name")]
        model: String = (string, tag = 5),
        tools: Vec<Tool> = (message, repeated, tag = 6),
        system_instruction: Option<Content> = (message, optional, tag = 8),
    }
    Config {
        temperature: Option<f32> = (float, optional, tag = 1),
        top_p: Option<f32> = (float, optional, tag = 2),
        top_k: Option<f32> = (float, optional, tag = 3),
        candidate_count: Option<i32> = (int32, optional, tag = 4),
        max_output_tokens: Option<i32> = (int32, optional, tag = 5),
        stop_sequences: Vec<String> = (string, repeated, tag = 6),
        seed: Option<i32> = (int32, optional, tag = 12),
        response_mime_type: Option<String> = (string, optional, tag = 13),
    }
    Content {
        role: String = (string, tag = 1),
        parts: Vec<Part> = (message, repeated, tag = 2),
    }
    Part {
        text: Option<String> = (string, optional, tag = 1),
        inline_data: Option<Box<Blob>> = (message, optional, boxed, tag = 2),
        file_data: Option<Box<FileData>> = (message, optional, boxed, tag = 3),
        function_call: Option<Box<FunctionCall>> = (message, optional, boxed, tag = 5),
        function_response: Option<Box<FunctionResponse>> = (message, optional, boxed, tag = 6),
        thought: Option<bool> = (bool, optional, tag = 10),
    }
    Response {
        candidates: Vec<Candidate> = (message, repeated, tag = 2),
        prompt_feedback: Option<PromptFeedback> = (message, optional, tag = 3),
        usage_metadata: Option<Usage> = (message, optional, tag = 4),
        model_version: String = (string, tag = 11),
        response_id: String = (string, tag = 13),
    }
    Candidate {
        index: i32 = (int32, tag = 1),
        content: Option<Content> = (message, optional, tag = 2),
        finish_reason: Option<i32> = (int32, optional, tag = 3),
    }
    Usage {
        prompt_token_count: Option<i32> = (int32, optional, tag = 1),
        candidates_token_count: Option<i32> = (int32, optional, tag = 2),
        total_token_count: Option<i32> = (int32, optional, tag = 3),
        cached_content_token_count: Option<i32> = (int32, optional, tag = 5),
        #[serde(serialize_with = "traffic_type")]
        traffic_type: Option<i32> = (int32, optional, tag = 8),
        prompt_tokens_details: Vec<ModalityTokenCount> = (message, repeated, tag = 9),
        cache_tokens_details: Vec<ModalityTokenCount> = (message, repeated, tag = 10),
        candidates_tokens_details: Vec<ModalityTokenCount> = (message, repeated, tag = 11),
        tool_use_prompt_tokens_details: Vec<ModalityTokenCount> = (message, repeated, tag = 12),
        tool_use_prompt_token_count: Option<i32> = (int32, optional, tag = 13),
        thoughts_token_count: Option<i32> = (int32, optional, tag = 14),
    }
}

fn traffic_type<S: Serializer>(number: &Option<i32>, to: S) -> Result<S::Ok, S::Error> {
    google::named(
        &["", "ON_DEMAND", "PROVISIONED_THROUGHPUT", "ON_DEMAND_PRIORITY", "ON_DEMAND_FLEX"],
        *number,
        to,
    )
}
