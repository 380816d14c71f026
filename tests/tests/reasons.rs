//! "Why is my call missing?" is answered by `-v` and by a metric, neither of which shows observed text.

use std::fs;
use std::process::Command;

use overhear_model::ignored::Ignored;
use overhear_model::reason::Reason;
use overhear_tests::*;

/// One call, and then four requests that are none. Everything that they say has the word `private` in it.
const CLIENT: &str = r#"
send() { curl --silent --http1.1 --output /dev/null --header 'x-private: private' "$@"; }
send --json '{"model": "gpt-4o", "messages": [{"role": "user", "content": "private"}]}' "$MOCK_URL/v1/chat/completions"
send "$MOCK_URL/private/models?key=private"
send --json '{"prompt": "private"}' "$MOCK_URL/private/uploads"
send --json '{"text": "private"}' "$MOCK_URL/private/rerank"
send --json '{"jsonrpc": "2.0", "id": 1, "method": "private"}' "$MOCK_URL/private"
echo sent
read -r _
"#;

const EXPECTED: [Ignored; 4] =
    [Ignored::NotPost, Ignored::UnknownPath, Ignored::UnknownRequest, Ignored::OtherRpcMethod];

/// Runs the client, checks the metric, and gives overhear's messages.
fn observe(flags: &[&str]) -> Result<String> {
    let mock = Mock::start(json!([]))?;
    let mut client = Command::new("sh");
    client.args(["-c", CLIENT]).envs(mock.env());
    let mut session = Observer::new().args(flags).listen().spawn(&client)?;
    session.wait_for("sent")?;
    let count = |metrics: &Metrics, reason: Ignored| {
        metrics.sum("overhear_ignored_total", &[&format!(r#"overhear_reason="{}""#, reason.name())])
    };
    wait_until("the last reason", || {
        session.metrics().is_ok_and(|metrics| count(&metrics, Ignored::OtherRpcMethod) > 0.0)
    })?;
    let metrics = session.metrics()?;
    assert_eq!(EXPECTED.map(|reason| count(&metrics, reason)), [1.0; 4], "{}", metrics.0);
    assert_eq!(metrics.sum("overhear_ignored_total", &[]), 4.0, "{}", metrics.0);
    assert!(!metrics.0.contains("private"), "{}", metrics.0);

    if flags.contains(&"-v") {
        // The lines come while the command still runs.
        session.wait_for("ignored (other_rpc_method)")?;
    }
    session.send_line("")?;
    let seen = session.finish()?.success()?;
    assert_eq!(seen.spans.tree(), "chat gpt-4o\n");
    Ok(seen.stderr)
}

#[test]
fn verbose_gives_the_reason_and_the_process_for_each_request() -> Result<()> {
    let stderr = observe(&["-v"])?;
    let lines: Vec<_> = stderr.lines().filter(|line| line.starts_with("overhear: ignored")).collect();
    assert_eq!(lines.len(), EXPECTED.len(), "{stderr}");
    for (line, reason) in lines.iter().zip(EXPECTED) {
        assert!(
            line.starts_with(&format!("overhear: ignored ({}) on TLS connection ", reason.name())),
            "{line}"
        );
        assert!(line.contains("pid ") && line.ends_with(reason.sentence()), "{line}");
    }
    assert!(!stderr.contains("private"), "{stderr}");
    Ok(())
}

#[test]
fn without_verbose_reasons_are_only_counted() -> Result<()> {
    let stderr = observe(&[])?;
    assert!(!stderr.contains("ignored"), "{stderr}");
    Ok(())
}

#[test]
fn the_docs_explain_each_reason() -> Result<()> {
    let docs = fs::read_to_string(project_dir().join("docs/protocols.md"))?;
    for reason in Ignored::ALL {
        assert!(docs.contains(&format!("`{}`", reason.name())), "{} is not in the docs", reason.name());
    }
    Ok(())
}
