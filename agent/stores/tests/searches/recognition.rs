//! What is a search, when that is said, and how soon all else is let go.

use overhear_model::call::CallEvent;
use overhear_model::http::{Interest, Part, Side};
use serde_json::json;

use crate::rig::{Exchange, Message, Rig, field};
use crate::samples::{self, CHROMA, VECTOR};

#[test]
fn other_paths_and_writes_are_let_go_at_their_head() {
    let lines = [
        "GET shop/",
        "GET shop/query",
        "POST shop/graphql",
        "POST shop/api/search",
        "POST api.openai.com/v1/chat/completions",
        &format!("POST {CHROMA}/c1/add"),
        &format!("POST {CHROMA}/c1/get"),
        "PUT db/collections/docs/points",
        "POST db/collections/docs/points/scroll",
        "POST db/qdrant.Points/Upsert",
        "POST db/vectors/upsert",
        "POST db/milvus.proto.milvus.MilvusService/Query",
        "POST db/_bulk",
        "GET photos/v1/memories",
        "DELETE photos/v1/memories/1",
        "POST photos/memories/1/events",
        "POST forum/api/v2/threads/1/messages",
    ];
    for line in lines {
        assert_eq!(
            Rig::new(true).open(&Exchange::json(line, json!(null), json!(null))),
            Interest::Ignore,
            "{line}"
        );
    }
}

#[test]
fn a_shared_path_is_let_go_once_its_body_is_no_search() {
    let post = |url: &str, request| Exchange::json(&format!("POST {url}"), request, json!({}));
    let others = [
        post("influx/query", json!({"q": "SELECT 1", "id": 1})),
        post("shop/search", json!({"query": "lantern"})),
        post("hasura/v1/graphql", json!({"query": "query GetShops { shops(near: 1) { Get } }"})),
        post("db/v1/graphql", json!({"query": "{Get{Doc(where: {valueText: \"near\"}){text}}}"})),
        post(
            "db/v1/graphql",
            json!({"query": "{Aggregate{Doc(nearText: {concepts: [\"Get\"]}){meta{count}}}}"}),
        ),
        post("db/collections/docs/points/query", json!({"filter": {}, "query": {"order_by": "date"}})),
        post(&format!("{CHROMA}/c1/search"), json!({"searches": [{"filter": {}, "rank": null}]})),
        post("db/logs/_search", json!({"size": 0, "query": {"match_all": {}}, "aggs": {}})),
        post("db/logs/_search", json!(null)),
        post("photos/v1/memories", json!({"title": "Summer"})),
        Exchange::grpc("db/weaviate.v1.Weaviate/Search", field(1, "Doc").integer(30, 3), Message::default()),
        Exchange::grpc("db/qdrant.Points/Query", field(1, "docs").integer(8, 3), Message::default()),
    ];
    for exchange in others {
        let mut rig = Rig::new(true);
        rig.open(&exchange);
        assert_eq!(rig.body(&exchange, Part::Request, 7), Interest::Ignore, "{}", exchange.line);
        assert_eq!((rig.events(), rig.stores.size()), (vec![], 0), "{}", exchange.line);
    }
}

#[test]
fn a_call_is_announced_when_its_request_ends() {
    for sample in samples::searches() {
        let mut rig = Rig::new(false);
        rig.open(&sample.exchange);
        assert_eq!(rig.body(&sample.exchange, Part::Request, 50), Interest::Keep);
        assert!(matches!(rig.events()[..], [CallEvent::Requested(_)]), "{}", sample.summary);
    }
}

#[test]
fn an_answer_of_another_kind_withdraws_the_call() {
    let query = Exchange::json("POST other/query", json!({"vector": VECTOR, "topK": 3}), json!({"rows": []}));
    let search = |response| Exchange::json("POST shop/search", json!({"query": "x", "user_id": 1}), response);
    let others = [
        Exchange { response: b"<html>".to_vec(), ..query.clone() },
        Exchange { status: 307, ..samples::chroma().remove(0).exchange },
        query,
        search(json!({"results": [{"title": "Lantern"}]})),
        search(json!({"results": []})),
        Exchange { status: 500, ..search(json!({})) },
    ];
    for exchange in others {
        let mut rig = Rig::new(false);
        rig.ask(&exchange);
        assert!(matches!(rig.events()[..], [CallEvent::Requested(_), ..]));
        assert!(Rig::new(false).play(&exchange).is_none(), "{}", exchange.line);
    }
}

#[test]
fn the_server_gives_no_span() {
    let mut rig = Rig { side: Side::Server, ..Rig::new(false) };
    assert!(samples::searches().iter().all(|sample| rig.open(&sample.exchange) == Interest::Ignore));
}

#[test]
fn keyword_searches_can_be_left_unread() {
    let mut rig = Rig::new(false);
    rig.stores.set_reads_keywords(false);
    for sample in samples::elasticsearch() {
        assert_eq!(rig.play(&sample.exchange).is_none(), sample.summary.ends_with("in_runs"));
    }
}

#[test]
fn a_keyword_search_goes_by_the_setting_at_its_start() {
    let keywords = samples::elasticsearch().remove(4).exchange;
    let mut rig = Rig::new(false);
    rig.open(&keywords);
    rig.stores.set_reads_keywords(false);
    assert_eq!(rig.body(&keywords, Part::Request, 50), Interest::Keep);
}
