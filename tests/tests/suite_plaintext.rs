//! A real LiteLLM proxy and the real MCP SDK, over plain HTTP and with only a loopback interface.
#![cfg(feature = "suites")]

use std::process::Command;

use overhear_tests::*;

#[test]
fn a_call_counts_once_when_client_gateway_and_provider_are_observed() -> Result<()> {
    let client = Python::named("litellm")?.script("tests/clients/runs/through_litellm.py");
    let script = tempfile::NamedTempFile::new()?;
    let rule =
        json!({"when": {"has_tools": true, "results": 0}, "reply": {"tool_calls": [{"name": "search"}]}});
    serde_json::to_writer(&script, &[rule])?;
    let mut all = Command::new(std::env::current_exe()?.with_file_name("../overhear-mock"));
    all.arg("--plain").arg("--script").arg(script.path());
    wrap(all.args(["--", "sh", "-c", r#""$@" >&2 && curl -sf "$MOCK_URL/ledger""#, "sh"]), &client);

    let seen = in_private_network(|| Observer::new().run(&all))?;
    let ledger: Ledger = serde_json::from_str(&seen.stdout)?;
    let models = seen.spans.models();
    println!("ledger: {:?}", ledger.tokens());
    assert_eq!((ledger.calls.len(), seen.spans.tokens()), (26, ledger.tokens()));
    for (role, views) in [("client", 1), ("gateway", 2), ("server", 1)] {
        assert_eq!(models.iter().filter(|span| span["overhear.role"] == role).count(), 26 * views, "{role}");
    }
    assert_eq!((seen.spans.runs().len(), seen.spans.tools().len()), (2, 2), "{}", seen.spans.tree());
    Ok(())
}

#[test]
fn mcp_calls_get_spans_under_run_and_on_a_tap() -> Result<()> {
    let python = Python::named("agents")?;
    for transport in ["streamable-http", "sse"] {
        in_private_network(|| {
            let script = || python.script("tests/clients/mcp_over_http.py");
            let mut server = Process::start(script().args(["serve", transport]))?;
            server.wait_for("Uvicorn running")?;
            let mut tap = Observer::new().start("tap", ["-i", "lo"])?;
            tap.wait_for("listening on")?;
            for seen in [Observer::new().run(script().args(["call", transport]))?, tap.stop()?] {
                assert_eq!(seen.spans.tree(), "tools/call add\ntools/call fail\n", "{transport}");
                assert_eq!(seen.spans[0]["mcp.method.name"], "tools/call");
                assert_eq!(
                    (seen.spans[0].failed, &seen.spans[1]["error.type"]),
                    (false, &json!("tool_error"))
                );
            }
            Ok(())
        })?;
    }
    Ok(())
}
