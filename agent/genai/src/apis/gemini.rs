//! Gemini's `generateContent`: on the Gemini API, on Vertex, and inside Code Assist's wrapper.

use foldhash::HashSet;
use overhear_json::{Json, Str};
use overhear_model::call::{Operation, Usage};

use super::{Api, Route, openai};
use crate::meter::{CACHED, INPUT, OUTPUT, add};
use crate::part::{self, Part, Parts};
use crate::prompt::{Offer, Prompt, Role};
use crate::reply::Reply;

/// Vertex's client libraries ask for enums as numbers.
const FINISH_REASONS: [&str; 11] = [
    "",
    "STOP",
    "MAX_TOKENS",
    "SAFETY",
    "RECITATION",
    "OTHER",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "MALFORMED_FUNCTION_CALL",
    "MODEL_ARMOR",
];

pub static API: Api = Api {
    owner: "gcp.gemini",
    operation: Operation::GenerateContent,
    route: |path| Route::google(path, &["generateContent", "streamGenerateContent"]),
    is_own: |request| {
        request.get("request").or(request).get("contents").each().any(|content| content.has("parts"))
    },
    lists: &["contents", "tools", "request.contents", "request.tools"],
    item,
    request,
    // The model gives few ids, and clients make up their own.
    trust_ids: false,
    answers: |_, answer| {
        let answer = answer.get("response").or(answer);
        answer.has_any(&["candidates", "promptFeedback"])
            || answer.get("usageMetadata").has("candidatesTokenCount")
    },
    answer,
    ..Api::BASE
};

pub fn block(block: Json<'_>) -> Part<'_> {
    for (key, value) in block.fields().filter(|(_, value)| value.exists()) {
        let (id, name) = (value.get("id").str(), value.get("name").str());
        return match key {
            b"text" if block.get("thought").is_true() => Part::Reasoning(value.str()),
            b"text" => Part::Text(value.str()),
            b"functionCall" | b"function_call" => Part::Call { id, name, arguments: value.get("args") },
            b"functionResponse" | b"function_response" => {
                let value = value.get("response");
                let error = value.get("error");
                Part::Result { id, name, value, failed: error.is_object() || !error.str().is_empty() }
            }
            b"inlineData" | b"inline_data" | b"fileData" | b"file_data" => part::media("document", value),
            _ => continue,
        };
    }
    Part::Other(block)
}

fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list.ends_with("contents") {
        // Chat sessions store each chunk of a streamed answer as a message of its own.
        match Role::of(item) {
            Role::Assistant => prompt.resume(Role::Assistant),
            role => prompt.message(role),
        }
        return prompt.content(item.get("parts"), block);
    }
    for (key, value) in item.fields().filter(|(_, value)| value.exists()) {
        if matches!(key, b"functionDeclarations" | b"function_declarations") {
            value.each().for_each(|definition| prompt.offer(Offer { definition, ..Offer::default() }));
        } else {
            let hosted = !matches!(key, b"computerUse" | b"computer_use");
            prompt.offer(Offer { kind: Str::new(key), definition: item, hosted });
        }
    }
}

fn request(prompt: &mut Prompt, outer: Json<'_>) {
    if prompt.inference.request_model.is_none() {
        prompt.model(outer);
    }
    let request = outer.get("request").or(outer);
    // A list of one may be given as its element.
    for list in ["contents", "tools"].into_iter().filter(|list| request.get(list).is_object()) {
        item(prompt, list, request.get(list));
    }
    let instruction = request.either_case("systemInstruction");
    prompt.instructions(instruction.get("parts").or(instruction), block);
    openai::requested_tier(prompt, request.either_case("serviceTier"));
    let config = request.either_case("generationConfig");
    prompt.settings(config);
    prompt.output_type(
        config.either_case("responseMimeType").str().raw(),
        config.either_case("responseModalities"),
    );
    prompt.identity.session = prompt.identity.session.take().or(request.either_case("sessionId").str().id());
}

