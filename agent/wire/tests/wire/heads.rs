//! Exchanges that are wanted for their heads alone: their bodies are skipped, and their ends keep their times.

use overhear_model::chunk::Direction::Received;
use overhear_model::chunk::{Closing, Skip};
use overhear_model::http::Part::Response;
use overhear_model::http::{Ending, Incomplete};

use crate::support::encode::{chunk, get, ok, post, stream_head};
use crate::support::h2::{self, Encoder};
use crate::support::{Session, observe, turns, ws};

const BLOCK: [u8; 16_384] = [b'x'; 16_384];
const UNSEEN: Option<Ending> = Some(Ending::Unknown(Incomplete::BytesLost));

#[test]
fn bodies_are_counted_and_not_read() {
    let response = [stream_head("content-encoding: gzip\r\n"), chunk("no gzip"), chunk("")].concat();
    let mut session = Session::new();
    let seen = session.request(post("/heads?q=a%20b", "", "12345")).response(response).only();
    assert_eq!(seen.summary(), ("/heads", 200, ""));
    assert_eq!((seen.view.query.as_deref(), seen.view.sizes), (Some("q=a%20b"), [Some(5), Some(7)]));
    assert!(seen.request.ended && seen.request.body.is_empty());
}

#[test]
fn a_download_is_skipped_but_for_the_byte_that_ends_it() {
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", 1 << 30);
    let mut session = Session::new();
    session.request(get("/heads")).response(head.as_str()).response(BLOCK);
    let offset = head.len() as u64 + (1 << 30) - 1;
    assert_eq!(session.skips(), [Skip::Until { direction: Received, offset }]);
    session.wait(60).lose(Response, (1 << 30) - BLOCK.len() - 1).response("x");
    assert_eq!((session.only().summary(), session.only().view.end), (("/heads", 200, ""), session.now));
}

#[test]
fn a_chunked_download_ends_with_the_last_bytes_that_were_skipped() {
    for sequel in ["request", "close", "silence"] {
        let mut session = Session::new();
        session.request(get("/heads")).response(stream_head("")).response(chunk(BLOCK).repeat(5));
        assert!(matches!(session.skips()[..], [Skip::UntilReply { direction: Received, .. }]));
        for _ in 0..9 {
            session.wait(2).lose(Response, 100_000);
        }
        let end = session.now;
        match sequel {
            "request" => session.wait(2).request(get("/call")).response(ok("answer")),
            "close" => session.wait(2).close(Closing::Local),
            _ => session.wait(6),
        };
        assert_eq!((session.seen()[0].ending, session.seen()[0].view.end), (UNSEEN, end), "{sequel}");
        assert!(session.seen()[1..].iter().all(|seen| seen.summary() == ("/call", 200, "answer")));
    }
}

#[test]
fn a_body_that_ends_with_its_connection_is_complete_then() {
    let mut session = Session::new();
    session.request(get("/heads")).response("HTTP/1.0 200 OK\r\n\r\n").response(BLOCK.repeat(5));
    assert!(matches!(session.skips()[..], [Skip::UntilReply { .. }]));
    session.lose(Response, 1 << 30).finish(Response);
    assert_eq!((session.only().summary(), session.only().view.end), (("/heads", 200, ""), session.now));
}

#[test]
fn http2_is_skipped_only_once_every_response_has_begun() {
    let (mut client, mut server) = (Encoder::default(), Encoder::default());
    let mut session = Session::new();
    session
        .request(h2::preface())
        .request(client.post(1, "/heads", ""))
        .request(client.post(3, "/heads", ""));
    session.response(server.response(1, "200", &[])).response(h2::data(1, BLOCK).repeat(70));
    assert_eq!(session.skips(), []);
    assert!(matches!(session.response(server.ok(3, "small")).skips()[..], [Skip::UntilReply { .. }]));
    let end = session.lose(Response, 1 << 20).wait(3).lose(Response, 1 << 20).now;
    let seen = session.wait(6).seen();
    assert_eq!((seen[0].ending, seen[0].view.end, seen[1].view.sizes[1]), (UNSEEN, end, Some(5)));
}

#[test]
fn a_websocket_finishes_with_its_handshake() {
    let script = [ws::handshake("/heads"), turns([&"frames"])].concat();
    assert_eq!(observe(&script)[0].summary(), ("/heads", 101, ""));
    assert_eq!(Session::new().play(&script, usize::MAX).skips(), [Skip::Connection]);
}
