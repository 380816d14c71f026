//! How long a handshake can wait for overhear.

use std::process::Command;

use overhear_tests::*;

const BOUND_US: u64 = 300_000;
/// Only a hello that waits for TCP's timer takes this long.
const HELD_US: u64 = 190_000;

#[test]
fn a_hello_is_released_without_tcp_s_timer_whichever_descriptor_it_has() -> Result<()> {
    let mock = echo_mock()?;
    let script = r#"for number in $(seq 3 "$0"); do eval "exec $number</dev/null"; done; "$@"; "$@"; "$@""#;
    for open in ["2", "100"] {
        let seen = Observer::new()
            .run(wrap(Command::new("bash").args(["-c", script, open]), &openssl_client(&mock, "")?))?;
        assert_eq!(seen.spans.models().len(), 3);
        assert!(handshakes(&seen.stdout).into_iter().min() < Some(HELD_US), "{}", seen.stdout);
    }
    Ok(())
}

#[test]
fn a_stopped_prober_delays_a_handshake_by_less_than_the_bound() -> Result<()> {
    let mock = echo_mock()?;
    // A busy machine only adds to a handshake, so the quickest of a few shows the hold.
    let mut held = Vec::new();
    for _ in 0..3 {
        let [first, second] = handshakes_while_stopped(&mock)?;
        assert!(first > HELD_US, "it was not held");
        held.push([first, second]);
    }
    let quickest = |index: usize| held.iter().map(|pair| pair[index]).min().unwrap_or(u64::MAX);
    assert!(quickest(0) < BOUND_US, "{held:?}");
    assert!(quickest(1) < HELD_US, "once a hold has run out, nobody else waits for that prober: {held:?}");
    Ok(())
}

#[test]
fn no_hello_is_held_where_tcp_would_offer_it_again_too_late() -> Result<()> {
    in_private_network(|| {
        // As on a slow link.
        let route = "route replace local 127.0.0.1 dev lo table local rto_min 20s";
        Command::new("ip").args(route.split(' ')).run()?;
        let [first, _] = handshakes_while_stopped(&echo_mock()?)?;
        assert!(first < 10_000_000, "{first}");
        Ok(())
    })
}

/// The handshakes of two new processes, in microseconds. Both are counted as missed.
fn handshakes_while_stopped(mock: &Mock) -> Result<[u64; 2]> {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"echo ready.; read -r _; "$@" && "$@" && echo done. >&2; cat"#, "-"]);
    let mut run = Observer::new().listen().spawn(wrap(&mut shell, &openssl_client(mock, "")?))?;
    run.wait_for("ready.")?;
    let prober = run.prober()?;
    signal(prober, libc::SIGSTOP);
    let ran = run.send_line("").and_then(|()| run.wait_for("done."));
    signal(prober, libc::SIGCONT);
    ran?;
    wait_until("the count", || {
        run.metrics().is_ok_and(|all| all.sum("overhear_late_attaches_total", &[]) == 2.0)
    })?;
    handshakes(&run.finish()?.success()?.stdout).try_into().ok().context("no two reports")
}

fn handshakes(reports: &str) -> Vec<u64> {
    let time = |line: &str| serde_json::from_str::<Value>(line).ok()?["longest_handshake_us"].as_u64();
    reports.lines().filter_map(time).collect()
}
