//! Gemini Interactions, with its steps, and with the turns and outputs of its first revision.

use overhear_json::Json;
use overhear_model::call::{Operation, Usage};

use super::{Api, Route, gemini, openai};
use crate::fault::Fault;
use crate::meter::{CACHED, INPUT, OUTPUT, add};
use crate::part::{self, Part, Parts};
use crate::prompt::{Offer, Prompt, Role};
use crate::reply::Reply;

pub static API: Api = Api {
    owner: "gcp.gemini",
    operation: Operation::GenerateContent,
    route: |path| {
        let owner = path.contains("/locations/").then_some("gcp.vertex_ai");
        Some(Route { owner, ..Route::ending(path, &["/interactions"])? })
    },
    fits: |request| {
        request.has_any(&["model", "agent"]) && request.has_any(&["input", "previous_interaction_id"])
    },
    is_own: |request| {
        let marks = ["previous_interaction_id", "system_instruction", "generation_config"];
        request.has("input")
            && (request.has_any(&marks) || request.get("input").first().word("type") == b"user_input")
    },
    lists: &["input", "tools"],
    item,
    request,
    answers: |_, answer| {
        let kind = answer.word("event_type");
        kind.contains(&b'.')
            || answer.word("object") == b"interaction"
            || answer.has("status") && answer.has_any(&["steps", "outputs"])
            || answer.get("usage").has("total_input_tokens")
    },
    answer,
    ..Api::BASE
};

fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list == "tools" {
        let kind = item.get("type").str();
        let hosted = !matches!(kind.raw(), b"function" | b"computer_use");
        return prompt.offer(Offer { kind, definition: item, hosted });
    }
    match item.word("type") {
        b"" if item.has("role") => prompt.message(Role::of(item)),
        b"user_input" | b"function_result" => prompt.message(Role::User),
        b"system_input" => prompt.message(Role::System),
        b"" | b"text" | b"image" | b"audio" | b"video" | b"document" => prompt.resume(Role::User),
        _ => prompt.resume(Role::Assistant),
    }
    prompt.content(item.get("content").or(item), block);
}

fn block(block: Json<'_>) -> Part<'_> {
    let name = block.get("name").str();
    match block.word("type") {
        b"function_call" => Part::Call { id: block.get("id").str(), name, arguments: block.get("arguments") },
        b"function_result" => Part::Result {
            id: block.get("call_id").str(),
            name,
            value: block.get("result"),
            failed: block.get("is_error").is_true(),
        },
        b"thought" => Part::Reasoning(block.get("summary").first().get("text").str()),
        b"thought_summary" => Part::Reasoning(block.at("content.text").str()),
        _ => part::typed(block),
    }
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.model(request);
    prompt.settings(request);
    prompt.settings(request.get("generation_config"));
    openai::requested_tier(prompt, request.get("service_tier"));
    if !request.get("input").is_array() && request.has("input") {
        item(prompt, "input", request.get("input"));
    }
    prompt.instructions(request.get("system_instruction"), part::typed);
    let format = request.get("response_mime_type").or(request.at("response_format.mime_type"));
    prompt.output_type(format.str().raw(), request.get("response_modalities"));
    prompt.clues.previous_response = request.get("previous_interaction_id").str().id();
    prompt.identity.agent.name = request.get("agent").str().name();
}

fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    let slot = event.get("index").count();
    match event.word("event_type") {
        b"step.start" => {
            let step = event.get("step");
            step.get("content").or(step).each().for_each(|entry| reply.start(slot, block(entry)));
        }
        b"step.delta" | b"content.delta" => match event.get("delta") {
            delta if delta.word("type") == b"arguments_delta" => {
                reply.arguments(slot, delta.get("arguments"))
            }
            delta => reply.start(slot, block(delta)),
        },
        b"step.stop" => usage(reply, event.get("usage")),
        b"" => interaction(reply, event),
        _ => interaction(reply, event.get("interaction").or(event)),
    }
}

fn interaction(reply: &mut Reply, interaction: Json<'_>) {
    reply.identify(interaction.get("id").or(interaction.get("interaction_id")), interaction.get("model"));
    reply.tier(interaction.get("service_tier").str());
    let status = interaction.get("status").str();
    if matches!(status.raw(), b"" | b"in_progress" | b"queued") {
        return;
    }
    // A response may list the steps that led to it.
    let steps = interaction.get("steps").or(interaction.get("outputs"));
    if steps.first().exists() {
        reply.restart();
    }
    for step in steps.items() {
        match step.word("type") {
            b"user_input" | b"function_result" | b"system_input" => reply.restart(),
            _ => reply.read_repeated(|reply| reply.content(step.get("content").or(step), block)),
        }
    }
    if status.raw() == b"failed" {
        reply.fail(Some(Fault::of(interaction.get("errors").first())));
    }
    reply.finish_reason(status);
    usage(reply, interaction.get("usage"));
}

fn usage(reply: &mut Reply, usage: Json<'_>) {
    let count = |key| usage.get(key).count();
    let (input, reasoning) =
        (add(count("total_input_tokens"), count("total_tool_use_tokens")), count("total_thought_tokens"));
    if input.is_none() {
        return;
    }
    let output = add(count("total_output_tokens"), reasoning);
    let meter = &mut reply.meter;
    meter.update(Usage {
        input,
        output,
        cache_read: count("total_cached_tokens"),
        cache_write: None,
        reasoning,
    });
    meter.modalities(
        &INPUT,
        &[usage.get("input_tokens_by_modality"), usage.get("tool_use_tokens_by_modality")],
        "tokens",
    );
    meter.modalities(&CACHED, &[usage.get("cached_tokens_by_modality")], "tokens");
    meter.modalities(&OUTPUT, &[usage.get("output_tokens_by_modality")], "tokens");
    for tool in usage.get("grounding_tool_count").items() {
        match (tool.word("type"), tool.get("count").count().unwrap_or(0)) {
            (b"google_search", queries) => gemini::searches(reply, queries),
            (_, uses) => reply.meter.partial |= uses > 0,
        }
    }
    reply.settle_if_concluded();
}
