//! Inputs that other tracers are known to get wrong.

use crate::rig::*;
use crate::samples;

fn text(content: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {"content": content}}]})
}

fn counts() -> Value {
    json!({"prompt_tokens": 9, "completion_tokens": 4})
}

fn anthropic_start() -> Value {
    let usage = json!({"input_tokens": 5, "output_tokens": 1, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 10});
    json!({"type": "message_start", "message": {"id": "m1", "usage": usage}})
}

#[test]
fn streamed_usage_is_cumulative() {
    let mut counts = anthropic_start()["message"]["usage"].clone();
    counts["output_tokens"] = json!(15);
    let delta = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": counts});
    let inference = post(MESSAGES, ask("m")).stream([anthropic_start(), delta]).inference();
    assert_eq!(inference.usage, Usage { cache_read: Some(100), cache_write: Some(10), ..usage(115, 15) });
}

#[test]
fn gemini_thoughts_are_output_streamed_or_not() {
    let counts = json!({"promptTokenCount": 20, "candidatesTokenCount": 198, "thoughtsTokenCount": 405, "totalTokenCount": 623});
    let last = json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": counts});
    let first =
        json!({"candidates": [{}], "usageMetadata": {"promptTokenCount": 20, "thoughtsTokenCount": 405}});
    for script in
        [post(GEMINI, json!({})).answer(last.clone()), post(GEMINI, json!({})).stream([first, last])]
    {
        assert_eq!(script.inference().usage, Usage { reasoning: Some(405), ..usage(20, 603) });
    }
}

#[test]
fn azures_empty_first_chunk_names_nothing() {
    let events = [
        json!({"id": "", "model": "", "choices": []}),
        json!({"id": "c1", "model": "gpt-4o", "choices": []}),
    ];
    let inference = post("x.openai.azure.com/openai/deployments/prod/chat/completions", json!({}))
        .stream(events)
        .inference();
    let names =
        [inference.response_id, inference.response_model, inference.request_model].map(Option::unwrap);
    assert_eq!(
        (names, &*inference.provider),
        (["c1", "gpt-4o", "prod"].map(String::from), "azure.ai.openai")
    );
}

