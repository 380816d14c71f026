//! The providers' real SDKs, unmodified, under `overhear run`.

use std::process::Command;

use overhear_tests::*;

#[test]
fn python_blocking_calls_with_fifty_streams_open() -> Result<()> {
    let mock = provider()?;
    check(&mock, sdk_python(&mock, "sdk_calls.py")?.arg("sync"), 102)
}

#[test]
fn python_asyncio_with_fifty_calls_at_once() -> Result<()> {
    let mock = provider()?;
    check(&mock, sdk_python(&mock, "sdk_calls.py")?.arg("asyncio"), 200)
}

#[test]
fn node_with_fifty_calls_at_once() -> Result<()> {
    let mock = provider()?;
    check(&mock, &sdk_node(&mock, "sdk_calls.mjs")?, 200)
}

#[test]
fn a_4_mb_request_and_a_5_mb_stream_give_a_complete_span() -> Result<()> {
    let mock = Mock::start(json!([{"reply": {"size": 5_000_000, "events": 2000}}]))?;
    let seen = Observer::new().run(sdk_python(&mock, "sdk_calls.py")?.arg("large"))?;
    let ledger = mock.ledger();
    assert!(ledger.calls.len() == 2 && ledger.calls.iter().all(|call| call.request_bytes > 4_000_000));
    seen.spans.assert_matches(&ledger);
    Ok(())
}

#[test]
fn each_otlp_protocol_carries_the_spans() -> Result<()> {
    for (protocol, content_type) in [
        ("grpc", "application/grpc"),
        ("http/protobuf", "application/x-protobuf"),
        ("http/json", "application/json"),
    ] {
        let (mock, receiver) = (Mock::start(json!([]))?, Receiver::start()?);
        Observer::new()
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url())
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .run(&curl_chat(&mock, "gpt-4o"))?;
        let spans = receiver.spans()?;
        spans.assert_matches(&mock.ledger());
        assert_eq!(spans[0].resource["service.name"], "curl");
        assert!(receiver.exports().iter().all(|export| export.content_type() == content_type));
    }
    Ok(())
}

/// Answers no concurrent call until all fifty have come.
fn provider() -> Result<Mock> {
    let tool_calls = json!([{"name": "weather", "arguments": {"city": "Oslo"}}]);
    let usage = json!({"input": 900, "output": 70, "cache_read": 500, "cache_write": 100, "reasoning": 30});
    Mock::start(json!([
        {"when": {"user": "alone"}, "reply": {"tool_calls": tool_calls, "usage": usage}},
        {"when": {"user": "open"}, "reply": {"text": "{user}", "events": 8}},
        {"when": {"stream": true}, "reply": {"text": "{user}", "tool_calls": tool_calls, "gather": 50}},
        {"reply": {"text": "{user}", "gather": 50}},
    ]))
}

fn check(mock: &Mock, client: &Command, calls: usize) -> Result<()> {
    let seen = Observer::new().run(client)?;
    let ledger = mock.ledger();
    assert_eq!(ledger.calls.len(), calls);
    seen.spans.assert_matches(&ledger);
    assert!(!seen.stderr.contains(DUMMY_KEY));
    for call in &ledger.calls {
        let span =
            seen.spans.iter().find(|span| span["gen_ai.response.id"] == json!(call.id)).context("no span")?;
        let (provider, reasons, (setting, value)) = match &*call.api {
            "openai.chat" => ("openai", ["stop", "tool_calls"], ("gen_ai.request.temperature", json!(0.5))),
            _ => ("anthropic", ["end_turn", "tool_use"], ("gen_ai.request.max_tokens", json!(99))),
        };
        assert_eq!((&span.name, span.kind), (&format!("chat {}", call.model), 3));
        assert_eq!(span["gen_ai.provider.name"], provider);
        assert_eq!(span[setting], value);
        assert_eq!(span["gen_ai.response.finish_reasons"], json!([reasons[call.tool_calls.len()]]));
        assert_eq!(span["server.address"], "127.0.0.1");
        assert_eq!(span["server.port"], mock.address().port());
        assert!(span["overhear.cost.usd"].as_f64() > Some(0.0));
        let first_chunk = span["gen_ai.response.time_to_first_chunk"].as_f64();
        assert_eq!(first_chunk.is_some(), call.stream);
        assert!(first_chunk <= Some((span.end - span.start) as f64 / 1e9 + 1e-6));
    }
    Ok(())
}
