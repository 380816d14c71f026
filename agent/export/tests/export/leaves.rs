//! Effects, searches and estimates: their attributes, content, names, sampling and metrics.

use std::time::Duration;

use overhear_export::{ContentMode, Dialect, Names, Settings, read_spans};
use overhear_model::call::{Cost, Server, Usage};
use overhear_model::estimate::{Estimate, RequestBytes};
use overhear_model::hash::HashKey;
use overhear_model::leaf::{EffectTotals, Leaf, LeafKind, Value, names};
use overhear_model::search::{Document, Search, SearchContent};
use overhear_model::span::{RunSpan, Span, SpanKind};
use serde_json::json;

use crate::fixtures::*;
use crate::metrics::{scrape, sum_in};

const DIALECTS: [Dialect; 3] = [Dialect::Otel, Dialect::OtelNext, Dialect::Openinference];

fn leaf(id: u64, leaf: Leaf) -> Span {
    span(id, SpanKind::Leaf(Box::new(leaf)))
}

fn leaf_of(span: &Span) -> &Leaf {
    let SpanKind::Leaf(leaf) = &span.kind else { panic!("not a leaf") };
    leaf
}

fn found(texts: &[&str]) -> Option<Box<SearchContent>> {
    let document =
        |words| Document { id: Some(text("SECRET-id")), score: Some(0.5), text: Some(text(words)) };
    let documents = texts.iter().copied().map(document).collect();
    Some(Box::new(SearchContent { query: Some(text("SECRET \"refund\"")), documents, cut: false }))
}

fn search(id: u64, texts: &[&str]) -> Span {
    let search = Search {
        system: "chroma",
        data_source: Some("policies".into()),
        top_k: Some(4),
        documents: Some(texts.len() as u64),
        content: found(texts),
    };
    leaf(id, search.leaf(Some(&Server { address: "store.example.com".into(), port: Some(8000) })))
}

fn unread(id: u64) -> Span {
    let mut unread = Leaf { stands_alone: true, ..Leaf::new(LeafKind::Unread, "POST") };
    unread.set(names::PROVIDER, Some("mistral_ai"));
    unread.set(names::SERVER_ADDRESS, Some("api.mistral.ai"));
    leaf(id, unread)
}

/// A tool that started 10,000 processes and made 3 unread calls, of which few have a span.
fn build(id: u64) -> Span {
    let mut span = tool(id, "{}", "done");
    let SpanKind::Tool(tool) = &mut span.kind else { unreachable!() };
    let busy = Duration::from_millis(1250);
    tool.effects = vec![
        EffectTotals { kind: LeafKind::Process, count: 10_000, failed: 37, omitted: 9_999, busy },
        EffectTotals { kind: LeafKind::Unread, count: 3, failed: 0, omitted: 2, busy },
    ];
    span
}

fn estimated(id: u64) -> Span {
    call_with(id, |model| {
        let inference = &mut model.inference;
        inference.usage = Usage::default();
        inference.usage_missing = true;
        inference.cost = None;
        inference.estimate = Some(Estimate {
            input_tokens: Some(900),
            output_tokens: Some(40),
            cost_usd: Some(0.5),
            lower_bound: true,
        });
        inference.request_bytes =
            Some(RequestBytes { system: 0, tools: 800, messages: 60, tool_results: 9000 });
    })
}

