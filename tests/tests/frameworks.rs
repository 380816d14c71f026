//! Real agent frameworks, unmodified, under real probes.

use std::process::Command;

use overhear_tests::*;

/// Of a lead that searches, and then asks a researcher who searches too.
const TREE: &str = "\
invoke_agent
  chat lead
  execute_tool search
  chat lead
  execute_tool research
    invoke_agent
      chat researcher
      execute_tool search
      chat researcher
  chat lead
";

/// Runs an agent with no network but loopback, so that nothing can be uploaded.
fn observe(mut agent: Command) -> Result<Observed> {
    let ask = |name, arguments: Value| json!({"tool_calls": [{"name": name, "arguments": arguments}]});
    in_private_network(|| {
        let mock = Mock::start(json!([
            {"when": {"model": "triage"}, "reply": ask("transfer_to_lead", json!({}))},
            {"when": {"model": "lead"}, "times": 1, "reply": ask("search", json!({"query": "status"}))},
            {"when": {"model": "lead"}, "times": 1, "reply": ask("research", json!({"input": "What changed?"}))},
            {"when": {"model": "researcher"}, "times": 1, "reply": ask("search", json!({"query": "deploys"}))},
        ]))?;
        let seen = Observer::new().run(agent.envs(mock.env()).env("LANGSMITH_TRACING", "false"))?;
        seen.spans.assert_matches(&mock.ledger());
        assert_eq!(seen.spans.traces().len(), 1, "{}", seen.spans.tree());
        Ok(seen)
    })
}

fn python(script: &str) -> Result<Command> {
    Ok(Python::named("agents")?.script(format!("tests/clients/runs/{script}")))
}

#[test]
fn langgraph() -> Result<()> {
    assert_eq!(observe(python("langgraph_agent.py")?)?.spans.tree(), TREE);
    Ok(())
}

#[test]
fn pydantic_ai() -> Result<()> {
    assert_eq!(observe(python("pydantic_agent.py")?)?.spans.tree(), TREE);
    Ok(())
}

#[test]
fn vercel_ai_sdk() -> Result<()> {
    let agent = Node::named("agents")?.script("tests/clients/runs/vercel_agent.mjs")?;
    assert_eq!(observe(agent)?.spans.tree(), TREE);
    Ok(())
}

#[test]
fn openai_agents_sdk_agrees_with_openinference() -> Result<()> {
    let Observed { spans, stdout, .. } = observe(python("openai_agents.py")?)?;
    let triage = "invoke_agent\n  chat triage\n  execute_tool transfer_to_lead\n";
    assert_eq!(spans.tree(), triage.to_owned() + TREE);
    let runs = spans.runs();
    assert_eq!(
        (&runs[0]["overhear.run.end"], &runs[1].links),
        (&json!("handoff"), &vec![runs[0].id.clone()])
    );

    let theirs: Vec<Value> = serde_json::from_str(&stdout)?;
    let of_kind =
        |kind: &'static str| theirs.iter().filter(move |span| span["openinference.span.kind"] == kind);
    let their_calls = of_kind("LLM").map(|span| {
        [&span["llm.model_name"], &span["llm.token_count.prompt"], &span["llm.token_count.completion"]]
    });
    let our_calls = spans.models().into_iter().map(|span| {
        [
            &span["gen_ai.response.model"],
            &span["gen_ai.usage.input_tokens"],
            &span["gen_ai.usage.output_tokens"],
        ]
    });
    assert_eq!(our_calls.collect::<Vec<_>>(), their_calls.collect::<Vec<_>>());
    assert_eq!(of_kind("TOOL").count(), spans.tools().len());
    for (ours, theirs) in spans.tools().into_iter().zip(of_kind("TOOL")) {
        // OpenInference gives a handoff no tool name.
        assert_eq!(ours["gen_ai.tool.name"], theirs["tool.name"].as_str().unwrap_or("transfer_to_lead"));
        let (start, end) = (theirs["start"].as_u64(), theirs["end"].as_u64());
        assert!(Some(ours.start) <= start && end <= Some(ours.end), "{ours:?} does not contain {theirs}");
    }
    Ok(())
}

#[test]
fn smolagents_with_code_or_with_results_as_text() -> Result<()> {
    let code = |line: &str| json!({"text": format!("Thought: So.\n<code>\n{line}\n</code>")});
    let ask = |name, arguments: Value| json!({"tool_calls": [{"name": name, "arguments": arguments}]});
    let by_code =
        ["print(search('status'))", "print(search('broken'))", "final_answer('A deploy.')"].map(code);
    let [works, fails] = ["status", "broken"].map(|query| ask("search", json!({"query": query})));
    let by_api = [works, fails, ask("final_answer", json!({"answer": "A deploy."}))];
    for (kind, tool, replies) in [("code", "code", by_code), ("tools", "search", by_api)] {
        let mut agent = Python::named("smolagents")?.script("tests/clients/runs/smolagents_agent.py");
        let spans = in_private_network(|| {
            let mock = Mock::start(replies.map(|reply| json!({"times": 1, "reply": reply})).into())?;
            Ok(Observer::new().run(agent.arg(kind).envs(mock.env()).env("HF_HUB_OFFLINE", "1"))?.spans)
        })?;
        let step = format!("  chat lead\n  execute_tool {tool}\n");
        assert_eq!(spans.tree(), format!("invoke_agent\n{step}{step}  chat lead\n"));
        assert_eq!(spans.tools().iter().map(|tool| tool.failed).collect::<Vec<_>>(), [false, true]);
        assert_eq!(spans.runs()[0]["overhear.run.end"], "answered");
    }
    Ok(())
}
