//! Pictures, speech, transcription, moderation, decisions and caches.

use crate::rig::*;
use crate::{observe, said};

/// A form with these fields, and then a file that looks like one more.
pub fn form(path: &str, fields: &[(&str, &str)]) -> Script {
    let field = |(name, value): &(&str, &str)| {
        format!("--b0\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    let file = "--b0\r\ncontent-disposition: form-data; name=\"model\"; filename=\"a.wav\"\r\n\r\n";
    let body = format!(
        "{}{file}{}\r\n--b0--\r\n",
        fields.iter().map(field).collect::<String>(),
        "\r\n--b".repeat(2000)
    );
    post_text(&format!("api.openai.com/v1/{path}"), body)
        .header("Content-Type", "multipart/form-data; boundary=b0")
}

fn openai(path: &str, body: Value) -> Script {
    post(&format!("api.openai.com/v1/{path}"), body)
}

pub fn all() -> Vec<(Script, &'static str)> {
    let usage = json!({"input_tokens": 50, "output_tokens": 272, "total_tokens": 322});
    let picture = json!({"created": 1, "data": [{"b64_json": "AA=="}], "usage": usage});
    let draw = |model| openai("images/generations", json!({"model": model, "prompt": "A cat"}));
    let speak =
        |model| openai("audio/speech", json!({"model": model, "input": "Grüß dich", "voice": "alloy"}));
    let hear = |model| form("audio/transcriptions", &[("model", model)]);
    let cache =
        json!({"name": "cachedContents/c1", "model": "models/g", "usageMetadata": {"totalTokenCount": 4096}});
    vec![
        (draw("gpt-image-1").answer(picture.clone()), "image_generation gpt-image-1 50/272"),
        (draw("gpt-image-1").answer(json!({"data": []})), "image_generation gpt-image-1 -/- missing"),
        (
            draw("dall-e-3").answer(json!({"data": [{"url": "https://h/a.png"}]})),
            "image_generation dall-e-3 -/-",
        ),
        (
            draw("dall-e-3").respond(400, &[], r#"{"error": {"code": "blocked"}}"#),
            "image_generation dall-e-3 -/- blocked",
        ),
        (
            draw("gpt-image-1").stream([
                json!({"type": "image_generation.partial_image"}),
                json!({"type": "image_generation.completed", "usage": usage}),
            ]),
            "image_generation gpt-image-1 50/272",
        ),
        (
            form("images/edits", &[("prompt", "A hat"), ("model", "gpt-image-1")]).answer(picture),
            "image_generation gpt-image-1 50/272",
        ),
        (
            post("h/v1beta/models/imagen-4.0:predict", json!({"instances": [{"prompt": "A cat"}]}))
                .answer(json!({"predictions": [{}]})),
            "image_generation imagen-4.0 -/-",
        ),
        (
            post("h/model/amazon.nova-canvas-v1:0/invoke", json!({})).answer(json!({"images": ["AA=="]})),
            "image_generation amazon.nova-canvas-v1:0 -/-",
        ),
        (speak("tts-1").respond(200, &[], "ID3\x04\0"), "speech tts-1 -/-"),
        (speak("gpt-4o-mini-tts").respond(200, &[], "ID3\x04\0"), "speech gpt-4o-mini-tts -/- missing"),
        (
            speak("gpt-4o-mini-tts").stream([
                json!({"type": "speech.audio.delta"}),
                json!({"type": "speech.audio.done", "usage": usage}),
            ]),
            "speech gpt-4o-mini-tts 50/272",
        ),
        (
            hear("whisper-1").answer(json!({"text": "Hi", "usage": {"type": "duration", "seconds": 60}})),
            "transcription whisper-1 -/-",
        ),
        (hear("whisper-1").respond(200, &[], "[Music] Hi\n"), "transcription whisper-1 -/- missing"),
        (
            hear("gpt-4o-transcribe").answer(json!({"text": "Hi", "usage": usage})),
            "transcription gpt-4o-transcribe 50/272",
        ),
        (
            openai("moderations", json!({"input": ["Hi"]}))
                .answer(json!({"model": "omni-moderation-latest", "results": [{"categories": {}}]})),
            "moderation omni-moderation-latest -/-",
        ),
        (
            openai("decisions", json!({"model": "m", "input": "Hi", "questions": []}))
                .answer(json!({"answers": [], "usage": usage})),
            "decision m 50/272",
        ),
        (
            post("h/v1beta/cachedContents", json!({"model": "models/g", "contents": []})).answer(cache),
            "create_cache g 4096/-",
        ),
    ]
}

#[test]
fn each_gives_one_whole_call() {
    for (script, line) in all() {
        assert_eq!(observe(std::slice::from_ref(&script)), [line]);
        assert_eq!(script.call().incomplete, None, "{line}");
    }
}

#[test]
fn a_forms_settings_and_a_streamed_transcript_are_read() {
    let events = [
        json!({"type": "transcript.text.delta", "delta": "Hi"}),
        json!({"type": "transcript.text.done", "text": "Hi there"}),
    ];
    let fields = [("stream", "true"), ("temperature", "0.5"), ("model", "m")];
    let call = form("audio/transcriptions", &fields).stream(events).call();
    let Parameters { stream, temperature, .. } = model(&call).parameters;
    assert_eq!((stream, temperature, &*said(&call)), (Some(true), Some(0.5), "Hi there"));
}

#[test]
fn other_services_with_such_paths_give_nothing() {
    let scripts = [
        post("forum/moderations", json!({"post": 7})).answer(json!({"results": []})),
        post("court/decisions", json!({"model": "appeal"})).answer(json!({"answers": []})),
        post("crm/v1/agents", json!({"model": "T", "name": "Ann"})).answer(json!({"id": 4})),
        post("graph/threads/t1/runs", json!({"assistant_id": "agent"}))
            .answer(json!({"run_id": "r", "status": "pending"})),
    ];
    assert_eq!(observe(&scripts), [""; 0]);
}
