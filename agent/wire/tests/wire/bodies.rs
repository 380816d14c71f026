//! Content encodings, and the framings of a response body.

use std::io::Write;

use overhear_model::chunk::{Closing, Transport};
use overhear_model::http::{Ending, Incomplete, Part};

use crate::support::encode::{
    ENCODINGS, SSE, aws_event, aws_message, chunk, compress, encoding_header, get, post, reply, stream,
    stream_head,
};
use crate::support::{Seen, Session, observe, turns};

const JSON: &str = "Content-Type: application/json\r\n";
const NDJSON: &str = "Content-Type: application/x-ndjson\r\n";

#[track_caller]
fn answered(response: Vec<u8>) -> Seen {
    observe(&turns([&get("/"), &response])).remove(0)
}

#[track_caller]
fn messages(headers: &str, body: impl AsRef<[u8]>) -> Vec<String> {
    let seen = answered(reply(200, headers, body));
    assert_eq!(seen.summary().2, "");
    seen.response.messages
}

#[test]
fn sse_takes_every_line_ending() {
    let body = "\u{feff}event: a\ndata: 1\n\n: ping\n\n\nid: 3\ndata:2\ndata\ndata:  3\nretry: 5\n\nevent: none\n\ndata: 4";
    for ending in ["\n", "\r\n", "\r"] {
        for tail in ["", "\n", "\n\n"] {
            let body = format!("{body}{tail}").replace('\n', ending);
            assert_eq!(messages(SSE, body), ["a|1", "2\n\n 3", "4"], "{ending:?}");
        }
    }
}

#[test]
fn sse_passes_on_an_error_that_is_bare_json() {
    assert_eq!(messages(SSE, "data: 1\r\n\r\n{\n \"error\": {}\n}\n"), ["1", "{\n \"error\": {}\n}"]);
}

#[test]
fn a_stream_is_recognised_whatever_its_label() {
    let aws = [aws_event("a", "1"), aws_event("b", "")].concat();
    for label in ["", SSE, JSON, NDJSON, "content-type: text/plain\r\n"] {
        assert_eq!(messages(label, "\n: hello\n\ndata: 1\n\n"), ["1"]);
        assert_eq!(messages(label, "event:a\ndata:1\n\n"), ["a|1"]);
        assert_eq!(messages(label, "\u{feff}{\"a\":1}\r\n\r\n{\"a\":2}"), ["{\"a\":1}", "{\"a\":2}"]);
        assert_eq!(messages(label, &aws), ["a|1", "b|"]);
    }
}

#[test]
fn a_label_settles_what_the_first_bytes_leave_open() {
    assert_eq!(messages(SSE, "custom: x\ndata: 1\n\n"), ["1"]);
    assert_eq!(messages(NDJSON, "{}\n"), ["{}"]);
    let long = format!("{{\"a\":\"{}\"}}", "x".repeat(5000));
    assert_eq!(messages("content-type: application/stream+json\r\n", format!("{long}\n{{}}")), [&long, "{}"]);
}

#[test]
fn a_document_is_a_body_whatever_its_label() {
    for label in ["", SSE, JSON, NDJSON] {
        for body in ["{\n \"a\": {}\n}\n", "[{\"a\":1}\n,\r\n{\"a\":2}]", "<html>\n\ndata: no</html>", ""] {
            assert_eq!(answered(reply(200, label, body)).summary().2, body);
        }
        for body in ["{\"error\":1}\n", "upstream timed out", "d"] {
            assert_eq!(answered(reply(503, label, body)).summary().2, body);
        }
    }
    for label in ["", SSE, JSON] {
        assert_eq!(answered(reply(200, label, "{\"a\":1}\n")).summary().2, "{\"a\":1}\n");
    }
}

#[test]
fn an_unlabelled_first_line_keeps_its_own_time() {
    let mut session = Session::new();
    let first = session.request(get("/")).response(stream_head(JSON)).response(chunk("{}\n")).now;
    let second = session.wait(1).response(chunk("{}\n")).now;
    assert_eq!(session.only().view.messages, [first, second]);
}

#[test]
fn a_body_that_is_cut_off_is_yielded_as_far_as_it_came() {
    let mut session = Session::new();
    session.request(get("/")).response(stream_head(JSON)).response(chunk("{}")).close(Closing::Local);
    assert_eq!(
        (session.only().response.body.as_str(), session.only().ending),
        ("{}", Some(Ending::Cancelled))
    );
}

#[test]
fn aws_exceptions_are_failed_messages() {
    let exception = aws_message(&[(":exception-type", "throttled"), (":message-type", "exception")], "{}");
    let error = aws_message(&[(":message-type", "error"), (":error-code", "Internal")], "");
    assert_eq!(messages("", [exception, error].concat()), ["!throttled|{}", "!Internal|"]);
}

#[test]
fn a_damaged_aws_message_is_lost_alone() {
    let event = aws_event("a", "1");
    for at in [2, 9, 20, event.len() - 1] {
        let mut damaged = event.clone();
        damaged[at] ^= 1;
        let seen = answered(reply(200, "", [&event[..], &damaged, &aws_event("b", "2")].concat()));
        assert_eq!(seen.response.messages, ["a|1", "b|2"]);
        assert_eq!(seen.response.lost, [Incomplete::Malformed]);
    }
}

#[test]
fn every_encoding_works_in_both_directions_closed_or_not() {
    for encoding in ENCODINGS {
        for closed in [true, false] {
            let [mut request, mut response] =
                [["{\"a\":", "1}"], ["data: 1\n\nda", "ta: 2\n\n"]].map(|pieces| compress(encoding, &pieces));
            if !closed {
                request.pop();
                response.pop();
            }
            let header = encoding_header(encoding);
            let seen = observe(&turns([&post("/", &header, request.concat()), &stream(&header, &response)]));
            assert_eq!(seen[0].summary(), ("/", 200, ""), "{encoding}");
            assert_eq!(seen[0].request.body, "{\"a\":1}");
            assert_eq!(seen[0].response.messages, ["1", "2"]);
        }
    }
}

