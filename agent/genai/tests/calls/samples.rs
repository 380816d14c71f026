//! The same exchange in each API that has tools, whole and streamed, and the request that follows it.
//!
//! The model says "Lét me look." and asks for `weather` in Zürich, using 100 tokens in and 20 out.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::rig::*;

pub const ID: &str = "call_0123456789abcdef";
/// As a client that parsed the arguments writes them again.
const REWRITTEN: &str = r#"{ "days": 2.0, "city": "Z\u00fcrich" }"#;
const HALVES: [&str; 2] = [r#"{"city":"Zü"#, r#"rich","days":2}"#];

pub struct Sample {
    pub whole: Script,
    pub streamed: Script,
    /// Sends the answer back with the tool's result, "Sunny".
    pub next: Script,
}

pub fn all() -> Vec<Sample> {
    let invoke =
        "bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-haiku-4-5-20251001-v1%3A0/invoke";
    vec![
        chat(),
        responses(),
        anthropic(),
        gemini(),
        interactions(),
        converse(),
        ollama(),
        cohere(),
        invoked(anthropic(), invoke),
    ]
}

pub fn arguments() -> Value {
    json!({"city": "Zürich", "days": 2})
}

/// Moves a sample to Bedrock Invoke, which wraps each event in base64.
pub fn invoked(mut sample: Sample, url: &str) -> Sample {
    (sample.whole.url, sample.next.url) = (url.to_owned(), url.to_owned());
    sample.streamed.url = format!("{url}-with-response-stream");
    for step in &mut sample.streamed.steps {
        if let Step::Message(_, _, data) = step {
            *step = server(json!(["chunk", {"bytes": BASE64_STANDARD.encode(data), "p": "abc"}]));
        }
    }
    sample
}

fn sample(
    url: &str,
    request: Value,
    list: &str,
    whole: Value,
    events: Vec<Value>,
    echo: Vec<Value>,
) -> Sample {
    let (mut streaming, mut next) = (request.clone(), request.clone());
    streaming["stream"] = json!(true);
    next[list].as_array_mut().unwrap().extend(echo);
    Sample {
        whole: post(url, request).answer(whole.clone()),
        streamed: post(url, streaming).stream(events),
        next: post(url, next).answer(whole),
    }
}

fn chat_request(model: &str) -> Value {
    json!({
        "model": model,
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}],
        "tools": [{"type": "function", "function": {"name": "weather", "description": "Looks.", "parameters": {}}}],
    })
}

fn chat_call(arguments: &str) -> Value {
    json!({"id": ID, "type": "function", "function": {"name": "weather", "arguments": arguments}})
}

fn chat_echo() -> Vec<Value> {
    vec![
        json!({"role": "assistant", "content": null, "tool_calls": [chat_call(REWRITTEN)]}),
        json!({"role": "tool", "tool_call_id": ID, "content": "Sunny"}),
    ]
}

pub fn chat() -> Sample {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120});
    let message =
        json!({"role": "assistant", "content": "Lét me look.", "tool_calls": [chat_call(&HALVES.concat())]});
    let chunk = |delta, reason| json!({"id": "r1", "model": "gpt-4o", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]});
    let events = vec![
        chunk(json!({"role": "assistant", "content": ""}), None),
        chunk(json!({"content": "Lét me"}), None),
        chunk(json!({"content": " look."}), None),
        chunk(
            json!({"tool_calls": [{"index": 0, "id": ID, "function": {"name": "weather", "arguments": HALVES[0]}}]}),
            None,
        ),
        chunk(json!({"tool_calls": [{"index": 0, "function": {"arguments": HALVES[1]}}]}), None),
        chunk(json!({}), Some("tool_calls")),
        json!({"id": "r1", "choices": [], "usage": usage}),
        json!("[DONE]"),
    ];
    let whole = json!({"id": "r1", "model": "gpt-4o", "usage": usage, "choices": [{"message": message, "finish_reason": "tool_calls"}]});
    sample(CHAT, chat_request("gpt-4o"), "messages", whole, events, chat_echo())
}

