//! OpenAI's text to speech, and the hosts that speak it.

use overhear_json::Json;
use overhear_model::call::Operation;

use super::{Api, openai};
use crate::meter::Meter;
use crate::part;
use crate::reply::Reply;

pub static API: Api = Api {
    operation: Operation::Speech,
    route: |path| openai::route(path, &["/audio/speech"], false),
    fits: |request| request.has("model") && request.has("input"),
    request: |prompt, request| {
        prompt.model(request);
        prompt.instructions(request.get("instructions"), part::typed);
        prompt.input(request.get("input"));
        prompt.inference.parameters.output_type = Some("speech");
    },
    ordered,
    may_answer_raw: true,
    headers: |reply, _| {
        if !reply.meter.units.is_empty() {
            reply.meter.settle();
        }
    },
    answers: |_, _| true,
    answer,
    ..Api::BASE
};

/// Language models that speak are billed by tokens, which only their streams of events state.
fn ordered(meter: &mut Meter, request: Json<'_>) {
    let model = request.get("model").str().decode();
    if !["gpt-", "gemini"].iter().any(|family| model.contains(family)) {
        meter.unit("input_characters", Some(request.get("input").str().decode().chars().count() as u64));
    }
}

fn answer(reply: &mut Reply, _: &str, event: Json<'_>) {
    match event.word("type") {
        b"speech.audio.delta" => reply.note_output(),
        b"speech.audio.done" => {
            if openai::usage(reply, event.get("usage")) {
                reply.meter.unit("input_characters", Some(0));
                reply.meter.settle();
            }
            reply.conclude();
        }
        _ => {}
    }
}
