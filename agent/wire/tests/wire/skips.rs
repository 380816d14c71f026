//! What stops being copied, and that the next call never does.

use overhear_model::chunk::Direction::{Received, Sent};
use overhear_model::chunk::{Skip, Transport};
use overhear_model::http::Part::{Request, Response};

use crate::support::encode::{chunk, get, ok, post, reply, stream_head};
use crate::support::h2::{self, Encoder};
use crate::support::{Session, turns, ws};

const BLOCK: [u8; 16_384] = [b'x'; 16_384];
const CLIENT_HELLO: &[u8] = b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03";

#[track_caller]
fn assert_clean_call(session: &Session) {
    assert_eq!(session.only().summary(), ("/call", 200, "answer"));
    assert_eq!(session.health.messages_skipped.get(), 0);
}

#[test]
fn an_ignored_body_is_not_decompressed() {
    let mut session = Session::new();
    let idle = session.request(get("/ignore")).wire.memory();
    session.response(stream_head("content-encoding: gzip\r\n")).response(chunk(b"\x1f\x8b not gzip at all"));
    assert_eq!((session.wire.memory(), session.health.messages_skipped.get()), (idle, 0));
}

#[test]
fn a_download_of_known_length_is_skipped_to_its_end() {
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", 2u64 << 30);
    let mut session = Session::new();
    session.request(get("/ignore")).response(head.as_str()).response(BLOCK).response(BLOCK);
    assert_eq!(session.skips(), [Skip::Until { direction: Received, offset: head.len() as u64 + (2 << 30) }]);
    session.request(get("/call")).lose(Response, (2 << 30) - 2 * BLOCK.len()).response(ok("answer"));
    assert_clean_call(&session);
}

#[test]
fn an_upload_is_skipped_only_once_it_has_begun() {
    let head = "PUT /ignore HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 1000000\r\n\r\n";
    let mut session = Session::new();
    assert_eq!(session.request(head).response("HTTP/1.1 100 Continue\r\n\r\n").skips(), []);
    assert_eq!(
        session.request(BLOCK).skips(),
        [Skip::Until { direction: Sent, offset: head.len() as u64 + 1_000_000 }]
    );
    session
        .response(ok(""))
        .lose(Request, 1_000_000 - BLOCK.len())
        .request(get("/call"))
        .response(ok("answer"));
    assert_clean_call(&session);
}

#[test]
fn a_chunked_download_is_skipped_until_the_client_writes() {
    for effect in ["never", "prompt", "reported late", "size unknown"] {
        let mut session = Session::new();
        session.request(get("/ignore")).response(stream_head("")).response(chunk(BLOCK).repeat(5));
        let other_offset = get("/ignore").len() as u64;
        assert_eq!(
            session.response(chunk(BLOCK)).skips(),
            [Skip::UntilReply { direction: Received, other_offset }]
        );
        match effect {
            "never" => session.response(chunk("")).request(get("/call")),
            "prompt" => session.lose(Response, 1 << 30).request(get("/call")),
            "reported late" => session.request(get("/call")).lose(Response, 1 << 30),
            _ => session.lose_unknown(Response).request(get("/call")).lose_unknown(Response),
        };
        assert_clean_call(session.response(ok("answer")));
    }
}

#[test]
fn a_chunked_upload_is_skipped_until_the_server_writes() {
    let mut session = Session::new();
    session
        .request("PUT /ignore HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n")
        .request(chunk(BLOCK).repeat(5));
    assert_eq!(session.skips(), [Skip::UntilReply { direction: Sent, other_offset: 0 }]);
    assert_clean_call(
        session.response(ok("")).lose(Request, 1 << 30).request(get("/call")).response(ok("answer")),
    );
}

#[test]
fn nothing_open_ended_is_skipped_when_the_next_call_needs_no_reply_first() {
    let mut pipelined = Session::new();
    pipelined
        .request(get("/ignore"))
        .request(get("/call"))
        .response(stream_head(""))
        .response(chunk(BLOCK).repeat(9));
    assert_eq!(pipelined.skips(), []);
    let mut refused = Session::new();
    refused
        .request("PUT /ignore HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n")
        .response(reply(413, "", ""));
    assert_eq!(refused.request(chunk(BLOCK).repeat(9)).skips(), []);
}

