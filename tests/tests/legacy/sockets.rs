//! Unix sockets, and TLS inside TLS.

use std::process::Command;

use overhear_tests::*;

use super::{assert_accounted, assert_exact, assert_nothing_lost, calls, curl, lost, ready, relay};

#[test]
fn a_client_on_a_unix_socket_is_read_however_it_cuts_its_bytes() -> Result<()> {
    let (mock, dir) = (Mock::start(json!([]))?, tempfile::tempdir()?);
    let path = &*dir.path().join("socket").to_string_lossy().into_owned();
    let _server = ready(&mut relay(&mock, &["unix", path]))?;
    let mut shell = Command::new("sh");
    shell.args(["-ec", r#""$@" --http1.1; "$@" --http2-prior-knowledge"#, "-"]);
    let by_curl =
        Observer::new().run(wrap(&mut shell, &curl(&mock, "http://localhost", &["--unix-socket", path])))?;
    assert_eq!(mock.ledger().calls.len(), 2);
    assert_exact(&by_curl, &mock)?;

    let by_python = Observer::new().run(calls(&mock, &["unix", path, "3"]).envs(mock.plain_env()))?;
    let mut ledger = mock.ledger();
    ledger.calls.drain(..2);
    by_python.spans.assert_matches(&ledger);
    assert_eq!(ledger.calls.len(), 3);
    assert_nothing_lost(&by_python)
}

#[test]
fn of_two_servers_on_unix_sockets_only_the_one_in_scope_is_read() -> Result<()> {
    let (mock, other_mock, dir) = (Mock::start(json!([]))?, Mock::start(json!([]))?, tempfile::tempdir()?);
    let [inside, outside] = ["inside", "outside"].map(|name| dir.path().join(name).display().to_string());
    let server = ready(&mut relay(&mock, &["unix", &inside]))?;
    let _other_server = ready(&mut relay(&other_mock, &["unix", &outside]))?;
    let watch = Observer::new().listen().watch(["--pid", &server.pid().to_string()])?;
    // Its last request is larger than all the other server's traffic.
    calls(&other_mock, &["unix", &outside, "1"]).envs(other_mock.plain_env()).read()?;
    curl(&mock, "http://localhost", &["--unix-socket", &inside]).read()?;
    watch.wait_for_models(2)?;
    assert!(watch.metrics()?.sum("overhear_observed_bytes_total", &[]) < 10_000.0);
    let seen = watch.stop()?;
    assert_eq!(seen.spans.models().iter().filter(|span| span.kind == 2).count(), 1);
    assert_eq!(seen.spans.tokens(), mock.ledger().tokens());
    Ok(())
}

#[test]
fn tls_on_a_unix_socket_brings_probes_and_a_request_before_them_is_counted() -> Result<()> {
    let (mock, dir) = (Mock::start(json!([]))?, tempfile::tempdir()?);
    let path = &*dir.path().join("socket").to_string_lossy().into_owned();
    let _server = ready(&mut relay(&mock, &["unix", path]))?;
    let seen = Observer::new().run(&calls(&mock, &["unix", path, "6"]))?;
    assert!(!seen.spans.models().is_empty(), "{}", seen.stderr);
    assert_accounted(&seen, &mock)
}

#[test]
fn on_a_socketpair_tls_brings_probes_and_plain_text_is_no_call() -> Result<()> {
    let (mock, dir) = (Mock::start(json!([]))?, tempfile::tempdir()?);
    let path = &*dir.path().join("socket").to_string_lossy().into_owned();
    let _tunnel = ready(&mut relay(&mock, &["tunnel", path]))?;
    let seen = Observer::new().run(&calls(&mock, &["paired", path, "6"]))?;
    let models = seen.spans.models();
    let is_of_tls = |span: &&Span| span["gen_ai.request.model"] == "tls";
    assert!(!models.is_empty() && models.iter().all(is_of_tls), "{}", seen.stderr);
    assert_accounted(&seen, &mock)
}

#[test]
fn a_connection_on_a_unix_socket_that_is_older_than_watch_is_read_or_counted() -> Result<()> {
    for protocol in ["h2", "tls", "websocket"] {
        let (mock, dir) = (Mock::start(json!([]))?, tempfile::tempdir()?);
        let path = &*dir.path().join("socket").to_string_lossy().into_owned();
        let _server = ready(&mut relay(&mock, &["unix", path]))?;
        let mut client = ready(system_python(&mock, "legacy/old_unix.py").args([protocol, path]))?;
        let watch = Observer::new().watch(["--pid", &client.pid().to_string()])?;
        client.send_line("")?;
        client.wait()?.success()?;
        let seen = watch.finish()?;
        assert_eq!(mock.ledger().calls.len(), 4);
        let read = seen.spans.models().len() as u64;
        assert!(read == 3 || protocol == "tls" && lost(&seen, "")? > 0, "{protocol}: {}", seen.stderr);
    }
    Ok(())
}

#[test]
fn curl_is_read_through_an_https_proxy() -> Result<()> {
    let (mock, port) = (Mock::start(json!([]))?, free_port()?);
    let pem = mock.server_pem_file().display().to_string();
    let _proxy = ready(&mut relay(&mock, &["proxy", &port.to_string(), &pem]))?;
    let ca = mock.ca_file().display().to_string();
    let options = ["--proxy", &format!("https://localhost:{port}"), "--proxy-cacert", &ca, "--noproxy", ""];
    let mut shell = Command::new("sh");
    shell.args(["-ec", r#""$@" --http1.1; "$@" --http2"#, "-"]);
    let seen = Observer::new().run(wrap(&mut shell, &curl(&mock, &mock.url(), &options)))?;
    assert_eq!(
        mock.ledger().calls.iter().map(|call| &*call.transport).collect::<Vec<_>>(),
        ["http/1.1", "h2"]
    );
    assert_exact(&seen, &mock)
}
