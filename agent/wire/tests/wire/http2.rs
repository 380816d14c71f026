//! HTTP/2 and HPACK.

use overhear_model::chunk::Closing;
use overhear_model::http::{Ending, Incomplete, Part};
use proptest::prelude::*;

use crate::support::conversation::config;
use crate::support::encode::{ENCODINGS, compress};
use crate::support::h2::{
    DATA, END_HEADERS, END_STREAM, Encoder, HEADERS, data, frame, integer, last, preface, reset, settings,
    window_update,
};
use crate::support::ws::{self, Deflate, Sender};
use crate::support::{Script, Seen, Session, observe, turns};

fn ends() -> (Encoder, Encoder) {
    Default::default()
}

fn opened(script: Script) -> Script {
    [turns([&preface(), &settings()]), script].concat()
}

fn session() -> Session {
    let mut session = Session::new();
    session.request(preface()).response(settings());
    session
}

fn hex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn three_interleaved_streams_keep_their_own_bodies() {
    let (mut client, mut server) = ends();
    let requests = [
        client.request(1, "/a?key=1", &[]),
        client.post(3, "/b", "2"),
        last(1, "1"),
        client.post(5, "/b", "3"),
    ];
    let responses = [
        server.response(5, "429", &[]),
        server.response(1, "103", &[]),
        server.response(1, "200", &[]),
        data(1, "A"),
        server.ok(3, "B"),
        last(5, "C"),
        frame(0xfb, 0xff, 0, "an extension"),
        data(1, "A"),
        frame(HEADERS, END_HEADERS | END_STREAM, 1, server.block(&[("trailer", "1")])),
    ];
    let seen = observe(&opened(turns([&requests.concat(), &responses.concat()])));
    let summaries: Vec<_> = seen.iter().map(|seen| (seen.request.body.as_str(), seen.summary())).collect();
    assert_eq!(summaries, [("1", ("/a", 200, "AA")), ("2", ("/b", 200, "B")), ("3", ("/b", 429, "C"))]);
    assert_eq!((seen[0].offset, seen[2].authority.as_deref()), (preface().len() as u64, Some("llm.test")));
}

#[test]
fn the_standards_examples_decode() {
    // RFC 7541, C.4: three requests that share a table, with Huffman coding.
    let blocks = [
        "828684418cf1e3c2e5f23a6ba0ab90f4ff",
        "828684be5886a8eb10649cbf",
        "828785bf408825a849e95ba97d7f8925a849e95bb8e8b4bf",
    ];
    let frames = blocks.iter().zip([1, 3, 5]).flat_map(|(block, id)| frame(HEADERS, 5, id, hex(block)));
    let seen = observe(&opened(turns([&frames.collect::<Vec<_>>()])));
    assert!(seen.iter().all(|seen| seen.authority.as_deref() == Some("www.example.com")));
    assert_eq!(seen[1].headers, [("cache-control".into(), "no-cache".into())]);
    assert_eq!(seen[2].headers, [("custom-key".into(), "custom-value".into())]);
    assert_eq!((seen[2].method.as_deref(), seen[2].path.as_deref()), (Some("GET"), Some("/index.html")));
}

#[test]
fn padding_priority_and_continuations_are_removed() {
    let (mut client, mut server) = ends();
    let block = client.block(&[(":method", "POST"), (":path", "/padded")]);
    let request = [
        frame(HEADERS, 0x28, 1, [&[2, 0, 0, 0, 0, 16], &block[..3], &[0, 0]].concat()),
        frame(9, 0, 1, &block[3..5]),
        frame(9, END_HEADERS, 1, &block[5..]),
        frame(DATA, 0x08, 1, b"\x03body\0\0\0"),
        frame(DATA, 0x08 | END_STREAM, 1, [0]),
    ];
    let seen = observe(&opened(turns([&request.concat(), &server.ok(1, "A")])));
    assert_eq!((seen[0].summary(), seen[0].request.body.as_str()), (("/padded", 200, "A"), "body"));
}

