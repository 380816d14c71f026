//! Bedrock Invoke, whose bodies are each model family's own.
//!
//! Claude, Nova, Command R and the families that copy OpenAI are read by those APIs' modules.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use overhear_json::{Json, Tape};
use overhear_model::call::{Operation, Usage};
use overhear_model::http::Headers;

use super::{Api, Route, anthropic, bedrock_converse as converse, chat, cohere, vectors};
use crate::fault::Fault;
use crate::meter::add;
use crate::part::{Part, Parts};
use crate::prompt::{Prompt, Role};
use crate::reply::Reply;

const METRICS: &str = "amazon-bedrock-invocationMetrics";
const CHUNK_NESTING: usize = 128;
/// Models that make pictures or video, and count no tokens.
const NOT_LANGUAGE: [&str; 5] = ["stability.", "image-generator", "nova-canvas", "nova-reel", "luma."];

pub static API: Api = Api {
    owner: "aws.bedrock",
    route: |path| {
        Route::bedrock(path, "invoke", "invoke-with-response-stream")
            .filter(|_| !NOT_LANGUAGE.iter().any(|family| path.contains(family)))
    },
    is_own: |request| {
        request.has("inputText")
            || request.has("prompt") && request.has_any(&["max_gen_len", "max_tokens_to_sample"])
    },
    lists: &["messages", "tools", "toolConfig.tools", "chat_history", "texts"],
    item,
    request,
    headers,
    answers: |name, answer| {
        name == "chunk" && answer.has("bytes") || is_text(answer) || answer.has("inputTextTokenCount")
    },
    answer,
    ..Api::BASE
};

fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    match list {
        "messages" if item.has_any(&["tool_calls", "tool_call_id"]) => chat::item(prompt, list, item),
        "messages" => {
            prompt.message(Role::of(item));
            prompt.content(item.get("content"), block);
        }
        "tools" if item.has("function") => chat::item(prompt, list, item),
        "tools" => anthropic::item(prompt, list, item),
        "toolConfig.tools" => converse::item(prompt, list, item),
        "chat_history" => cohere::item(prompt, list, item),
        _ => prompt.input(item),
    }
}

fn block(block: Json<'_>) -> Part<'_> {
    if block.has("type") { anthropic::block(block) } else { converse::block(block) }
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    let model = prompt.inference.request_model.as_deref().unwrap_or_default();
    // A profile's ARN does not name its model.
    let settings = ["texts", "embeddingTypes", "embeddingConfig", "dimensions", "normalize", "input_type"];
    prompt.operation = Some(if model.contains("embed") || request.has_any(&settings) {
        Operation::Embeddings
    } else if request.has("query") && request.has("documents") {
        Operation::Rerank
    } else if request.has_any(&["prompt", "inputText"]) {
        Operation::TextCompletion
    } else {
        Operation::Chat
    });
    prompt.instructions(request.get("system"), block);
    cohere::last_turn(prompt, request);
    prompt.input(request.get("prompt").or(request.get("inputText")).or(request.get("query")));
    anthropic::options(prompt, request);
    prompt.settings(request.get("inferenceConfig").or(request.get("textGenerationConfig")));
}

fn headers(reply: &mut Reply, headers: Headers<'_>) {
    let count = |kind| headers.get(kind)?.trim().parse::<u32>().ok().map(u64::from);
    let usage = Usage {
        input: count("x-amzn-bedrock-input-token-count"),
        output: count("x-amzn-bedrock-output-token-count"),
        cache_read: count("x-amzn-bedrock-cache-read-input-token-count"),
        cache_write: count("x-amzn-bedrock-cache-write-input-token-count"),
        reasoning: None,
    };
    reply.meter.update(usage);
    reply.meter.cache_apart = true;
    if usage.input.is_some() {
        reply.meter.settle();
    }
}

fn answer(reply: &mut Reply, name: &str, event: Json<'_>) {
    if name != "chunk" {
        return text(reply, event);
    }
    let bytes = BASE64_STANDARD.decode(&*event.get("bytes").str().decode()).unwrap_or_default();
    let mut tape = Tape::default();
    let Ok(chunk) = tape.parse(&bytes, CHUNK_NESTING) else { return reply.garble() };
    reply.fail(Fault::stated(chunk.get("error")));
    match super::answering("", chunk) {
        Some(api) => (api.answer)(reply, "", chunk),
        None => text(reply, chunk),
    }
    if chunk.has(METRICS) {
        reply.conclude();
        if !reply.meter.is_final() || reply.meter.usage.input.is_none() {
            converse::usage(reply, chunk.get(METRICS));
        }
    }
}

/// Whether it comes from one of the families that only complete text.
fn is_text(answer: Json<'_>) -> bool {
    answer.has_any(&["completion", "generation", "outputText", "completions", "generations"])
        || answer.get("outputs").first().has("stop_reason")
        || answer.get("results").first().has("outputText")
}

/// Reads Claude's legacy completions, Llama, Titan, Jurassic, Command and Mistral.
fn text(reply: &mut Reply, answer: Json<'_>) {
    reply.identify(answer.get("id"), answer.get("model"));
    vectors::item(reply, answer.get("embedding"));
    let mut output = None;
    let choices = answer.any(&["results", "completions", "generations", "outputs"]).or(answer);
    for (position, choice) in choices.each().enumerate() {
        reply.choose(choice.get("index").count().unwrap_or(position as u64));
        let text = choice.any(&["completion", "generation", "outputText", "text"]).or(choice.at("data.text"));
        reply.push(Part::Text(text.str()));
        let reason = choice.any(&["stop_reason", "completionReason", "finish_reason"]);
        reply.finish_reason(reason.or(choice.at("finishReason.reason")).str());
        output = add(
            output,
            choice.any(&["tokenCount", "totalOutputTextTokenCount", "generation_token_count"]).count(),
        );
    }
    if answer.has("embedding") {
        reply.conclude();
    }
    let input = answer.any(&["inputTextTokenCount", "prompt_token_count"]).count();
    if !reply.meter.is_final() {
        reply.meter.update(Usage { input, output, ..Usage::default() });
        if input.is_some() && (output.is_some() || answer.has("embedding")) {
            reply.settle_if_concluded();
        }
    }
}
