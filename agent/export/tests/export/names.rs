//! Names and ids, which leave without content too.

use std::collections::BTreeSet;

use overhear_export::{ContentMode, Dialect, Names, Settings};
use overhear_model::hash::HashKey;
use overhear_model::span::{Mcp, Pending, PendingKind, Span, SpanKind};
use overhear_model::time::Time;
use serde_json::Value;

use crate::fixtures::*;

/// Attributes whose text overhear chooses or computes. All others hold observed text.
const OWN: &str =
    "gen_ai.operation.name gen_ai.output.type gen_ai.tool.type mcp.method.name network.transport
    overhear.role overhear.incomplete overhear.run.end overhear.cost.price_table overhear.cost.source";

fn redacted(patterns: &[&str], key: u8, mut span: Span) -> Span {
    let settings = Settings { redact: patterns.iter().map(|&it| it.into()).collect(), ..Settings::default() };
    Names::new(&settings, HashKey([key; 32])).unwrap().redact_span(&mut span);
    span
}

fn tool_name(name: &str, mcp: Option<Mcp>) -> String {
    let mut span = Span { error: None, ..tool(1, "{}", "") };
    let SpanKind::Tool(it) = &mut span.kind else { unreachable!() };
    it.call.name = name.to_owned();
    it.unanswered = false;
    it.mcp = mcp;
    let SpanKind::Tool(it) = redacted(&[], 0, span).kind else { unreachable!() };
    it.call.name
}

/// The keys of all attributes in `json` that have a text which was not redacted.
fn unredacted(json: &Value, keys: &mut BTreeSet<String>) {
    match json {
        Value::Object(pair) if pair.contains_key("key") => {
            let value = pair["value"].to_string();
            if value.matches("stringValue").count() > value.matches("[REDACTED").count() {
                keys.insert(pair["key"].as_str().unwrap().to_owned());
            }
        }
        Value::Object(fields) => fields.values().for_each(|field| unredacted(field, keys)),
        Value::Array(items) => items.iter().for_each(|item| unredacted(item, keys)),
        _ => {}
    }
}

#[test]
fn a_pattern_reaches_every_attribute_that_holds_observed_text() {
    let spans = whole_trace().into_iter().map(|span| redacted(&[".+"], 0, span));
    let file = written(Settings { dialect: Some(Dialect::Otel), ..Settings::default() }, spans);
    let mut keys = BTreeSet::new();
    file.lines().for_each(|line| unredacted(&serde_json::from_str(line).unwrap(), &mut keys));
    assert!(keys.contains("gen_ai.operation.name"));
    keys.retain(|key| !key.starts_with("overhear.capture."));
    keys.retain(|key| !key.ends_with(".hash") && !OWN.split_whitespace().any(|own| own == key));
    assert!(keys.is_empty(), "`Names` must redact {keys:?}, unless they belong in OWN");
}

#[test]
fn the_terms_of_a_bill_are_redacted() {
    let mut call =
        redacted(&[], 0, call_with(1, |model| model.inference.terms.tier = Some("a@example.com".into())));
    assert_eq!(model(&mut call).inference.terms.tier.as_deref(), Some("[REDACTED:email]"));
}

#[test]
fn ordinary_spans_do_not_change() {
    for span in whole_trace() {
        assert_eq!(redacted(&[], 0, span.clone()), span);
    }
}

#[test]
fn redacted_ids_stay_apart_and_cannot_be_guessed() {
    let session = |id: &str, key| {
        redacted(&[], key, Span { session: Some(id.into()), ..tool(1, "", "") }).session.unwrap()
    };
    let first = session("a@example.com", 0);
    assert!(first.starts_with("[REDACTED:email]#") && first == session("a@example.com", 0), "{first}");
    assert!(first != session("b@example.com", 0) && first != session("a@example.com", 1));
}

#[test]
fn a_tool_s_name_must_be_an_identifier() {
    for name in
        ["get_weather", "mcp__git-hub__list.issues", "files/read", "api:search", "$web_search", "查询天气"]
    {
        assert_eq!(tool_name(name, None), name);
    }
    for name in
        ["send(to='bob')", "tell Bob the news", "f\n", "{\"q\":1}", "https://example.com/a", &"a".repeat(129)]
    {
        assert_eq!(tool_name(name, None), "[REDACTED:name]");
    }
    assert_eq!(tool_name("Get Weather", Some(Mcp::default())), "Get Weather");
    assert_eq!(tool_name("send(to='bob')", Some(Mcp::default())), "[REDACTED:name]");
}

#[test]
fn a_tool_that_is_called_in_text_keeps_its_spaces_only_if_it_worked() {
    for (error, expected) in [(None, "Web Search"), (Some("tool_error"), "[REDACTED:name]")] {
        let mut span = Span { error: error.map(str::to_owned), ..tool(1, "", "") };
        let SpanKind::Tool(details) = &mut span.kind else { unreachable!() };
        details.call.name = "Web Search".into();
        details.call.in_text = true;
        assert_eq!(redacted(&[], 0, span).tool().unwrap().call.name, expected);
    }
}

#[test]
fn names_and_ids_in_messages_match_those_on_spans() {
    let spans: Vec<_> = whole_trace().into_iter().map(|span| redacted(&["search|call_1"], 0, span)).collect();
    let file = written(Settings { content: Some(ContentMode::SpanAndEvent), ..Settings::default() }, spans);
    assert!(!file.contains("search") && !file.contains("call_1"), "{file}");
    let ids: Vec<_> = file.split("[REDACTED]#").skip(1).map(|rest| &rest[..16]).collect();
    assert!(ids.len() > 2 && ids.iter().all(|id| *id == ids[0]), "{ids:?}");
}

#[test]
fn open_calls_and_tools_are_redacted() {
    let mut names = Names::new(&Settings::default(), HashKey([0; 32])).unwrap();
    for (kind, expected) in
        [(PendingKind::Call, "to [REDACTED:email]"), (PendingKind::Tool, "[REDACTED:name]")]
    {
        let mut open =
            Pending { kind, name: "to a@example.com".into(), since: Time(0), process: Default::default() };
        names.redact_pending(&mut open);
        assert_eq!(open.name, expected);
    }
}
