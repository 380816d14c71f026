//! OpenAI Chat Completions, and the many hosts that speak it.

use overhear_json::{Json, Str};
use overhear_model::call::Detail;

use super::{Api, llama_cpp, openai};
use crate::fault::Fault;
use crate::part::{self, Attachment, Part, Parts, Source};
use crate::prompt::{Offer, Prompt, Role};
use crate::reply::{Draft, Reply};

pub static API: Api = Api {
    route: |path| openai::route(path, &["/chat/completions", "/agents/completions"], true),
    is_own: |request| request.get("messages").first().has("role"),
    lists: &["messages", "tools", "functions"],
    item,
    request,
    answers: |_, answer| {
        let choices = answer.get("choices");
        choices.is_array() && !choices.first().has("text")
            || choices.first().has_any(&["message", "delta"])
            || answer.get("usage").has("completion_tokens")
                && !answer.has_any(&["choices", "data", "results"])
    },
    answer,
    ..Api::BASE
};

/// Ollama and Cohere have the same messages and tools.
pub fn item(prompt: &mut Prompt, list: &str, item: Json<'_>) {
    if list != "messages" {
        let kind = item.get("type").str();
        let definition = item.get("function").or(item.get("custom")).or(item);
        let hosted = !matches!(kind.raw(), b"" | b"function" | b"custom");
        return prompt.offer(Offer { kind, definition, hosted });
    }
    prompt.message(Role::of(item));
    if matches!(item.word("role"), b"tool" | b"function") {
        let (id, name) = (item.get("tool_call_id").str(), item.get("name").or(item.get("tool_name")).str());
        // Some frameworks add these to the API.
        let failed = item.get("is_error").is_true() || item.word("status") == b"error";
        return prompt.push(Part::Result { id, name, value: item.get("content"), failed });
    }
    prompt.author(item.get("name").str());
    message(prompt, item);
    calls(prompt, item);
}

/// Reads all of a message, or of a piece of one, but its tool calls.
pub fn message(to: &mut impl Parts, message: Json<'_>) {
    let mut reasoned = false;
    for (key, value) in message.fields() {
        match key {
            b"content" | b"refusal" => to.content(value, part::typed),
            // vLLM sends the same text under two of these.
            b"reasoning_content" | b"reasoning" | b"thinking" | b"tool_plan" if !reasoned => {
                reasoned = !value.str().is_empty();
                to.push(Part::Reasoning(value.str()));
            }
            b"audio" if value.is_object() => {
                to.push(Part::Text(value.get("transcript").str()));
                if value.has("data") {
                    to.push(part::media("audio", value));
                }
            }
            b"images" => value.items().for_each(|entry| to.push(image(entry))),
            _ => {}
        }
    }
}

/// Reads the tool calls of a whole message.
pub fn calls(to: &mut impl Parts, message: Json<'_>) {
    for entry in message.get("tool_calls").each().chain(message.get("function_call").each()) {
        let (id, name, arguments) = call(entry);
        if !name.is_empty() {
            to.push(Part::Call { id, name, arguments });
        }
    }
}

/// Completions has the same frame around its choices.
pub fn answer(reply: &mut Reply, _: &str, answer: Json<'_>) {
    let [mut usage, mut timings] = [Json::default(); 2];
    for (key, value) in answer.fields() {
        match key {
            b"id" => reply.identify(value, Json::default()),
            b"model" => reply.identify(Json::default(), value),
            b"system_fingerprint" if reply.fingerprint.is_none() => {
                reply.fingerprint = value.str().name();
                reply.meter.local |= reply.fingerprint.as_deref().is_some_and(is_local_fingerprint);
            }
            // Only vLLM has these, even as null.
            b"prompt_logprobs" | b"kv_transfer_params" | b"prompt_token_ids" => reply.meter.local = true,
            // LM Studio's.
            b"stats" if value.is_object() => reply.meter.local = true,
            b"service_tier" => reply.tier(value.str()),
            b"usage" => usage = value.or(usage),
            b"timings" => timings = value,
            b"x_groq" => {
                usage = usage.or(value.get("usage"));
                reply.fail(Fault::stated(value.get("error")));
            }
            b"choices" => {
                for (position, entry) in value.items().enumerate() {
                    usage = usage.or(choice(reply, position, entry));
                }
            }
            _ => {}
        }
    }
    if usage.is_object() && openai::usage(reply, usage) {
        // Some hosts send running counts in every chunk.
        if reply.fault.is_some() || answer.get("choices").items().next().is_none() {
            reply.meter.settle();
        } else {
            reply.settle_if_concluded();
        }
    } else if reply.is_concluded() && !reply.meter.is_final() {
        llama_cpp::timings(reply, timings);
    }
}

