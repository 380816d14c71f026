//! The providers' own SDKs on the APIs beyond chat: google-genai, boto3, and Responses over WebSocket.

use overhear_tests::*;

#[test]
fn each_sdks_calls_have_the_tokens_that_it_reports() -> Result<()> {
    let usage = json!({"input": 900, "output": 70, "cache_read": 500, "cache_write": 100, "reasoning": 30});
    let mock = Mock::start(json!([
        {"when": {"results": 1}, "reply": {"text": "It is sunny.", "usage": usage}},
        {"when": {"tool": "weather"}, "reply": {"tool_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}},
    ]))?;
    let seen = Observer::new().args(["--quiet"]).run(&sdk_python(&mock, "mock_check.py")?)?;
    seen.spans.assert_matches(&mock.ledger());

    let mut models = seen.spans.models();
    models.sort_by_key(|span| span.start);
    let count = |span: &Span, kind| span[&*format!("gen_ai.usage.{kind}_tokens")].as_u64().unwrap_or(0);
    let counts: Vec<_> = models.iter().map(|span| (count(span, "input"), count(span, "output"))).collect();
    assert_eq!(counts, serde_json::from_str::<Vec<(u64, u64)>>(&seen.stdout)?);

    // Two streamed calls each, and for Responses two more over the WebSocket, whose prewarm is no call.
    let streams = [
        ("generate_content gemini-2.5-pro", "gcp.gemini", 2),
        ("chat amazon.nova-pro-v1:0", "aws.bedrock", 2),
        ("chat gpt-5", "openai", 4),
    ];
    for (name, provider, expected) in streams {
        let streamed = |span: &&&Span| span.name == name && span["gen_ai.request.stream"] == true;
        let spans: Vec<_> = models.iter().filter(streamed).collect();
        assert_eq!(spans.len(), expected, "{name}");
        for span in spans {
            assert_eq!(span["gen_ai.provider.name"], provider);
            assert!(span["gen_ai.response.time_to_first_chunk"].as_f64() > Some(0.0), "{span:#?}");
        }
    }
    Ok(())
}
