//! HTTP requests inside a tool, under real probes.

#[path = "protocols/one_tool.rs"]
mod one_tool;

use one_tool::{observe, outline, under_tool};
use overhear_tests::*;

const SCRIPT: &str = "protocols/requests_tool.py";
const STATUS: &str = "http.response.status_code";

#[test]
fn a_request_shows_its_method_server_and_status_and_nothing_that_was_asked() -> Result<()> {
    for (is_plain, content) in [(false, false), (true, true)] {
        let mock = one_tool::mock()?;
        let mut agent = system_python(&mock, SCRIPT);
        let seen =
            observe(agent.arg("kinds").envs(if is_plain { mock.plain_env() } else { mock.env() }), content)?;
        let requests = under_tool(&seen.spans);
        let expected = "GET GET 200, POST POST 404 !404, DELETE DELETE 404 !404";
        assert_eq!(outline(&requests, &["http.request.method", STATUS]), expected);
        assert_eq!(requests[0]["server.port"], mock.address().port());
        assert_eq!(requests[0]["http.response.body.size"], 1000);
        assert_eq!(requests[1]["http.request.body.size"], 52);
        assert_eq!(requests[2]["server.address"], "shop.test");
        for request in &requests[..2] {
            assert_eq!(request["overhear.link.evidence"], "argument");
        }
    }
    Ok(())
}

#[test]
fn a_download_that_is_skipped_ends_when_it_did() -> Result<()> {
    let mock = one_tool::mock()?;
    let port = free_port()?.to_string();
    let mut server = Process::start(system_python(&mock, SCRIPT).args(["serve", &port]))?;
    server.wait_for("listening")?;
    let seen = observe(system_python(&mock, SCRIPT).args(["downloads", &port]), false)?;
    let requests = under_tool(&seen.spans);
    assert_eq!(outline(&requests, &[STATUS]), "GET 200, GET 200, GET !connection_closed");
    assert_eq!(requests[0]["http.response.body.size"], 15 << 20);
    assert!(
        seen.stderr.contains("(skip_body)") && seen.stderr.contains("(skip_until_reply)"),
        "{}",
        seen.stderr
    );
    // The server takes 1.5 s, and the client pauses for 1 s after the time that it prints.
    for (request, line) in requests.iter().zip(seen.stdout.lines()) {
        let seconds = (request.end - request.start) as f64 / 1e9;
        assert!((1.5..line.parse::<f64>()? + 0.1).contains(&seconds), "{seconds} s for {line} s");
    }
    Ok(())
}
