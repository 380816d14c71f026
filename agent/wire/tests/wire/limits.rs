//! Past a limit, one exchange is marked and counted, and nothing else suffers.

use overhear_model::chunk::{Closing, Skip, Transport};
use overhear_model::http::{Ending, Incomplete, Part};
use overhear_model::limits::Limits;

use crate::support::encode::{
    ENCODINGS, SSE, aws_event, chunk, compress, encoding_header, get, ok, post, reply, stream_head,
};
use crate::support::h2::{self, Encoder};
use crate::support::ws::{self, Deflate, Sender};
use crate::support::{Session, turns};

const MIB: usize = 1 << 20;

#[track_caller]
fn assert_only_one_suffered(session: &mut Session) {
    assert_eq!(session.health.messages_skipped.get(), 1);
    session.request(get("/next")).response(ok("next"));
    assert_eq!(session.seen().last().unwrap().summary(), ("/next", 200, "next"));
}

#[test]
fn a_body_may_reach_its_limit_but_not_pass_it() {
    let mut session = Session::with_limits(Limits { body: 10, ..Limits::default() });
    let seen = session.request(post("/", "", "0123456789")).response(ok("0123456789a")).only();
    assert_eq!((&seen.request.lost, &seen.response.lost), (&vec![], &vec![Incomplete::BodyLimit]));
    assert_only_one_suffered(&mut session);
}

#[test]
fn a_bomb_stops_at_the_body_limit() {
    for encoding in ENCODINGS {
        let mut session = Session::with_limits(Limits { body: MIB / 4, ..Limits::default() });
        session.sink.count_only = true;
        let bomb = compress(encoding, &[vec![b'x'; MIB]]).concat();
        let seen = session.request(post("/", &encoding_header(encoding), bomb)).response(ok("")).only();
        assert_eq!((seen.request.size, &seen.request.lost), (MIB / 4, &vec![Incomplete::BodyLimit]));
        session.sink.count_only = false;
        assert_only_one_suffered(&mut session);
    }
}

/// A zstd frame with a window of 2^`window_log`, whose every four bytes stand for 128 KiB.
fn zstd_bomb(window_log: u8, blocks: usize) -> Vec<u8> {
    [vec![0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3], [0x02, 0x00, 0x10, b'x'].repeat(blocks)]
        .concat()
}

#[test]
fn a_large_window_costs_what_is_written_to_it() {
    let limits = Limits { memory: 16 * MIB, ..Limits::default() };
    for (window_log, blocks, fits) in [(27, 1, true), (27, 100_000, false), (31, 1, false)] {
        let mut session = Session::with_limits(limits);
        session.sink.count_only = true;
        let seen = session.request(post("/", &encoding_header("zstd"), zstd_bomb(window_log, blocks))).only();
        assert_eq!(seen.request.lost, [Incomplete::MemoryLimit][usize::from(fits)..]);
        assert!(seen.request.size <= limits.wire_memory());
    }
}

#[test]
fn a_brotli_window_is_held_to_the_budget() {
    // A 16 MiB window and an uncompressed block that fills it; then the 1 GiB window of large-window Brotli.
    let cases: [(&[u8], _); 2] =
        [(b"\xcf\xff\xff\xffdata", Incomplete::MemoryLimit), (b"\x11\x1e\0\0\0\0", Incomplete::Malformed)];
    for (body, cause) in cases {
        let mut session = Session::with_limits(Limits { memory: 16 * MIB, ..Limits::default() });
        assert_eq!(session.request(post("/", &encoding_header("br"), body)).only().request.lost, [cause]);
    }
}

