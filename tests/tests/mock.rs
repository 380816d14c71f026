//! The mock provider, held to the real SDKs: every other test trusts its ledger.

use overhear_tests::*;

#[test]
fn real_sdks_read_what_the_ledger_says() -> Result<()> {
    let usage = json!({"input": 900, "output": 70, "cache_read": 500, "cache_write": 100, "reasoning": 30});
    let mock = Mock::start(json!([
        {"when": {"results": 1, "user": "Weather?", "last": "sunny"}, "reply": {"text": "It is sunny.", "usage": usage}},
        {"when": {"tool": "weather"}, "reply": {"tool_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}},
    ]))?;
    let ended = Process::start(&mut sdk_python(&mock, "mock_check.py")?)?.wait()?.success()?;
    let served: Vec<_> =
        mock.ledger().calls.iter().flat_map(|call| call.usage).map(|u| (u.input, u.output)).collect();
    assert_eq!(served.len(), 23);
    assert_eq!(serde_json::from_str::<Vec<(u64, u64)>>(&ended.stdout)?, served);
    Ok(())
}

#[test]
fn rules_run_out_and_streams_break() -> Result<()> {
    let mock = Mock::start(json!([
        {"times": 1, "reply": {"status": 429, "headers": {"retry-after": "7"}}},
        {"reply": {"events": 9, "cut_after": 3}},
    ]))?;
    let call = |version| {
        let mut curl = std::process::Command::new("curl");
        curl.args(["-si", version, "--json", r#"{"model":"m","stream":true}"#]).envs(mock.env());
        Process::start(curl.arg(mock.url() + "/v1/chat/completions"))?.wait()
    };
    let refused = call("--http2")?.stdout;
    assert!(refused.starts_with("HTTP/2 429") && refused.contains("retry-after: 7"), "{refused}");
    for version in ["--http1.1", "--http2"] {
        let cut = call(version)?;
        assert!(!cut.status.success());
        assert_eq!(cut.stdout.matches("data: ").count(), 3, "{}", cut.stdout);
    }
    assert_eq!(mock.ledger().tokens(), (0, 0));
    Ok(())
}