fn answer(reply: &mut Reply, _: &str, outer: Json<'_>) {
    let answer = outer.get("response").or(outer);
    reply.identify(answer.get("responseId"), answer.get("modelVersion"));
    for candidate in answer.get("candidates").items() {
        reply.choose(candidate.get("index").count().unwrap_or(0));
        for entry in candidate.get("content").get("parts").items() {
            let part = block(entry);
            if matches!(part, Part::Call { .. }) || entry.has("executableCode") {
                reply.note_output();
            }
            if matches!(part, Part::Call { name, .. } if name.is_empty()) {
                continue;
            }
            reply.push(part);
            // Vertex can stream arguments as a list of paths and values.
            let function = entry.get("functionCall");
            if (function.get("willContinue").is_true() || function.has("partialArgs"))
                && let Some(call) = reply.calls().last_mut()
            {
                call.opaque = true;
            }
        }
        grounding(reply, candidate.get("groundingMetadata"));
        let reason = candidate.get("finishReason");
        let named = reason.count().and_then(|number| FINISH_REASONS.get(number as usize));
        if reason.str().raw() != b"FINISH_REASON_UNSPECIFIED" {
            reply.finish_reason(named.map_or(reason.label(), |name| Str::new(name.as_bytes())));
        }
    }
    if answer.get("promptFeedback").has("blockReason") {
        reply.conclude();
    }
    usage(reply, answer.get("usageMetadata"));
}

/// Counts what is billed for searching with Google. Gemini 2 bills a prompt once, however many queries it takes.
pub fn searches(reply: &mut Reply, queries: u64) {
    let is_per_prompt = |model: &String| ["gemini-1", "gemini-2"].iter().any(|family| model.contains(family));
    let billed = if reply.model.as_ref().is_some_and(is_per_prompt) { queries.min(1) } else { queries };
    reply.meter.unit("web_searches", Some(billed).max(reply.meter.count_of("web_searches")));
}

fn grounding(reply: &mut Reply, grounding: Json<'_>) {
    if !grounding.is_object() {
        return;
    }
    let queries =
        ["webSearchQueries", "imageSearchQueries"].into_iter().flat_map(|key| grounding.get(key).items());
    let distinct: HashSet<_> =
        queries.map(|query| query.str().raw()).filter(|query| !query.is_empty()).collect();
    searches(reply, distinct.len() as u64);
    // Maps and Vertex AI Search have fees of their own.
    reply.meter.partial |= grounding.get("retrievalQueries").first().exists()
        || grounding.get("groundingChunks").items().any(|chunk| chunk.has("maps"));
}

fn usage(reply: &mut Reply, usage: Json<'_>) {
    let traffic = usage.get("trafficType").label();
    reply.tier(match traffic.raw() {
        b"" | b"0" | b"TRAFFIC_TYPE_UNSPECIFIED" => usage.get("serviceTier").str(),
        b"1" | b"ON_DEMAND" => Str::new(b"standard"),
        b"2" | b"PROVISIONED_THROUGHPUT" => Str::new(b"provisioned"),
        b"3" | b"ON_DEMAND_PRIORITY" => Str::new(b"priority"),
        b"4" | b"ON_DEMAND_FLEX" => Str::new(b"flex"),
        _ => traffic,
    });
    let count = |key| usage.get(key).count();
    let input = add(count("promptTokenCount"), count("toolUsePromptTokenCount"));
    let (answer, reasoning) = (count("candidatesTokenCount"), count("thoughtsTokenCount"));
    if input.is_none() && answer.is_none() {
        return;
    }
    // The first thinking models, and some gateways, count thoughts within the answer, as their totals show.
    let within = answer >= reasoning && count("totalTokenCount") == add(input, answer);
    // Protocol buffers leave out a count of zero.
    let output = add(answer, reasoning.filter(|_| !within)).or(reply.is_concluded().then_some(0));
    let meter = &mut reply.meter;
    meter.update(Usage {
        input,
        output,
        cache_read: count("cachedContentTokenCount"),
        cache_write: None,
        reasoning,
    });
    let inputs = [usage.get("promptTokensDetails"), usage.get("toolUsePromptTokensDetails")];
    meter.modalities(&INPUT, &inputs, "tokenCount");
    meter.modalities(&CACHED, &[usage.get("cacheTokensDetails")], "tokenCount");
    meter.modalities(&OUTPUT, &[usage.get("candidatesTokensDetails")], "tokenCount");
    reply.settle_if_concluded();
}