#[test]
fn usage_is_kept_wherever_it_stands() {
    let early = json!({"choices": [{"delta": {"content": "a"}}], "usage": counts()});
    let zeros = json!({"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 0}});
    let null = json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": null});
    assert_eq!(post(CHAT, ask("m")).stream([early, null, zeros]).inference().usage, usage(9, 4));

    let call =
        post(CHAT, ask("m")).stream([text("a"), json!({"error": {"code": 502}, "usage": counts()})]).call();
    assert_eq!((model(&call).usage, call.error.as_deref()), (usage(9, 4), Some("502")));
}

#[test]
fn a_stream_without_usage_says_so() {
    let inference = post(CHAT, ask("gpt-4o")).stream([text("a"), json!("[DONE]")]).inference();
    assert_eq!((inference.usage, inference.usage_missing, inference.cost), (Usage::default(), true, None));
}

#[test]
fn errors_inside_a_stream_count() {
    let overloaded =
        json!(["error", {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}]);
    let cases = [
        (post(MESSAGES, ask("m")).stream([anthropic_start(), overloaded]), "overloaded_error"),
        (
            post(RESPONSES, ask("m")).stream([json!({"type": "error", "code": "rate_limit_exceeded"})]),
            "rate_limit_exceeded",
        ),
        (post(CHAT, ask("m")).stream([text("a"), json!({"error": "Key sk-123 is bad"})]), "_OTHER"),
        (post(CHAT, ask("m")).stream([json!(["error", "It broke"])]), "_OTHER"),
        (
            post(GEMINI, json!({})).answer(json!([{"error": {"code": 503, "status": "UNAVAILABLE"}}])),
            "UNAVAILABLE",
        ),
        (
            post("h/model/m/converse-stream", json!({}))
                .events([])
                .then([Step::Exception("throttlingException")])
                .complete(),
            "throttlingException",
        ),
    ];
    for (script, expected) in cases {
        let call = script.call();
        assert_eq!(
            (call.error.as_deref(), call.status, model(&call).usage.output),
            (Some(expected), Some(200), None)
        );
    }
    for harmless in [json!(null), json!(""), json!({}), json!({"code": 0, "message": ""})] {
        assert_eq!(post(CHAT, ask("m")).answer(json!({"choices": [], "error": harmless})).call().error, None);
    }
}

#[test]
fn an_error_type_is_a_code_or_the_status() {
    let cases = [
        (
            429,
            r#"{"error":{"message":"Slow down","type":"requests","code":"rate_limit_exceeded"}}"#,
            "rate_limit_exceeded",
        ),
        (400, r#"{"error":{"type":"invalid_request_error","code":null}}"#, "invalid_request_error"),
        (400, r#"{"object":"error","type":"invalid_model","code":"1500"}"#, "invalid_model"),
        (401, r#"{"error":{"code":"Incorrect key provided","type":"sk-abcdef"}}"#, "401"),
        (500, r#"{"error":{"code":"req_8f3a91c2d4e5"}}"#, "500"),
        (502, "<html>Bad gateway</html>", "502"),
        (503, "", "503"),
    ];
    for (status, body, expected) in cases {
        let call = post(MESSAGES, ask("m")).respond(status, &[], body).call();
        assert_eq!(
            (call.error.as_deref(), call.incomplete, model(&call).usage_missing),
            (Some(expected), None, false)
        );
    }
    let aws = [("x-amzn-errortype", "ThrottlingException:http://internal/")];
    assert_eq!(
        post("h/model/m/converse", json!({})).respond(429, &aws, "{}").call().error.unwrap(),
        "ThrottlingException"
    );
}

#[test]
fn streamed_tool_calls_are_put_together_however_they_are_numbered() {
    let piece = |index: Option<u8>, id: &str, name: &str, arguments: &str| json!({"choices": [{"delta": {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}}]});
    let read = |pieces: Vec<Value>| tools(&post(CHAT, ask("m")).stream(pieces).call());
    let (a, b, head) = (r#"a f {"n":99}"#, "b g {}", r#"{"n":"#);
    for index in [None, Some(0)] {
        let pieces = vec![
            piece(index, "a", "f", head),
            piece(index, "", "", "99"),
            piece(index, "", "", "}"),
            piece(index, "b", "g", "{}"),
        ];
        assert_eq!(read(pieces), [a, b]);
    }
    let interleaved =
        vec![piece(Some(0), "a", "f", head), piece(Some(1), "b", "g", ""), piece(Some(0), "", "", "99}")];
    assert_eq!(read(interleaved), [a, b]);
    assert_eq!(read(vec![piece(Some(0), "a", "f", head), piece(Some(0), "a", "f", "99}")]), [a]);
    assert_eq!(
        read(vec![piece(None, "", "f", "{}"), piece(None, "", "f", r#"{"n":1}"#)]),
        ["- f {}", r#"- f {"n":1}"#]
    );
}

#[test]
fn a_large_request_and_a_long_stream_are_read_in_little_memory() {
    let message = json!({"role": "user", "content": "x".repeat(8 << 10)}).to_string();
    let body = format!(r#"{{"messages":[{}],"model":"last"}}"#, vec![message; 256].join(","));
    let mut rig = Rig::new(config());
    // Until a server has stated usage, its requests are held for an estimate. After that, only 128 KiB is.
    rig.call(&post(CHAT, ask("m")).answer(json!({"choices": [], "usage": counts()})));
    let (id, _) = rig.play(&open("POST", CHAT));
    let padded = server(json!({"choices": [{"delta": {"content": "a"}}], "pad": "x".repeat(4 << 10)}));
    let request = body.as_bytes().chunks(16 << 10).map(|piece| Step::Body(Part::Request, piece.to_vec()));
    let end = [server(json!({"choices": [], "usage": counts()})), Step::Finish(Ending::Complete)];
    for step in request.chain(std::iter::repeat_n(padded, 1280)).chain(end) {
        rig.step(id, &step);
        assert!(rig.genai.size() < 256 << 10);
    }
    let call = rig.finished().remove(0);
    assert_eq!((model(&call).request_model.as_deref(), model(&call).usage), (Some("last"), usage(9, 4)));
    assert_eq!((call.clues.history.len(), call.incomplete), (256, None));
}

#[test]
fn a_cancelled_stream_keeps_what_was_seen() {
    for (ending, error) in [(Ending::Cancelled, "cancelled"), (Ending::ConnectionClosed, "connection_closed")]
    {
        let call = post(MESSAGES, ask("claude-haiku-4-5"))
            .events([anthropic_start()])
            .then([Step::Finish(ending)])
            .call();
        let inference = model(&call);
        assert_eq!((call.error.as_deref(), inference.response_id.as_deref()), (Some(error), Some("m1")));
        assert_eq!(
            (inference.usage.input, inference.usage.output, &inference.cost),
            (Some(115), None, &None)
        );
        assert!(inference.usage_missing);
    }
}

#[test]
fn closing_after_the_last_event_cancels_nothing() {
    for mut script in samples::all().into_iter().map(|sample| sample.streamed) {
        script.steps.truncate(script.steps.len() - 2);
        let call = script.then([Step::Finish(Ending::Cancelled)]).call();
        assert_eq!((&call.error, model(&call).usage), (&None, usage(100, 20)));
    }
}
