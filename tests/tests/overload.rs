//! Under more than it can take, overhear loses calls openly, gets none wrong, and recovers.

use std::thread::sleep;
use std::time::{Duration, Instant};

use overhear_tests::*;

const LOSS_COUNTERS: [&str; 3] =
    ["overhear_lost_events_total", "overhear_lost_bytes_total", "overhear_export_dropped_total"];

#[test]
fn a_tiny_ring_buffer() -> Result<()> {
    // The ring gets an eighth, which is less than one of these requests.
    overload(&["--max-memory", "2MiB"], "--threads 8 --calls 5 --size 400000", |_, flood| flood())
}

#[test]
fn stopped_for_ten_seconds() -> Result<()> {
    overload(&["--max-memory", "32MiB"], "--threads 4 --calls 100 --size 20000", |watch, flood| {
        let stopped = Instant::now();
        signal_all(watch, libc::SIGSTOP);
        flood()?;
        sleep(Duration::from_secs(10).saturating_sub(stopped.elapsed()));
        signal_all(watch, libc::SIGCONT);
        Ok(())
    })
}

#[test]
fn the_memory_limit() -> Result<()> {
    let limits = ["--max-memory", "8MiB", "--content", "SPAN_ONLY", "--max-content", "1MiB"];
    overload(&limits, "--threads 50 --size 100000 --piece 4000", |_, flood| flood())
}

#[test]
fn the_connection_limit() -> Result<()> {
    overload(&["--max-connections", "8"], "--threads 40 --calls 3", |_, flood| flood())
}

/// Watches a cgroup in which `during` lets a flood of calls loose. A quiet client calls before and after, on one connection.
fn overload(
    flags: &[&str],
    flood: &str,
    during: impl FnOnce(&Session, &dyn Fn() -> Result<()>) -> Result<()>,
) -> Result<()> {
    // The flood's threads all have a call open at once.
    let threads: usize = flood.split(' ').nth(1).context("--threads comes first")?.parse()?;
    let mock = Mock::start(json!([
        {"when": {"model": "flood"}, "reply": {"text": "{user}", "gather": threads}},
        {"reply": {"text": "{user}"}},
    ]))?;
    let (library, cgroup) = (PrivateLibssl::new()?, Cgroup::new()?);
    let start =
        |options: &str| Process::start(cgroup.enter(openssl_client(&mock, options)?.envs(library.env()))?);
    let mut quiet = start("--model quiet --stepwise --calls 9999")?;
    quiet.wait_for("ready.")?;
    let watch = Observer::new().listen().args(flags).watch(["--cgroup".as_ref(), cgroup.path()])?;

    let mut calls = 0;
    let mut call_until_seen = || -> Result<()> {
        let earlier = mock.ledger().calls.len();
        for _ in 0..500 {
            calls += 1;
            quiet.send_line("")?;
            quiet.wait_for(&format!("answer {calls}."))?;
            sleep(Duration::from_millis(100));
            let (spans, ledger) = (watch.spans()?, mock.ledger());
            if ledger.calls[earlier..]
                .iter()
                .any(|call| spans.iter().any(|span| span.difference(call).is_none()))
            {
                return Ok(());
            }
        }
        anyhow::bail!("capture did not recover:\n{}", watch.stderr())
    };
    call_until_seen()?;
    during(&watch, &|| start(&format!("{flood} --model flood"))?.wait()?.success().map(drop))?;
    call_until_seen()?;

    let metrics = watch.metrics()?;
    let lost: f64 = LOSS_COUNTERS.iter().map(|name| metrics.sum(name, &[])).sum();
    watch.signal(libc::SIGTERM);
    let (Observed { spans, status, stderr, .. }, ledger) = (watch.finish()?, mock.ledger());
    assert!(status.success() || stderr.contains("not everything was exported"), "{status}\n{stderr}");
    let (right, marked) = sort_out(&spans, &ledger);
    println!("{} calls: {right} right, {marked} marked; loss counters at {lost}", ledger.calls.len());
    assert!(right < ledger.calls.len(), "the overload was too mild to show anything");
    assert!(right + marked == ledger.calls.len() || lost > 0.0, "calls went missing, and no counter says so");
    Ok(())
}

