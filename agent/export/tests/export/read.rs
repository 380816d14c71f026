//! Reading span files, ours and others'.

use std::io::{self, BufReader, Read};

use overhear_export::{LineError, Problem, Settings, read_spans};
use overhear_model::call::ToolCall;
use overhear_model::content::MessagePart;
use overhear_model::hash::Hash;
use overhear_model::leaf::{Leaf, LeafKind, Value};
use overhear_model::link::Evidence;
use overhear_model::span::{RunSpan, Span, SpanKind, ToolSpan};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::fixtures::*;

/// Written by release 0.1.0. Never change it: each later release must read it.
const FIRST_RELEASE: &str = include_str!("../stored/0.1.0.jsonl");

#[test]
fn a_file_of_the_first_release_opens() {
    assert_eq!(read(FIRST_RELEASE), whole_trace());
}

#[test]
fn what_joins_infer_and_any_kind_of_leaf_are_read_back() {
    let facts = RunSpan {
        agent_hash: Some(Hash(7)),
        joined_late: true,
        unplaced_calls: Some(2),
        stalled: true,
        ..RunSpan::default()
    };
    let run = Span { evidence: Some(Evidence::Answer), ..run(1, facts) };
    let call = ToolCall { name: "code".to_owned(), in_text: true, ..ToolCall::default() };
    let tool =
        ToolSpan { call, index: Some(0), same_results: Some(3), error_inferred: true, ..ToolSpan::default() };
    let tool = under(&run, span(2, SpanKind::Tool(Box::new(tool))));
    let attributes = [
        ("db.system.name", Value::Text("redis".to_owned())),
        ("db.rows", Value::Integer(3)),
        ("db.load", Value::Number(0.5)),
        ("db.cached", Value::Flag(false)),
    ];
    let attributes = attributes.map(|(name, value)| (name.to_owned(), value)).into();
    let leaf = Leaf { attributes, ..Leaf::new(LeafKind::Query, "GET") };
    let leaf =
        Span { error: Some("timeout".to_owned()), ..under(&tool, span(3, SpanKind::Leaf(Box::new(leaf)))) };
    let spans = [run, tool, leaf];
    assert_eq!(read(&written(Settings::default(), spans.clone())), spans);
}

#[test]
fn a_byte_order_mark_crlf_and_blank_lines_change_nothing() {
    let saved = format!("\u{feff}{}\r\n\r\n  \r\n", FIRST_RELEASE.trim_end());
    assert_eq!(read(&saved), whole_trace());
    assert_eq!(read(FIRST_RELEASE.trim_end()), whole_trace());
}

#[test]
fn a_damaged_line_is_named_and_the_rest_is_read() {
    let good = written(Settings::default(), [call(1)]);
    let no_id = good.replace("\"spanId\":\"0000000000000001\"", "\"spanId\":\"1\"");
    let wrong_shape = "{\"resourceSpans\":\"SECRET\"}\n";
    let lines = [&good[..200], "\n", &good, "oops\n", "{\"a\":1}\n", &no_id, wrong_shape, &good].concat();
    let file = [lines.as_bytes(), b"\xff\xfe\n"].concat();
    let results: Vec<_> =
        read_spans(&file[..]).map(|result| result.map(|span| span.context.span.0)).collect();
    let error = |line, problem| Err(LineError { line, problem });
    let expected = [
        error(1, Problem::CutShort),
        Ok(1),
        error(3, Problem::Syntax(1)),
        error(4, Problem::NotOtlp),
        error(5, Problem::Id),
        error(6, Problem::NotOtlp),
        Ok(1),
        error(8, Problem::Syntax(1)),
    ];
    assert_eq!(results, expected);
}

#[test]
fn a_failing_input_ends_the_reading() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("bad sector"))
        }
    }
    let errors: Vec<_> =
        read_spans(BufReader::new(Broken)).map(|result| result.unwrap_err().to_string()).collect();
    assert_eq!(errors, ["line 1: cannot be read: bad sector"]);
}

#[test]
fn other_writers_spellings_are_read() {
    let pair = |key: &str, value| json!({"key": key, "value": value});
    let string = |text: &str| json!({"stringValue": text});
    let list = |values| json!({"arrayValue": {"values": values}});
    let map = |pairs| json!({"kvlistValue": {"values": pairs}});
    let part = map(json!([pair("type", string("text")), pair("content", string("Hi"))]));
    let message = map(json!([pair("role", string("user")), pair("parts", list(json!([part])))]));
    let span = |attributes| {
        json!({
            "traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": "EEE19B7EC3C1B174", "kind": "SPAN_KIND_CLIENT",
            "startTimeUnixNano": 5, "endTimeUnixNano": "9", "status": {"code": "STATUS_CODE_ERROR"},
            "attributes": attributes, "addedLater": {"x": [1]},
        })
    };
    let spans = [
        span(json!([pair("http.request.method", string("GET")), pair("empty", json!({})), {"key": "none"}])),
        span(json!([
            pair("gen_ai.operation.name", string("chat")),
            pair("gen_ai.system", string("anthropic")),
            pair("gen_ai.usage.prompt_tokens", json!({"intValue": 12})),
            pair("gen_ai.request.temperature", json!({"doubleValue": "NaN"})),
            pair("gen_ai.response.finish_reasons", json!({"arrayValue": {}})),
            pair("gen_ai.input.messages", list(json!([message]))),
        ])),
        span(json!([pair("openinference.span.kind", string("TOOL")), pair("tool.name", string("search"))])),
    ];
    let request = json!({"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": spans}]}]});
    let mut spans = read(&format!("{}\n{request}", json!({"resourceMetrics": [{"scopeMetrics": []}]})));

    assert_eq!(spans.len(), 2);
    assert_eq!((spans[0].start.0, spans[0].end.0, spans[0].error.as_deref()), (5, 9, Some("_OTHER")));
    let inference = &model(&mut spans[0]).inference;
    assert_eq!((&*inference.provider, inference.usage.input), ("anthropic", Some(12)));
    assert_eq!(inference.parameters.temperature, None);
    assert_eq!(inference.content.as_ref().unwrap().input[0].parts, [MessagePart::Text(text("Hi"))]);
    assert!(matches!(&spans[1].kind, SpanKind::Tool(tool) if tool.call.name == "search"));
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damage_never_reaches_the_next_line(edits in prop::collection::vec((0..FIRST_RELEASE.len() - 1, any::<u8>()), 1..4)) {
        let mut file = FIRST_RELEASE.repeat(2).into_bytes();
        for (at, byte) in edits {
            file[at] = byte;
        }
        let results: Vec<_> = read_spans(&file[..]).collect();
        let last = results.iter().rev().take(6).rev().map(|result| result.as_ref().unwrap().kind.clone());
        prop_assert!(last.eq(whole_trace().into_iter().map(|span| span.kind)));
    }
}