pub fn responses() -> Sample {
    let request = json!({
        "model": "gpt-5", "instructions": "Be brief.", "input": [{"role": "user", "content": "Weather?"}],
        "tools": [{"type": "function", "name": "weather", "description": "Looks.", "parameters": {}}],
    });
    let call = |arguments: &str| json!({"type": "function_call", "id": "fc_1", "call_id": ID, "name": "weather", "arguments": arguments});
    let message = json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Lét me look."}]});
    let whole = json!({
        "id": "r1", "object": "response", "model": "gpt-5", "status": "completed", "error": null,
        "output": [{"type": "reasoning", "summary": []}, message, call(&HALVES.concat())],
        "usage": {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120},
    });
    let events = vec![
        json!({"type": "response.created", "response": {"id": "r1", "model": "gpt-5", "status": "in_progress"}}),
        json!({"type": "response.output_text.delta", "delta": "Lét me look."}),
        json!({"type": "response.output_item.done", "item": message}),
        json!({"type": "response.function_call_arguments.delta", "delta": HALVES.concat()}),
        json!({"type": "response.output_item.done", "item": call(&HALVES.concat())}),
        json!({"type": "response.completed", "response": whole}),
    ];
    let result = json!({"type": "function_call_output", "call_id": ID, "output": "Sunny"});
    sample(RESPONSES, request, "input", whole, events, vec![message, call(REWRITTEN), result])
}

pub fn anthropic() -> Sample {
    let request = json!({
        "model": "claude-haiku-4-5", "max_tokens": 64, "system": [{"type": "text", "text": "Be brief."}],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Weather?"}]}],
        "tools": [{"name": "weather", "description": "Looks.", "input_schema": {}}],
    });
    let call = |input| json!({"type": "tool_use", "id": ID, "name": "weather", "input": input});
    let message = |content, reason, output| {
        json!({
            "type": "message", "id": "r1", "model": "claude-haiku-4-5", "content": content, "stop_reason": reason,
            "usage": {"input_tokens": 100, "output_tokens": output},
        })
    };
    let piece = |json| json!({"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": json}});
    let events = vec![
        json!({"type": "message_start", "message": message(json!([]), None, 1)}),
        json!({"type": "ping"}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Lét me look."}}),
        json!({"type": "content_block_start", "index": 1, "content_block": call(json!({}))}),
        piece(HALVES[0]),
        piece(HALVES[1]),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 20}}),
        json!({"type": "message_stop"}),
    ];
    let whole =
        message(json!([{"type": "text", "text": "Lét me look."}, call(arguments())]), Some("tool_use"), 20);
    let echo = vec![
        json!({"role": "assistant", "content": [call(json!({"city": "Zürich", "days": 2, "filled_in": true}))]}),
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": ID, "content": [{"type": "text", "text": "Sunny"}]}]}),
    ];
    sample(MESSAGES, request, "messages", whole, events, echo)
}

pub fn gemini() -> Sample {
    let request = json!({
        "system_instruction": {"parts": [{"text": "Be brief."}]},
        "contents": [{"role": "user", "parts": [{"text": "Weather?"}]}],
        "tools": [{"functionDeclarations": [{"name": "weather", "description": "Looks.", "parameters": {}}]}],
    });
    let (text, call) =
        (json!({"text": "Lét me look."}), json!({"functionCall": {"name": "weather", "args": arguments()}}));
    let chunk = |parts, reason, output| {
        json!({
            "responseId": "r1", "modelVersion": "gemini-2.5-pro",
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
            "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": output},
        })
    };
    let events = vec![chunk(json!([text]), None, 4), chunk(json!([call]), Some("STOP"), 20)];
    let echo = vec![
        json!({"role": "model", "parts": [text]}),
        json!({"role": "model", "parts": [{"functionCall": {"id": ID, "name": "weather", "args": {"days": 2.0, "city": "Zürich"}}}]}),
        json!({"role": "user", "parts": [{"functionResponse": {"id": ID, "name": "weather", "response": "Sunny"}}]}),
    ];
    sample(GEMINI, request, "contents", chunk(json!([text, call]), Some("STOP"), 20), events, echo)
}

fn interactions() -> Sample {
    let request = json!({
        "model": "gemini-2.5-pro", "system_instruction": "Be brief.",
        "input": [{"type": "user_input", "content": [{"type": "text", "text": "Weather?"}]}],
        "tools": [{"type": "function", "name": "weather", "description": "Looks.", "parameters": {}}],
    });
    let call =
        |arguments| json!({"type": "function_call", "id": ID, "name": "weather", "arguments": arguments});
    let text = json!({"type": "text", "text": "Lét me look."});
    let steps = vec![json!({"type": "model_output", "content": [text]}), call(arguments())];
    let interaction = |steps| {
        json!({
            "id": "r1", "model": "gemini-2.5-pro", "status": "requires_action", "steps": steps,
            "usage": {"total_input_tokens": 100, "total_output_tokens": 20},
        })
    };
    let piece = |json| json!({"event_type": "step.delta", "index": 1, "delta": {"type": "arguments_delta", "arguments": json}});
    let events = vec![
        json!({"event_type": "interaction.created", "interaction": {"id": "r1", "status": "in_progress"}}),
        json!({"event_type": "step.delta", "index": 0, "delta": text}),
        json!({"event_type": "step.start", "index": 1, "step": call(json!({}))}),
        piece(HALVES[0]),
        piece(HALVES[1]),
        json!({"event_type": "interaction.completed", "interaction": interaction(None)}),
    ];
    let echo =
        [steps.clone(), vec![json!({"type": "function_result", "call_id": ID, "result": "Sunny"})]].concat();
    sample(
        "generativelanguage.googleapis.com/v1beta/interactions",
        request,
        "input",
        interaction(Some(steps)),
        events,
        echo,
    )
}

