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
        {"when": {"model": "lead"}, "reply": {"tool_calls": asks("ask_researcher", json!({"question": "What changed?"}))}},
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
    for scheme in ["https", "http", "https,prefork", "http,prefork", "https,mask", "http,prefork,mask"] {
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

#[test]
fn a_tap_on_both_sides_of_a_gateway_counts_once() -> Result<()> {
    in_private_network(|| {
        let mock = Mock::start(one_tool_then_an_answer())?;
        let mut tap = Observer::new().start("tap", ["-i", "lo"])?;
        tap.wait_for("listening on")?;
        let mut gateway: Command = system_python(&mock, "runs/gateway.py");
        gateway.args(["http,mask", "unused", "--"]);
        wrap(&mut gateway, &sdk_python(&mock, "runs/agent.py")?).envs(mock.plain_env()).run()?;
        tap.wait_for_models(4)?;
        let spans = tap.stop()?.spans;
        let call = "  chat lead\n    chat gpt-4o\n";
        assert_eq!(spans.tree(), format!("invoke_agent\n{call}  execute_tool search_cmdb\n{call}"));
        assert_eq!(spans.tokens(), mock.ledger().tokens());
        Ok(())
    })
}

fn scripted(mock: &Mock, pattern: &str) -> Command {
    let mut command = system_python(mock, "runs/scripted.py");
    command.arg(pattern);
    command
}

fn searches_for(query: &str, times: u32) -> Result<Mock> {
    let search = json!({"tool_calls": asks("search", json!({"query": query}))});
    Mock::start(json!([{"when": {"model": "lead"}, "times": times, "reply": search}]))
}

fn shown(seen: &Observed) -> Result<Value> {
    Ok(serde_json::from_str(&overhear().args(["show", "--json"]).arg(&seen.file).read()?)?)
}

#[test]
fn a_tool_that_embeds_its_argument_and_puts_it_in_a_prompt_has_both_in_its_totals() -> Result<()> {
    let mock = searches_for("last night's deploys", 1)?;
    let seen = Observer::new().args(["-v"]).run(&scripted(&mock, "research"))?;
    let inside = "    embeddings embedder\n    invoke_agent\n      chat helper\n";
    assert_eq!(
        seen.spans.tree(),
        format!("invoke_agent\n  chat lead\n  execute_tool search\n{inside}  chat lead\n")
    );
    let (lead, helper) = (seen.spans.runs()[0], seen.spans.runs()[1]);
    assert_eq!(lead["overhear.run.total.input_tokens"], mock.ledger().tokens().0);
    assert_eq!(
        (&helper["overhear.link.evidence"], &seen.spans.tools()[0]["overhear.tool.index"]),
        (&json!("argument"), &json!(0))
    );
    assert!(lead["overhear.agent.hash"].is_string());
    assert!(seen.stderr.contains(&format!("joined (argument) span {}", helper.id)), "{}", seen.stderr);
    assert!(!seen.stderr.contains("deploys") && !std::fs::read_to_string(&seen.file)?.contains("deploys"));
    Ok(())
}

#[test]
fn another_service_with_a_tools_argument_as_its_prompt_stays_apart() -> Result<()> {
    const QUERY: &str = "what was deployed last night";
    for (service, tree) in [
        ("other", "invoke_agent\n  chat lead\n  execute_tool search\n  chat lead\nchat helper\n"),
        (
            "same",
            "invoke_agent\n  chat lead\n  execute_tool search\n    invoke_agent\n      chat helper\n  chat lead\n",
        ),
    ] {
        let mock = searches_for(QUERY, 1)?;
        // The second program starts once the first has its tool open, and the tool ends when that is done.
        let both = r#"mkfifo open; (read -r _ <open; OTEL_SERVICE_NAME=$SERVICE "$@" ask "$QUERY"; echo) | "$@" wait >open"#;
        let (dir, mut shell) = (tempfile::tempdir()?, Command::new("sh"));
        shell.args(["-c", both, "sh"]).current_dir(&dir);
        wrap(&mut shell, &system_python(&mock, "runs/scripted.py"));
        shell.envs([("OTEL_SERVICE_NAME", "same"), ("SERVICE", service), ("QUERY", QUERY)]);
        assert_eq!(Observer::new().run(&shell)?.spans.tree(), tree);
    }
    Ok(())
}

#[test]
fn a_run_that_watch_joins_at_step_4_of_6_has_lower_bounds() -> Result<()> {
    let mock = searches_for("logs {serial}", 5)?;
    let mut agent = Process::start(&mut scripted(&mock, "wait"))?;
    agent.send("One.\nTwo.\n")?;
    wait_until("the third tool", || agent.stdout().matches("the tool is open").count() == 3)?;
    let watch = Observer::new().watch(["--pid", &agent.pid().to_string()])?;
    agent.send("Three.\nFour.\nFive.\n")?;
    agent.wait()?.success()?;
    let seen = watch.finish()?.success()?;
    let mut ledger = mock.ledger();
    ledger.calls.drain(..3);
    seen.spans.assert_matches(&ledger);
    assert_eq!(seen.spans.runs()[0]["overhear.run.joined_late"], true);
    assert!(seen.stderr.contains("at least") && seen.stderr.contains("joined late"), "{}", seen.stderr);
    let document = shown(&seen)?;
    for sums in [&document["totals"], &document["traces"][0], &document["traces"][0]["spans"][0]] {
        assert_eq!(
            (&sums["input_tokens"], &sums["input_tokens_at_least"]),
            (&Value::Null, &json!(ledger.tokens().0))
        );
    }
    Ok(())
}

#[test]
fn reworded_searches_with_equal_results_are_a_finding() -> Result<()> {
    let mock = searches_for("try {serial}", 25)?;
    let seen = Observer::new().run(&scripted(&mock, "fruitless"))?;
    let findings = &shown(&seen)?["traces"][0]["findings"];
    assert_eq!(
        (&findings[0]["kind"], &findings[0]["message"]),
        (&json!("tool_loop"), &json!("search gave the same result 25 times in a row."))
    );
    Ok(())
}

#[test]
fn a_react_agent_with_one_growing_prompt_is_a_run() -> Result<()> {
    let mock = Mock::start(
        json!([{"times": 2, "reply": {"text": " Look.\nAction: search\nAction Input: try {serial}"}}]),
    )?;
    let spans = Observer::new().run(&scripted(&mock, "react"))?.spans;
    spans.assert_matches(&mock.ledger());
    assert_eq!(
        spans.tree(),
        format!("invoke_agent\n{}  chat lead\n", "  chat lead\n  execute_tool search\n".repeat(2))
    );
    let facts = ["gen_ai.tool.type", "error.type", "overhear.error.inferred"]
        .map(|name| spans.tools()[0][name].clone());
    assert_eq!(Value::from_iter(facts), json!(["text", "tool_error", true]));
    Ok(())
}