/// Counts the right spans and the marked ones. Any other is wrong, as is a marked one with a false figure.
fn sort_out(spans: &Spans, ledger: &Ledger) -> (usize, usize) {
    let mut unclaimed = ledger.calls.clone();
    let mut marked = 0;
    for span in spans.models() {
        let id = &span["gen_ai.response.id"];
        let call =
            unclaimed.iter().position(|call| *id == json!(call.id)).map(|index| unclaimed.swap_remove(index));
        assert!(call.is_some() || id.is_null(), "a repeated or invented id in {span:#?}");
        if span["overhear.incomplete"].is_null() {
            let call = call.unwrap_or_else(|| panic!("neither answered nor marked: {span:#?}"));
            assert_eq!(span.difference(&call), None);
            continue;
        }
        marked += 1;
        let Some(Entry { model, usage: Some(usage), .. }) = call else { continue };
        for (name, truth) in [
            ("gen_ai.request.model", json!(model)),
            ("gen_ai.usage.input_tokens", json!(usage.input)),
            ("gen_ai.usage.output_tokens", json!(usage.output)),
        ] {
            assert!(span[name].is_null() || span[name] == truth, "{name} is wrong in {span:#?}");
        }
    }
    (spans.models().len() - marked, marked)
}

fn signal_all(session: &Session, signal: i32) {
    for pid in session.own_pids() {
        // SAFETY: `kill` takes no pointers.
        unsafe { libc::kill(pid as i32, signal) };
    }
}

#[test]
fn hundreds_of_busy_threads_do_not_crowd_out_the_reader() -> Result<()> {
    const THREADS: usize = 400;
    let mock = Mock::start(json!([
        {"times": 1, "reply": {"text": "{user}"}},
        {"reply": {"text": "{user}", "gather": THREADS - 1}},
    ]))?;
    // Their small reads and writes fill the ring buffer several times over, on the CPU that overhear needs too.
    let client = openssl_client(&mock, &format!("--threads {THREADS} --size 16000 --piece 40 --stepwise"))?;
    let mut run = Observer::new().launcher(["taskset", "--cpu-list", "0"]).spawn(&client)?;
    run.wait_for("ready.")?;
    // One call brings the probes.
    run.send_line("")?;
    run.wait_for("answer 1.")?;
    run.send(&"\n".repeat(THREADS - 1))?;
    wait_until("all answers", || run.stdout().matches("answer 1.").count() == THREADS)?;

    // SAFETY: it takes no pointers.
    let is_ordinary = || unsafe { libc::sched_getscheduler(run.pid() as i32) } == libc::SCHED_OTHER;
    wait_until("the reader's usual priority", is_ordinary)?;
    run.send_line("")?;
    let seen = run.finish()?.success()?;
    assert!(!seen.stderr.contains("at least"), "{}", seen.stderr);
    seen.spans.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn a_download_stays_out_of_the_ring_buffer() -> Result<()> {
    assert_download_is_skipped(256 << 20)
}

#[test]
fn sigterm_with_200_probe_sites_ends_it_within_five_seconds() -> Result<()> {
    let (mock, cgroup) = (echo_mock()?, Cgroup::new()?);
    let mut clients = Vec::new();
    for _ in 0..32 {
        let library = PrivateLibssl::new()?;
        let mut client =
            Process::start(cgroup.enter(openssl_client(&mock, "--stepwise")?.envs(library.env()))?)?;
        client.wait_for("ready.")?;
        clients.push((client, library));
    }
    let watch = Observer::new().watch(["--cgroup".as_ref(), cgroup.path()])?;
    let mut sites = 0;
    for (client, library) in &mut clients {
        client.send_line("")?;
        client.wait_for("answer 1.")?;
        sites += breakpoints(client.pid(), &library.path())?;
    }
    assert!(sites >= 200, "only {sites} sites");

    let (pids, signalled) = (watch.own_pids(), Instant::now());
    let seen = watch.stop()?;
    wait_until("its end", || pids.iter().all(|pid| std::fs::read_link(format!("/proc/{pid}/exe")).is_err()))?;
    let took = signalled.elapsed();
    println!("{sites} sites, {took:?}");
    assert!(took < Duration::from_secs(5));
    seen.spans.assert_matches(&mock.ledger());
    Ok(())
}
