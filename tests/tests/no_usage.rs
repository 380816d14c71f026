//! Streams of the OpenAI SDK that carry no usage, read by the confined parser.

use overhear_tests::*;

const MIB: u64 = 1 << 20;

#[test]
fn streams_get_estimates_from_a_tokenizer_that_is_loaded_for_the_first_of_them() -> Result<()> {
    let mock = Mock::start(json!([{"reply": {"text": "One two three"}}]))?;
    let mut session = Observer::new().args(["--quiet"]).spawn(&sdk_python(&mock, "no_usage.py")?)?;
    session.wait_for_models(1)?;
    let before = session.memory("RssAnon");
    session.send_line("")?;
    session.wait_for_models(4)?;
    let after = session.memory("RssAnon");
    session.send_line("")?;
    let seen = session.finish()?.success()?;

    let calls = seen.spans.models();
    assert!(calls[0]["gen_ai.usage.input_tokens"].is_u64());
    assert!(calls[0]["overhear.estimate.input_tokens"].is_null());
    for (call, words) in calls[1..].iter().zip([10, 10, 800_000]) {
        assert_eq!(call["overhear.estimate.input_tokens"], words + 7);
        assert_eq!(call["overhear.estimate.output_tokens"], 3);
        assert!(call["overhear.estimate.cost.usd"].as_f64() > Some(0.0));
        assert_eq!(call["overhear.request.bytes.messages"], 5 * words);
        assert!(call["gen_ai.usage.input_tokens"].is_null() && call["overhear.cost.usd"].is_null());
    }
    assert!((before + 20 * MIB..before + 70 * MIB).contains(&after), "from {before} to {after} bytes");
    Ok(())
}
