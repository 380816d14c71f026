//! Data sources that searches know by id get the names that earlier responses gave them.

use std::sync::Arc;

use overhear_model::chunk::Connection;
use overhear_model::limits::Limits;
use overhear_model::process::Process;
use serde_json::{Value, json};

use crate::rig::{Exchange, Rig};
use crate::samples::{self, CHROMA};

fn tell(rig: &mut Rig, line: &str, request: Value, response: Value) {
    assert!(rig.play(&Exchange::json(line, request, response)).is_none());
}

fn chroma_span(rig: &mut Rig) -> String {
    rig.play(&samples::chroma()[0].exchange).unwrap().leaf().name.clone()
}

#[test]
fn chroma_names_a_collection_when_it_is_made_listed_or_renamed() {
    let mut rig = Rig::new(false);
    tell(&mut rig, &format!("POST {CHROMA}"), json!({"name": "made"}), json!({"id": "c1", "name": "made"}));
    assert_eq!(chroma_span(&mut rig), "retrieval made");
    let list = json!([{"id": "c0", "name": "other"}, {"id": "c1", "name": "listed"}]);
    tell(&mut rig, &format!("GET {CHROMA}"), json!(null), list);
    assert_eq!(chroma_span(&mut rig), "retrieval listed");

    let rename = Exchange::json(&format!("PUT {CHROMA}/c1"), json!({"new_name": "renamed"}), json!({}));
    rig.play(&Exchange { status: 409, ..rename.clone() });
    assert_eq!(chroma_span(&mut rig), "retrieval listed");
    rig.play(&rename);
    assert_eq!(chroma_span(&mut rig), "retrieval renamed");
}

#[test]
fn hosted_stores_are_named_too() {
    let mut rig = Rig::new(false);
    tell(
        &mut rig,
        "GET api.openai.com/v1/vector_stores",
        json!(null),
        json!({"data": [{"id": "vs_1", "name": "FAQ"}]}),
    );
    let base = json!({"knowledgeBase": {"knowledgeBaseId": "KB12345678", "name": "manuals"}});
    tell(&mut rig, "GET aws/knowledgebases/KB12345678", json!(null), base);
    let names =
        samples::hosted().into_iter().map(|sample| rig.play(&sample.exchange).unwrap().leaf().name.clone());
    assert_eq!(names.collect::<Vec<_>>(), ["retrieval FAQ", "retrieval manuals"]);
}

#[test]
fn a_name_stays_in_its_container() {
    let mut rig = Rig::new(false);
    tell(&mut rig, &format!("GET {CHROMA}/ours"), json!(null), json!({"id": "c1", "name": "ours"}));
    let process = Arc::new(Process { container_id: Some("other".into()), ..Process::default() });
    rig.connection = Arc::new(Connection { process, ..Connection::default() });
    assert_eq!(chroma_span(&mut rig), "retrieval c1");
}

#[test]
fn only_names_in_use_outlast_many_others() {
    for (is_in_use, expected) in [(true, "retrieval ours"), (false, "retrieval c1")] {
        let mut rig = Rig::with_limits(false, Limits { memory: 4 << 20, ..Limits::default() });
        tell(&mut rig, &format!("GET {CHROMA}/ours"), json!(null), json!({"id": "c1", "name": "ours"}));
        for number in 0..200 {
            tell(
                &mut rig,
                &format!("GET {CHROMA}/x"),
                json!(null),
                json!({"id": number.to_string(), "name": "x"}),
            );
            if is_in_use && number % 10 == 0 {
                chroma_span(&mut rig);
            }
        }
        assert_eq!(chroma_span(&mut rig), expected);
    }
}
