//! Totals, as `--json` gives them, and cases.

use overhear_model::call::{Operation, Usage};
use overhear_model::content::{Content, Message, MessagePart, Text};
use overhear_model::leaf::{Leaf, LeafKind};
use overhear_model::span::{Role, Span, SpanId, SpanKind, TraceId};
use overhear_view::{Cases, Error, Loader, TracePrefix};
use serde_json::{Value, json};

use crate::support::{Change, call, json, record, run, span, team, tool, written};

pub fn sums(object: &Value) -> Value {
    let fields = object.as_object().unwrap().clone().into_iter();
    fields.filter(|(key, _)| key.contains("put_tokens") || key.starts_with("cost")).collect()
}

fn unmetered(span: Span) -> Span {
    span.model(|model| {
        (model.inference.usage, model.inference.cost) = (Usage::default(), None);
        model.inference.usage_missing = true;
    })
}

#[test]
fn spans_count_once_in_any_order() {
    let mut spans = team();
    let document = json(&spans);
    assert_eq!(
        sums(&document["totals"]),
        json!({"input_tokens": 17_600, "output_tokens": 2500, "cost_usd": 0.0602})
    );
    assert_eq!(sums(&document["traces"][0]["spans"][0]), sums(&document["totals"]));
    spans.reverse();
    spans.extend(spans.clone());
    assert_eq!(json(&spans), document);
}

#[test]
fn a_missing_term_makes_a_lower_bound() {
    let bounds =
        json!({"input_tokens_at_least": 1000, "output_tokens_at_least": 500, "cost_usd_at_least": 0.007});
    assert_eq!(sums(&json(&[call(None, 0, 1000), unmetered(call(None, 0, 0))])["totals"]), bounds);
    assert_eq!(sums(&json(&[unmetered(call(None, 0, 0))])["totals"]), json!({}));

    let short = run(None, 0, 10, "agent").run(|run| run.model_calls = 2);
    assert_eq!(sums(&json(&[call(Some(&short), 0, 1000), short])["totals"]), bounds);
    let damaged = written(|out| record(&[call(None, 0, 1000)], 1).write_json(out));
    assert_eq!(sums(&serde_json::from_str::<Value>(&damaged).unwrap()["totals"]), bounds);

    let unpriced = call(None, 0, 1000).model(|model| model.inference.cost = None);
    let expected = json!({"input_tokens": 2000, "output_tokens": 1000, "cost_usd_at_least": 0.007});
    assert_eq!(sums(&json(&[call(None, 0, 1000), unpriced])["totals"]), expected);
}

#[test]
fn refused_calls_and_embeddings_lack_nothing() {
    let refused =
        unmetered(call(None, 0, 0)).model(|model| model.inference.usage_missing = false).failed("429");
    let embedding = call(None, 0, 1000).model(|model| {
        (model.inference.operation, model.inference.usage.output) = (Operation::Embeddings, None);
    });
    let totals = &json(&[call(None, 0, 1000), refused, embedding])["totals"];
    assert_eq!(sums(totals), json!({"input_tokens": 2000, "output_tokens": 500, "cost_usd": 0.014}));
}

#[test]
fn duplicates_and_other_roles_are_not_added() {
    let client = call(None, 0, 1000);
    let duplicate = call(Some(&client), 1, 1000).model(|model| model.duplicate = true);
    let elsewhere = Span { role: Role::Server, ..call(Some(&client), 1, 1000) };
    let document = json(&[client, duplicate, elsewhere]);
    let once = json!({"input_tokens": 1000, "output_tokens": 500, "cost_usd": 0.007});
    assert_eq!((sums(&document["totals"]), sums(&document["traces"][0])), (once.clone(), once.clone()));
    assert_eq!((&document["models"][1]["role"], sums(&document["models"][1])), (&json!("server"), once));
}