/// A run with a leaf of every kind, and its root last.
fn every_kind() -> Vec<Span> {
    let unplaced =
        EffectTotals { kind: LeafKind::Request, count: 4, failed: 1, omitted: 4, busy: Duration::ZERO };
    let run = run(1, RunSpan { effects: vec![unplaced], ..RunSpan::default() });
    let tool = under(&run, build(2));
    let mut process = Leaf::new(LeafKind::Process, "python3");
    process.set(names::EXECUTABLE, Some("python3"));
    process.set(names::PID, Some(42_u64));
    process.set(names::EXIT_CODE, Some(2_u64));
    process.set(names::CPU_TIME, Some(1.0));
    let mut connection = Leaf::new(LeafKind::Connection, "connect");
    connection.set(names::EXECUTABLE, Some("python3"));
    connection.set(names::PID, Some(42_u64));
    let mut memory = Leaf::new(LeafKind::Memory, "search_memory");
    memory.stands_alone = true;
    memory.content = found(&["SECRET likes tea"]);
    memory.set(names::OPERATION, Some("search_memory"));
    let leaves = [
        Span { error: Some("2".into()), ..leaf(3, process) },
        leaf(4, Leaf::new(LeafKind::Request, "GET")),
        leaf(5, connection),
        leaf(6, Leaf::new(LeafKind::Query, "SELECT")),
        search(7, &["SECRET five days", "SECRET no"]),
        leaf(8, memory),
        unread(9),
    ];
    let mut spans = leaves.map(|leaf| under(&tool, leaf)).to_vec();
    spans.extend([tool, under(&run, estimated(10)), run]);
    spans
}

#[test]
fn every_kind_is_read_back_in_every_dialect() {
    for dialect in DIALECTS {
        let file = written(Settings { dialect: Some(dialect), ..with_content() }, every_kind());
        assert_eq!(read(&file), every_kind(), "{dialect:?}");
    }
}

#[test]
fn the_documented_names_are_written() {
    let settings = Settings { dialect: Some(Dialect::Openinference), ..with_content() };
    let documents = r#"[{"id":"SECRET-id","content":"five days","score":0.5}]"#;
    let searched = [
        ("gen_ai.retrieval.query.text", json!("SECRET \"refund\"")),
        ("gen_ai.retrieval.documents", json!(documents)),
        ("gen_ai.request.top_k", json!(4.0)),
        ("openinference.span.kind", json!("RETRIEVER")),
        ("input.value", json!("SECRET \"refund\"")),
        ("retrieval.documents.0.document.content", json!("five days")),
        ("retrieval.documents.0.document.score", json!(0.5)),
    ];
    let counted = [
        ("overhear.estimate.input_tokens", json!("900")),
        ("overhear.estimate.output_tokens", json!("40")),
        ("overhear.estimate.cost.usd", json!(0.5)),
        ("overhear.request.bytes.system", json!("0")),
        ("overhear.request.bytes.tool_results", json!("9000")),
        ("gen_ai.usage.input_tokens", json!(null)),
        ("llm.token_count.prompt", json!(null)),
        ("llm.cost.total", json!(null)),
    ];
    let built = [
        ("overhear.tool.effects.process.count", json!("10000")),
        ("overhear.tool.effects.process.busy_time", json!(1.25)),
    ];
    for (span, pairs) in
        [(search(1, &["five days"]), &searched[..]), (estimated(1), &counted), (build(1), &built)]
    {
        let file = written(settings.clone(), [span]);
        pairs.iter().for_each(|(name, value)| assert_eq!(attribute(&file, name), *value, "{name}"));
    }
}

#[test]
fn a_search_leaves_only_as_content_does() {
    for dialect in DIALECTS {
        let plain = Settings { dialect: Some(dialect), ..Settings::default() };
        for settings in [
            plain.clone(),
            Settings { content: Some(ContentMode::EventOnly), ..plain.clone() },
            Settings { content: Some(ContentMode::SpanOnly), redact: vec!["SECRET".into()], ..plain },
        ] {
            let file = written(settings, every_kind());
            assert!(read(&file).len() == 10 && !file.contains("SECRET"), "{file}");
        }
    }
}

#[test]
fn long_documents_are_cut_or_stored_whole() {
    let long = "word ".repeat(1000);
    let spans = [search(1, &[&long, &long])];
    let file = written(Settings { max_content: 2048, ..with_content() }, spans.clone());
    assert!(attribute(&file, "gen_ai.retrieval.documents").as_str().unwrap().len() <= 2048);
    let content = leaf_of(&read(&file)[0]).content.clone().unwrap();
    assert!(content.cut && content.documents[1].text.as_ref().unwrap().0.ends_with("…[cut]"));

    let store = tempfile::tempdir().unwrap();
    let url = store.path().display().to_string();
    let settings = Settings {
        content_store: Some(url.clone()),
        dialect: Some(Dialect::Openinference),
        max_content: 2048,
        ..Settings::default()
    };
    let file = written(settings, spans.clone());
    assert!(!file.contains("SECRET") && !file.contains("word"), "{file}");
    let stored: Vec<_> =
        read_spans(file.as_bytes()).with_store(&url).unwrap().map(Result::unwrap).map(unstamped).collect();
    assert_eq!(stored, spans);
    assert!(leaf_of(&read(&file)[0]).content.as_ref().unwrap().cut);
}

