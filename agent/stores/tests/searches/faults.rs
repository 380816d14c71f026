//! Searches that fail, find nothing, break off or meet a limit.

use overhear_model::call::CallEvent;
use overhear_model::http::{Ending, ExchangeId, HttpEventKind as Kind, Incomplete, Interest, Part};
use overhear_model::limits::Limits;
use serde_json::{Value, json};

use crate::rig::{Exchange, Message, Rig, field};
use crate::samples::{self, VECTOR};

fn chroma() -> Exchange {
    samples::chroma().remove(0).exchange
}

fn answered(exchange: Exchange, response: Value) -> Exchange {
    Exchange { response: response.to_string().into_bytes(), ..exchange }
}

fn assert_ends(exchange: &Exchange, end: &str) {
    let summary = Rig::new(false).play(exchange).unwrap().summary();
    assert!(summary.ends_with(end), "{summary}");
}

#[test]
fn a_failure_has_a_code_and_no_count() {
    let grpc = samples::qdrant_grpc().remove(0).exchange;
    let refusal = field(1, Message::default().integer(1, 4).and(2, "no PLANTED").integer(3, 100)).0;
    let weaviate =
        Exchange::json("POST db/v1/graphql", json!({"query": "{Get{Doc(bm25:{} limit:3){a}}}"}), json!(null));
    let failures = [
        (Exchange { status: 404, ..answered(chroma(), json!({"error": "PLANTED"})) }, "404"),
        (Exchange { status: 502, response: b"<html>".to_vec(), ..chroma() }, "502"),
        (Exchange { grpc_status: Some("5"), ..grpc }, "NOT_FOUND"),
        (Exchange { response: refusal, ..samples::milvus().remove(0).exchange }, "100"),
        (answered(samples::milvus().remove(2).exchange, json!({"code": 1100, "message": "PLANTED"})), "1100"),
        (
            answered(weaviate, json!({"data": {"Get": {"Doc": null}}, "errors": [{"message": "PLANTED"}]})),
            "_OTHER",
        ),
    ];
    for (exchange, error) in failures {
        assert_ends(&exchange, &format!("top_k=3 error={error}"));
    }
    let partly = json!({"responses": [{"hits": {"hits": [{}]}}, {"error": {}, "status": 429}]});
    assert_ends(
        &answered(samples::elasticsearch().remove(5).exchange, partly),
        "top_k=3 queries=2 error=429",
    );
}

#[test]
fn nothing_found_is_zero_and_an_answer_without_its_list_has_no_count() {
    assert_ends(&answered(chroma(), json!({"ids": [[]]})), "documents=0");
    assert_ends(&Exchange { response: Vec::new(), ..samples::pinecone().remove(3).exchange }, "documents=0");
    assert_ends(
        &answered(samples::memory_searches().remove(1).exchange, json!([])),
        "count=0 top_k=3 provider=mem0",
    );
    assert_ends(
        &answered(samples::elasticsearch().remove(0).exchange, json!({"hits": {"total": 9}})),
        "top_k=3",
    );
}

#[test]
fn only_the_head_of_an_error_is_wanted() {
    let mut rig = Rig::new(false);
    rig.open(&chroma());
    rig.body(&chroma(), Part::Request, 9);
    assert_eq!(rig.respond(500), Interest::Heads);
}

#[test]
fn a_search_that_breaks_off_says_how() {
    let endings = [
        (Ending::Cancelled, "error=cancelled"),
        (Ending::ConnectionClosed, "error=connection_closed"),
        (Ending::Unknown(Incomplete::ObservationEnded), "incomplete=observation_ended"),
        (Ending::Complete, "incomplete=malformed"),
    ];
    for (ending, said) in endings {
        let mut rig = Rig::new(false);
        rig.ask(&chroma());
        rig.send(Kind::Body { part: Part::Response, bytes: &chroma().response[..60] });
        assert_eq!(
            rig.finish(ending).unwrap().summary(),
            format!("retrieval c1 system=chroma top_k=3 {said}")
        );
    }
}

#[test]
fn a_client_that_closes_after_the_whole_answer_has_not_failed() {
    let mut rig = Rig::new(false);
    rig.ask(&chroma());
    rig.send(Kind::Body { part: Part::Response, bytes: &chroma().response });
    let answered = rig.time;
    let seen = rig.finish(Ending::Cancelled).unwrap();
    assert_eq!((seen.summary(), seen.call.end), (samples::chroma().remove(0).summary, answered));
}

#[test]
fn a_server_may_refuse_before_the_request_is_over() {
    let mut rig = Rig::new(false);
    rig.open(&chroma());
    rig.send(Kind::Body { part: Part::Request, bytes: &chroma().request[..30] });
    rig.respond(413);
    assert!(
        rig.finish(Ending::Complete).unwrap().summary().starts_with("retrieval c1 system=chroma error=413")
    );
}

#[test]
fn vectors_in_an_answer_are_not_kept() {
    let vector = json!(vec![0.125; 1536]).to_string();
    let response =
        format!(r#"{{"ids":[{}],"embeddings":[[{}]]}}"#, json!(vec!["a"; 200]), vec![vector; 200].join(","));
    let mut rig = Rig::new(false);
    rig.ask(&chroma());
    for bytes in response.as_bytes().chunks(16 << 10) {
        rig.send(Kind::Body { part: Part::Response, bytes });
        assert!(rig.stores.size() < 128 << 10, "{}", rig.stores.size());
    }
    assert!(rig.finish(Ending::Complete).unwrap().summary().ends_with("documents=200"));
}

#[test]
fn an_answer_past_a_limit_loses_only_its_count() {
    let large = answered(chroma(), json!({"ids": [["a"]], "documents": [["x".repeat(200 << 10)]]}));
    let small = Limits { memory: 4 << 20, ..Limits::default() };
    for (limits, cause) in [(small, "memory_limit"), (Limits { message: 1 << 10, ..small }, "message_limit")]
    {
        let mut rig = Rig::with_limits(true, limits);
        let summary = rig.play_in_pieces(&large, 4096).unwrap().summary();
        assert_eq!(summary, format!("retrieval c1 system=chroma top_k=3 incomplete={cause}"));
        assert!(rig.play(&chroma()).unwrap().summary().ends_with("documents=2"));
    }
}

#[test]
fn open_searches_keep_within_the_budget_and_all_end() {
    let limits = Limits { memory: 1 << 20, ..Limits::default() };
    let mut rig = Rig::with_limits(true, limits);
    let exchange = Exchange::json("POST db/query", json!({"topK": 1, "vector": VECTOR}), json!(null));
    for _ in 0..100 {
        rig.ask(&exchange);
        assert!(rig.stores.size() <= limits.stores_memory());
    }
    for id in 1..=100 {
        rig.exchange = ExchangeId(id);
        rig.send(Kind::Finish(Ending::Cancelled));
    }
    let events = rig.events();
    let requested = events.iter().filter(|event| matches!(event, CallEvent::Requested(_))).count();
    assert!((10..100).contains(&requested) && events.len() == 2 * requested, "{requested}");
    assert_eq!(rig.stores.size(), 0);
    assert!(rig.health.ignored.counts().any(|(_, count)| count >= 100 - requested as u64));
}
