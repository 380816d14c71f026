//! gRPC's messages and trailers, and which channels are copied.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use overhear_model::chunk::Skip;
use overhear_model::http::Part::{Request, Response};
use overhear_model::http::{Ending, Incomplete};
use overhear_model::limits::Limits;
use proptest::prelude::*;

use crate::support::conversation::config;
use crate::support::h2::{self, END_HEADERS, END_STREAM, Encoder, HEADERS};
use crate::support::{Script, Session, observe, turns};

const GRPC: [(&str, &str); 2] = [("content-type", "application/grpc"), ("user-agent", "grpc-python/1.70")];
const SEARCH: &str = "/milvus.proto.milvus.MilvusService/Search";

fn message(flags: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    [&[flags][..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

fn gzipped(payload: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(payload).unwrap();
    message(1, encoder.finish().unwrap())
}

fn deflated(payload: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(payload).unwrap();
    message(1, encoder.finish().unwrap())
}

fn opening(path: &str) -> Vec<u8> {
    [h2::preface(), Encoder::default().request(1, path, &GRPC)].concat()
}

fn trailers(server: &mut Encoder, fields: &[(&str, &str)]) -> Vec<u8> {
    h2::frame(HEADERS, END_HEADERS | END_STREAM, 1, server.block(fields))
}

fn call(request: &[u8], response: &[u8]) -> Script {
    let mut server = Encoder::default();
    let head = server.response(1, "200", &GRPC[..1]);
    let answer = [head, h2::data(1, response), trailers(&mut server, &[("grpc-status", "0")])].concat();
    turns([&[opening(SEARCH), h2::last(1, request)].concat(), &answer])
}

#[test]
fn each_message_is_given_whole_and_decompressed() {
    let answers = [gzipped(b"one"), message(0, ""), deflated(b"three"), message(0, "four")].concat();
    let [seen] = &observe(&call(&gzipped(b"question"), &answers))[..] else { panic!() };
    assert_eq!(seen.request.messages, ["question"]);
    assert_eq!(seen.response.messages, ["one", "", "three", "four"]);
    assert_eq!(seen.trailers, ["grpc-status: 0"]);
    assert_eq!(seen.summary(), (SEARCH, 200, ""));
}

#[test]
fn a_response_of_trailers_alone_gives_both() {
    let refusal = trailers(&mut Encoder::default(), &[(":status", "200"), GRPC[0], ("grpc-status", "5")]);
    let seen = observe(&turns([&[opening(SEARCH), h2::last(1, message(0, "q"))].concat(), &refusal]));
    assert_eq!(seen[0].summary(), (SEARCH, 200, ""));
    assert_eq!(seen[0].trailers, ["content-type: application/grpc", "grpc-status: 5"]);
}

#[test]
fn a_stream_is_answered_while_its_request_goes_on() {
    let mut server = Encoder::default();
    let mut session = Session::new();
    session.request(opening(SEARCH)).request(h2::data(1, message(0, "a")));
    session.response(server.response(1, "200", &GRPC[..1])).response(h2::data(1, message(0, "A")));
    assert_eq!(session.only().response.messages, ["A"]);
    session.request(h2::data(1, message(0, "b"))).response(trailers(&mut server, &[("grpc-status", "0")]));
    assert_eq!(session.only().request.messages, ["a", "b"]);
    assert_eq!(session.only().summary(), (SEARCH, 200, ""));
}

#[test]
fn grpc_web_and_connect_end_inside_their_bodies() {
    let exchange = |media: &str, last: Vec<u8>| {
        let with_head = |line: &str, body: Vec<u8>| {
            let head = format!("{line}\r\ncontent-type: {media}\r\ncontent-length: {}\r\n\r\n", body.len());
            [head.into_bytes(), body].concat()
        };
        let response = with_head("HTTP/1.1 200 OK", [message(0, "a"), last].concat());
        observe(&turns([&with_head("POST /s/m HTTP/1.1", message(0, "q")), &response])).remove(0)
    };
    let web = exchange("application/grpc-web+proto", message(0x80, "grpc-status: 7\r\n"));
    assert_eq!((web.response.messages, web.trailers), (vec!["a".into()], vec!["grpc-status: 7".into()]));
    let connect = exchange("application/connect+proto", message(2, r#"{"error":{}}"#));
    assert_eq!(connect.response.messages, ["a", r#"!end|{"error":{}}"#]);
}

#[test]
fn a_damaged_or_oversized_message_costs_only_itself() {
    let cut = message(1, &gzipped(&[b'x'; 80])[5..20]);
    let answers = [cut, gzipped(&[0; 100_000]), message(0, [0; 1001]), message(0, "last")].concat();
    let mut session = Session::with_limits(Limits { message: 1000, ..Limits::default() });
    let response = &session.play(&call(&message(0, "q"), &answers), 50).only().response;
    assert_eq!(response.lost, [Incomplete::Malformed, Incomplete::MessageLimit, Incomplete::MessageLimit]);
    assert_eq!(response.messages, ["last"]);
}

#[test]
fn a_channel_is_copied_as_far_as_its_service_is_wanted() {
    let skips = |paths: &[&str]| {
        let mut client = Encoder::default();
        let mut session = Session::new();
        session.sink.ignored = Some("/Describe");
        session.request(h2::preface());
        for (stream, path) in (1..).step_by(2).zip(paths) {
            session.request(client.request(stream, path, &GRPC));
        }
        session.skips()
    };
    assert_eq!(skips(&["/shop.Cart/Describe"]), [Skip::Connection]);
    assert_eq!(skips(&["/heads.Cart/Add", "/heads.Cart/Add"]), [Skip::WhileIdle]);
    assert_eq!(skips(&["/qdrant.Collections/Describe", "/qdrant.Points/Query"]), []);
    assert_eq!(skips(&["/grpc.health.v1.Health/Describe", "/weaviate.v1.Weaviate/Search"]), []);
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn a_gap_never_gives_a_message_that_was_not_sent(
        texts in prop::collection::vec("[a-z]{0,40}", 1..6),
        start: prop::sample::Index,
        len in 1..30usize,
    ) {
        let body: Vec<u8> = texts.iter().flat_map(|text| message(0, text)).collect();
        let frame = h2::last(1, &body);
        let start = frame.len() - body.len() + start.index(body.len());
        let end = frame.len().min(start + len);
        let mut session = Session::new();
        session.request(opening(SEARCH)).send(Request, &h2::last(1, message(0, "q")));
        session.response(Encoder::default().response(1, "200", &GRPC[..1]));
        let seen = session.response(&frame[..start]).lose(Response, end - start).response(&frame[end..]).only();
        let mut sent = texts.iter();
        prop_assert!(seen.response.messages.iter().all(|message| sent.any(|text| text == message)));
        prop_assert!(seen.is_marked() && seen.ending == Some(Ending::Complete));
    }
}
