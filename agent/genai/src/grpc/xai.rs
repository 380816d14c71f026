//! `xai_api.Chat`, which is written as OpenAI's Chat Completions.

use overhear_model::http::Incomplete;
use serde_json::{Value, json};

use super::{Method, decode};
use crate::apis::chat;

pub static CHAT: Method = Method { api: &chat::API, request, answer: response };
pub static CHAT_STREAM: Method = Method { api: &chat::API, request, answer: chunk };

const ROLES: [&str; 7] = ["", "user", "assistant", "system", "function", "tool", "developer"];
const FINISH_REASONS: [&str; 6] = ["", "length", "length", "stop", "tool_calls", "time_limit"];
const TIERS: [&str; 3] = ["", "default", "priority"];
/// The highest `ToolCallType` of a tool that the client runs.
const CLIENT_SIDE: i32 = 1;

messages! {
    Request {
        messages: Vec<Message> = (message, repeated, tag = 1),
        model: String = (string, tag = 2),
        max_tokens: Option<i32> = (int32, optional, tag = 7),
        n: Option<i32> = (int32, optional, tag = 8),
        seed: Option<i32> = (int32, optional, tag = 11),
        temperature: Option<f32> = (float, optional, tag = 14),
        top_p: Option<f32> = (float, optional, tag = 15),
        user: String = (string, tag = 16),
        tools: Vec<Tool> = (message, repeated, tag = 17),
    }
    Message {
        content: Vec<Content> = (message, repeated, tag = 1),
        role: i32 = (int32, tag = 2),
        tool_calls: Vec<ToolCall> = (message, repeated, tag = 4),
        tool_call_id: Option<String> = (string, optional, tag = 7),
    }
    Content {
        text: Option<String> = (string, optional, tag = 1),
        image: Option<Image> = (message, optional, tag = 2),
    }
    Image {
        url: String = (string, tag = 1),
    }
    Tool {
        function: Option<Function> = (message, optional, tag = 1),
    }
    Function {
        name: String = (string, tag = 1),
        description: String = (string, tag = 2),
    }
    ToolCall {
        id: String = (string, tag = 1),
        kind: i32 = (int32, tag = 2),
        function: Option<FunctionCall> = (message, optional, tag = 10),
    }
    FunctionCall {
        name: String = (string, tag = 1),
        arguments: String = (string, tag = 2),
    }
    Response {
        id: String = (string, tag = 1),
        outputs: Vec<Output> = (message, repeated, tag = 2),
        model: String = (string, tag = 6),
        usage: Option<Usage> = (message, optional, tag = 9),
        service_tier: i32 = (int32, tag = 15),
    }
    Output {
        finish_reason: i32 = (int32, tag = 1),
        index: i32 = (int32, tag = 2),
        message: Option<Said> = (message, optional, tag = 3),
    }
    Chunk {
        id: String = (string, tag = 1),
        outputs: Vec<OutputChunk> = (message, repeated, tag = 2),
        model: String = (string, tag = 4),
        usage: Option<Usage> = (message, optional, tag = 6),
        service_tier: i32 = (int32, tag = 12),
    }
    OutputChunk {
        delta: Option<Said> = (message, optional, tag = 1),
        finish_reason: i32 = (int32, tag = 3),
        index: i32 = (int32, tag = 4),
    }
    Said {
        content: String = (string, tag = 1),
        role: i32 = (int32, tag = 2),
        tool_calls: Vec<ToolCall> = (message, repeated, tag = 3),
        reasoning_content: String = (string, tag = 4),
    }
    Usage {
        completion_tokens: i32 = (int32, tag = 1),
        prompt_tokens: i32 = (int32, tag = 2),
        total_tokens: i32 = (int32, tag = 3),
        reasoning_tokens: Option<i32> = (int32, optional, tag = 6),
        cached_prompt_text_tokens: Option<i32> = (int32, optional, tag = 7),
        cost_in_usd_ticks: Option<i64> = (int64, optional, tag = 11),
    }
}

fn request(bytes: &[u8]) -> Result<Vec<u8>, Incomplete> {
    let request: Request = decode(bytes)?;
    let block = |block: &Content| match &block.image {
        Some(image) => json!({"type": "image_url", "image_url": image}),
        None => json!({"type": "text", "text": block.text}),
    };
    let messages = request.messages.iter().map(|message| {
        json!({
            "role": name(&ROLES, message.role),
            "content": message.content.iter().map(block).collect::<Value>(),
            "tool_calls": tool_calls(&message.tool_calls),
            "tool_call_id": message.tool_call_id,
        })
    });
    let tools = request.tools.iter().filter(|tool| tool.function.is_some());
    // A float's shortest spelling is lost once it has become a double.
    let number = |number: Option<f32>| number.and_then(|number| number.to_string().parse::<f64>().ok());
    let request = json!({
        "model": request.model,
        "messages": messages.collect::<Value>(),
        "tools": tools.collect::<Vec<_>>(),
        "max_tokens": request.max_tokens,
        "n": request.n,
        "seed": request.seed,
        "temperature": number(request.temperature),
        "top_p": number(request.top_p),
        "user": request.user,
    });
    Ok(request.to_string().into_bytes())
}

fn response(bytes: &[u8]) -> Result<Vec<u8>, Incomplete> {
    Ok(completion(decode(bytes)?, "message"))
}

fn chunk(bytes: &[u8]) -> Result<Vec<u8>, Incomplete> {
    let Chunk { id, outputs, model, usage, service_tier } = decode(bytes)?;
    let whole = |OutputChunk { delta, finish_reason, index }| Output { finish_reason, index, message: delta };
    let outputs = outputs.into_iter().map(whole).collect();
    Ok(completion(Response { id, outputs, model, usage, service_tier }, "delta"))
}

/// `key` is that of each choice's message.
fn completion(response: Response, key: &str) -> Vec<u8> {
    let choices = response.outputs.iter().filter_map(|output| {
        // The results of the provider's own tools are outputs too.
        let said = output.message.as_ref();
        let message = said.map(|said| {
            json!({
                "content": said.content,
                "reasoning_content": said.reasoning_content,
                "tool_calls": tool_calls(&said.tool_calls),
            })
        });
        said.is_none_or(|said| name(&ROLES, said.role) != "tool").then(|| {
            json!({"index": output.index, key: message, "finish_reason": name(&FINISH_REASONS, output.finish_reason)})
        })
    });
    let usage = response.usage.as_ref().map(|usage| {
        json!({
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
            "cached_tokens": usage.cached_prompt_text_tokens,
            "cost_in_usd_ticks": usage.cost_in_usd_ticks,
        })
    });
    let completion = json!({
        "id": response.id,
        "model": response.model,
        "service_tier": name(&TIERS, response.service_tier),
        "choices": choices.collect::<Value>(),
        "usage": usage,
    });
    completion.to_string().into_bytes()
}

fn tool_calls(calls: &[ToolCall]) -> Value {
    let own = calls.iter().filter(|call| call.kind <= CLIENT_SIDE);
    own.map(|call| json!({"id": call.id, "function": call.function})).collect()
}

fn name(names: &[&'static str], number: i32) -> &'static str {
    usize::try_from(number).ok().and_then(|number| names.get(number)).copied().unwrap_or_default()
}