#[test]
fn circles_and_deep_chains_lose_no_span() {
    let mut chain = vec![call(None, 0, 1)];
    for at in 0..20_000 {
        chain.push(call(Some(&chain[at]), 0, 1));
    }
    chain[0].parent = Some(SpanId(chain[20_000].context.span.0));
    let document = json(&chain);
    assert_eq!(
        (&document["totals"]["input_tokens"], &document["traces"][0]["input_tokens"]),
        (&json!(20_001), &json!(20_001))
    );
}

#[test]
fn a_trace_is_chosen_by_the_start_of_its_id() {
    let choose = |prefix: &str| {
        let mut loader = Loader::default();
        for id in [0xab1 << 116, 0xab2 << 116] {
            let mut span = call(None, 0, 1);
            span.context.trace = TraceId(id);
            loader.add(&span);
        }
        let recording = loader.finish(Some(&prefix.parse::<TracePrefix>()?), 0)?;
        Ok(written(|out| recording.write_json(out)).matches("\"spans\"").count())
    };
    assert_eq!(choose("AB2"), Ok(1));
    assert_eq!(choose("ac"), Err(Error::NoSuchTrace("ac".to_owned())));
    assert_eq!(choose("xyz"), Err(Error::BadTraceId));
    assert!(matches!(choose("ab"), Err(Error::AmbiguousTrace(..))));
}

#[test]
fn a_case_has_the_first_input_the_tools_and_the_last_output() {
    let said = |role: &str, text: &str| {
        let parts = vec![MessagePart::Text(Text(text.to_owned()))];
        vec![Message { role: role.to_owned(), parts, finish_reason: None }]
    };
    let root = run(None, 0, 30, "agent");
    let step = |start, input, output| {
        let content =
            Content { input: said("user", input), output: said("assistant", output), ..Content::default() };
        call(Some(&root), start, 1).model(|model| model.inference.content = Some(Box::new(content)))
    };
    let lookup = tool(&root, 10, 20, "lookup", 1).tool(|tool| {
        tool.call.arguments = Some(Text("{\n\"id\": 7}".to_owned()));
        tool.result = Some(Text("\u{9b}found".to_owned()));
    });

    let mut cases = Cases::new(None);
    cases.add(root.clone());
    assert_eq!(cases.check(), Err(Error::NoContent));
    let embedding = call(Some(&root), 0, 1).model(|model| model.inference.operation = Operation::Embeddings);
    [step(20, "later", "answer"), lookup, step(1, "question", "wait"), embedding]
        .into_iter()
        .for_each(|span| cases.add(span));
    let line = written(|out| cases.write(out));
    assert!(!line.trim_end().contains(char::is_control));
    let case: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(case["input"], json!([{"role": "user", "parts": [{"type": "text", "content": "question"}]}]));
    assert_eq!(case["output"][0]["parts"][0]["content"], "answer");
    let used =
        json!({"id": null, "name": "lookup", "arguments": {"id": 7}, "result": "\u{9b}found", "error": null});
    assert_eq!((&case["tool_calls"], &case["complete"]), (&json!([used]), &json!(true)));
}

#[test]
fn tools_that_were_asked_for_together_keep_the_models_order_with_their_leaves() {
    let lead = run(None, 0, 80, "lead");
    let asker = call(Some(&lead), 0, 100);
    let tools = [("third", 2, 11, 12), ("first", 0, 13, 60), ("second", 1, 10, 30)].map(
        |(name, index, start, end)| {
            let tool = tool(&lead, start, end, name, 1).tool(|tool| tool.index = Some(index));
            Span { links: vec![asker.context], ..tool }
        },
    );
    let leaf = Leaf::new(LeafKind::Process, "grep");
    let leaf = span(Some(&tools[1]), 20, 21, SpanKind::Leaf(Box::new(leaf)));
    let document = json(&[&tools[..], &[call(Some(&lead), 70, 100), leaf, asker, lead]].concat());
    let names = document["traces"][0]["spans"].as_array().unwrap().iter().map(|span| span["name"].clone());
    assert_eq!(
        Value::from_iter(names),
        json!(["lead", "large", "first", "grep", "second", "third", "large"])
    );
}
