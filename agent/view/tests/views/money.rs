//! Estimates, lower bounds and unread calls, and what fills a run's context.

use overhear_model::call::{Cost, Usage};
use overhear_model::estimate::{Estimate, RequestBytes};
use overhear_model::leaf::{EffectTotals, LeafKind, names};
use overhear_model::money::{Seller, TABLE_DATE};
use overhear_model::span::{Span, SpanKind};
use serde_json::json;

use crate::json::sums;
use crate::support::{Change, call, json, leaf, run, span, text, tool};

fn estimated(lower_bound: bool) -> Span {
    call(None, 0, 0).model(|model| {
        let inference = &mut model.inference;
        inference.usage = Usage::default();
        inference.usage_missing = true;
        inference.cost = None;
        inference.estimate = Some(Estimate {
            input_tokens: Some(200),
            output_tokens: Some(30),
            cost_usd: Some(0.001),
            lower_bound,
        });
    })
}

fn prose(spans: &[Span]) -> String {
    text(spans, 200).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn estimates_are_marked_and_have_keys_of_their_own() {
    let spans = [call(None, 0, 1000), estimated(false)];
    let document = json(&spans);
    let expected = json!({
        "input_tokens_at_least": 1000, "output_tokens_at_least": 500, "cost_usd_at_least": 0.007,
        "input_tokens_estimated": 1200, "output_tokens_estimated": 530, "cost_usd_estimated": 0.008,
    });
    assert_eq!((sums(&document["totals"]), sums(&document["models"][0])), (expected.clone(), expected));
    let alone =
        json!({"input_tokens_estimated": 200, "output_tokens_estimated": 30, "cost_usd_estimated": 0.001});
    assert_eq!(sums(&document["traces"][1]["spans"][0]), alone);
    let shown = prose(&spans);
    for phrase in [
        "1,000 500 $0.0070 stop",
        "~200 ~30 ~$0.0010",
        "~1,200 tokens in, ~530 out, ~$0.0080",
        "count for 1 call.",
    ] {
        assert!(shown.contains(phrase), "{phrase}: {shown}");
    }
}

#[test]
fn an_estimate_that_is_a_lower_bound_says_so() {
    let spans = [call(None, 0, 1000), estimated(true)];
    let totals = &json(&spans)["totals"];
    assert!(totals["output_tokens_estimated_at_least"] == 530 && totals["output_tokens_estimated"].is_null());
    let shown = prose(&spans);
    for phrase in ["≥~30", "at least ~530 out", "For 1 call, that is a lower bound"] {
        assert!(shown.contains(phrase), "{phrase}: {shown}");
    }
}

#[test]
fn a_cost_in_part_is_a_lower_bound_and_unpriced_models_are_named() {
    let unpriced = |name: &str| {
        call(None, 0, 1000).model(|model| {
            model.inference.request_model = Some(name.to_owned());
            model.inference.cost = None;
        })
    };
    let part =
        unpriced("audio").model(|model| model.inference.cost_at_least = Some(Cost::from_table(0.5, "test")));
    let spans = [call(None, 0, 1000), part, unpriced("new"), unpriced("newer"), unpriced("newer")];
    let document = json(&spans);
    assert_eq!(
        sums(&document["totals"]),
        json!({"input_tokens": 5000, "output_tokens": 2500, "cost_usd_at_least": 0.507})
    );
    assert_eq!(document["traces"][0]["spans"][0]["cost_usd_at_least"], 0.5);
    let shown = prose(&spans);
    let phrases = [
        "≥$0.5000",
        "for 3 calls to newer, new.",
        TABLE_DATE,
        "--prices FILE",
        "1 call to audio is a lower bound",
    ];
    phrases.iter().for_each(|phrase| assert!(shown.contains(phrase), "{phrase}: {shown}"));

    let shown = prose(&[unpriced("llama").model(|model| model.inference.terms.seller = Seller::Local)]);
    assert!(shown.contains("1 call to llama, whose server runs") && !shown.contains(TABLE_DATE), "{shown}");
}

#[test]
fn unread_calls_are_named_and_make_every_total_a_lower_bound() {
    let root = run(None, 0, 30, "agent");
    let totals =
        EffectTotals { kind: LeafKind::Unread, count: 3, failed: 0, omitted: 2, busy: Default::default() };
    let draw = tool(&root, 10, 20, "draw", 1).tool(|tool| tool.effects = vec![totals]);
    let unread = leaf(&draw, 10, 12, LeafKind::Unread, "POST").leaf(|leaf| {
        leaf.set(names::SERVER_ADDRESS, Some("api.example.com"));
        leaf.set(names::UNREAD_API, Some("/v1/videos"));
    });
    let alone = span(None, 40, 41, SpanKind::clone(&unread.kind));
    let spans = [call(Some(&root), 0, 1000), unread, draw, root, alone];

    let document = json(&spans);
    let bounds =
        json!({"input_tokens_at_least": 1000, "output_tokens_at_least": 500, "cost_usd_at_least": 0.007});
    let trace = &document["traces"][0];
    for sum in [&document["totals"], &document["models"][0], trace, &trace["spans"][0]] {
        assert_eq!(sums(sum), bounds);
    }
    assert_eq!(document["totals"]["unread_calls"], 4);
    assert!(prose(&spans).contains("cannot read: 2 to api.example.com /v1/videos, 2 to (others)."));
    assert!(prose(&spans[4..]).contains("1 to api.example.com /v1/videos"));
}

#[test]
fn a_sum_of_a_batchs_answers_counts_as_many_calls() {
    let sum = call(None, 0, 1000).model(|model| model.inference.summed_answers = Some(4000));
    let shown = prose(&[sum, call(None, 20, 1000)]);
    assert!(
        shown.contains("4,000 answers") && shown.contains("Total: 4,001 model calls, 2,000 tokens in"),
        "{shown}"
    );
}

#[test]
fn a_run_shows_how_its_context_grows() {
    let root = run(None, 0, 70, "agent");
    let step = |start, messages, tool_results| {
        let bytes = RequestBytes { system: 900, tools: 0, messages, tool_results };
        call(Some(&root), start, 1000).model(|model| model.inference.request_bytes = Some(bytes))
    };
    let log = tool(&root, 30, 40, "read_log", 1).tool(|tool| tool.result_bytes = Some(96_000));
    // The last step comes after the history was shortened.
    let steps = [step(0, 50, 0), step(20, 100, 120), step(40, 980, 96_120), step(60, 400, 0)];
    let spans = [&steps[..], &[tool(&root, 10, 20, "status", 1), log, root.clone()]].concat();
    let line = "Context: 950 B → 98.0 kB (tool results 0 B → 96.1 kB, messages 50 B → 980 B, system prompt 900 B). \
                Results: read_log 96.0 kB, status 120 B";
    assert!(prose(&spans).contains(line), "{}", prose(&spans));
    let shown = &json(&spans)["traces"][0]["spans"];
    assert_eq!(shown[0]["context"]["results"][0], json!({"tool": "read_log", "calls": 1, "bytes": 96_000}));
    assert_eq!(shown[0]["context"]["first"], shown[1]["request_bytes"]);
    assert_eq!(
        shown[1]["request_bytes"],
        json!({"system": 900, "tools": 0, "messages": 50, "tool_results": 0})
    );
}