#[test]
fn a_flushed_event_is_yielded_at_once() {
    let large = format!("data: {}\n\n", "x".repeat(64 << 10));
    for encoding in ENCODINGS {
        let mut session = Session::new();
        session.request(get("/")).response(stream_head(&encoding_header(encoding)));
        for (count, piece) in
            compress(encoding, &["data: 1\n\n", &large, "data: 3\n\n"])[..3].iter().enumerate()
        {
            assert_eq!(
                session.response(chunk(piece)).only().response.messages.len(),
                count + 1,
                "{encoding}"
            );
        }
    }
}

#[test]
fn compressed_bytes_may_contain_the_last_chunk() {
    let pieces = compress("zstd", &["0\r\n\r\n", "rest"]);
    assert!(pieces[0].ends_with(b"0\r\n\r\n"));
    assert_eq!(answered(stream(&encoding_header("zstd"), &pieces)).summary().2, "0\r\n\r\nrest");
}

#[test]
fn streams_may_be_concatenated() {
    for encoding in ["gzip", "zstd"] {
        let body = [compress(encoding, &["one "]), compress(encoding, &["two"])].concat().concat();
        assert_eq!(answered(reply(200, &encoding_header(encoding), body)).summary().2, "one two");
    }
}

#[test]
fn zstd_reads_alike_in_any_pieces_and_checks_its_sum() {
    // Several blocks, of which the later refer to the earlier.
    let text: String =
        (0..60_000_u32).map(|n| format!("{},", n.wrapping_mul(2_654_435_761) % 5000)).collect();
    let mut encoder = zstd::Encoder::new(Vec::new(), 9).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(text.as_bytes()).unwrap();
    let frame = encoder.finish().unwrap();
    let skippable =
        |bytes: &[u8]| [&b"\x53\x2a\x4d\x18"[..], &(bytes.len() as u32).to_le_bytes(), bytes].concat();
    let body =
        [skippable(b"metadata"), frame.clone(), skippable(b""), compress("zstd", &["end"]).concat()].concat();
    for size in [1, 7, 4096, body.len()] {
        let seen = answered(stream(&encoding_header("zstd"), &body.chunks(size).collect::<Vec<_>>()));
        assert!(
            seen.summary().2 == format!("{text}end") && seen.response.lost.is_empty(),
            "pieces of {size}"
        );
    }
    let mut damaged = frame;
    *damaged.last_mut().unwrap() ^= 1;
    assert_eq!(
        answered(reply(200, &encoding_header("zstd"), damaged)).response.lost,
        [Incomplete::Malformed]
    );
}

#[test]
fn an_encoding_that_is_none_leaves_the_body_alone() {
    for encoding in ["identity", "utf-8", "gzip"] {
        assert_eq!(answered(reply(200, &encoding_header(encoding), "{}")).summary().2, "{}");
    }
}

#[test]
fn corrupt_compression_marks_one_exchange() {
    for encoding in ENCODINGS {
        let body = [compress(encoding, &["data: 1\n\n"]).remove(0), vec![0xfe; 40]];
        let response = stream(&encoding_header(encoding), &body);
        let seen = observe(&turns([&get("/a"), &response, &get("/b"), &reply(200, "", "B")]));
        assert_eq!(seen[0].response.lost, [Incomplete::Malformed], "{encoding}");
        assert_eq!((&seen[0].response.messages, seen[1].summary()), (&vec!["1".into()], ("/b", 200, "B")));
    }
}

#[test]
fn large_bodies_pass_through_without_being_kept() {
    let mut session = Session::new();
    session.sink.count_only = true;
    let event = format!("data: {}\n\n", "x".repeat(1016));
    let script = turns([&post("/", "", vec![b'x'; 4 << 20]), &stream(SSE, &[event.repeat(5 << 10)])]);
    for (part, bytes) in script {
        for piece in bytes.chunks(16_000) {
            assert!(session.send(part, piece).wire.memory() < 4096);
        }
    }
    assert_eq!((session.only().request.size, session.only().response.size), (4 << 20, 1016 * (5 << 10)));
    assert_eq!(session.only().summary(), ("/", 200, ""));
}

#[test]
fn stdio_yields_json_rpc_lines_and_no_logs() {
    let [call, result, last] = [1, 2, 3].map(|id| format!("{{\"jsonrpc\":\"2.0\",\"id\":{id}}}"));
    for size in [1, 1000] {
        let mut session = Session::new();
        let output = format!("starting\n{{\"level\":\"info\"}}\n{result}\n{last}");
        session.open(Transport::Stdio).play(&turns([&format!("{call}\r\n"), &output]), size);
        let seen = session.close(Closing::Local).only();
        assert_eq!(seen.request.messages, [call.as_str()]);
        assert_eq!(seen.response.messages, [result.as_str(), &last]);
        assert_eq!((&seen.path, seen.responded, seen.ending), (&None, false, Some(Ending::ConnectionClosed)));
    }
}

#[test]
fn stdio_goes_on_after_a_gap() {
    let line = "{\"jsonrpc\":\"2.0\"}";
    let mut session = Session::new();
    session
        .open(Transport::Stdio)
        .request("{\"jsonrpc\":")
        .lose(Part::Request, 5)
        .request(format!("1}}\n{line}\n"));
    assert_eq!(session.only().request.messages, [line]);
    assert_eq!(session.only().request.lost, [Incomplete::BytesLost]);
}
