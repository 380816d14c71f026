//! Programs that fork, exec, load libraries late, give up or serve.

use std::process::Command;

use overhear_tests::*;

use crate::{models, ready};

#[test]
fn no_short_process_is_missed() -> Result<()> {
    let mock = Mock::start(json!([]))?;
    let script = r#""$@"; ("$@" & "$@" & "$@" & wait); setsid --wait "$@"; exec "$@""#;
    let seen =
        Observer::new().run(wrap(Command::new("sh").args(["-c", script, "-"]), &curl_chat(&mock, "m")))?;
    assert_eq!(mock.ledger().calls.len(), 6);
    seen.spans.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn forks_without_exec_are_followed() -> Result<()> {
    let mock = Mock::start(json!([]))?;
    let seen = Observer::new().run(system_python(&mock, "habits.py").arg("fork"))?;
    seen.spans.assert_matches(&mock.ledger());
    assert_eq!(
        models(&seen.spans),
        ["parent", "child", "grandchild", "afterwards", "afterwards", "afterwards"]
    );
    let pids: Vec<_> = seen.spans.iter().map(|span| &span["process.pid"]).collect();
    assert!(pids[0] != pids[1] && pids[1] != pids[2] && pids.iter().eq(pids.iter().rev()), "{pids:?}");
    Ok(())
}

#[test]
fn a_handshake_brings_probes_also_when_the_socket_s_maker_has_gone() -> Result<()> {
    let mock = Mock::start(json!([]))?;
    let mut shell = Command::new("sh");
    wrap(shell.args(["-c", r#""$@" | cat"#, "-"]), system_python(&mock, "habits.py").arg("daemonise"));
    let seen = Observer::new().run(&shell)?;
    assert_eq!(models(&seen.spans), ["daemon"]);
    seen.spans.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn run_sees_the_first_call_of_each_library_loaded_late() -> Result<()> {
    let mock = Mock::start(json!([]))?;
    let libraries = [PrivateLibssl::new()?, PrivateLibssl::new()?];
    let mut run = Observer::new().spawn(&system_python(&mock, "late_library.py"))?;
    for index in [0, 1, 0] {
        run.send_line(&libraries[index].path().to_string_lossy())?;
    }
    let seen = run.finish()?.success()?;
    assert_eq!(mock.ledger().calls.len(), 3);
    seen.spans.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn watch_sees_the_first_call_of_a_library_loaded_late() -> Result<()> {
    let (mock, library) = (Mock::start(json!([]))?, PrivateLibssl::new()?);
    let mut client = ready(&mut system_python(&mock, "late_library.py"))?;
    let watch = Observer::new().watch(["--pid", &client.pid().to_string()])?;
    client.send_line(&library.path().to_string_lossy())?;
    client.wait_for("answer 1.")?;
    watch.stop()?.spans.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn a_caller_that_gives_up_leaves_a_cancelled_span() -> Result<()> {
    let mock = Mock::start(json!([{"reply": {"hang_after": 2}}]))?;
    let seen = Observer::new().run(system_python(&mock, "habits.py").arg("give_up"))?;
    assert_eq!(models(&seen.spans), ["closed", "exited"]);
    seen.spans.assert_matches(&mock.ledger());
    for span in seen.spans.models() {
        assert!(span.failed && span["error.type"] == "cancelled", "{span:#?}");
    }
    Ok(())
}

#[test]
fn a_server_that_calls_a_model_names_the_models_host() -> Result<()> {
    let mock = Mock::start(json!([{"reply": {"gather": 3}}]))?;
    let seen =
        Observer::new().run(system_python(&mock, "habits.py").arg("serve").arg(mock.server_pem_file()))?;
    seen.spans.assert_matches(&mock.ledger());
    for span in seen.spans.iter() {
        assert!(span.kind == 3 && span["server.address"] == "api.openai.com", "{span:#?}");
    }
    Ok(())
}
