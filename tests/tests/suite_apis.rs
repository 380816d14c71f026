//! The providers' own SDKs on the APIs beyond chat, on calls that finish later, and on an API that is not read.
#![cfg(feature = "suites")]

use std::process::Command;

use overhear_tests::*;

const CHAT: &str = "chat gpt-4o 700/30";
const GENERATED: &str = "generate_content gemini-2.5-flash 700/30";

/// Runs a client against `tests/clients/apis/provider.py`. The scripted mock only lends its certificate.
fn observe(mut client: Command) -> Result<Observed> {
    let python = Python::named("apis")?;
    in_private_network(|| {
        let mock = Mock::start(json!([]))?;
        let mut provider =
            Process::start(python.script("tests/clients/apis/provider.py").arg(mock.server_pem_file()))?;
        provider.wait_for("ready")?;
        let ports = provider.stdout();
        let ports: Vec<_> = ports.split(' ').collect();
        client.envs(mock.env());
        client.env("PROVIDER_URL", format!("https://127.0.0.1:{}", ports[0]));
        client.env("PROVIDER_RPC", format!("127.0.0.1:{}", ports[1]));
        Observer::new().run(&client)
    })
}

/// Runs one function of `calls.py`, and compares its calls in any order.
fn check(function: &str, expected: &[&str]) -> Result<Observed> {
    let mut client = Python::named("apis")?.script("tests/clients/apis/calls.py");
    client.arg(function);
    let seen = observe(client)?;
    let mut expected = expected.to_vec();
    expected.sort_unstable();
    assert_eq!(lines(&seen.spans), expected, "{}", seen.stderr);
    Ok(seen)
}

/// Each call's operation, model and tokens; or for one that is not read, its span's name.
fn lines(spans: &Spans) -> Vec<String> {
    let line = |span: &Span| {
        let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
        let count = |name| span[name].as_u64().map_or("-".to_owned(), |count| count.to_string());
        let model = ["gen_ai.response.model", "gen_ai.request.model"].map(|name| &span[name]);
        let model = text(model.into_iter().find(|model| model.is_string()).unwrap_or(&Value::Null));
        let counts = ["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"].map(count).join("/");
        format!("{} {model} {counts}", text(&span["gen_ai.operation.name"]))
    };
    let unread =
        spans.iter().filter(|span| span["overhear.unread.api"].is_string()).map(|span| span.name.clone());
    let mut lines: Vec<_> = spans.models().into_iter().map(line).chain(unread).collect();
    lines.sort_unstable();
    lines
}

fn cost(spans: &Spans) -> f64 {
    spans.models().iter().filter_map(|span| span["overhear.cost.usd"].as_f64()).sum()
}

#[test]
fn openais_background_responses_and_batches_count_once() -> Result<()> {
    let seen = check("openai_later", &[CHAT, CHAT, CHAT, CHAT, "chat gpt-4o 700/0"])?;
    // Two at the standard price, two at half of it, and the prewarm's input.
    assert!((cost(&seen.spans) - (3.0 * 0.00205 + 0.00175)).abs() < 1e-9, "{}", seen.stderr);
    Ok(())
}

#[test]
fn a_batch_of_the_largest_size_loses_no_token() -> Result<()> {
    let mut client = Python::named("apis")?.script("tests/clients/apis/calls.py");
    client.arg("openai_large_batch");
    let seen = observe(client)?;
    assert_eq!(
        seen.spans.tokens(),
        (700 * 50_000, 30 * 50_000),
        "{}",
        seen.stderr.lines().rev().take(9).collect::<String>()
    );
    Ok(())
}

#[test]
fn what_is_unfinished_or_unread_is_named_and_makes_totals_lower_bounds() -> Result<()> {
    let seen = check("openai_unfinished", &["chat gpt-4o -/-", "unread /v1/batches", "unread /v1/videos"])?;
    assert_eq!(seen.spans.models()[0]["overhear.usage.missing"], true);
    assert!(["/v1/batches", "/v1/videos"].iter().all(|api| seen.stderr.contains(api)), "{}", seen.stderr);
    Ok(())
}