pub fn converse() -> Sample {
    let request = json!({
        "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
        "messages": [{"role": "user", "content": [{"text": "Weather?"}]}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "weather", "description": "Looks.", "inputSchema": {"json": {}}}}]},
    });
    let call = json!({"toolUse": {"toolUseId": ID, "name": "weather", "input": arguments()}});
    let message = json!({"role": "assistant", "content": [{"text": "Lét me look."}, call]});
    let usage = json!({"inputTokens": 100, "outputTokens": 20});
    let piece =
        |json| json!(["contentBlockDelta", {"contentBlockIndex": 1, "delta": {"toolUse": {"input": json}}}]);
    let events = vec![
        json!(["messageStart", {"role": "assistant"}]),
        json!(["contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Lét me look."}}]),
        json!(["contentBlockStart", {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": ID, "name": "weather"}}}]),
        piece(HALVES[0]),
        piece(HALVES[1]),
        json!(["messageStop", {"stopReason": "tool_use"}]),
        json!(["metadata", {"usage": usage}]),
    ];
    let whole = json!({"output": {"message": message}, "stopReason": "tool_use", "usage": usage});
    let result = json!({"role": "user", "content": [{"toolResult": {"toolUseId": ID, "content": [{"text": "Sunny"}]}}]});
    let url = "bedrock-runtime.us-east-1.amazonaws.com/model/amazon.nova-lite-v1%3A0/converse";
    let mut sample = sample(url, request, "messages", whole, events, vec![message, result]);
    sample.streamed.url += "-stream";
    sample
}

fn ollama() -> Sample {
    let calls = json!([{"function": {"name": "weather", "arguments": arguments()}}]);
    let last = |message| {
        json!({
            "model": "qwen3", "message": message, "done": true, "done_reason": "stop", "prompt_eval_count": 100, "eval_count": 20,
        })
    };
    let events = vec![
        json!({"model": "qwen3", "message": {"content": "Lét me look."}, "done": false}),
        json!({"model": "qwen3", "message": {"content": "", "tool_calls": calls}, "done": false}),
        last(json!({"content": ""})),
    ];
    let echo = vec![
        json!({"role": "assistant", "content": "", "tool_calls": calls}),
        json!({"role": "tool", "tool_name": "weather", "content": "Sunny"}),
    ];
    let whole = last(json!({"content": "Lét me look.", "tool_calls": calls}));
    sample("localhost:11434/api/chat", chat_request("qwen3"), "messages", whole, events, echo)
}

fn cohere() -> Sample {
    let usage = json!({"billed_units": {"input_tokens": 100, "output_tokens": 20}, "tokens": {"input_tokens": 900, "output_tokens": 31}});
    let text = json!({"type": "text", "text": "Lét me look."});
    let events = vec![
        json!({"type": "message-start", "id": "r1"}),
        json!({"type": "content-delta", "delta": {"message": {"content": text}}}),
        json!({"type": "tool-call-start", "index": 0, "delta": {"message": {"tool_calls": chat_call(HALVES[0])}}}),
        json!({"type": "tool-call-delta", "index": 0, "delta": {"message": {"tool_calls": {"function": {"arguments": HALVES[1]}}}}}),
        json!({"type": "message-end", "delta": {"finish_reason": "TOOL_CALL", "usage": usage}}),
    ];
    let message =
        json!({"role": "assistant", "content": [text], "tool_calls": [chat_call(&HALVES.concat())]});
    let whole = json!({"id": "r1", "message": message, "finish_reason": "TOOL_CALL", "usage": usage});
    sample(
        "api.cohere.com/v2/chat",
        chat_request("command-a-03-2025"),
        "messages",
        whole,
        events,
        chat_echo(),
    )
}
