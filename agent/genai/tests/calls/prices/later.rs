//! Pricing a span after its capture.

use overhear_model::money::Terms;
use overhear_model::span::{ModelSpan, Span, SpanKind};

use super::Priced::*;
use super::*;

/// Captures a call with the built-in table, and prices its span with a file that has the model `new`.
fn later(script: &Script, keeps_terms: bool) -> Priced {
    let models =
        json!([{"id": "new", "prices": {"input_mtok": 1, "output_mtok": 2, "web_searches_kcount": 10}}]);
    let file = ["openai", "anthropic", "google"].map(|id| json!({"id": id, "models": models}));
    let call = script.call();
    let mut inference = model(&call).clone();
    if !keeps_terms {
        inference = Inference { cost: None, cost_at_least: None, terms: Terms::default(), ..inference };
    }
    let mut span = Span {
        context: Default::default(),
        parent: None,
        root: true,
        links: Vec::new(),
        evidence: None,
        start: call.start,
        end: call.end,
        process: Default::default(),
        agent: Default::default(),
        session: None,
        role: Default::default(),
        error: None,
        kind: SpanKind::Model(Box::new(ModelSpan { inference, server: call.server, ..ModelSpan::default() })),
    };
    Prices::with_overrides(&json!(file).to_string()).unwrap().price_later(&mut span);
    priced(&span.model().unwrap().inference)
}

#[test]
fn a_span_gets_the_price_that_its_terms_allow_and_one_without_terms_never_a_wrong_one() {
    let search = json!({"usage": {"server_tool_use": {"web_search_requests": 1}}});
    let refusal = json!({"stop_reason": "refusal", "usage": {"output_tokens": 0}});
    let google = "generativelanguage.googleapis.com/v1beta/models/new";
    let cases = [
        (completion("api.openai.com", "new", json!({})), Table(12_000), Table(12_000)),
        (completion("box.corp", "new", json!({})), Table(12_000), Table(12_000)),
        (completion("api.openai.com", "new", json!({"service_tier": "flex"})), Absent, Absent),
        (completion("eu.api.openai.com", "gpt-5.5", json!({})), Table(88_000), Table(88_000)),
        (completion("box.corp", "gpt-4", json!({"timings": {"predicted_n": 1000}})), Absent, Absent),
        (response("new", json!({"output": [{"type": "web_search_call"}]})), Table(22_000), AtLeast(12_000)),
        (
            response("new", json!({"output": [{"type": "code_interpreter_call"}]})),
            AtLeast(12_000),
            AtLeast(12_000),
        ),
        (message(MESSAGES, "new", search), Table(22_000), AtLeast(12_000)),
        (message(MESSAGES, "new", json!({"usage": {"speed": "fast"}})), Absent, AtLeast(12_000)),
        (message(MESSAGES, "new", refusal), Table(0), Absent),
        (generation(google, json!({})), Table(12_000), Absent),
        (generation(google, json!({"usageMetadata": {"serviceTier": "flex"}})), Absent, Absent),
    ];
    for (index, (script, with_terms, without)) in cases.into_iter().enumerate() {
        assert_eq!((later(&script, true), later(&script, false)), (with_terms, without), "case {index}");
    }
}

#[test]
fn a_cost_that_a_span_has_stays() {
    assert_eq!(
        later(&completion("api.openai.com", "new", json!({"usage": {"cost": 0.5}})), true),
        Stated(500_000)
    );
}