#[test]
fn ignored_and_pushed_streams_still_feed_the_table() {
    let (mut client, mut server) = ends();
    let requests =
        [client.request(1, "/ignore", &[("x", "1")]), client.request(3, "/a", &[("x", "1")]), last(3, "")];
    let promise =
        frame(5, END_HEADERS, 1, [vec![0, 0, 0, 2], server.block(&[(":path", "/pushed")])].concat());
    let responses = [
        promise,
        server.response(1, "201", &[]),
        server.ok(2, "P"),
        server.response(3, "201", &[]),
        last(3, "A"),
    ];
    let seen = observe(&opened(turns([&requests.concat(), &responses.concat()])));
    assert_eq!((seen.len(), seen[0].summary()), (1, ("/a", 201, "A")));
    assert_eq!(seen[0].headers, [("x".into(), "1".into())]);
}

#[test]
fn the_table_follows_its_size_updates() {
    let large = "x".repeat(5000);
    let literal = [vec![0x40, 1, b'k'], integer(0, 7, large.len()), large.clone().into()].concat();
    let blocks =
        [[integer(0x20, 5, 8192), vec![0x83], literal].concat(), vec![0x83, 0xbe], vec![0x20, 0x83, 0xbe]];
    let frames = blocks.iter().zip([1, 3, 5]).flat_map(|(block, id)| frame(HEADERS, 5, id, block));
    let seen = observe(&opened(turns([&frames.collect::<Vec<_>>()])));
    assert_eq!((&seen[1].headers, &seen[2].headers), (&vec![("k".into(), large)], &vec![]));
}

#[test]
fn an_unexplained_miss_discredits_the_table() {
    let mut client = Encoder::default();
    let mut session = session();
    // Index 62 is the path, and 70 was never added.
    session.request(client.post(1, "/a", "")).request(frame(HEADERS, 5, 3, [0x83, 0xbe, 0xc6]));
    session.request(client.post(5, "/a", "{}"));
    let paths: Vec<_> = session.seen().iter().map(|seen| seen.path.as_deref()).collect();
    assert_eq!((paths, session.seen()[2].request.body.as_str()), (vec![Some("/a"), None, None], "{}"));
}

#[test]
fn resets_and_goaway_end_their_own_streams() {
    let (mut client, mut server) = ends();
    let requests: Vec<_> = [1, 3, 5, 7].iter().flat_map(|&id| client.post(id, "/", "")).collect();
    let first = [server.response(1, "200", &[]), data(1, "data: 1\n\n")].concat();
    let goaway = frame(7, 0, 0, b"\0\0\0\x05\0\0\0\0debug");
    let rest = [data(1, "data: 2\n\n"), reset(3), goaway, server.ok(5, "C")].concat();
    let seen = observe(&opened(turns([&requests, &first, &reset(1), &rest])));
    let endings: Vec<_> = seen.iter().filter_map(|seen| seen.ending).collect();
    assert_eq!(
        endings,
        [Ending::Cancelled, Ending::ConnectionClosed, Ending::Complete, Ending::ConnectionClosed]
    );
    assert_eq!(seen[0].response.messages, ["1"]);
}

#[test]
fn the_server_may_speak_first() {
    let (mut client, mut server) = ends();
    let request = [preface(), client.post(1, "/a", "")].concat();
    assert_eq!(
        observe(&turns([&"", &settings(), &request, &server.ok(1, "A")]))[0].summary(),
        ("/a", 200, "A")
    );
}

#[test]
fn a_response_may_overtake_the_report_of_its_request() {
    let (mut client, mut server) = ends();
    let request = client.post(1, "/a", "0123456789");
    let response = server.ok(1, "A");
    for late in [4, request.len()] {
        let (start, rest) = request.split_at(request.len() - late);
        let seen = observe(&opened(turns([&start, &response, &rest])));
        assert_eq!((seen[0].summary(), seen[0].request.body.as_str()), (("/a", 200, "A"), "0123456789"));
    }
}

#[test]
fn an_upgraded_request_is_stream_one() {
    let (mut client, mut server) = ends();
    let request = "POST /a HTTP/1.1\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\n{}";
    let switch =
        [b"HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\n\r\n".to_vec(), settings(), server.ok(1, "A")].concat();
    let seen = observe(&turns([
        &request,
        &switch,
        &[preface(), client.post(3, "/b", "")].concat(),
        &server.ok(3, "B"),
    ]));
    assert_eq!(seen.iter().map(Seen::summary).collect::<Vec<_>>(), [("/a", 200, "A"), ("/b", 200, "B")]);
}

