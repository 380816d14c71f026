//! A real LiteLLM proxy between an agent and the mock provider, all three observed.

#![cfg(feature = "suites")]

use overhear_tests::*;

#[test]
fn tokens_cost_runs_and_tools_count_once() -> Result<()> {
    let mut client = Python::named("litellm")?.script("tests/clients/runs/through_litellm.py");
    in_private_network(|| {
        let mock = Mock::start(json!([
            {"when": {"user": "at once"}, "reply": {"gather": 20}},
            {"when": {"has_tools": true, "results": 0}, "reply": {"tool_calls": [{"name": "search"}]}},
        ]))?;
        let spans = Observer::new().run(client.envs(mock.env()))?.spans;
        let ledger = mock.ledger();
        assert_eq!(ledger.calls.len(), 26);
        assert_eq!(spans.models().len(), 3 * 26, "{}", spans.tree());
        assert_eq!(spans.tokens(), ledger.tokens(), "{}", spans.tree());
        assert_eq!((spans.runs().len(), spans.tools().len()), (2, 2), "{}", spans.tree());
        for span in spans.models() {
            let outermost = span["overhear.role"] == "client";
            assert_eq!(span["gen_ai.usage.input_tokens"].is_u64(), outermost, "{span:?}");
            assert!(outermost || span["overhear.cost.usd"].is_null(), "{span:?}");
        }
        let call = "  chat smart\n    chat smart\n      chat claude-sonnet-4-5\n";
        assert_eq!(spans.traces()[0].tree(), format!("invoke_agent\n{call}  execute_tool search\n{call}"));
        assert!(spans.runs()[0]["overhear.run.cost.usd"].is_f64());
        Ok(())
    })
}
