//! Runs, tools, retries and gateways, with the providers' SDKs under real probes.

use std::collections::BTreeSet;
use std::process::Command;

use overhear_tests::*;

fn asks(tool: &str, arguments: Value) -> Value {
    json!([{"name": tool, "arguments": arguments}])
}

fn one_tool_then_an_answer() -> Value {
    json!([{"when": {"results": 0}, "reply": {"tool_calls": asks("search_cmdb", json!({"q": "{user}"}))}}])
}

#[test]
fn a_lead_and_its_sub_agent_add_up() -> Result<()> {
    let reply = |input: u64, tool_calls: Value| json!({"model": "priced", "usage": {"input": input, "output": 500}, "tool_calls": tool_calls});
    let mock = Mock::start(json!([
        {"when": {"user": "Check that."}, "reply": reply(3000, json!([]))},
        {"when": {"model": "researcher"}, "reply": reply(2000, json!([]))},
        {"when": {"results": 0}, "reply": reply(3200, asks("search_cmdb", json!({"q": "site"})))},
        {"when": {"results": 1}, "reply": reply(4200, asks("ask_researcher", json!({"question": "What changed?"})))},
        {"reply": reply(5200, json!([]))},
    ]))?;
    let prices = tempfile::NamedTempFile::new()?;
    let model = json!({"id": "priced", "match": {"equals": "priced"}, "prices": {"input_mtok": 2, "output_mtok": 10}});
    std::fs::write(&prices, json!([{"id": "openai", "models": [model]}]).to_string())?;
    let observer = Observer::new().args(["--prices"]).args([prices.path()]);
    let spans = observer.run(&sdk_python(&mock, "runs/agent.py")?)?.spans;
    spans.assert_matches(&mock.ledger());
    let tree = "\
invoke_agent
  chat lead
  execute_tool search_cmdb
  chat lead
  execute_tool ask_researcher
    invoke_agent
      chat researcher
      chat researcher
  chat lead
";
    assert_eq!(spans.tree(), tree);
    assert_eq!((spans.traces().len(), spans.tokens()), (1, (17_600, 2500)));
    let lead = spans.runs()[0];
    assert_eq!(lead["overhear.run.input_tokens"], 12_600);
    assert_eq!(lead["overhear.run.total.input_tokens"], 17_600);
    assert_eq!(lead["overhear.run.total.output_tokens"], 2500);
    assert_eq!(lead["overhear.run.total.cost.usd"], 0.0602);
    Ok(())
}

#[test]
fn each_api_with_tools_gives_a_run() -> Result<()> {
    let calls = ["Oslo", "Rome"].map(|city| json!({"name": "weather", "arguments": {"city": city}}));
    let mock = Mock::start(json!([{"when": {"results": 0}, "reply": {"tool_calls": calls}}]))?;
    let spans = Observer::new().run(&sdk_python(&mock, "runs/other_apis.py")?)?.spans;
    spans.assert_matches(&mock.ledger());
    let run =
        |call| format!("invoke_agent\n  {call}\n  execute_tool weather\n  execute_tool weather\n  {call}\n");
    let calls = ["chat anthropic", "generate_content gemini", "chat bedrock", "chat responses"];
    assert_eq!(spans.tree(), calls.map(run).concat());
    let errors: Vec<_> = spans.runs().iter().map(|run| run["overhear.run.tool_errors"].clone()).collect();
    assert_eq!(errors, [1, 0, 0, 0]);
    Ok(())
}

#[test]
fn two_hundred_users_with_one_prompt_get_a_trace_each() -> Result<()> {
    let search = asks("search_cmdb", json!({"q": "{user}"}));
    let mock =
        Mock::start(json!([{"when": {"results_below": 2}, "reply": {"gather": 200, "tool_calls": search}}]))?;
    let seen = Observer::new().run(sdk_python(&mock, "runs/agent.py")?.arg("200"))?;
    seen.spans.assert_matches(&mock.ledger());
    let made: BTreeSet<Vec<String>> =
        seen.stdout.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let ids = |trace: &Spans| {
        assert_eq!(trace.children(trace.one("invoke_agent")).len(), 5);
        let ids = trace.iter().flat_map(|span| [&span["gen_ai.response.id"], &span["gen_ai.tool.call.id"]]);
        ids.filter_map(Value::as_str).map(str::to_owned).collect()
    };
    assert_eq!(made.len(), 200);
    assert_eq!(seen.spans.traces().iter().map(ids).collect::<BTreeSet<_>>(), made);
    Ok(())
}

