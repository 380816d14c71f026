//! Making and editing pictures: OpenAI's API and the hosts that speak it, Imagen, and Bedrock's models.

use overhear_json::Json;
use overhear_model::call::Operation;

use super::{Api, Route, openai};
use crate::meter::Meter;
use crate::prompt::Prompt;
use crate::reply::Reply;

pub static API: Api = Api {
    operation: Operation::ImageGeneration,
    route: |path| {
        openai::route(
            path,
            &["/images/generations", "/images/edits", "/images/variations", "/api/v1/images"],
            false,
        )
    },
    takes_form: true,
    fits: |request| request.has_any(&["prompt", "model"]),
    request,
    ordered: |meter, request| {
        // Others are billed by the picture, and state no usage.
        if !request.get("model").str().decode().contains("gpt-image") {
            pictures(meter, request.get("n"));
        }
    },
    answers: |_, answer| answer.get("data").is_array() || answer.word("type").starts_with(b"image_"),
    answer,
    ..Api::BASE
};

/// Imagen, Titan, Nova Canvas and Stability's models, which are billed by the picture.
pub static HOSTED: Api = Api {
    owner: "gcp.gemini",
    operation: Operation::ImageGeneration,
    route: |path| {
        Route::ending(path, &[":predict", "/invoke"])?;
        let imagen = Route::google(path, &["predict"]).filter(|_| path.contains("/models/imagen"));
        let is_still = || !["nova-reel", "luma."].iter().any(|family| path.contains(family));
        // Bedrock's language models have been taken by then.
        let bedrock = || Route::bedrock(path, "invoke", "invoke").filter(|_| is_still());
        Some(Route { stream: None, ..imagen.or_else(bedrock)? })
    },
    request: |prompt, request| {
        let texts = [request.get("instances").first().get("prompt"), request.at("textToImageParams.text")];
        prompt.input(texts.into_iter().fold(request.get("prompt"), Json::or));
        prompt.inference.parameters.output_type = Some("image");
    },
    answers: |_, _| true,
    answer: |reply, _, answer| {
        if answer.has_any(&["predictions", "images", "artifacts"]) {
            reply.meter.unit(PICTURES, Some(1));
            reply.meter.settle();
            reply.conclude();
        }
    },
    ..Api::BASE
};

const PICTURES: &str = "output_images";

/// Whether an answer to an unseen request is this API's, and not a list of embeddings.
pub fn is_answer(answer: Json<'_>) -> bool {
    answer.get("data").first().has_any(&["b64_json", "url"])
}

fn request(prompt: &mut Prompt, request: Json<'_>) {
    openai::request(prompt, request);
    prompt.input(request.get("prompt"));
    prompt.inference.parameters.output_type = Some("image");
}

fn pictures(meter: &mut Meter, count: Json<'_>) {
    meter.unit(PICTURES, count.count().or(Some(1)));
}

fn answer(reply: &mut Reply, _: &str, answer: Json<'_>) {
    reply.identify(Json::default(), answer.get("model"));
    if answer.word("type").ends_with(b".partial_image") {
        return reply.note_output();
    }
    let usage = answer.get("usage");
    if openai::usage(reply, usage) {
        let meter = &mut reply.meter;
        meter.unit(PICTURES, Some(0));
        if !usage.has("output_tokens_details") {
            meter.unit("output_image_tokens", meter.usage.output);
        }
        // Another model draws vector graphics, and is billed apart.
        meter.partial |= answer.has("svg_usage");
        meter.settle();
    } else if reply.meter.count_of(PICTURES).is_some() {
        reply.meter.settle();
    }
    reply.conclude();
}
