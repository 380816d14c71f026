//! HTTP/1 connections that are joined midway or lose bytes.

use overhear_model::chunk::Closing;
use overhear_model::http::Part::{Request, Response};
use overhear_model::http::{Ending, Incomplete};

use crate::support::encode::{
    SSE, chunk, compress, encoding_header, get, ok, post, reply, stream, stream_head,
};
use crate::support::{Seen, Session, turns};

const LOST: Option<Ending> = Some(Ending::Unknown(Incomplete::BytesLost));

/// A connection that has carried an exchange, which is not recorded.
fn used() -> Session {
    let mut session = Session::new();
    session.request(get("/ignore")).response(ok(""));
    session
}

#[track_caller]
fn assert_recovers(session: &mut Session) {
    session.request(post("/next", "", "{}")).response(ok("next"));
    assert_eq!(session.seen().last().map(Seen::summary), Some(("/next", 200, "next")));
}

#[test]
fn joining_at_any_byte_yields_the_next_exchange_only() {
    let (request, response) =
        (post("/a", "", "{\"q\":\"GET / HTTP/1.1\\r\\n\"}"), stream(SSE, &["data: POST\n\n"]));
    for at in 1..request.len() + response.len() {
        for size in [1, usize::MAX] {
            let rest = [request.get(at..).unwrap_or_default(), &response[at.saturating_sub(request.len())..]];
            let mut session = Session::new();
            session.play(&turns([&rest[0], &rest[1], &post("/b", "", "{}"), &ok("B")]), size);
            assert_eq!(session.only().summary(), ("/b", 200, "B"), "at {at}");
        }
    }
}

#[test]
fn a_response_to_an_unseen_request_is_counted() {
    let mut session = Session::new();
    assert_recovers(session.response(ok("orphan")).response(ok("another")));
    assert_eq!((session.seen().len(), session.health.messages_skipped.get()), (1, 2));
}

#[test]
fn a_body_that_quotes_http_does_not_swap_the_roles() {
    let mut session = Session::new();
    assert_recovers(session.response("a manual says: GET /quoted HTTP/1.1\r\nHost: x\r\n\r\n and more"));
    assert_eq!(session.seen()[0].ending, LOST);
}

#[test]
fn a_gap_inside_a_length_keeps_the_pipeline() {
    let (request, response) = (post("/a", "", "0123456789"), ok("0123456789"));
    let mut session = Session::new();
    session.request(&request[..request.len() - 4]).lose(Request, 4).request(get("/b"));
    session.response(&response[..response.len() - 4]).lose(Response, 3).response("9").response(ok("B"));
    let seen = &session.seen()[0];
    assert_eq!([&seen.request.lost, &seen.response.lost], [&[Incomplete::BytesLost]; 2]);
    assert_eq!((seen.response.body.as_str(), seen.ending), ("012345", Some(Ending::Complete)));
    assert_eq!(session.seen()[1].summary(), ("/b", 200, "B"));
}

#[test]
fn a_stream_resumes_at_its_next_whole_event() {
    let chunks = ["data: 1\n\n", "data: 2\r\n\r\n", "data: 3\n\n", "data: 4\n\n", "data: 5\n\n", ""]
        .map(chunk)
        .concat();
    for len in [2, 20] {
        let mut session = used();
        session.request(get("/a")).response(stream_head(SSE)).response(&chunks[..18]);
        let seen = session.lose(Response, len).response(&chunks[18 + len..]).only();
        let expected: &[&str] = if len == 2 { &["1", "3", "4", "5"] } else { &["1", "5"] };
        assert_eq!(seen.response.messages, expected);
        assert_eq!(
            (seen.ending, &seen.response.lost),
            (Some(Ending::Complete), &vec![Incomplete::BytesLost])
        );
        assert_recovers(&mut session);
    }
}

#[test]
fn a_stream_whose_end_was_lost_ends_at_the_next_request() {
    let mut session = used();
    session.request(get("/a")).response(stream_head(SSE)).response(chunk("data: 1\n\n")).lose(Response, 20);
    assert_recovers(&mut session);
    assert_eq!((session.seen()[0].ending, &session.seen()[0].response.messages), (LOST, &vec!["1".into()]));
}

#[test]
fn a_compressed_stream_does_not_resume() {
    let pieces = compress("gzip", &["data: 1\n\n", "data: 2\n\n", "data: 3\n\n"]);
    let mut session = used();
    session.request(get("/a")).response(stream_head(&encoding_header("gzip"))).response(chunk(&pieces[0]));
    session.lose(Response, chunk(&pieces[1]).len()).response(chunk(&pieces[2])).response(chunk(""));
    assert_eq!((session.only().ending, &session.only().response.messages), (LOST, &vec!["1".into()]));
    assert_recovers(&mut session);
}

#[test]
fn a_lost_requests_response_goes_to_no_other() {
    let mut prompt = used();
    assert_recovers(prompt.lose(Request, 50).response(ok("orphan")));
    let mut late = used();
    assert_recovers(late.response(ok("orphan")).lose(Request, 50));
    let mut much_later = used();
    assert_recovers(much_later.response(ok("orphan")).wait(5).lose_unknown(Request));
    assert_eq!([prompt, late, much_later].map(|session| session.seen().len()), [1; 3]);
}

#[test]
fn a_request_whose_response_is_lost_gets_no_other() {
    let mut session = used();
    // The gap hides the response, and the next request is lost too.
    session.request(get("/a")).lose(Response, 40).response(reply(500, "", "other")).lose(Request, 30);
    assert_eq!((session.only().responded, session.only().ending), (false, LOST));
    assert_recovers(&mut session);
}

#[test]
fn a_gap_that_hides_nothing_costs_nothing() {
    assert_recovers(used().lose_unknown(Request).lose_unknown(Response));
}

#[test]
fn a_lost_request_in_a_pipeline_shifts_no_pair() {
    let tail_of_first = |session: &mut Session| _ = session.request("tail of a body}");
    let whole_first =
        |session: &mut Session| _ = session.request(get("/ignore")).response(ok("")).lose(Request, 40);
    for lose_first in [tail_of_first, whole_first] {
        let mut session = Session::new();
        lose_first(&mut session);
        session.request(get("/b")).response(ok("A")).request(get("/c")).response(ok("B")).response(ok("C"));
        let seen = session.close(Closing::Local).seen();
        assert_eq!(
            seen.iter().map(|seen| (seen.responded, seen.ending)).collect::<Vec<_>>(),
            [(false, LOST); 2]
        );
    }
}

#[test]
fn a_jump_in_the_offsets_is_a_gap() {
    let mut session = used();
    session.request(get("/a")).response(&ok("0123456789")[..45]).link.offsets[1] += 2;
    assert_eq!(session.response("9").only().response.lost, [Incomplete::BytesLost]);
}

#[test]
fn success_before_the_requests_end_means_that_the_end_was_lost() {
    let request = post("/a", "", "0123456789");
    let mut session = used();
    session.request(&request[..request.len() - 4]).response(ok("A")).wait(3);
    assert_eq!(session.only().request.lost, [Incomplete::BytesLost]);
}
