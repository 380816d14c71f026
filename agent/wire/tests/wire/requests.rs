//! From a request's bytes to its leaf.

use std::sync::Arc;

use overhear_model::call::CallEvent;
use overhear_model::chunk::{Chunk, ChunkKind, Closing, Connection, ConnectionId};
use overhear_model::http::ExchangeId;
use overhear_model::leaf::{Value, names};
use overhear_model::process::{Birth, Process};

use crate::support::Session;
use crate::support::encode::{chunk, get, ok, post, reply, stream_head};
use crate::support::h2::{self, END_HEADERS, END_STREAM, Encoder, HEADERS};

const ARGUMENT: &str = "café \"No. 1\" & co";

#[test]
fn an_argument_is_found_in_each_encoding() {
    let escaped = "caf%C3%A9+%22No.%201%22+%26+co";
    let requests = [
        get(&format!("/find?q={escaped}")),
        get(&format!("/wiki/{}", escaped.replace('+', "%20"))),
        post("/find", "", format!("page=1&q={escaped}")),
        post(
            "/find",
            "",
            format!(r#"{{"q": "caf\u00e9 \"No. 1\" & co", "rest": "{}"}}"#, "\\u00e9".repeat(9000)),
        ),
        post("/find", "", [b"\x0a\x92\xff", ARGUMENT.as_bytes(), b"\xff"].concat()),
    ];
    for request in requests {
        let leaves = Session::with_effects().request(&request).response(ok("")).leaves();
        assert!(leaves[0].asked_for(ARGUMENT), "{}", request.escape_ascii());
        assert!(!format!("{:?}", leaves[0].leaf).contains("find"));
    }
}

#[test]
fn an_upload_is_announced_after_its_start_and_then_skipped() {
    let mut session = Session::with_effects();
    session.request("PUT / HTTP/1.1\r\ncontent-length: 1000000\r\n\r\n").request([b'x'; 5000]).request("x");
    assert!(matches!((session.sink.poll(), &session.skips()[..]), (Some(CallEvent::Requested(_)), [_])));
}

#[test]
fn a_host_or_method_that_is_free_text_is_not_exported() {
    let mut session = Session::with_effects();
    session.request("GET http://ann:secret@Shop.test:81/ HTTP/1.1\r\n\r\n").response(ok(""));
    let leaves = session.request("SECRET / HTTP/1.1\r\nhost: a secret/b\r\n\r\n").response(ok("")).leaves();
    assert_eq!(leaves[0].leaf.get(names::SERVER_ADDRESS), Some(&Value::from("shop.test")));
    assert_eq!(
        (&*leaves[1].leaf.name, leaves[1].leaf.get(names::METHOD)),
        ("HTTP", Some(&Value::from("_OTHER")))
    );
    assert!(!leaves.iter().any(|found| format!("{:?}", found.call).to_lowercase().contains("secret")));
}

#[test]
fn a_request_fails_by_its_status_or_by_being_cut() {
    let outline = |response: &[u8], closing| {
        Session::with_effects().request(get("/")).response(response).close(closing).outline()
    };
    assert_eq!(outline(&reply(302, "", ""), Closing::Local), "GET 302");
    assert_eq!(outline(&reply(503, "", ""), Closing::Local), "GET 503 !503");
    assert_eq!(outline(b"", Closing::Local), "GET !cancelled");
    assert_eq!(
        outline(&[stream_head(""), chunk("a")].concat(), Closing::Remote),
        "GET 200 !connection_closed"
    );
    assert_eq!(outline(b"HTTP/1.0 200 OK\r\n\r\nall of it", Closing::Local), "GET 200");
    assert_eq!(outline(b"HTTP/1.1 200 OK\r\ncontent-length: 16384\r\n\r\n", Closing::Local), "GET 200");
    assert_eq!(
        outline(b"HTTP/1.1 200 OK\r\ncontent-length: 16385\r\n\r\n", Closing::Local),
        "GET 200 !cancelled"
    );

    let mut server = Encoder::default();
    let head = server.response(1, "200", &[]);
    let trailers = h2::frame(HEADERS, END_HEADERS | END_STREAM, 1, server.block(&[("grpc-status", "14")]));
    let mut session = Session::with_effects();
    session.request(h2::preface()).request(Encoder::default().post(1, "/shop.Cart/Add", ""));
    assert_eq!(session.response(head).response(trailers).outline(), "POST 200 !UNAVAILABLE");
}

#[test]
fn a_status_is_given_even_if_its_body_is_never_read() {
    let mut session = Session::with_effects();
    session.request(get("/")).response("HTTP/1.1 503 Busy\r\ncontent-length: 4\r\n\r\n");
    let Some(CallEvent::Responded(call)) = std::iter::from_fn(|| session.sink.poll()).last() else {
        panic!()
    };
    assert_eq!((call.status, call.error.as_deref()), (Some(503), Some("503")));
}

#[test]
fn telemetry_and_housekeeping_give_no_leaf_and_work_with_the_same_vendors_does() {
    let count = |(line, rest): (&str, &str)| {
        let (header, body) = if rest.starts_with('{') { ("a: b", rest) } else { (rest, "") };
        let request = format!("{line} HTTP/1.1\r\n{header}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        Session::with_effects().request(request).response(ok("")).leaves().len()
    };
    let noise = [
        ("POST /otlp/v1/traces", "a: b"),
        ("POST /api/7/envelope/", "a: b"),
        ("POST /batch/", "host: us.i.posthog.com"),
        ("POST /api/v2/logs", "host: http-intake.logs.us5.datadoghq.com"),
        ("POST /runs/batch", "user-agent: langsmith-py/0.4"),
        ("POST /api/public/ingestion", "a: b"),
        ("POST /v1/messages/count_tokens?beta=true", "a: b"),
        ("DELETE /mcp", "mcp-session-id: 1"),
        ("POST /mcp", r#"{"method": "notifications/initialized", "jsonrpc": "2.0"}"#),
    ];
    let work = [
        ("GET /api/0/issues/", "host: sentry.io"),
        ("GET /v1/metrics", "host: api.datadoghq.com"),
        ("POST /runs/batch", "host: ci.test"),
        ("POST /rpc", r#"{"jsonrpc": "2.0", "method": "eth_call"}"#),
        ("POST /mcp", r#"{"jsonrpc": "2.0", "method": "resources/read"}"#),
    ];
    assert_eq!((noise.map(count), work.map(count)), ([0; 9], [1; 5]));
}

#[test]
fn a_request_that_another_stage_claims_is_withdrawn_until_that_is_taken_back() {
    for (claims, expected) in [(&[true][..], ""), (&[true, false], "GET 200")] {
        let mut session = Session::with_effects();
        session.request(get("/"));
        claims.iter().for_each(|&claimed| session.sink.set_claimed(ExchangeId(1), claimed));
        assert_eq!(session.response(ok("")).outline(), expected);
    }
}

#[test]
fn a_server_gives_only_the_count_of_its_open_requests() {
    let mut session = Session::with_effects();
    let process = Arc::new(Process { lineage: vec![Birth { pid: 7, tick: 1 }], ..Process::default() });
    let connection = Arc::new(Connection { id: ConnectionId(9), process, ..Connection::default() });
    let open = Chunk { connection: connection.id, time: session.now, kind: ChunkKind::Open(&connection) };
    session.wire.chunk(open, &mut session.sink);
    session.link.id = connection.id;
    session.link.observe_server = true;
    session.request(get("/a")).request(post("/b", "", "body")).response(ok("")).close(Closing::Remote);
    let open =
        |event| if let CallEvent::Serving(serving) = event { serving.open } else { panic!("{event:?}") };
    assert_eq!(std::iter::from_fn(|| session.sink.poll()).map(open).collect::<Vec<_>>(), [1, 2, 1, 0]);
}