#[test]
fn an_extended_connect_is_a_websocket() {
    let (mut client, mut server) = ends();
    let block = client.block(&[(":method", "CONNECT"), (":protocol", "websocket"), (":path", "/ws")]);
    let [ask, answer] =
        [Part::Request, Part::Response].map(|part| Sender::new(part, Deflate::Takeover).text("hello"));
    let (open, accept) = (frame(HEADERS, END_HEADERS, 1, block), server.response(1, "200", &[]));
    let close = last(1, [answer, ws::frame(Part::Response, ws::CLOSE, b"")].concat());
    let seen =
        observe(&opened(turns([&open, &accept, &[data(1, &ask[..3]), data(1, &ask[3..])].concat(), &close])));
    assert_eq!((seen[0].method.as_deref(), seen[0].status), (Some("GET"), Some(101)));
    assert_eq!([&seen[0].request.messages, &seen[0].response.messages], [&["hello"]; 2]);
    assert_eq!(seen[0].ending, Some(Ending::ConnectionClosed));
}

#[test]
fn joined_after_the_first_request_the_later_two_are_yielded() {
    for encoding in ENCODINGS.into_iter().filter(|&name| name != "raw-deflate").chain(["identity"]) {
        let (mut client, mut server) = ends();
        let mut session = Session::new();
        for (stream, path) in [(1, "/a"), (3, "/a"), (5, "/new"), (7, "/new")] {
            let request = client.post(stream, path, "{}");
            let head = server.response(stream, "200", &[("content-encoding", encoding)]);
            let body = last(stream, compress(encoding, &["data: 1\n\n"]).concat());
            if stream > 1 {
                session.request(request).response(head).response(body);
            }
        }
        let paths: Vec<_> = session.seen().iter().map(|seen| seen.summary().0).collect();
        assert_eq!(paths, ["?", "/new", "/new"], "{encoding}");
        for seen in session.seen() {
            assert_eq!((seen.request.body.as_str(), &seen.authority), ("{}", &None));
            assert_eq!(seen.response.messages, ["1"], "{encoding}");
        }
    }
}

#[test]
fn joined_inside_a_download_the_next_call_is_yielded() {
    let (mut client, mut server) = ends();
    let download = data(1, [b'x'; 16_384]).repeat(4);
    let mut session = Session::new();
    session.play(&turns([&"", &&download[100..], &window_update(), &download]), 4096);
    assert_eq!(
        session.request(client.post(3, "/a", "")).response(server.ok(3, "A")).only().summary(),
        ("/a", 200, "A")
    );
}

#[test]
fn a_gap_inside_a_frame_costs_one_stream_one_event() {
    let (mut client, mut server) = ends();
    let mut session = session();
    session.request(client.post(1, "/a", "")).request(client.post(3, "/b", ""));
    let events = last(1, "data: 1\n\ndata: 2\n\ndata: 3\n\n");
    session.response(server.response(1, "200", &[])).response(server.response(3, "200", &[]));
    session.response(&events[..20]).lose(Part::Response, 3).response(&events[23..]).response(last(3, "B"));
    assert_eq!(session.seen()[0].response.messages, ["1", "3"]);
    assert_eq!(session.seen()[0].response.lost, [Incomplete::BytesLost]);
    assert_eq!(session.seen()[1].summary(), ("/b", 200, "B"));
}

#[test]
fn a_stream_whose_end_may_be_lost_is_given_up() {
    let (mut client, mut server) = ends();
    let mut session = session();
    let lost = session
        .request(client.post(1, "/a", ""))
        .request(client.post(3, "/b", ""))
        .lose(Part::Response, 99)
        .now;
    assert_eq!(session.wait(60).response(server.ok(3, "B")).seen()[1].summary(), ("/b", 200, "B"));
    assert_eq!(session.seen()[0].ending, None);
    let seen = &session.wait(300).seen()[0];
    assert_eq!((seen.ending, seen.view.end), (Some(Ending::Unknown(Incomplete::BytesLost)), lost));
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn any_headers_come_out_as_they_went_in(
        requests in prop::collection::vec(prop::collection::vec(("x-[a-c]", "[ -~]{0,3}|[\\x00-\\x7f]{0,300}"), 0..9), 1..12),
    ) {
        let mut client = Encoder::default();
        let mut session = session();
        for (headers, stream) in requests.iter().zip((1..).step_by(2)) {
            let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            session.request(client.request(stream, "/a", &headers));
        }
        let seen: Vec<_> = session.close(Closing::Local).seen().iter().map(|seen| seen.headers.clone()).collect();
        prop_assert_eq!(seen, requests);
    }
}
