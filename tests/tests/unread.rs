//! The catch-all, on an API that overhear does not know.

use overhear_tests::*;

fn observe(usage: Value, requests: u32) -> Result<Observed> {
    let mock = Mock::start(json!([]))?;
    let mut client = system_python(&mock, "apis/own_server.py");
    Observer::new().run(client.args([usage.to_string(), requests.to_string()]))
}

#[test]
fn an_answer_that_counts_tokens_is_named_once_and_without_its_user() -> Result<()> {
    let seen = observe(json!({"input_tokens": 10, "output_tokens": 5}), 1)?;
    assert_eq!(seen.spans.tree(), "unread /users/{id}/ask\n");
    assert!(seen.stderr.contains("/users/{id}/ask") && !seen.stderr.contains("someone"), "{}", seen.stderr);
    Ok(())
}

#[test]
fn a_web_server_with_usage_of_its_own_exports_nothing() -> Result<()> {
    assert_eq!(observe(json!({"requests": 10, "bytes": 5}), 200)?.spans.tree(), "");
    Ok(())
}
