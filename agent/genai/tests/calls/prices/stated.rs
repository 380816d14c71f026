//! Costs that providers and gateways state.

use proptest::prelude::*;

use super::Priced::*;
use super::*;

/// The table has 35,000 for this.
fn gateway(extra: Value) -> Script {
    completion("gateway.corp", "gpt-4o", extra)
}

fn with_header(value: &'static str, usage: Value) -> Script {
    let usage = merged(json!({"prompt_tokens": 10_000, "completion_tokens": 1000}), usage);
    let body = json!({"choices": [], "usage": usage}).to_string();
    post("litellm.corp/chat/completions", ask("gpt-4o")).respond(
        200,
        &[("x-litellm-response-cost", value)],
        &body,
    )
}

#[test]
fn each_spelling_wins_over_the_table() {
    let vercel = |figures| json!({"choices": [{"message": {"provider_metadata": {"gateway": figures}}}]});
    let upstream = json!({"upstream_inference_cost": 0.4});
    let bodies = [
        json!({"usage": {"cost": 0.5}}),
        json!({"usage": {"cost": "0.5"}}),
        json!({"usage": {"cost": 0.5, "is_byok": false, "cost_details": upstream}}),
        json!({"usage": {"cost": 0.1, "is_byok": true, "cost_details": upstream}}),
        json!({"usage": {"cost": 0, "is_byok": true, "market_cost": 0.5}}),
        json!({"usage": {"cost": 0.4, "gateway_cost": 0.5}}),
        json!({"usage": {"cost": {"request_cost": 0.1, "total_cost": 0.5, "currency": "USD"}}}),
        json!({"usage": {"cost_in_usd_ticks": 5_000_000_000u64}}),
        json!({"usage": {"estimated_cost": 0.5}}),
        json!({"usage": {"cost_usd_total": 0.5}}),
        json!({"usage": {"pydantic_ai_gateway": {"cost_estimate": 0.5}}}),
        json!({"cost": {"usd": 0.2, "diem": 0.3}}),
        json!({"cost": "0.5"}),
        json!({"copilot_usage": {"total_nano_aiu": 50_000_000_000u64}}),
        json!({"inference_status": {"cost": 0.5}}),
        vercel(json!({"cost": "0.5", "marketCost": "0.6"})),
        vercel(json!({"cost": "0", "gatewayCost": "0.1", "marketCost": "0.4"})),
    ];
    assert_prices(bodies.map(|body| (gateway(body), Stated(500_000))));
}

#[test]
fn every_api_can_state_one_even_where_the_table_has_none() {
    let usage = || json!({"usage": {"cost": 0.5, "service_tier": "unheard-of"}});
    let embedding = json!({"data": [], "usage": {"prompt_tokens": 5, "cost": 0.5}});
    let scripts = [
        response("new", usage()),
        message("openrouter.ai/api/v1/messages", "new", usage()),
        generation("gateway.corp/models/new", json!({"usageMetadata": {"cost": 0.5}})),
        post("openrouter.ai/api/v1/embeddings", json!({"model": "new", "input": "Hi"})).answer(embedding),
    ];
    assert_prices(scripts.map(|script| (script, Stated(500_000))));
}

#[test]
fn a_stream_s_last_figure_counts_once_it_is_final() {
    let chunk = |finish: Value, cost: f64| {
        let usage = json!({"prompt_tokens": 9, "completion_tokens": 1, "cost": {"total_cost": cost}});
        json!({"choices": [{"delta": {"content": ""}, "finish_reason": finish}], "usage": usage})
    };
    let asked = || post("api.perplexity.ai/chat/completions", ask("sonar"));
    let usage = json!({"input_tokens": 9, "output_tokens": 1, "cost": 0.5});
    let completed =
        json!({"type": "response.completed", "response": {"status": "completed", "usage": usage}});
    let delta = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage});
    assert_prices([
        (
            asked().stream([chunk(json!(null), 0.1), chunk(json!("stop"), 0.5), json!("[DONE]")]),
            Stated(500_000),
        ),
        (asked().events([chunk(json!(null), 0.1)]).then([Step::Finish(Ending::Cancelled)]), Absent),
        (post(RESPONSES, json!({"model": "new"})).stream([completed]), Stated(500_000)),
        (post(MESSAGES, ask("new")).stream([delta]), Stated(500_000)),
    ]);
}

#[test]
fn a_header_counts_unless_it_is_a_placeholder_or_the_body_has_more() {
    assert_prices([
        (with_header("5e-01", json!({})), Stated(500_000)),
        (with_header("0.0", json!({})), Table(35_000)),
        (with_header("None", json!({})), Table(35_000)),
        (with_header("inf", json!({})), Table(35_000)),
        (with_header("0.1", json!({"cost": 0.5})), Stated(500_000)),
    ]);
}

#[test]
fn what_is_no_whole_cost_in_dollars_is_not_taken_for_one() {
    assert_prices([
        (gateway(json!({"usage": {"cost": 0}})), Stated(0)),
        (gateway(json!({"usage": {"cost": -1}})), Table(35_000)),
        (gateway(json!({"usage": {"cost": "NaN"}})), Table(35_000)),
        (gateway(json!({"usage": {"cost": 3, "currency": "RUB"}})), Table(35_000)),
        (gateway(json!({"usage": {"cost": {"total_cost": 3, "currency": "EUR"}}})), Table(35_000)),
        (gateway(json!({"usage": {"cost": 0.001, "is_byok": true}})), AtLeast(35_000)),
        (gateway(json!({"choices": [{"message": {"content": "{\"cost\": 9}"}}]})), Table(35_000)),
    ]);
}

#[test]
fn a_gateway_s_view_keeps_its_stated_cost_and_takes_all_else_from_the_provider_s() {
    let adopted = |outer: Script, inner: Script| {
        let mut outer = outer.inference();
        outer.adopt(inner.inference().bill().unwrap());
        outer
    };
    let alias = |extra| completion("gateway.corp", "fast", extra);
    let stating = |cost| json!({"usage": {"cost": cost}});
    assert_eq!(priced(&adopted(alias(json!({})), gateway(json!({})))), Table(35_000));
    assert_eq!(priced(&adopted(alias(stating(0.5)), gateway(json!({})))), Stated(500_000));
    assert_eq!(priced(&adopted(alias(stating(0.5)), gateway(stating(0.4)))), Stated(400_000));
    let local = adopted(gateway(json!({})), completion("localhost:11434", "qwen3", json!({})));
    assert_eq!((priced(&local), local.billed_model()), (Absent, Some("qwen3")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(16), ..ProptestConfig::with_cases(200) })]

    #[test]
    fn any_counts_and_figures_give_a_finite_cost_or_none(counts: [u32; 6], cost: Option<f64>) {
        let [input, output, read, written, audio, long] = counts;
        let details = json!({
            "cached_tokens": read, "cache_write_tokens": written, "audio_tokens": audio,
            "cache_write_tokens_details": {"ttl_12h_tokens": long},
        });
        let usage =
            json!({"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": details, "cost": cost});
        let inference = completion("api.openai.com", "gpt-6.2-sol", json!({"usage": usage})).inference();
        for cost in inference.cost.iter().chain(&inference.cost_at_least) {
            prop_assert!((0.0..1e6).contains(&cost.usd));
        }
    }
}