#[test]
fn each_turn_is_a_run_of_one_session() -> Result<()> {
    let mock = Mock::start(one_tool_then_an_answer())?;
    let observer = Observer::new().args(["--one-trace", "--agent-name", "oncall"]);
    let spans = observer.run(sdk_python(&mock, "runs/agent.py")?.args(["1", "20"]))?.spans;
    let [root] = spans.roots()[..] else { panic!("{}", spans.tree()) };
    assert!(root.is("invoke_workflow"));
    assert_eq!((spans.children(root).len(), spans.tools().len()), (20, 20));
    assert!(spans.runs().iter().all(|run| run.name == "invoke_agent oncall"));
    let sessions: BTreeSet<_> = spans.models().iter().map(|span| span["session.id"].as_str()).collect();
    assert!(sessions.len() == 1 && !sessions.contains(&None), "{sessions:?}");
    Ok(())
}

#[test]
fn two_429s_and_a_success_are_one_span() -> Result<()> {
    let mock =
        Mock::start(json!([{"times": 2, "reply": {"status": 429, "headers": {"retry-after-ms": "20"}}}]))?;
    let spans = Observer::new().run(&sdk_python(&mock, "runs/agent.py")?)?.spans;
    assert_eq!(mock.ledger().calls.len(), 3);
    spans.assert_matches(&mock.ledger());
    let call = spans.one("chat lead");
    assert_eq!((&call["overhear.attempts"], call.events.len(), call.failed), (&json!(3), 2, false));
    Ok(())
}

#[test]
fn ctrl_c_inside_a_sub_agent_leaves_a_whole_tree() -> Result<()> {
    let mock = Mock::start(json!([
        {"when": {"user": "Check that."}, "reply": {"delay_ms": 600_000}},
        {"when": {"model": "lead"}, "reply": {"tool_calls": asks("ask_researcher", json!({"question": "What?"}))}},
    ]))?;
    let session = Observer::new().spawn(&sdk_python(&mock, "runs/agent.py")?)?;
    wait_until("the sub-agent's second call", || mock.ledger().calls.len() == 3)?;
    session.signal_group(libc::SIGINT);
    let Observed { spans, status, .. } = session.finish()?;
    assert!(!status.success());
    let tree = "\
invoke_agent
  chat lead
  execute_tool ask_researcher
    invoke_agent
      chat researcher
      chat researcher
";
    assert_eq!(spans.tree(), tree);
    let (tool, cut) = (spans.tools()[0], spans.models()[2]);
    assert_eq!((&tool["overhear.tool.unanswered"], &cut["error.type"]), (&json!(true), &json!("cancelled")));
    assert!(cut.end <= tool.end && tool.end <= spans.runs()[0].end);
    assert_eq!(spans.runs()[0]["overhear.run.end"], "process_exit");
    Ok(())
}

#[test]
fn a_gateway_and_its_client_count_once() -> Result<()> {
    for scheme in ["https", "http"] {
        let mock = Mock::start(one_tool_then_an_answer())?;
        let mut gateway: Command = system_python(&mock, "runs/gateway.py");
        gateway.arg(scheme).arg(mock.server_pem_file()).arg("--");
        let spans = Observer::new().run(wrap(&mut gateway, &sdk_python(&mock, "runs/agent.py")?))?.spans;
        let call = "  chat lead\n    chat lead\n      chat gpt-4o\n";
        assert_eq!(
            spans.tree(),
            format!("invoke_agent\n{call}  execute_tool search_cmdb\n{call}"),
            "{scheme}"
        );
        assert_eq!(spans.tokens(), mock.ledger().tokens());
        let views = spans.models().into_iter().take(3);
        let views =
            views.map(|span| json!([span.kind, span["overhear.role"], span["overhear.cost.usd"].is_f64()]));
        assert_eq!(
            Value::from_iter(views),
            json!([[3, "client", true], [2, "gateway", false], [3, "gateway", false]])
        );
    }
    Ok(())
}
