//! Vercel's AI Gateway, in the AI SDK's own protocol, versions 2 and 3. Headers name the model.

use overhear_json::{Json, Str, text};
use overhear_model::call::{Operation, Usage};
use overhear_model::http::Headers;

use super::{Api, Route};
use crate::meter::add;
use crate::part::{self, Part, Parts};
use crate::prompt::{Offer, Prompt, Role};
use crate::reply::Reply;

pub static LANGUAGE: Api = Api {
    owner: "vercel",
    route: |path| Route::ending(path, &["/language-model"]),
    request_headers,
    fits: |request| request.get("prompt").is_array(),
    lists: &["prompt", "tools"],
    item,
    request: |prompt, request| {
        prompt.settings(request);
        prompt.output_type(request.get("responseFormat").word("type"), Json::default());
    },
    answers: |_, answer| answer.has_any(&["type", "finishReason"]),
    answer,
    ..Api::BASE
};

pub static EMBEDDING: Api = Api {
    owner: "vercel",
    operation: Operation::Embeddings,
    route: |path| Route::ending(path, &["/embedding-model"]),
    request_headers,
    fits: |request| request.has_any(&["values", "input"]),
    lists: &["values"],
    request: |prompt, request| prompt.input(request.get("input")),
    answers: |_, answer| answer.has("embeddings"),
    answer: |reply, _, answer| {
        reply.meter.settle_input(answer.at("usage.tokens").count());
        reply.conclude();
    },
    ..Api::BASE
};

fn request_headers(route: &mut Route, headers: Headers<'_>) {
    route.model = headers.get("ai-language-model-id").or(headers.get("ai-model-id")).and_then(text::name);
    route.stream = headers.get("ai-language-model-streaming").and_then(|flag| flag.parse().ok());
    route.certain = route.model.is_some();
}

fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list == "tools" {
        let hosted = item.word("type") != b"function";
        return prompt.offer(Offer { kind: item.get("type").str(), definition: item, hosted });
    }
    prompt.message(Role::of(item));
    prompt.content(item.get("content"), block);
}

fn block(block: Json<'_>) -> Part<'_> {
    let id = block.get("toolCallId").str();
    let name = block.get("toolName").str();
    match block.word("type") {
        b"tool-call" if !block.get("providerExecuted").is_true() => {
            Part::Call { id, name, arguments: block.get("input") }
        }
        // The result of a tool that the provider ran has `result` in place of `output`.
        b"tool-result" if block.has("output") => {
            let output = block.get("output");
            Part::Result {
                id,
                name,
                value: output.get("value"),
                failed: output.word("type").starts_with(b"error"),
            }
        }
        b"text-delta" => Part::Text(block.get("delta").str()),
        b"reasoning-delta" => Part::Reasoning(block.get("delta").str()),
        _ => part::typed(block),
    }
}

fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    match event.word("type") {
        b"response-metadata" => reply.identify(event.get("id"), event.get("modelId")),
        b"tool-input-delta" => reply.note_output(),
        b"" | b"finish" => {
            reply.identify(event.at("response.id"), event.at("response.modelId"));
            reply.content(event.get("content"), block);
            let reason = event.get("finishReason");
            reply.finish_reason(reason.get("unified").or(reason).str().or(Str::new(b"other")));
            usage(reply, event);
        }
        _ => reply.push(block(event)),
    }
}

fn usage(reply: &mut Reply, event: Json<'_>) {
    let count = |path| event.get("usage").at(path).count();
    if event.at("usage.inputTokens").is_object() {
        return reply.meter.update_final(Usage {
            input: count("inputTokens.total"),
            output: count("outputTokens.total"),
            cache_read: count("inputTokens.cacheRead"),
            cache_write: count("inputTokens.cacheWrite"),
            reasoning: count("outputTokens.reasoning"),
        });
    }
    // Version 2 passes on each provider's own way of counting.
    let makers = event.get("providerMetadata");
    let input = count("inputTokens");
    let reasoning = count("reasoningTokens");
    let with_reasoning = add(count("outputTokens"), reasoning);
    let is_apart = count("totalTokens") == add(input, with_reasoning);
    reply.meter.cache_apart = makers.has_any(&["anthropic", "bedrock"]);
    reply.meter.update_final(Usage {
        input,
        output: if is_apart { with_reasoning } else { count("outputTokens") },
        cache_read: count("cachedInputTokens"),
        cache_write: makers.at("anthropic.cacheCreationInputTokens").count(),
        reasoning,
    });
}