#[test]
fn a_leafs_name_and_texts_are_redacted() {
    let settings = Settings { redact: vec![".+".into()], ..Settings::default() };
    let mut span = search(1, &[]);
    Names::new(&settings, HashKey([0; 32])).unwrap().redact_span(&mut span);
    let file = written(Settings::default(), [span]);
    assert!(!["policies", "example", "chroma"].iter().any(|name| file.contains(name)), "{file}");
    assert_eq!(attribute(&file, "gen_ai.operation.name"), "retrieval");
}

#[test]
fn another_writers_search_brings_no_content_among_its_attributes() {
    let file = written(Settings::default(), [search(1, &[])]);
    let file = file.replace("overhear.leaf.kind", "app.question");
    let spans = read(&file);
    let leaf = leaf_of(&spans[0]);
    assert_eq!((leaf.kind, leaf.get("app.question")), (LeafKind::Retrieval, None));
    assert_eq!(leaf.get(names::DATA_SOURCE), Some(&Value::from("policies")));
}

#[test]
fn leaves_share_the_fate_of_their_run() {
    let kept =
        |spans: Vec<Span>| read(&written(Settings { sample: 0.0, ..Settings::default() }, spans)).len();
    assert_eq!(kept(every_kind()), 0, "a failed process does not make its run notable");

    let mut late = every_kind();
    late.rotate_left(1);
    late[9].end = late[9].start + Duration::from_secs(600);
    assert_eq!(kept(late.clone()), 0, "a process that outlives its dropped run is dropped too");
    late[3].error = Some("500".into());
    assert_eq!(kept(late), 10, "a failed search keeps the whole run");
}

#[test]
fn metrics_count_from_totals_and_keep_estimates_apart() {
    let mut spans = every_kind();
    spans.push(search(11, &[]));
    spans.push(call_with(12, |model| {
        model.inference.cost = None;
        model.inference.cost_at_least = Some(Cost::from_table(0.25, "2027-01"));
    }));
    let text = scrape(Settings::default(), spans);
    let processes = r#"overhear_leaf_kind="process""#;
    for (name, label, expected) in [
        ("overhear_effects_total", processes, 10_000.0),
        ("overhear_effects_total", r#"gen_ai_operation_name="invoke_agent""#, 4.0),
        ("overhear_effects_failed_total", processes, 37.0),
        ("overhear_effects_busy_seconds_total", processes, 1.25),
        ("overhear_retrieval_duration_seconds_count", r#"db_system_name="chroma""#, 2.0),
        ("overhear_retrieval_duration_seconds_count", r#"gen_ai_operation_name="search_memory""#, 1.0),
        ("overhear_retrieval_documents_bucket", r#"le="0""#, 1.0),
        ("overhear_retrieval_documents_sum", "", 2.0),
        ("overhear_calls_unread_total", "", 3.0),
        ("overhear_calls_unread_total", r#"server_address="api.mistral.ai""#, 1.0),
        ("overhear_estimate_tokens_total", r#"gen_ai_token_type="input""#, 900.0),
        ("overhear_estimate_cost_total", "", 0.5),
        ("overhear_calls_estimated_total", r#"overhear_estimate_lower_bound="true""#, 1.0),
        ("overhear_cost_at_least_total", "", 0.25),
        ("overhear_cost_total", "", 0.0),
        ("gen_ai_client_token_usage_sum", "", 110.0),
    ] {
        assert_eq!(sum_in(&text, name, label), expected, "{name} {label}");
    }
    assert!(!["policies", "store.example.com", "python3"].iter().any(|name| text.contains(name)), "{text}");
}
