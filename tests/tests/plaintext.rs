//! `run` and `watch` on plain HTTP: clients, servers, and both at once.

use std::process::Command;

use overhear_tests::*;

const CLIENT: u64 = 3;
const SERVER: u64 = 2;

#[test]
fn run_sees_its_own_plaintext_in_another_namespace_and_no_one_elses() -> Result<()> {
    let outside = in_private_network(|| {
        let mock = Mock::start(json!([]))?;
        let mut client = system_python(&mock, "plain_agent.py");
        client.args(["3", "--pause"]).envs(mock.plain_env());
        Ok((mock, client, Process::start(&mut Command::new("cat"))?))
    });
    let (mock, client, holder) = outside?;
    let inside = || {
        let mut command = Command::new("nsenter");
        wrap(command.arg(format!("--net=/proc/{}/ns/net", holder.pid())), &client);
        command
    };
    let session = Observer::new().spawn(&inside())?;
    wait_until("three calls", || mock.ledger().calls.len() == 3)?;
    let own = mock.ledger();
    Process::start(&mut inside())?.wait()?.success()?;
    session.finish()?.success()?.spans.assert_matches(&own);
    Ok(())
}

#[test]
fn a_watched_server_gets_server_spans_and_metrics() -> Result<()> {
    in_private_network(|| {
        let mut server = Process::start(mock_program().args(["--listen", "127.0.0.1:8000"]))?;
        server.wait_for("MOCK_URL")?;
        let session = Observer::new().listen().watch(["--pid", &server.pid().to_string()])?;
        let ledger =
            Process::start(agent().env("MOCK_URL", "http://127.0.0.1:8000"))?.wait()?.success()?.stdout;
        session.wait_for_models(4)?;
        let metrics = session.metrics()?;
        assert_eq!(metrics.sum("gen_ai_server_request_duration_seconds_count", &[]), 4.0);
        assert_eq!(metrics.sum("gen_ai_server_time_to_first_token_seconds_count", &[]), 2.0);
        let spans = session.stop()?.spans;
        spans.assert_matches(&serde_json::from_str(&ledger)?);
        assert!(spans.models().iter().all(|span| span.kind == SERVER && span["overhear.role"] == "server"));
        Ok(())
    })
}

#[test]
fn both_ends_of_a_call_count_once() -> Result<()> {
    let seen = in_private_network(|| Observer::new().run(wrap(mock_program().arg("--"), &agent())))?;
    let ledger: Ledger = serde_json::from_str(&seen.stdout)?;
    assert_eq!(seen.spans.tokens(), ledger.tokens());
    for (kind, counted) in [(CLIENT, true), (SERVER, false)] {
        let spans = seen.spans.iter().filter(|span| span.kind == kind);
        let figures = spans
            .map(|span| ["gen_ai.usage.input_tokens", "overhear.cost.usd"].map(|name| !span[name].is_null()));
        assert_eq!(Vec::from_iter(figures), [[counted; 2]; 4]);
    }
    Ok(())
}

#[test]
fn packets_that_reach_a_socket_on_two_processors_at_once_are_all_read() -> Result<()> {
    in_private_network(|| {
        // The queue's timer delivers some packets, while the server's own writes deliver others.
        let queue = "qdisc add dev lo root tbf rate 50mbit burst 70k latency 100ms";
        Command::new("tc").args(queue.split(' ')).run()?;
        let mock = Mock::start(json!([{"reply": {"size": 5000, "events": 1000}}]))?;
        let mut client = system_python(&mock, "plain_agent.py");
        client.arg("60").envs(mock.plain_env());
        // The ring buffer then holds everything, however slow the parser is.
        let observer = Observer::new().args(["--max-memory", "1GiB"]);
        observer.run(&client)?.success()?.spans.assert_matches(&mock.ledger());
        Ok(())
    })
}

/// `cargo build -p overhear-mock` makes it.
fn mock_program() -> Command {
    let test = std::env::current_exe().expect("the test's own path");
    let mut command = Command::new(test.with_file_name("../overhear-mock"));
    command.arg("--plain");
    command
}

/// Makes four calls to `MOCK_URL`, two of them streamed, and prints the ledger.
fn agent() -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"/usr/bin/python3 -BS "$0" 4 && curl -sf "$MOCK_URL/ledger""#]);
    command.arg(project_dir().join("tests/clients/plain_agent.py")).env("OPENAI_API_KEY", DUMMY_KEY);
    command
}
