//! Responses and Realtime over WebSocket.

use crate::rig::*;

fn socket(path: &str, steps: impl IntoIterator<Item = Step>) -> Vec<Call> {
    let script = open("GET", path).header("Upgrade", "websocket").then([Step::Response(101, Vec::new())]);
    Rig::new(config()).calls(&script.then(steps).then([Step::Finish(Ending::Cancelled)]))
}

fn create(model: &str, lane: Option<&str>) -> Step {
    client(
        json!({"type": "response.create", "model": model, "stream_id": lane, "input": "Hi", "previous_response_id": "r0"}),
    )
}

fn created(id: &str, lane: Option<&str>) -> Step {
    server(json!({"type": "response.created", "stream_id": lane, "response": {"id": id}}))
}

fn completed(id: &str, lane: Option<&str>, output: u64) -> Step {
    let response =
        json!({"id": id, "status": "completed", "usage": {"input_tokens": 9, "output_tokens": output}});
    server(json!({"type": "response.completed", "stream_id": lane, "response": response}))
}

/// Each call as its model, response, output tokens, and error or mark.
fn summary(calls: &[Call]) -> Vec<String> {
    let line = |call: &Call| {
        let Inference { request_model, response_id, usage, .. } = model(call).clone();
        let output = usage.output.map(|count| count.to_string());
        let mark = call.error.clone().or(call.incomplete.map(|cause| cause.as_str().to_owned()));
        [request_model, response_id, output, mark].map(|field| field.unwrap_or("-".to_owned())).join(" ")
    };
    calls.iter().map(line).collect()
}

#[test]
fn each_response_is_a_call_and_a_prewarm_is_none() {
    let prewarm = client(json!({"type": "response.create", "model": "warm", "generate": false}));
    let error =
        server(json!({"type": "error", "status": 400, "error": {"code": "previous_response_not_found"}}));
    let calls = socket(
        RESPONSES,
        [
            prewarm,
            create("a", None),
            created("r0", None),
            completed("r0", None, 0),
            created("r1", None),
            completed("r1", None, 4),
            create("b", None),
            error,
            create("c", None),
        ],
    );
    assert_eq!(summary(&calls), ["a r1 4 -", "b - - previous_response_not_found", "c - - cancelled"]);
    assert_eq!((calls[0].clues.previous_response.as_deref(), calls[0].clues.history.len()), (Some("r0"), 1));
}

#[test]
fn lanes_interleave() {
    let (x, y) = (Some("x"), Some("y"));
    let steps = [
        create("a", x),
        create("b", y),
        created("r2", y),
        created("r1", x),
        completed("r2", y, 2),
        completed("r1", x, 1),
    ];
    assert_eq!(summary(&socket(RESPONSES, steps)), ["b r2 2 -", "a r1 1 -"]);
}

#[test]
fn a_gap_never_gives_one_request_anothers_response() {
    let next = [create("b", None), created("r2", None), completed("r2", None, 2)];
    let cases = [
        (vec![create("a", None), Step::Lost(Part::Response)], "a - - bytes_lost"),
        (vec![create("a", None), created("r1", None), Step::Lost(Part::Response)], "a r1 - bytes_lost"),
        (
            vec![
                create("a", None),
                created("r1", None),
                Step::Lost(Part::Response),
                completed("r1", None, 1),
            ],
            "a r1 1 bytes_lost",
        ),
        (vec![Step::Lost(Part::Request), created("r1", None), completed("r1", None, 1)], "- r1 1 bytes_lost"),
    ];
    for (first, expected) in cases {
        assert_eq!(
            summary(&socket(RESPONSES, first.into_iter().chain(next.clone()))),
            [expected, "b r2 2 -"]
        );
    }
}

