//! HTTP/1 connections that are seen whole.

use overhear_model::chunk::Closing;
use overhear_model::http::{Ending, Incomplete, Part, Side};

use crate::support::encode::{SSE, chunk, get, ok, post, reply, stream, stream_head};
use crate::support::{Seen, Session, observe, turns};

fn summaries(seen: &[Seen]) -> Vec<(&str, u16, &str)> {
    seen.iter().map(Seen::summary).collect()
}

#[test]
fn a_request_is_yielded_without_its_query() {
    let first = post("/v1/chat?key=secret", "X-Id: 7\r\n", "{}");
    let seen = observe(&turns([&first, &ok("one"), &get("/b#c"), &ok("two")]));
    assert_eq!(summaries(&seen), [("/v1/chat", 200, "one"), ("/b", 200, "two")]);
    assert_eq!((seen[0].method.as_deref(), seen[0].authority.as_deref()), (Some("POST"), Some("llm.test")));
    assert!(seen[0].headers.contains(&("X-Id".into(), "7".into())));
    assert_eq!((seen[0].request.body.as_str(), seen[0].request.ended), ("{}", true));
    assert_eq!((seen[0].offset, seen[1].offset), (0, first.len() as u64));
}

#[test]
fn content_tells_the_client_from_the_server() {
    for (observe_server, side) in [(false, Side::Client), (true, Side::Server)] {
        let mut session = Session::new();
        session.link.observe_server = observe_server;
        assert_eq!(session.request(get("/")).response(ok("")).only().view.side, side);
    }
}

#[test]
fn an_exchange_runs_from_its_first_byte_to_its_last() {
    let mut session = Session::new();
    let start = session.request("PO").now;
    session.request(&post("/", "", "{}")[2..]).response(stream_head(SSE));
    let event = session.response(chunk("data: 1\n\n")).now;
    let end = session.response(chunk("")).now;
    let view = &session.wait(9).close(Closing::Local).only().view;
    assert_eq!((view.start, &view.messages, view.end), (start, &vec![event], end));
}

#[test]
fn pipelined_responses_pair_in_order() {
    let requests = [post("/a", "", "1"), get("/ignored"), b"\r\n".to_vec(), post("/b", "", "2")].concat();
    let responses = [ok("A"), ok("unwanted"), reply(404, "", "B")].concat();
    assert_eq!(summaries(&observe(&turns([&requests, &responses]))), [("/a", 200, "A"), ("/b", 404, "B")]);
}

#[test]
fn interim_responses_are_passed_over() {
    let head = "POST /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    let last = [b"HTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\n".to_vec(), ok("A")].concat();
    let seen = observe(&turns([&head, &"HTTP/1.1 100 Continue\r\n\r\n", &"{}", &last]));
    assert_eq!((summaries(&seen), seen[0].request.body.as_str()), (vec![("/a", 200, "A")], "{}"));
}

#[test]
fn a_refused_expectation_is_followed_by_the_body_or_by_the_next_request() {
    let head = "POST /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    for body in ["", "{}"] {
        let next = [body.as_bytes(), &get("/b")].concat();
        let seen = observe(&turns([&head, &reply(417, "", ""), &next, &ok("B")]));
        assert_eq!(summaries(&seen), [("/a", 417, ""), ("/b", 200, "B")]);
    }
}

#[test]
fn some_responses_have_a_length_but_no_body() {
    let bodiless = |status| format!("HTTP/1.1 {status} X\r\ncontent-length: 500\r\n\r\n");
    let (head, b, c, d) = ("HEAD /a HTTP/1.1\r\n\r\n", get("/b"), get("/c"), get("/d"));
    let seen = observe(&turns([&head, &bodiless(200), &b, &bodiless(204), &c, &bodiless(304), &d, &ok("D")]));
    assert_eq!(summaries(&seen), [("/a", 200, ""), ("/b", 204, ""), ("/c", 304, ""), ("/d", 200, "D")]);
}

#[test]
fn chunks_may_have_extensions_and_trailers() {
    let body = "3;x=\"y\"\r\nabc\r\n00A \r\n0123456789\r\n0;last\r\nsum: 1\r\nmore: 2\r\n\r\n";
    let request =
        format!("POST /a HTTP/1.1\r\nTransfer-Encoding: Chunked\r\nContent-Length: 1\r\n\r\n{body}");
    let response = [&stream_head(""), body.as_bytes()].concat();
    let seen = observe(&turns([&request, &response, &get("/b"), &ok("B")]));
    assert_eq!(summaries(&seen), [("/a", 200, "abc0123456789"), ("/b", 200, "B")]);
    assert_eq!(seen[0].request.body, "abc0123456789");
}

#[test]
fn heads_may_be_as_sloppy_as_clients_allow() {
    let response = "HTTP/1.1 200\nX-Folded: a\n b\nSpaced : c\nno colon\nContent-Length: 1, 1\n\nA";
    let many: String = (0..500).map(|n| format!("x-{n}: {n}\r\n")).collect();
    let seen = observe(&turns([&post("/a", &many, ""), &response, &"PURGE /b HTTP/1.0\n\n", &ok("B")]));
    assert_eq!(summaries(&seen), [("/a", 200, "A"), ("/b", 200, "B")]);
}