#[test]
fn a_long_message_is_dropped_and_the_next_is_read() {
    let long = "x".repeat(200);
    let http =
        |body: Vec<u8>| turns([&get("/"), &reply(200, "content-type: application/x-ndjson\r\n", body)]);
    let socket = |deflate| {
        let mut sender = Sender::new(Part::Response, deflate);
        [ws::handshake("/"), turns([&"", &[sender.text(&long), sender.text("{}")].concat()])].concat()
    };
    for script in [
        http(format!("data: {long}\n\ndata: {{}}\n\n").into()),
        http(format!("{{\"a\":\"{long}\"}}\n{{}}\n").into()),
        http([aws_event("", &long), aws_event("", "{}")].concat()),
        socket(Deflate::Off),
        socket(Deflate::EachAlone),
    ] {
        for size in [1, usize::MAX] {
            let mut session = Session::with_limits(Limits { message: 100, ..Limits::default() });
            let response = &session.play(&script, size).only().response;
            assert_eq!((response.size, &response.lost), (2, &vec![Incomplete::MessageLimit]));
            assert_eq!(session.health.messages_skipped.get(), 1);
        }
    }
}

#[test]
fn a_message_of_the_default_limit_fits_the_default_budget() {
    let mut session = Session::new();
    session.sink.count_only = true;
    let idle = session.request(get("/")).response(stream_head(SSE)).response(chunk("data: ")).wire.memory();
    let piece = chunk(vec![b'x'; MIB - 1]);
    (0..32).for_each(|_| _ = session.response(&piece));
    assert_eq!(session.response(chunk("\n\n")).only().response.size, 32 * (MIB - 1));
    assert!(session.wire.memory() <= idle);
}

#[test]
fn a_long_head_marks_its_exchange() {
    let limits = Limits { headers: 200, ..Limits::default() };
    let long = format!("cookie: {}\r\n", "x".repeat(200));
    for size in [1, usize::MAX] {
        let mut session = Session::with_limits(limits);
        let seen = session.play(&turns([&post("/a", &long, "{}"), &ok("A")]), size).only();
        assert_eq!((seen.path.as_deref(), seen.response.body.as_str()), (Some("/a"), "A"));
        assert_eq!(seen.request.lost, [Incomplete::HeaderLimit]);
        assert_only_one_suffered(&mut session);

        let mut session = Session::with_limits(limits);
        let seen = session.play(&turns([&get("/a"), &reply(200, &long, "A")]), size).only();
        assert_eq!(seen.ending, Some(Ending::Unknown(Incomplete::HeaderLimit)));
        assert_only_one_suffered(&mut session);
    }
}

#[test]
fn an_http2_head_is_limited_before_and_after_decoding() {
    let value = "x".repeat(300);
    for headers in [vec![("k", value.repeat(9).as_str())], vec![("k", value.as_str()); 50]] {
        let mut client = Encoder::default();
        let mut session = Session::with_limits(Limits { headers: 1000, ..Limits::default() });
        session
            .request(h2::preface())
            .request(client.request(1, "/a", &headers))
            .request(client.post(3, "/b", "{}"));
        let [first, second] = session.seen() else { panic!() };
        assert_eq!(
            (first.path.as_deref(), &first.request.lost),
            (Some("/a"), &vec![Incomplete::HeaderLimit])
        );
        assert_eq!((second.path.as_deref(), second.request.body.as_str()), (Some("/b"), "{}"));
    }
}

#[test]
fn at_the_connection_limit_idle_connections_go_first() {
    let mut session = Session::with_limits(Limits { connections: 2, ..Limits::default() });
    let busy = session.request(get("/oldest")).link;
    let idle = session.open(Transport::Tcp).link;
    session.open(Transport::Tcp).request(get("/newer"));
    assert_eq!(session.wire.poll_skip(), Some((idle.id, Skip::Connection)));
    session.open(Transport::Tcp);
    assert_eq!(session.wire.poll_skip(), Some((busy.id, Skip::Connection)));
    let endings: Vec<_> = session.seen().iter().map(|seen| seen.ending).collect();
    assert_eq!(endings, [Some(Ending::Unknown(Incomplete::ConnectionLimit)), None]);
    assert_eq!((session.health.connections.get(), session.health.connections_dropped.get()), (4, 2));
    assert_eq!(session.health.bytes_observed.get(), (get("/oldest").len() + get("/newer").len()) as u64);
}

