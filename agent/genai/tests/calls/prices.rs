//! Cost. The expected figures are worked out from the providers' published rates.

use overhear_genai::{Config, Prices};
use overhear_model::clock::Shift;

use crate::rig::*;

const MILLION: u64 = 1_000_000;

/// In dollars, for a million tokens each way.
fn chat(prices: Prices, host: &str, name: &str, tier: &str) -> Option<Cost> {
    let usage = json!({"prompt_tokens": MILLION, "completion_tokens": MILLION});
    let script = post(&format!("{host}/v1/chat/completions"), ask("alias"));
    let answer = json!({"model": name, "choices": [], "service_tier": tier, "usage": usage});
    model(&Rig::new(Config { prices, ..config() }).call(&script.answer(answer))).cost.clone()
}

fn cents(cost: Option<Cost>) -> Option<u64> {
    cost.map(|cost| (cost.usd * 100.0).round() as u64)
}

#[test]
fn the_host_the_model_and_the_tier_set_the_price() {
    let cases = [
        ("api.openai.com", "o3-2025-04-16", "default", Some(1000)),
        ("api.openai.com", "o3", "flex", Some(500)),
        ("api.openai.com", "o3", "priority", Some(1750)),
        ("api.openai.com", "no-such-model", "", None),
        ("gateway.corp", "o3", "", Some(1000)),
        ("gateway.corp", "anthropic/claude-haiku-4-5", "", Some(600)),
        ("openrouter.ai", "openai/gpt-oss-20b:free", "", Some(0)),
        // Open weights cost what their host charges.
        ("api.groq.com", "openai/gpt-oss-120b", "", Some(75)),
        ("localhost:8000", "gpt-oss-120b", "", None),
        ("localhost:8000", "deepseek-chat", "", None),
    ];
    for (host, name, tier, expected) in cases {
        assert_eq!(cents(chat(Prices::bundled(), host, name, tier)), expected, "{host} {name} {tier}");
    }
}

#[test]
fn each_of_many_hosts_keeps_its_own_price() {
    let usage = json!({"prompt_tokens": MILLION, "completion_tokens": MILLION});
    let mut rig = Rig::new(config());
    for index in 0..200 {
        for (host, expected) in [("api.groq.com".to_owned(), Some(75)), (format!("box{index}.corp"), None)] {
            let script = post(&format!("{host}/v1/chat/completions"), ask("openai/gpt-oss-120b"));
            let call = rig.call(&script.answer(json!({"choices": [], "usage": usage})));
            assert_eq!(cents(model(&call).cost.clone()), expected, "{host}");
        }
    }
}

#[test]
fn the_price_is_that_of_the_calls_date() {
    let answer = json!({"choices": [], "usage": {"prompt_tokens": MILLION, "completion_tokens": MILLION}});
    let mut rig = Rig::new(config());
    // May 2025, before o3 became cheaper.
    rig.now.0 = 1_746_100_000_000_000_000;
    let script = post(CHAT, ask("o3")).answer(answer);
    assert_eq!(cents(model(&rig.call(&script)).cost.clone()), Some(5000));
    // The wall clock was that far behind, and is put right.
    rig.genai.set_clock_shift(Shift((START.0 - rig.now.0).cast_signed()));
    assert_eq!(cents(model(&rig.call(&script)).cost.clone()), Some(1000));
}

#[test]
fn anthropic_bills_caches_searches_batches_and_compaction() {
    let cost = |extra: Value| {
        let mut usage = json!({"input_tokens": MILLION, "output_tokens": MILLION});
        usage.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        cents(
            post(MESSAGES, ask("claude-haiku-4-5"))
                .answer(json!({"content": [], "usage": usage}))
                .inference()
                .cost,
        )
    };
    let hourly = json!({"ephemeral_1h_input_tokens": MILLION});
    let iteration = |kind| json!({"type": kind, "input_tokens": MILLION, "output_tokens": 0});
    assert_eq!(cost(json!({"cache_read_input_tokens": MILLION})), Some(610));
    assert_eq!(
        cost(json!({"cache_creation_input_tokens": 2 * MILLION, "cache_creation": hourly})),
        Some(925)
    );
    assert_eq!(cost(json!({"server_tool_use": {"web_search_requests": 3}})), Some(603));
    assert_eq!(cost(json!({"service_tier": "batch"})), Some(300));
    assert_eq!(cost(json!({"iterations": [iteration("compaction"), iteration("message")]})), Some(700));
    assert_eq!(cost(json!({"speed": "fast"})), None);
}

#[test]
fn a_file_adds_to_the_table_and_overrides_it() {
    let file = json!([
        {"id": "openai", "models": [{"id": "o3", "prices": {"input_mtok": 1, "output_mtok": 2}}]},
        {"id": "own", "api_pattern": "https://llm\\.corp", "models": [{"id": "qwen", "match": {"contains": "qwen"}, "prices": {"input_mtok": 0}}]},
    ]);
    let prices = Prices::with_overrides(&format!("\u{feff}{file:#}").replace('\n', "\r\n")).unwrap();
    let cost = |host, name| chat(prices.clone(), host, name, "");
    assert_eq!(cents(cost("api.openai.com", "o3")), Some(300));
    assert_eq!(cents(cost("llm.corp", "Qwen3-8B")), Some(0));
    assert!(cost("api.openai.com", "o3").unwrap().table().unwrap().starts_with("custom "));
    assert_eq!(cost("api.openai.com", "gpt-4o").unwrap().table().unwrap(), "genai-prices 0.2.1");
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let model = |prices| json!([{"id": "p", "models": [{"id": "m", "prices": prices}]}]).to_string();
    let cases = [
        ("[{".to_owned(), "line 1 column 2"),
        ("{}".to_owned(), "a list of providers"),
        (model(json!({"input_mtoks": 1})), "input_mtoks"),
        (model(json!({"input_mtok": -1})), "input_mtok"),
    ];
    for (file, cause) in cases {
        let error = Prices::with_overrides(&file).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
