//! The APIs that are one provider's own.

use crate::rig::*;
use crate::{calls, line, said};

const WATSONX: &str = "us-south.ml.cloud.ibm.com/ml/v1/text";
const DASHSCOPE: &str = "dashscope.aliyuncs.com/api/v1/services";
const WORKERS: &str = "api.cloudflare.com/client/v4/accounts/a1/ai/run/@cf/m";

fn vercel(body: Value) -> Script {
    post("ai-gateway.vercel.sh/v3/ai/language-model", body).header("ai-language-model-id", "openai/gpt-4o")
}

/// Each says "Hi there" in 7 tokens in and 3 out.
pub fn texts() -> Vec<(Script, &'static str)> {
    let openai = json!({"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10});
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let generated = |text, input, output, reason| json!({"model_id": "m", "results": [{"generated_text": text, "input_token_count": input, "generated_token_count": output, "stop_reason": reason}]});
    let qwen = |incremental| {
        let body = json!({"model": "m", "input": {"messages": messages}, "parameters": {"incremental_output": incremental}});
        post(&format!("{DASHSCOPE}/aigc/text-generation/generation"), body)
    };
    let piece = |text, output, reason| json!({"output": {"choices": [{"message": {"content": text}, "finish_reason": reason}]}, "usage": {"input_tokens": 7, "output_tokens": output}});
    let entry = |kind, text| json!({"type": kind, "model": "m", "content": text});
    let mistral = || post("api.mistral.ai/v1/conversations", json!({"model": "m", "inputs": "Hi"}));
    let prompt = json!({"prompt": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]});
    let finish = json!({"type": "finish", "finishReason": {"unified": "stop"}, "usage": {"inputTokens": {"total": 7}, "outputTokens": {"total": 3}}});
    let version_2 = json!({"inputTokens": 7, "outputTokens": 1, "reasoningTokens": 2, "totalTokens": 10});
    vec![
        (
            post(&format!("{WATSONX}/chat"), json!({"model_id": "m", "messages": messages}))
                .answer(json!({"model_id": "m", "choices": [{"message": {"content": "Hi there"}, "finish_reason": "stop"}], "usage": openai})),
            "ibm.watsonx.ai chat m",
        ),
        (
            post(&format!("{WATSONX}/generation_stream"), json!({"model_id": "m", "input": "Hi"}))
                .stream([generated("Hi", 7, 1, "not_finished"), generated(" there", 0, 3, "eos_token")]),
            "ibm.watsonx.ai text_completion m",
        ),
        (qwen(true).stream([piece("Hi", 1, "null"), piece(" there", 3, "stop")]), "dashscope chat m"),
        (qwen(false).stream([piece("Hi", 1, "null"), piece("Hi there", 3, "stop")]), "dashscope chat m"),
        (
            post(WORKERS, json!({"messages": messages})).answer(json!({"result": {"response": "Hi there", "usage": openai}, "errors": []})),
            "cloudflare chat @cf/m",
        ),
        (
            post(WORKERS, json!({"prompt": "Hi"})).stream([json!({"response": "Hi there"}), json!({"response": "", "usage": openai}), json!("[DONE]")]),
            "cloudflare text_completion @cf/m",
        ),
        (
            mistral().answer(json!({"conversation_id": "c1", "outputs": [entry("message.output", "Hi there")], "usage": openai})),
            "mistral_ai chat m",
        ),
        (
            mistral().stream([
                json!({"type": "conversation.response.started", "conversation_id": "c1"}),
                entry("message.output.delta", "Hi there"),
                json!({"type": "conversation.response.done", "usage": openai}),
            ]),
            "mistral_ai chat m",
        ),
        (vercel(prompt.clone()).stream([json!({"type": "text-delta", "delta": "Hi there"}), finish]), "vercel chat openai/gpt-4o"),
        (
            vercel(prompt).answer(json!({"content": [{"type": "text", "text": "Hi there"}], "finishReason": "stop", "usage": version_2})),
            "vercel chat openai/gpt-4o",
        ),
    ]
}

#[test]
fn each_gives_its_text_and_counts() {
    for (script, expected) in texts() {
        let call = script.call();
        assert_eq!(format!("{} {}", model(&call).provider, line(&call)), format!("{expected} 7/3"));
        assert_eq!((&*said(&call), call.clues.history.len()), ("Hi there", 1), "{expected}");
    }
}

#[test]
fn vectors_ranks_and_legacy_completions_are_calls() {
    let arn = json!({"bedrockRerankingConfiguration": {"modelConfiguration": {"modelArn": "arn:aws:bedrock:us-west-2::foundation-model/amazon.rerank-v1:0"}}});
    let counted = json!({"model_id": "m", "results": [{"embedding": [0.5]}], "input_token_count": 7});
    let scripts = [
        post(&format!("{WATSONX}/embeddings"), json!({"model_id": "m", "inputs": ["Hi"]}))
            .answer(counted.clone()),
        post(&format!("{WATSONX}/rerank"), json!({"model_id": "m", "query": "Hi", "inputs": []}))
            .answer(counted),
        post(
            &format!("{DASHSCOPE}/embeddings/text-embedding/text-embedding"),
            json!({"model": "m", "input": {"texts": ["Hi"]}}),
        )
        .answer(json!({"output": {"embeddings": []}, "usage": {"total_tokens": 7}})),
        post(WORKERS, json!({"text": ["Hi"]})).answer(json!({"result": {"shape": [1, 1], "data": [[0.5]]}})),
        post("h/v3/ai/embedding-model", json!({"values": ["Hi"]}))
            .header("ai-model-id", "m")
            .answer(json!({"embeddings": [[0.5]], "usage": {"tokens": 7}})),
        post("h/rerank", json!({"queries": [], "sources": [{}], "rerankingConfiguration": arn}))
            .answer(json!({"results": []})),
        post(
            "api.anthropic.com/v1/complete",
            json!({"model": "m", "prompt": "Hi", "max_tokens_to_sample": 9}),
        )
        .answer(json!({"completion": "Hi", "stop_reason": "stop_sequence"})),
    ];
    let expected = [
        "embeddings m 7/-",
        "rerank m 7/-",
        "embeddings m 7/-",
        "embeddings @cf/m -/- missing",
        "embeddings m 7/-",
        "rerank amazon.rerank-v1:0 -/-",
        "text_completion m -/- missing",
    ];
    assert_eq!(crate::observe(&scripts), expected);
}

#[test]
fn tool_calls_and_their_results_have_ids() {
    let tool = json!({"type": "tool-call", "toolCallId": "c1", "toolName": "weather", "input": "{\"city\":\"Oslo\"}"});
    let result = json!({"type": "tool-result", "toolCallId": "c0", "toolName": "clock", "output": {"type": "text", "value": "Noon"}});
    let piece = |arguments| json!({"type": "function.call.delta", "tool_call_id": "c1", "name": "weather", "arguments": arguments});
    let function = json!({"id": "c1", "function": {"name": "weather", "arguments": "{\"city\":\"Oslo\"}"}});
    let scripts = [
        vercel(json!({"prompt": [{"role": "tool", "content": [result]}]})).stream([tool, json!({"type": "finish"})]),
        post("api.mistral.ai/v1/conversations/conv_1", json!({"inputs": [{"tool_call_id": "c0", "result": "Noon"}]}))
            .stream([piece("{\"city\":"), piece("\"Oslo\"}")]),
        post(&format!("{DASHSCOPE}/aigc/text-generation/generation"), json!({"model": "m", "input": {"messages": [{"role": "tool", "tool_call_id": "c0", "content": "Noon"}]}}))
            .answer(json!({"output": {"choices": [{"message": {"tool_calls": [function]}}]}})),
    ];
    let calls = calls(&scripts);
    assert_eq!(calls.len(), 3);
    for call in calls {
        assert_eq!(tools(&call), [r#"c1 weather {"city":"Oslo"}"#]);
        assert_eq!(call.clues.results[0].call_id.as_deref(), Some("c0"));
    }
}
