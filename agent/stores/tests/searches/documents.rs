//! Which text of a record is its document, and how much is kept.

use std::sync::Arc;

use overhear_model::chunk::Connection;
use overhear_model::leaf::Trail;
use overhear_model::process::Process;
use serde_json::{Value, json};

use crate::rig::{Exchange, Rig};
use crate::samples;

const PROSE: &str = "A refund takes five days after the parcel is back.";

fn with_metadata(records: impl IntoIterator<Item = Value>) -> Exchange {
    let matches: Value =
        records.into_iter().map(|metadata| json!({"id": "a", "metadata": metadata})).collect();
    let response = json!({"matches": matches}).to_string().into_bytes();
    Exchange { response, ..samples::pinecone().remove(0).exchange }
}

#[test]
fn the_text_is_under_a_known_key_or_is_the_longest_prose() {
    let node = |node: Value| node.to_string();
    let longer = format!("{PROSE} And more.");
    let cases = [
        (json!({"summary": longer, "page_content": PROSE}), Some(PROSE)),
        (json!({"_node_content": node(json!({"metadata": {"title": longer}, "text": PROSE}))}), Some(PROSE)),
        (json!({"_node_content": node(json!({"text_resource": {"text": PROSE}}))}), Some(PROSE)),
        (json!({"_node_content": node(json!({"text": "", "note": longer})), "content": PROSE}), Some(PROSE)),
        (json!({"title": "The title of this short page", "page": {"parts": [PROSE]}}), Some(PROSE)),
        (json!({"正文": "退款将在包裹退回后五天内到账。"}), Some("退款将在包裹退回后五天内到账。")),
        (json!({"url": "https://example.com/policies/refunds/and/returns", "date": "2 May 2026"}), None),
    ];
    for (metadata, text) in cases {
        assert_eq!(
            Rig::new(false).play(&with_metadata([metadata.clone()])).unwrap().found(),
            Vec::from_iter(text),
            "{metadata}"
        );
    }
}

#[test]
fn a_long_answer_is_counted_whole_and_kept_in_part() {
    let exchange = with_metadata(vec![json!({"text": "é\n".repeat(3000)}); 400]);
    let seen = Rig::new(true).play_in_pieces(&exchange, 16 << 10).unwrap();
    assert!(seen.summary().ends_with("documents=400"), "{}", seen.summary());
    assert_eq!(seen.found().len(), Trail::MAX_DOCUMENTS);
    let content = seen.leaf().content.as_ref().unwrap();
    let bytes: usize = content.documents.iter().map(|document| document.text.as_ref().unwrap().0.len()).sum();
    assert!(content.cut && content.documents.len() == 100 && bytes < 310 << 10, "{bytes}");
}

#[test]
fn a_column_that_skips_a_query_is_not_matched_to_ids() {
    let response = json!({"ids": [["a"], ["b"]], "documents": [null, [PROSE]]}).to_string().into_bytes();
    let seen = Rig::new(true).play(&Exchange { response, ..samples::chroma().remove(2).exchange }).unwrap();
    assert!(seen.summary().ends_with("documents=2"));
    assert_eq!(seen.found(), [PROSE]);
    assert!(seen.leaf().content.as_ref().unwrap().documents.iter().all(|document| document.id.is_none()));
}

#[test]
fn a_process_whose_content_is_denied_gives_only_evidence() {
    let process = Arc::new(Process { content_denied: true, ..Process::default() });
    let mut rig =
        Rig { connection: Arc::new(Connection { process, ..Connection::default() }), ..Rig::new(true) };
    let seen = rig.play(&with_metadata([json!({"text": PROSE})])).unwrap();
    assert!(seen.leaf().content.is_none());
    assert_eq!(seen.found(), [PROSE]);
}

#[test]
fn zeps_context_is_evidence_without_a_count() {
    let line = "GET api.getzep.com/api/v2/threads/alice/context";
    let seen = Rig::new(false).play(&Exchange::json(line, json!(null), json!({"context": PROSE}))).unwrap();
    assert_eq!(seen.summary(), "search_memory provider=zep");
    assert_eq!(seen.found(), [PROSE]);
}

#[test]
fn a_text_is_not_cut_inside_a_key() {
    let start = "word ".repeat(((256 << 10) - 10) / 5);
    let exchange = with_metadata([json!({"text": format!("{start}sk-0123456789abcdefghijklmnop and more")})]);
    let seen = Rig::new(true).play(&exchange).unwrap();
    let content = seen.leaf().content.as_ref().unwrap();
    assert!(content.cut && content.documents[0].text.as_ref().unwrap().0 == start);
}