#[test]
fn a_connection_that_can_carry_no_further_call_is_dropped() {
    let until_close = turns([&get("/ignore"), &"HTTP/1.0 200 OK\r\n\r\nbody"]);
    let socket = [ws::handshake("/ignore"), turns([&ws::frame(Request, ws::TEXT, b"hi")])].concat();
    let tunnel = turns([&"CONNECT llm.test:443 HTTP/1.1\r\n\r\n", &"HTTP/1.1 200 OK\r\n\r\n", &CLIENT_HELLO]);
    let headers = [("content-type", "application/grpc"), ("user-agent", "grpc-go/1.70")];
    let grpc = turns([&[h2::preface(), Encoder::default().request(1, "/ignore", &headers)].concat()]);
    for script in
        [until_close, socket, tunnel, grpc, turns([&CLIENT_HELLO]), turns([&"", &"SSH-2.0-OpenSSH\r\n"])]
    {
        let mut session = Session::new();
        assert_eq!(session.play(&script, usize::MAX).skips(), [Skip::Connection]);
        assert_eq!((session.wire.memory(), session.health.connections_dropped.get()), (0, 0));
    }
}

#[test]
fn a_database_is_dropped_within_five_queries() {
    let protocols: [(&[u8], &[u8]); 4] = [
        (b"Q\0\0\0\x0dSELECT 1\0", b"C\0\0\0\x0dSELECT 1\0Z\0\0\0\x05I"),
        (b"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", b"$5\r\nvalue\r\n"),
        (b"GET key\r\n", b"+PONG\r\n"),
        (b"\x09\0\0\0\x03SELECT 1", b"\x07\0\0\x01\0\0\0\x02\0\0\0"),
    ];
    for (query, answer) in protocols {
        for tunnelled in [false, true] {
            let mut session = Session::new();
            if tunnelled {
                session.request("CONNECT db:5432 HTTP/1.1\r\n\r\n").response("HTTP/1.1 200 OK\r\n\r\n");
            }
            (0..5).for_each(|_| _ = session.request(query).response(answer));
            assert_eq!((session.skips(), session.seen()), (vec![Skip::Connection], &[][..]));
        }
    }
}

#[test]
fn a_connection_joined_inside_a_long_body_is_kept() {
    // The second block reads as HTTP/2 frames.
    for block in [BLOCK.to_vec(), h2::window_update().repeat(1000)] {
        let mut session = Session::new();
        (0..100).for_each(|_| _ = session.response(&block));
        assert!(!session.skips().contains(&Skip::Connection));
        assert_clean_call(session.lose(Response, 1 << 30).request(get("/call")).response(ok("answer")));
    }
}

#[test]
fn the_rest_of_a_joined_download_is_skipped() {
    let mut session = Session::new();
    assert_eq!(
        session.response(BLOCK.repeat(5)).skips(),
        [Skip::UntilReply { direction: Received, other_offset: 0 }]
    );
    assert_clean_call(session.request(post("/call", "", "")).lose(Response, 1 << 30).response(ok("answer")));
}

#[test]
fn an_http2_download_is_skipped_until_the_client_writes_a_request() {
    let (mut client, mut server) = (Encoder::default(), Encoder::default());
    let mut session = Session::new();
    session.request(h2::preface()).request(client.post(1, "/ignore", "")).response(server.response(
        1,
        "200",
        &[],
    ));
    let frame = h2::data(1, BLOCK);
    session.response(frame.repeat(70)).request(h2::window_update());
    let [_, Skip::UntilReply { direction: Received, other_offset }] = session.skips()[..] else { panic!() };
    assert!(other_offset >= session.link.offsets[0] + 26, "a window update does not end it");
    session.request(client.post(3, "/call", r#"{"model":"m","input":""}"#));
    assert!(other_offset < session.link.offsets[0], "the smallest call does");
    session.lose(Response, 1 << 30).response(&frame[5000..]).response(frame.repeat(70));
    assert_eq!(session.skips(), []);
    assert_clean_call(session.response(server.ok(3, "answer")));
}

#[test]
fn a_process_that_speaks_no_json_rpc_is_dropped() {
    let mut session = Session::new();
    assert_eq!(
        session.open(Transport::Stdio).response("a log line\n".repeat(300)).skips(),
        [Skip::Connection]
    );
}

#[test]
fn a_call_pipelined_behind_an_endless_download_is_finished() {
    let mut session = Session::new();
    session.request(get("/ignore")).request(get("/call")).response("HTTP/1.1 200 OK\r\n\r\nunwanted");
    let endings: Vec<_> = session.seen().iter().map(|seen| seen.ending).collect();
    assert_eq!(endings, [Some(overhear_model::http::Ending::ConnectionClosed)]);
}
