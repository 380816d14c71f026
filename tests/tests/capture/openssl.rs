//! Each way to use OpenSSL's API gives the very bytes that were sent and received.

use std::process::Command;

use overhear_tests::*;

#[test]
fn pieces_of_any_size() -> Result<()> {
    observe("--calls 2 --piece 1")?;
    observe("--calls 2 --size 300000 --ex").map(drop)
}

#[test]
fn peeked_bytes_count_once() -> Result<()> {
    observe("--calls 2 --size 3000 --piece 700 --peek").map(drop)
}

#[test]
fn partial_writes() -> Result<()> {
    for api in ["", "--ex"] {
        let report = observe(&format!("--size 100000 --partial --retry {api}"))?;
        assert!(report["short_writes"].as_u64() > Some(0), "{report}");
    }
    Ok(())
}

#[test]
fn retried_writes() -> Result<()> {
    for api in ["", "--ex"] {
        let report = observe(&format!("--size 100000 --retry {api}"))?;
        assert!(report["retried_writes"].as_u64() > Some(0), "{report}");
    }
    Ok(())
}

#[test]
fn a_reused_object_is_a_new_connection() -> Result<()> {
    for way in ["", "--clear"] {
        let report = observe(&format!("--calls 12 --reconnect --abandon {way}"))?;
        assert!(report["reused_objects"].as_u64() > Some(0), "{report}");
    }
    Ok(())
}

#[test]
fn sixty_four_threads_do_not_mix() -> Result<()> {
    observe("--threads 64 --calls 3 --size 3000 --piece 200").map(drop)
}

/// Returns the client's report. The mock echoes, so a damaged copy of either direction differs from the other.
fn observe(options: &str) -> Result<Value> {
    let mock = echo_mock()?;
    let observer = Observer::new().args(["--content", "SPAN_ONLY", "--max-content", "1MiB"]);
    // The command stays until its spans are out, since the last flush has a deadline and a guest is slow.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$@" && cat"#, "-"]);
    let mut run = observer.spawn(wrap(&mut shell, &openssl_client(&mock, options)?))?;
    run.wait_for("short_writes")?;
    run.wait_for_models(mock.ledger().calls.len())?;
    let seen = run.finish()?.success()?;
    seen.spans.assert_matches(&mock.ledger());
    for span in seen.spans.models() {
        let text = |name| -> Result<Value> {
            let messages: Value = serde_json::from_str(span[name].as_str().context("no content")?)?;
            Ok(messages[0]["parts"][0]["content"].clone())
        };
        let prompt = text("gen_ai.input.messages")?;
        assert!(
            prompt.is_string() && prompt == text("gen_ai.output.messages")?,
            "damaged text with {options}"
        );
    }
    Ok(serde_json::from_str(&seen.stdout)?)
}
