//! Cost. The expected figures are worked out from the providers' published rates.

mod files;
mod later;
mod stated;
mod terms;

use overhear_genai::{Config, Prices};
use overhear_model::clock::Shift;

use crate::rig::*;

const MILLION: u64 = 1_000_000;

/// What a call says of its cost, in millionths of a dollar.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Priced {
    Stated(u64),
    Table(u64),
    AtLeast(u64),
    Absent,
}

fn priced(inference: &Inference) -> Priced {
    let micros = |cost: &Cost| (cost.usd * 1e6).round() as u64;
    match (&inference.cost, &inference.cost_at_least) {
        (Some(cost), None) if cost.table().is_none() => Priced::Stated(micros(cost)),
        (Some(cost), None) => Priced::Table(micros(cost)),
        (None, Some(cost)) => Priced::AtLeast(micros(cost)),
        (None, None) => Priced::Absent,
        both => panic!("{both:?}"),
    }
}

/// Adds the fields of `extra`, at any depth.
fn merged(mut base: Value, extra: Value) -> Value {
    match extra {
        Value::Object(fields) if base.is_object() => {
            for (key, value) in fields {
                base[&key] = merged(base[&key].take(), value);
            }
            base
        }
        other => other,
    }
}

// Each of these has 10,000 tokens in and 1,000 out, unless `extra` says otherwise.

fn completion(host: &str, name: &str, extra: Value) -> Script {
    let answer =
        json!({"model": name, "choices": [], "usage": {"prompt_tokens": 10_000, "completion_tokens": 1000}});
    post(&format!("{host}/v1/chat/completions"), ask(name)).answer(merged(answer, extra))
}

fn response(name: &str, extra: Value) -> Script {
    let usage = json!({"input_tokens": 10_000, "output_tokens": 1000});
    let answer = json!({"object": "response", "model": name, "status": "completed", "usage": usage});
    post(RESPONSES, json!({"model": name, "input": "Hi"})).answer(merged(answer, extra))
}

fn message(url: &str, name: &str, extra: Value) -> Script {
    let answer =
        json!({"model": name, "content": [], "usage": {"input_tokens": 10_000, "output_tokens": 1000}});
    post(url, ask(name)).answer(merged(answer, extra))
}

fn generation(url: &str, extra: Value) -> Script {
    let usage = json!({"promptTokenCount": 10_000, "candidatesTokenCount": 1000});
    let answer = json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage});
    post(&format!("{url}:generateContent"), json!({"contents": []})).answer(merged(answer, extra))
}

fn under(prices: &Prices, script: &Script) -> Inference {
    model(&Rig::new(Config { prices: prices.clone(), ..config() }).call(script)).clone()
}

#[track_caller]
fn assert_prices(cases: impl IntoIterator<Item = (Script, Priced)>) {
    for (index, (script, expected)) in cases.into_iter().enumerate() {
        assert_eq!(priced(&script.inference()), expected, "case {index}, to {}", script.url);
    }
}

/// In dollars, for a million tokens each way.
fn chat(prices: Prices, host: &str, name: &str, tier: &str) -> Option<Cost> {
    let usage = json!({"prompt_tokens": MILLION, "completion_tokens": MILLION});
    under(&prices, &completion(host, name, json!({"service_tier": tier, "usage": usage}))).cost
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

/// From Claude Code 2.1.358, Codex 0.177.4 and Gemini CLI 0.72.0.
#[test]
fn the_coding_agents_models_have_prices() {
    let claude = "opus-5-6 opus-5-5 opus-5 opus-4-8 sonnet-5-6 sonnet-5-5 sonnet-5 sonnet-4-6 haiku-5-5 \
        haiku-4-5-20251001 fable-5-2 fable-5-1 mythos-5-2";
    let codex =
        "6.3-astra 6.2-astra 6.2-sol 6.1-sol 6.1-terra 6-astra 6-sol 6-luna 5.6-sol 5.6-terra 5.6-luna 5.5";
    let gemini = "3.8-flash 3.5-flash 3.5-flash-lite 3.1-flash-lite 3.1-pro-preview 3.1-pro-preview-customtools \
        3-pro-preview 3-flash-preview 2.5-pro";
    let google = "generativelanguage.googleapis.com/v1beta/models";
    let scripts = (claude.split(' ').map(|name| message(MESSAGES, &format!("claude-{name}"), json!({}))))
        .chain(codex.split(' ').map(|name| response(&format!("gpt-{name}"), json!({}))))
        .chain(gemini.split(' ').map(|name| generation(&format!("{google}/gemini-{name}"), json!({}))));
    for script in scripts {
        let inference = script.inference();
        assert!(matches!(priced(&inference), Priced::Table(1000..)), "{:?}", inference.request_model);
    }
}