#[test]
fn a_body_without_a_length_ends_when_the_server_closes() {
    let endings: [fn(&mut Session) -> &mut Session; 2] =
        [|session| session.close(Closing::Remote), |session| session.finish(Part::Response)];
    for end in endings {
        let mut session = Session::new();
        session
            .request(get("/a"))
            .finish(Part::Request)
            .response("HTTP/1.0 200 OK\r\n\r\ndata: 1\n\ndata: 2");
        let seen = end(&mut session).only();
        assert_eq!(
            (seen.ending, &seen.response.messages),
            (Some(Ending::Complete), &vec!["1".into(), "2".into()])
        );
    }
}

#[test]
fn who_closes_first_decides_the_ending() {
    for (observe_server, closing, ending) in [
        (false, Closing::Local, Ending::Cancelled),
        (false, Closing::Remote, Ending::ConnectionClosed),
        (true, Closing::Local, Ending::ConnectionClosed),
        (true, Closing::Remote, Ending::Cancelled),
        (false, Closing::Unobserved, Ending::Unknown(Incomplete::ObservationEnded)),
    ] {
        let mut session = Session::new();
        session.link.observe_server = observe_server;
        session.request(get("/a")).response(stream_head(SSE)).response(chunk("data: 1\n\ndata: {\"cut"));
        let seen = session.close(closing).only();
        assert_eq!((seen.ending, &seen.response.messages), (Some(ending), &vec!["1".into()]));
    }
}

#[test]
fn a_server_that_closes_after_the_client_left_was_cancelled() {
    let mut session = Session::new();
    session.link.observe_server = true;
    session.request(get("/a")).finish(Part::Request).close(Closing::Local);
    assert_eq!(session.only().ending, Some(Ending::Cancelled));
}

#[test]
fn a_refusal_may_come_before_the_request_has_ended() {
    let request = post("/a", "", "0123456789");
    let (start, rest) = request.split_at(request.len() - 4);
    let mut session = Session::new();
    let answered = session.request(start).response(reply(413, "", "no")).now;
    let seen = session.wait(3).only();
    assert_eq!((seen.summary(), seen.view.end), (("/a", 413, "no"), answered));
    session.request(rest).request(get("/b")).response(ok("B"));
    assert_eq!(session.seen()[1].summary(), ("/b", 200, "B"));
}

#[test]
fn a_response_may_overtake_the_report_of_its_request() {
    let request = post("/b", "", "0123456789");
    for late in [4, request.len()] {
        let (start, rest) = request.split_at(request.len() - late);
        let seen = observe(&turns([&get("/a"), &ok("A"), &start, &stream(SSE, &["data: B\n\n"]), &rest]));
        assert_eq!((seen[1].summary(), seen[1].request.body.as_str()), (("/b", 200, ""), "0123456789"));
        assert_eq!(seen[1].response.messages, ["B"]);
    }
}

#[test]
fn a_first_response_that_overtakes_its_request_pairs_by_time() {
    let mut session = Session::new();
    let before = session.now;
    session.wait(1).response(ok("A")).now = before;
    assert_eq!(session.request(get("/a")).only().summary(), ("/a", 200, "A"));
}

#[test]
fn a_proxy_is_sent_the_whole_url() {
    let request = |url| format!("GET {url} HTTP/1.1\r\nHost: proxy\r\n\r\n");
    let (first, second) =
        (request("http://me:pw@llm.test:81/v1/a?b=http://c/"), request("http://llm.test?x"));
    let seen = observe(&turns([&first, &ok(""), &second, &ok("")]));
    let places: Vec<_> = seen.iter().map(|seen| (seen.authority.as_deref(), seen.summary().0)).collect();
    assert_eq!(places, [(Some("llm.test:81"), "/v1/a"), (Some("llm.test"), "/")]);
}

#[test]
fn a_tunnel_is_read_as_a_connection_of_its_own() {
    let connect = "CONNECT llm.test:80 HTTP/1.1\r\n\r\n";
    let (refused, established) = (reply(407, "", "who?"), "HTTP/1.1 200 Connection established\r\n\r\n");
    let seen = observe(&turns([&connect, &refused, &connect, &established, &get("/a"), &ok("A")]));
    assert_eq!(summaries(&seen), [("/a", 200, "A")]);
}

#[test]
fn a_load_balancers_header_is_no_lost_request() {
    let mut session = Session::new();
    session.request("PROXY TCP4 10.0.0.1 10.0.0.2 4000 80\r\n").request(get("/a")).response(ok("A"));
    assert_eq!(session.only().summary(), ("/a", 200, "A"));
}

#[test]
fn malformed_framing_marks_one_exchange() {
    let bad_chunk = [stream_head(""), b"zz\r\n".to_vec()].concat();
    let huge_chunk = [stream_head(""), b"10000000000000000\r\n".to_vec()].concat();
    let two_lengths = reply(200, "content-length: 7\r\n", "A");
    for response in [bad_chunk, huge_chunk, two_lengths, b"garbage\r\n".to_vec()] {
        let mut session = Session::new();
        session.request(get("/ignored")).response(ok(""));
        session.request(get("/a")).response(response).request(get("/b")).response(ok("B"));
        assert_eq!(session.seen()[0].ending, Some(Ending::Unknown(Incomplete::Malformed)));
        assert_eq!(session.seen()[1].summary(), ("/b", 200, "B"));
        assert_eq!(session.health.messages_skipped.get(), 1);
    }
}
