//! OpenAI's transcriptions and translations of audio, and the hosts that speak them.

use overhear_json::Json;
use overhear_model::call::Operation;

use super::{Api, openai};
use crate::form;
use crate::part::{Part, Parts};
use crate::reply::Reply;

pub static API: Api = Api {
    operation: Operation::Transcription,
    route: |path| openai::route(path, &["/audio/transcriptions", "/audio/translations"], false),
    takes_form: true,
    fits: |request| request.has_any(&["model", form::LENGTH_KEY]),
    request: |prompt, request| {
        prompt.model(request);
        prompt.settings(request);
        prompt.input(request.get("prompt"));
    },
    may_answer_raw: true,
    answers: |_, _| true,
    answer,
    ..Api::BASE
};

fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    let kind = event.word("type");
    if kind.ends_with(b".delta") {
        return reply.push(Part::Text(event.any(&["delta", "text"]).str()));
    }
    if !(kind.is_empty() || kind.ends_with(b".done") || kind.ends_with(b".completed")) {
        return;
    }
    reply.identify(Json::default(), event.get("model"));
    reply.restart();
    reply.read_repeated(|reply| reply.push(Part::Text(event.any(&["text", "transcript"]).str())));
    let usage = event.get("usage");
    // Mistral states both, and bills the seconds.
    let seconds =
        usage.any(&["seconds", "prompt_audio_seconds"]).f64().filter(|seconds| (0.0..1e9).contains(seconds));
    reply.meter.unit("input_audio_seconds", seconds.map(|seconds| seconds.ceil() as u64));
    if openai::usage(reply, usage) || seconds.is_some() {
        reply.meter.settle();
    }
    reply.conclude();
}