#[test]
fn large_messages_cannot_starve_small_calls() {
    let limits = Limits { memory: 16 * MIB, ..Limits::default() };
    let mut session = Session::with_limits(limits);
    let endless = chunk(format!("data: {}", "x".repeat(MIB / 2)));
    for _ in 0..20 {
        session.open(Transport::Tls).request(get("/hog")).response(stream_head(SSE)).response(&endless);
        assert!(session.wire.memory() <= limits.wire_memory());
    }
    assert_eq!(session.seen()[19].response.lost, [Incomplete::MemoryLimit]);
    session.open(Transport::Tls).play(&turns([&get("/small"), &ok("data: 1\n\n")]), 1);
    assert_eq!(session.seen()[20].response.messages, ["1"]);
}

#[test]
fn the_default_number_of_connections_fits_the_default_budget() {
    let mut session = Session::new();
    (1..Limits::default().connections).for_each(|_| _ = session.open(Transport::Tcp));
    assert_eq!(session.health.connections_dropped.get(), 0);
}

#[test]
fn ten_thousand_streams_fit_the_default_budget() {
    let text = "x".repeat(200);
    let events = [format!("data: 1\n\ndata: {text}"), "\n\ndata: 3\n\n".into()];
    for (http2, encoding) in [(false, "identity"), (true, "gzip")] {
        let pieces = compress(encoding, &events);
        let (start, rest) = (&pieces[0], pieces[1..].concat());
        let (request, response, end) = if http2 {
            let headers = [("content-encoding", encoding), ("set-cookie", &text)];
            let request = Encoder::default().request(1, "/", &[("authorization", &text)]);
            let response = [Encoder::default().response(1, "200", &headers), h2::data(1, start)];
            ([h2::preface(), request, h2::last(1, "")].concat(), response.concat(), h2::last(1, rest))
        } else {
            let response = [stream_head(&encoding_header(encoding)), chunk(start)];
            (get("/"), response.concat(), [chunk(rest), chunk("")].concat())
        };
        let mut session = Session::new();
        let mut begin =
            || (session.open(Transport::Tls).request(&request).response(&response).link, session.now);
        let links: Vec<_> = (0..10_000).map(|_| begin()).collect();
        for (at, (link, first_event)) in links.into_iter().enumerate() {
            session.link = link;
            let seen = &session.response(&end).close(Closing::Local).seen()[at];
            assert_eq!((seen.summary(), seen.response.size), (("/", 200, ""), 202));
            assert_eq!(seen.view.messages[0], first_event, "even if it was decompressed late");
        }
    }
}

#[test]
fn sockets_that_keep_no_window_need_no_memory_for_one() {
    let mut script = ws::handshake("/");
    let accept = "HTTP/1.1 101 Ok\r\nupgrade: websocket\r\n\
        sec-websocket-extensions: permessage-deflate; server_no_context_takeover\r\n\r\n";
    script[1].1 = [accept.into(), Sender::new(Part::Response, Deflate::EachAlone).text("hello")].concat();
    let mut session = Session::with_limits(Limits { memory: 4 * MIB, ..Limits::default() });
    (0..200).for_each(|_| _ = session.open(Transport::Tls).play(&script, usize::MAX));
    assert_eq!(session.seen().iter().filter(|seen| seen.response.messages == ["hello"]).count(), 200);
}

#[test]
fn endless_malformed_frames_end_their_connection() {
    let mut session = Session::new();
    session.request(h2::preface()).request(Encoder::default().post(1, "/", ""));
    assert_eq!(session.response(h2::frame(9, 0, 1, "stray").repeat(1000)).skips(), [Skip::Connection]);
    assert_eq!(session.only().ending, Some(Ending::Unknown(Incomplete::Malformed)));
}