/// Ollama lists bare base64, and OpenRouter lists blocks.
pub fn image(entry: Json<'_>) -> Part<'_> {
    let (source, value) = (Source::Base64, entry.str());
    let bare = Part::Media(Attachment { modality: "image", mime_type: Str::default(), source, value });
    if entry.is_string() { bare } else { part::typed(entry) }
}

/// Whether it is Ollama's, vLLM's, or llama.cpp's build number and commit, as in `b6500-1a2b3c4`.
fn is_local_fingerprint(fingerprint: &str) -> bool {
    let build = fingerprint.strip_prefix('b').and_then(|rest| rest.split_once('-'));
    fingerprint == "fp_ollama"
        || fingerprint.starts_with("vllm")
        || build.is_some_and(|(number, commit)| number.parse::<u32>().is_ok() && !commit.contains('-'))
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    openai::request(prompt, request);
    prompt.detail(Detail::OpenAiApiType, Some("chat_completions".to_owned()));
    prompt.output_type(request.get("response_format").word("type"), request.get("modalities"));
}

/// Gives the usage that Moonshot puts here.
fn choice<'a>(reply: &mut Reply, position: usize, choice: Json<'a>) -> Json<'a> {
    reply.choose(choice.get("index").count().unwrap_or(position as u64));
    let [mut whole, mut delta, mut text, mut usage] = [Json::default(); 4];
    for (key, value) in choice.fields() {
        match key {
            b"message" => whole = value,
            b"delta" => delta = value,
            b"text" => text = value,
            b"usage" => usage = value,
            // SGLang's.
            b"matched_stop" => reply.meter.local = true,
            b"finish_reason" => reply.finish_reason(value.str()),
            b"error" => reply.fail(Fault::stated(value)),
            _ => {}
        }
    }
    // Together and Perplexity send more than one of these at once.
    if delta.is_object() && !(whole.is_object() && reply.is_blank() && delta.get("content").str().is_empty())
    {
        message(reply, delta);
        let pieces = delta.get("tool_calls").each().chain(delta.get("function_call").each());
        pieces.for_each(|piece| call_piece(reply, piece));
    } else if whole.is_object() {
        message(reply, whole);
        calls(reply, whole);
    } else {
        reply.push(Part::Text(text.str()));
    }
    usage
}

/// A piece goes on with an earlier call unless it plainly starts another. Some hosts give no index,
/// give every call index 0, give no id, or repeat the id and name in every piece.
fn call_piece(reply: &mut Reply, piece: Json<'_>) {
    let (id, name, arguments) = call(piece);
    let (slot, known_id) = (piece.get("index").count(), id.id());
    let calls = reply.calls();
    let by_id = calls.iter().rposition(|call| known_id.is_some() && call.id == known_id && call.slot == slot);
    let earlier = by_id.or(calls.iter().rposition(|call| slot.is_none() || call.slot == slot));
    let starts_another = |call: &Draft| {
        let follows_whole =
            || arguments.is_object() || arguments.str().raw().starts_with(b"{") && call.is_whole();
        match (&call.id, &known_id) {
            _ if name.is_empty() || call.name.is_none() => false,
            (Some(old), Some(new)) => old != new,
            _ => call.name != name.name() || follows_whole(),
        }
    };
    match earlier.and_then(|at| Some((at, calls.get_mut(at).filter(|call| !starts_another(call))?))) {
        Some((at, call)) => {
            call.id = call.id.take().or(known_id);
            call.name = call.name.take().or(name.name());
            reply.extend_call(at, arguments);
            reply.note_output();
        }
        None if name.is_empty() && id.is_empty() && arguments.str().is_empty() => {}
        None => reply.start(slot, Part::Call { id, name, arguments }),
    }
}

fn call(entry: Json<'_>) -> (Str<'_>, Str<'_>, Json<'_>) {
    let inner = entry.get("function").or(entry.get("custom")).or(entry);
    let arguments = inner.get("arguments").or(inner.get("input")).or(inner.get("parameters"));
    (entry.get("id").str(), inner.get("name").str(), arguments)
}