#[test]
fn realtime_has_a_call_for_each_response() {
    let session = json!({"model": "gpt-realtime", "output_modalities": ["audio"], "tools": [{"type": "function", "name": "f"}]});
    let counts = json!({
        "input_tokens": 1000, "output_tokens": 100,
        "input_token_details": {"text_tokens": 400, "audio_tokens": 600, "cached_tokens": 0},
        "output_token_details": {"text_tokens": 20, "audio_tokens": 80},
    });
    let done = |id, output| {
        server(json!({"type": "response.done", "response": {
            "id": id, "status": "completed", "conversation_id": "conv", "output": output, "usage": counts,
        }}))
    };
    let calls = socket(
        "api.openai.com/v1/realtime",
        [
            server(json!({"type": "session.created", "session": session})),
            client(json!({"type": "input_audio_buffer.append", "audio": "AAAA"})),
            created("r1", None),
            server(json!({"type": "error", "error": {"code": "invalid_value", "event_id": "other"}})),
            done("r1", json!([{"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"}])),
            client(
                json!({"type": "conversation.item.create", "item": {"type": "function_call_output", "call_id": "c1", "output": "ok"}}),
            ),
            client(json!({"type": "response.create"})),
            created("r2", None),
            server(json!({"type": "response.output_audio.delta", "response_id": "r2", "delta": "AAAA"})),
            done("r2", json!([])),
        ],
    );
    assert_eq!(summary(&calls), ["gpt-realtime r1 100 -", "gpt-realtime r2 100 -"]);
    let (first, second) = (model(&calls[0]), model(&calls[1]));
    assert_eq!((&*first.tool_calls[0].name, first.conversation_id.as_deref()), ("f", Some("conv")));
    assert_eq!(
        (calls[1].clues.results[0].call_id.as_deref(), calls[1].clues.previous_response.as_deref()),
        (Some("c1"), Some("r1"))
    );
    assert_eq!(
        (second.time_to_first_chunk.unwrap().as_millis(), second.parameters.output_type),
        (2, Some("speech"))
    );
    // Text costs $4 and $16 a million, and audio $32 and $64.
    assert!((second.cost.as_ref().unwrap().usd - 0.02624).abs() < 1e-9);
}

#[test]
fn a_socket_joined_midway_is_known_by_its_messages() {
    let tail = server(json!({"type": "response.output_text.delta", "delta": "late"}));
    let steps =
        [tail, completed("r1", None, 1), create("b", None), created("r2", None), completed("r2", None, 2)];
    assert_eq!(summary(&socket("", steps)), ["- r1 1 bytes_lost", "b r2 2 -"]);

    let other = open("GET", "").header("Upgrade", "websocket").then([server(json!({"type": "tick"}))]);
    assert_eq!(Rig::new(config()).play(&other).1, Some(1));
}

#[test]
fn the_end_of_an_unknown_response_keeps_its_usage_to_itself() {
    let gap = [create("a", None), created("r1", None), Step::Lost(Part::Response), create("c", None)];
    let steps =
        gap.into_iter().chain([completed("r2", None, 2), created("r3", None), completed("r3", None, 3)]);
    assert_eq!(summary(&socket(RESPONSES, steps)), ["a r1 - bytes_lost", "- r2 2 bytes_lost", "c r3 3 -"]);
}

#[test]
fn a_response_that_overtakes_its_request_still_gets_it() {
    let mut rig = Rig::new(config());
    let script =
        open("GET", RESPONSES).header("Upgrade", "websocket").then([Step::Response(101, Vec::new())]);
    let (id, _) = rig.play(&script);
    let write_began = rig.now;
    for step in [server(json!({"type": "keepalive"})), created("r1", None), completed("r1", None, 4)] {
        rig.step(id, &step);
    }
    let now = std::mem::replace(&mut rig.now, write_began);
    rig.step(id, &create("a", None));
    rig.now = now;
    for step in
        [create("b", None), created("r2", None), completed("r2", None, 5), Step::Finish(Ending::Cancelled)]
    {
        rig.step(id, &step);
    }
    assert_eq!(summary(&rig.finished()), ["a r1 4 -", "b r2 5 -"]);
}

#[test]
fn a_refusal_ends_the_calls_that_have_begun() {
    let calls = socket(RESPONSES, [create("a", None), Step::Response(429, Vec::new())]);
    assert_eq!(summary(&calls), ["a - - connection_closed"]);
}
