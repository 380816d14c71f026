//! Whatever is not read has a reason, and a connection that is read whole has none.

use overhear_model::chunk::{Closing, Transport};
use overhear_model::http::Part::{Request, Response};
use overhear_model::ignored::Ignored;
use overhear_model::limits::Limits;

use crate::support::encode::{SSE, chunk, get, ok, post, reply, stream, stream_head};
use crate::support::h2::{self, END_HEADERS, Encoder, HEADERS};
use crate::support::{Script, Session, turns, ws};

const CONNECT: &str = "CONNECT llm.test:443 HTTP/1.1\r\n\r\n";

/// The reasons that have been given once the current connection is closed.
fn reasons(session: &mut Session) -> Vec<Ignored> {
    session.close(Closing::Local).health.ignored.counts().map(|(reason, _)| reason).collect()
}

fn reasons_of(script: &Script) -> Vec<Ignored> {
    reasons(Session::new().play(script, usize::MAX))
}

fn http2(client: Vec<u8>, server: Vec<u8>) -> Script {
    turns([&[h2::preface(), client].concat(), &server])
}

#[test]
fn calls_that_are_read_whole_have_no_reason() {
    let scripts = [
        turns([&post("/a", "", "{}"), &ok("A"), &get("/b"), &stream(SSE, &["data: 1\n\n"])]),
        turns([&CONNECT, &"HTTP/1.1 200 OK\r\n\r\n", &get("/a"), &ok("A")]),
        http2(Encoder::default().post(1, "/a", "{}"), Encoder::default().ok(1, "A")),
        Script::new(),
    ];
    for script in scripts {
        assert_eq!(reasons_of(&script), []);
    }
}

#[test]
fn each_http1_connection_that_is_not_read_says_why() {
    let block = [b'x'; 100_000];
    let long_head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", 1 << 30);
    let cases = [
        (turns([&b"\x16\x03\x01\x02\x00\x01"]), Ignored::Encrypted),
        (turns([&"PING\r\n", &"+PONG\r\n"]), Ignored::NotHttp),
        (vec![turns([&"PING\r\n", &"+PONG\r\n"]); 5].concat(), Ignored::NotHttp),
        (turns([&CONNECT, &reply(407, "", "")]), Ignored::TunnelRefused),
        (
            turns([&post("/a", "upgrade: spdy\r\n", ""), &reply(101, "upgrade: spdy\r\n", "")]),
            Ignored::OtherUpgrade,
        ),
        (turns([&"", &ok("orphan")]), Ignored::RequestUnseen),
        (turns([&get("/a"), &ok("A"), &"POST /b HTTP/1.1\r\nhos"]), Ignored::HeadCut),
        (turns([&get("/a"), &[stream_head(""), b"no size\r\n".to_vec()].concat()]), Ignored::Malformed),
        (turns([&get("/ignore"), &[long_head.as_bytes(), &block].concat()]), Ignored::SkipBody),
        (turns([&get("/ignore"), &[stream_head(""), chunk(block)].concat()]), Ignored::SkipUntilReply),
        (turns([&get("/ignore"), &"HTTP/1.0 200 OK\r\n\r\nbody"]), Ignored::SkipConnection),
        (ws::handshake("/ignore"), Ignored::SkipConnection),
    ];
    for (script, reason) in cases {
        assert_eq!(reasons_of(&script), [reason]);
    }
}

#[test]
fn each_http2_stream_that_is_not_read_says_why() {
    let grpc = [("content-type", "application/grpc"), ("user-agent", "grpc-go/1.70")];
    let tunnel = Encoder::default().block(&[(":method", "CONNECT"), (":authority", "llm.test:443")]);
    let promise = [vec![0, 0, 0, 2], Encoder::default().block(&[(":path", "/pushed")])].concat();
    let cases = [
        (http2(Encoder::default().request(1, "/ignore", &grpc), Vec::new()), Ignored::Grpc),
        (http2(h2::frame(HEADERS, END_HEADERS, 1, tunnel), Vec::new()), Ignored::Http2Tunnel),
        (
            http2(Encoder::default().post(1, "/a", ""), h2::frame(5, END_HEADERS, 1, promise)),
            Ignored::Http2Push,
        ),
        (http2(Vec::new(), Encoder::default().ok(1, "orphan")), Ignored::RequestUnseen),
    ];
    for (script, reason) in cases {
        assert_eq!(reasons_of(&script), [reason]);
    }
}

#[test]
fn a_gap_that_may_hide_a_whole_call_is_a_reason_but_a_skipped_body_is_no_loss() {
    let mut http1 = Session::new();
    assert_eq!(reasons(http1.request(get("/a")).response(ok("A")).lose(Request, 500)), [Ignored::BytesLost]);
    assert_eq!(reasons(Session::new().request(h2::preface()).lose(Request, 500)), [Ignored::BytesLost]);

    let mut skipped = Session::new();
    skipped.request(get("/ignore")).response(stream_head("")).response(chunk([b'x'; 100_000]));
    assert_eq!(reasons(skipped.lose(Response, 1 << 30)), [Ignored::SkipUntilReply]);
}

#[test]
fn standard_streams_without_json_rpc_say_so_once() {
    for lines in [1, 300] {
        let mut session = Session::new();
        assert_eq!(
            reasons(session.open(Transport::Stdio).response("log\n".repeat(lines))),
            [Ignored::NotJsonRpc]
        );
        assert_eq!(session.health.ignored.get(Ignored::NotJsonRpc), 1);
    }
}

#[test]
fn a_limit_is_named() {
    let defaults = Limits::default();
    let event = format!("data: {}\n\n", "x".repeat(2000));
    let header = format!("x: {}\r\n", "x".repeat(2000));
    let cases = [
        (Limits { body: 1000, ..defaults }, Ignored::BodyLimit),
        (Limits { message: 1000, ..defaults }, Ignored::MessageLimit),
        (Limits { headers: 1000, ..defaults }, Ignored::HeaderLimit),
        (Limits { memory: 4, ..defaults }, Ignored::ConnectionMemory),
    ];
    for (limits, reason) in cases {
        let mut session = Session::with_limits(limits);
        session.request(get("/a")).response(stream(&header, &[&event]));
        assert_eq!(reasons(&mut session), [reason]);
    }
    let mut crowded = Session::with_limits(Limits { connections: 1, ..defaults });
    assert_eq!(reasons(crowded.open(Transport::Tls)), [Ignored::ConnectionLimit]);
}
