//! Gemini Live, and the transcription within a Realtime session.

use crate::rig::*;
use crate::{calls, line, observe, said};

fn socket(url: &str, steps: impl IntoIterator<Item = Step>) -> Script {
    let opened = open("GET", url).header("Upgrade", "websocket").then([Step::Response(101, Vec::new())]);
    opened.then(steps).then([Step::Finish(Ending::Cancelled)])
}

fn spoke(text: &str) -> Step {
    server(json!({"serverContent": {"outputTranscription": {"text": text}}}))
}

fn ended(usage: Value) -> Step {
    server(json!({"serverContent": {"turnComplete": true}, "usageMetadata": usage}))
}

fn live(steps: impl IntoIterator<Item = Step>) -> Script {
    let url = "h/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent";
    socket(
        url,
        [client(json!({"setup": {"model": "models/g"}})), server(json!({"setupComplete": {}}))]
            .into_iter()
            .chain(steps),
    )
}

pub fn conversation() -> Script {
    live([
        client(
            json!({"client_content": {"turns": [{"role": "user", "parts": [{"text": "Hi"}]}], "turnComplete": true}}),
        ),
        server(json!({"toolCall": {"functionCalls": [{"id": "c1", "name": "weather"}]}})),
        client(json!({"tool_response": {"functionResponses": [{"id": "c1"}]}})),
        spoke("Sunny."),
        ended(
            json!({"promptTokenCount": 100, "responseTokenCount": 20, "thoughtsTokenCount": 5, "totalTokenCount": 120}),
        ),
        client(json!({"realtime_input": {"audio": {"data": "AA=="}}})),
        spoke("Bye."),
        ended(json!({})),
        server(json!({"usageMetadata": {"promptTokenCount": 130, "candidatesTokenCount": 9}})),
    ])
}

#[test]
fn each_turn_of_gemini_live_is_a_call() {
    let calls = calls(&[conversation()]);
    assert_eq!(
        calls.iter().map(line).collect::<Vec<_>>(),
        ["generate_content g 100/25", "generate_content g 130/9"]
    );
    assert_eq!((&*said(&calls[0]), calls[0].clues.history.len()), ("Sunny.", 1));
}

#[test]
fn a_turn_without_usage_says_so() {
    let seen = observe(&[live([spoke("One"), ended(json!({})), spoke("Two")])]);
    assert_eq!(seen, ["generate_content g -/- missing", "generate_content g -/- missing cancelled"]);
}

#[test]
fn what_realtime_transcribes_is_a_call_of_its_own() {
    let session = json!({"model": "r", "audio": {"input": {"transcription": {"model": "t"}}}});
    let usage = json!({"type": "tokens", "input_tokens": 17, "output_tokens": 9});
    let script = socket(
        "api.openai.com/v1/realtime",
        [
            server(json!({"type": "session.updated", "session": session})),
            server(
                json!({"type": "conversation.item.input_audio_transcription.completed", "event_id": "e1", "transcript": "Hi", "usage": usage}),
            ),
        ],
    );
    assert_eq!(observe(&[script.clone().served(), script]), ["transcription t 17/9"]);
}
