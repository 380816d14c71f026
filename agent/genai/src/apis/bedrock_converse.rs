//! Bedrock Converse. Amazon Nova speaks the same through Invoke.

use overhear_json::{Json, Str};
use overhear_model::call::{Detail, Usage};

use super::{Api, Route, openai};
use crate::meter::LATENCY_OPTIMIZED;
use crate::part::{self, Part, Parts};
use crate::prompt::{Offer, Prompt, Role};
use crate::reply::Reply;

const EVENTS: [&str; 6] =
    ["messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata"];

pub static API: Api = Api {
    owner: "aws.bedrock",
    route: |path| Route::bedrock(path, "converse", "converse-stream"),
    is_own: |request| {
        let first = request.get("messages").first().get("content").first();
        first.is_object() && !first.has("type") && !request.has("model")
    },
    lists: &["messages", "toolConfig.tools"],
    item,
    request,
    answers: |name, answer| {
        EVENTS.contains(&name)
            || answer.has("stopReason")
            || answer.has_any(&EVENTS[..5])
            || answer.at("metadata.usage").has("inputTokens")
    },
    answer,
    ..Api::BASE
};

pub fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list == "messages" {
        prompt.message(Role::of(item));
        prompt.content(item.get("content"), block);
    } else if !item.has("cachePoint") {
        let definition = item.get("toolSpec").or(item.get("systemTool"));
        prompt.offer(Offer { kind: Str::default(), definition, hosted: !item.has("toolSpec") });
    }
}

pub fn block(block: Json<'_>) -> Part<'_> {
    let Some((key, value)) = block.fields().find(|(_, value)| value.exists()) else {
        return Part::Other(block);
    };
    let id = value.get("toolUseId").str();
    match key {
        b"text" => Part::Text(value.str()),
        b"toolUse" if value.word("type") != b"server_tool_use" => {
            Part::Call { id, name: value.get("name").str(), arguments: value.get("input") }
        }
        b"toolResult" => Part::Result {
            id,
            name: Str::default(),
            value: value.get("content"),
            failed: value.word("status") == b"error",
        },
        b"reasoningContent" => Part::Reasoning(value.get("reasoningText").or(value).get("text").str()),
        b"guardContent" if value.has("text") => Part::Text(value.at("text.text").str()),
        b"citationsContent" => Part::Text(value.get("content").first().get("text").str()),
        b"image" => part::media("image", value),
        b"video" => part::media("video", value),
        b"audio" => part::media("audio", value),
        b"document" => part::media("document", value),
        b"cachePoint" => Part::Other(Json::default()),
        _ => Part::Other(block),
    }
}

/// Reads counts that leave the cache out of the input, under the names of Converse, Nova or Invoke's metrics.
pub fn usage(reply: &mut Reply, usage: Json<'_>) {
    let count = |new, old| usage.get(new).or(usage.get(old)).count();
    let (input, output) =
        (count("inputTokens", "inputTokenCount"), count("outputTokens", "outputTokenCount"));
    if input.or(output).is_none() {
        return;
    }
    let meter = &mut reply.meter;
    meter.cache_apart = true;
    meter.update_final(Usage {
        input,
        output,
        cache_read: count("cacheReadInputTokens", "cacheReadInputTokenCount"),
        cache_write: count("cacheWriteInputTokens", "cacheWriteInputTokenCount"),
        reasoning: None,
    });
    let hourly = usage.get("cacheDetails").items().find(|entry| entry.word("ttl") == b"1h");
    meter.unit("cache_write_1h_tokens", hourly.and_then(|entry| entry.get("inputTokens").count()));
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.instructions(request.get("system"), block);
    let additional = request.get("additionalModelRequestFields");
    for settings in [additional, additional.get("inferenceConfig"), request.get("inferenceConfig")] {
        prompt.settings(settings);
    }
    prompt.output_type(request.at("outputConfig.textFormat").word("type"), Json::default());
    openai::requested_tier(prompt, request.at("serviceTier.type"));
    prompt.detail(Detail::BedrockGuardrailId, request.at("guardrailConfig.guardrailIdentifier").str().name());
}

fn answer(reply: &mut Reply, name: &str, event: Json<'_>) {
    // Nova names each event by its one key, not by a header.
    let nested = EVENTS.into_iter().filter(|_| !EVENTS.contains(&name)).find(|name| event.has(name));
    let (name, event) = nested.map_or((name, event), |name| (name, event.get(name)));
    let slot = event.get("contentBlockIndex").count();
    match name {
        "contentBlockStart" => reply.start(slot, block(event.get("start"))),
        "contentBlockDelta" => match block(event.get("delta")) {
            Part::Call { arguments, .. } => reply.arguments(slot, arguments),
            part => reply.push(part),
        },
        _ => {
            reply.content(event.at("output.message.content"), block);
            reply.finish_reason(event.get("stopReason").str());
            reply.tier(event.at("serviceTier.type").str());
            if event.get("performanceConfig").word("latency") == b"optimized" {
                reply.tier(Str::new(LATENCY_OPTIMIZED.as_bytes()));
            }
            usage(reply, event.get("usage"));
            // A prompt router says which model it chose.
            reply.identify(Json::default(), event.at("trace.promptRouter.invokedModelId"));
        }
    }
}