#[test]
fn openais_media_moderation_and_decisions() -> Result<()> {
    let picture = "image_generation gpt-image-1 700/30";
    let heard = "transcription gpt-4o-transcribe 700/30";
    let moderated = "moderation omni-moderation-latest -/-";
    check("openai_media", &[picture, picture, "speech tts-1 -/-", heard, moderated, "decision gpt-4o 700/30"])
        .map(drop)
}

#[test]
fn openais_assistants() -> Result<()> {
    let seen = check("openai_assistants", &["create_agent gpt-4o -/-", "invoke_agent gpt-4o 700/30"])?;
    assert!((cost(&seen.spans) - 0.00205).abs() < 1e-9, "{}", seen.stderr);
    assert!(seen.spans.models().iter().all(|call| call["gen_ai.agent.id"] == "asst_1"));
    // A span file must not turn the turn into a run, which has no tokens of its own.
    let shown = overhear().arg("show").arg(&seen.file).read()?;
    assert!(shown.lines().any(|line| line.starts_with("Total") && line.contains("700")), "{shown}");
    Ok(())
}

#[test]
fn anthropics_batches_and_sessions() -> Result<()> {
    let expected = [
        "chat claude-haiku-4-5 700/30",
        "create_agent claude-haiku-4-5 -/-",
        "invoke_agent claude-haiku-4-5 700/30",
    ];
    check("anthropic_calls", &expected).map(drop)
}

#[test]
fn geminis_caches_batches_interactions_and_live_turns() -> Result<()> {
    let mut expected = vec![GENERATED; 5];
    expected.push("create_cache gemini-2.5-flash 700/-");
    check("gemini_calls", &expected).map(drop)
}

#[test]
fn a_tool_call_over_grpc_is_a_run() -> Result<()> {
    let grok = "chat grok-4 700/30";
    let cases = [
        ("gemini_grpc", &[GENERATED; 2][..]),
        ("vertex_grpc", &[GENERATED; 2]),
        ("xai_grpc", &[grok, grok, "chat busy -/-", "unread /xai_api.Image/GenerateImage"]),
    ];
    for (function, expected) in cases {
        let spans = check(function, expected)?.spans;
        let run = spans.parent(spans.one("execute_tool weather")).context("the tool has no run")?;
        assert_eq!(run["overhear.run.end"], "answered", "{function}");
        for call in spans.models().into_iter().filter(|call| call.is_child_of(run)) {
            let names = [
                "usage.cache_read.input_tokens",
                "usage.reasoning.output_tokens",
                "request.max_tokens",
                "request.temperature",
            ];
            let values = names.map(|name| call[&*format!("gen_ai.{name}")].as_f64());
            assert_eq!(values, [100.0, 10.0, 64.0, 0.7].map(Some), "{function}");
        }
        if function == "xai_grpc" {
            assert_eq!(
                (cost(&spans), &spans.one("chat busy")["error.type"]),
                (0.5, &json!("RESOURCE_EXHAUSTED"))
            );
        }
    }
    Ok(())
}

#[test]
fn bedrocks_agents_and_reranking() -> Result<()> {
    let turn = "invoke_agent amazon.nova-pro-v1:0 700/30";
    check("bedrock_calls", &[turn, turn, "rerank cohere.rerank-v3-5:0 -/-"]).map(drop)
}

#[test]
fn mistral_dashscope_and_cloudflare() -> Result<()> {
    let expected = [
        "chat mistral-small-latest 700/30",
        "invoke_agent mistral-small-latest 700/30",
        "chat qwen-plus 700/30",
        "chat qwen-plus 700/30",
        "chat @cf/meta/llama-3.1-8b 700/30",
    ];
    check("other_providers", &expected).map(drop)
}

#[test]
fn vercels_gateway() -> Result<()> {
    let spans = observe(Node::named("agents")?.script("tests/clients/apis/gateway.mjs")?)?.spans;
    assert_eq!((lines(&spans), cost(&spans)), (vec!["chat openai/gpt-4o 700/30".to_owned(); 2], 0.5));
    Ok(())
}
