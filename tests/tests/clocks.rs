//! Times and durations in time namespaces, and when the wall clock is stepped.

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use overhear_tests::*;

/// Far longer than anything here takes, and far shorter than the steps and offsets.
const SLACK: Duration = Duration::from_secs(600);

/// A run of two calls, of which the first takes at least this long.
const DELAY: Duration = Duration::from_millis(500);

fn slow_mock() -> Result<Mock> {
    let tool = json!({"name": "lookup", "arguments": {"q": "{serial}"}});
    Mock::start(
        json!([{"when": {"results": 0}, "reply": {"tool_calls": [tool], "delay_ms": DELAY.as_millis()}}]),
    )
}

fn agent(mock: &Mock) -> Command {
    let mut command = system_python(mock, "plain_agent.py");
    command.arg("1").envs(mock.plain_env());
    command
}

fn tap(observer: &Observer) -> Result<Session> {
    let mut session = observer.start("tap", ["-i", "lo"])?;
    session.wait_for("listening on")?;
    Ok(session)
}

fn time(nanoseconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(nanoseconds)
}

#[track_caller]
fn assert_true_durations(spans: &Spans, run: &Span) {
    assert!((DELAY..SLACK).contains(&Duration::from_nanos(run.end - run.start)), "{run:?}");
    let children = spans.children(run);
    assert_eq!(children.len(), 3, "{}", spans.tree());
    assert!(children.iter().any(|child| Duration::from_nanos(child.end - child.start) >= DELAY));
    assert!(children.iter().all(|child| run.start <= child.start && child.end <= run.end), "{children:?}");
}

#[test]
fn a_time_namespace_shifts_nothing() -> Result<()> {
    let unshare = ["unshare", "--time", "--monotonic=86400", "--boottime=172800"];
    in_private_network(|| {
        let mock = slow_mock()?;
        let inside = Observer::new().launcher(unshare);
        let mut agent_inside = Command::new(unshare[0]);
        wrap(agent_inside.args(&unshare[1..]).arg("--fork"), &agent(&mock));
        for (observer, client) in [(inside, agent(&mock)), (Observer::new(), agent_inside)] {
            let tap = tap(&observer)?;
            let began = SystemTime::now();
            let probed = observer.run(&client)?;
            let ended = SystemTime::now();
            for spans in [probed.spans, tap.stop()?.spans] {
                let run = spans.one("invoke_agent");
                assert!(began <= time(run.start) && time(run.end) <= ended, "{run:?} is not after {began:?}");
                assert_true_durations(&spans, run);
            }
        }
        Ok(())
    })
}

#[test]
fn a_step_of_the_wall_clock_changes_no_duration() -> Result<()> {
    // Only a guest's clock may be stepped.
    if !in_guest() {
        return run_in_guest(&Guest::new(Kernel::V6_12), &["a_step_of_the_wall_clock"]);
    }
    let mock = slow_mock()?;
    let tap = tap(&Observer::new())?;
    let mut rounds = Command::new("sh");
    rounds.args(["-c", r#"for round in 1 2 3 4; do read -r _ && "$@" || exit; done"#, "sh"]);
    wrap(&mut rounds, &agent(&mock));
    let mut probes = Observer::new().spawn(&rounds)?;

    let steps = [Some("+1 hour"), None, Some("-2 hours"), None];
    let mut beginnings = Vec::new();
    for (round, step) in steps.iter().enumerate() {
        beginnings.push(SystemTime::now());
        probes.send_line("")?;
        if let Some(step) = step {
            wait_until("the round's first request", || mock.ledger().calls.len() > 2 * round)?;
            Command::new("date").arg(format!("--set={step}")).read()?;
        }
        probes.wait_for_models(2 * round + 2)?;
    }

    for spans in [probes.finish()?.success()?.spans, tap.stop()?.spans] {
        spans.assert_matches(&mock.ledger());
        for (round, (step, began)) in steps.iter().zip(&beginnings).enumerate() {
            let first_call = &mock.ledger().calls[2 * round];
            let models = spans.models();
            let first_span = models.iter().find(|span| span.difference(first_call).is_none());
            let run = first_span.and_then(|span| spans.parent(span)).context("the round has no run")?;
            assert_true_durations(&spans, run);
            // A run that began just before a step may be on either side of it.
            if step.is_none() {
                assert!((*began..*began + SLACK).contains(&time(run.start)), "{run:?} is not at {began:?}");
            }
        }
    }
    Ok(())
}
