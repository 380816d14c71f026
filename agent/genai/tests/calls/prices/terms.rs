//! Tiers, regions, units, refusals and servers of one's own.

use super::Priced::*;
use super::*;

const OPENAI: &str = "api.openai.com";
const GOOGLE: &str = "generativelanguage.googleapis.com/v1beta/models";
const BEDROCK: &str = "bedrock-runtime.us-east-1.amazonaws.com/model";
const PROFILE: &str = "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1b2";

fn converse(name: &str, extra: Value) -> Script {
    let answer = json!({"stopReason": "end_turn", "usage": {"inputTokens": 10_000, "outputTokens": 1000}});
    post(&format!("{BEDROCK}/{name}/converse"), json!({"messages": []})).answer(merged(answer, extra))
}

fn vertex(host: &str, location: &str, name: &str) -> String {
    format!("{host}/v1/projects/p/locations/{location}/publishers/{name}")
}

#[test]
fn a_tier_has_its_own_price_or_none() {
    let tier = |name: &str| json!({"service_tier": name});
    let flash = |extra| generation(&format!("{GOOGLE}/gemini-3.5-flash"), json!({"usageMetadata": extra}));
    let nova = |tier| converse("amazon.nova-pro-v1:0", json!({"serviceTier": {"type": tier}}));
    let untiered = json!({"stopReason": "end_turn", "usage": {"inputTokens": 10, "outputTokens": 1}});
    let asked = merged(ask("o3"), tier("flex"));
    let unconfirmed = json!({"choices": [], "usage": {"prompt_tokens": 10_000, "completion_tokens": 1000}});
    let counts = json!({"promptTokenCount": 10_000, "candidatesTokenCount": 1000});
    let in_header = post(&format!("{GOOGLE}/gemini-3.5-flash:generateContent"), json!({"contents": []}))
        .respond(
            200,
            &[("x-gemini-service-tier", "flex")],
            &json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": counts}).to_string(),
        );
    assert_prices([
        (completion(OPENAI, "gpt-6-astra", tier("auto")), Table(150_000)),
        (completion(OPENAI, "gpt-6-astra", tier("ultrafast")), Absent),
        (completion(OPENAI, "gpt-4o", tier("flex")), Absent),
        (completion(OPENAI, "gpt-4o", tier("scale")), Absent),
        (completion("x.openai.azure.com", "gpt-5", tier("priority")), Absent),
        (completion("x.openai.azure.com", "gpt-5", tier("batch")), Table(11_250)),
        (completion("api.groq.com", "openai/gpt-oss-120b", tier("on_demand")), Table(2100)),
        (post(CHAT, asked).answer(unconfirmed), Absent),
        (message(MESSAGES, "claude-opus-5", json!({"usage": tier("priority")})), Absent),
        (message(MESSAGES, "claude-opus-5", json!({"usage": {"speed": "fast"}})), Table(150_000)),
        (
            message(MESSAGES, "claude-opus-5", json!({"usage": {"speed": "fast", "service_tier": "batch"}})),
            Absent,
        ),
        (flash(json!({"trafficType": 1})), Table(24_000)),
        (flash(json!({"serviceTier": "flex"})), Table(12_000)),
        (in_header, Table(12_000)),
        (flash(json!({"trafficType": "ON_DEMAND_PRIORITY"})), Table(43_200)),
        (flash(json!({"trafficType": "ON_DEMAND_OFFPEAK"})), Absent),
        (flash(json!({"trafficType": 2})), Absent),
        (post(&nova("").url, json!({"serviceTier": {"type": "flex"}})).answer(untiered), Absent),
        (nova("default"), Table(11_200)),
        (nova("priority"), Table(19_600)),
        (nova("reserved"), Absent),
        (converse("amazon.nova-pro-v1:0", json!({"performanceConfig": {"latency": "optimized"}})), Absent),
    ]);
}

#[test]
fn a_region_adds_its_surcharge_to_tokens() {
    let geo = |geo| json!({"usage": {"inference_geo": geo, "server_tool_use": {"web_search_requests": 1}}});
    let claude = |host, location, name| {
        message(&vertex(host, location, &format!("anthropic/models/{name}:rawPredict")), name, json!({}))
    };
    let gemini = |name| {
        let url =
            vertex("us-central1-aiplatform.googleapis.com", "us-central1", &format!("google/models/{name}"));
        generation(&url, json!({}))
    };
    assert_prices([
        (message(MESSAGES, "claude-opus-5", geo("global")), Table(85_000)),
        (message(MESSAGES, "claude-opus-5", geo("us")), Table(92_500)),
        (message(MESSAGES, "claude-opus-5", geo("antarctica")), AtLeast(85_000)),
        (completion("eu.api.openai.com", "gpt-5.5", json!({})), Table(88_000)),
        (completion("eu.api.openai.com", "gpt-5.5", json!({"service_tier": "flex"})), Table(44_000)),
        (completion("eu.api.openai.com", "gpt-4o", json!({})), Table(35_000)),
        (claude("aiplatform.googleapis.com", "global", "claude-opus-5"), Table(75_000)),
        (claude("us-east5-aiplatform.googleapis.com", "us-east5", "claude-opus-5"), Table(82_500)),
        (claude("aiplatform.eu.rep.googleapis.com", "eu", "claude-opus-5"), Table(82_500)),
        (claude("us-east5-aiplatform.googleapis.com", "us-east5", "claude-3-7-sonnet"), Table(45_000)),
        (completion("us-api.together.ai", "openai/gpt-oss-120b", json!({})), Table(2625)),
        (gemini("gemini-3.5-flash"), Table(26_400)),
        (gemini("gemini-2.5-flash"), Table(5500)),
    ]);
}

#[test]
fn hosted_tools_are_priced_or_make_the_cost_a_lower_bound() {
    let search =
        |action| json!({"type": "web_search_call", "status": "completed", "action": {"type": action}});
    let three = json!([search("search"), search("open_page"), search("search"), search("search")]);
    let using = |kind| response("gpt-5-nano", json!({"output": [{"type": kind}]}));
    let done = |item: &Value| json!({"type": "response.output_item.done", "item": item});
    let streamed = |output: &Value| {
        let usage = json!({"input_tokens": 10_000, "output_tokens": 1000});
        let last = json!({"type": "response.completed", "response": {"output": output, "usage": usage}});
        post(RESPONSES, json!({"model": "gpt-5-nano"}))
            .stream(three.as_array().unwrap().iter().map(done).chain([last]))
    };
    let counted = json!({"output": three, "tool_usage": {"web_search": {"num_requests": 1}}});
    let preview = json!({"output": three, "tools": [{"type": "web_search_preview"}]});
    let grounded = |name, metadata| {
        let candidate = json!({"finishReason": "STOP", "groundingMetadata": metadata});
        generation(&format!("{GOOGLE}/{name}"), json!({"modelVersion": name, "candidates": [candidate]}))
    };
    let queries = || json!({"webSearchQueries": ["a", "b", "a", ""]});
    assert_prices([
        (response("gpt-5-nano", json!({"output": three})), Table(30_900)),
        (streamed(&three), Table(30_900)),
        (streamed(&json!([])), Table(30_900)),
        (response("gpt-5-nano", counted), Table(10_900)),
        (response("gpt-5-nano", preview.clone()), Table(30_900)),
        (response("gpt-4o", preview), Table(110_000)),
        (response("o1", json!({"output": three})), AtLeast(210_000)),
        (using("file_search_call"), Table(3400)),
        (using("code_interpreter_call"), AtLeast(900)),
        (using("image_generation_call"), AtLeast(900)),
        (completion(OPENAI, "gpt-4o-search-preview", json!({})), AtLeast(35_000)),
        (completion("api.perplexity.ai", "sonar", json!({})), AtLeast(11_000)),
        (grounded("gemini-3.5-flash", queries()), Table(52_000)),
        (grounded("gemini-2.5-flash", queries()), Table(40_500)),
        (grounded("gemini-2.5-flash", json!({"groundingChunks": [{"maps": {}}]})), AtLeast(5500)),
        (message(MESSAGES, "claude-opus-5", json!({"container": {"id": "c"}})), AtLeast(75_000)),
    ]);
}

#[test]
fn audio_and_images_have_their_rates() {
    let audio = json!({"usage": {
        "prompt_tokens_details": {"audio_tokens": 4000}, "completion_tokens_details": {"audio_tokens": 500},
    }});
    let heard =
        json!({"usageMetadata": {"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 4000}]}});
    let embed = |name| {
        let answer = json!({"id": "1", "embeddings": {}, "meta": {"billed_units": {"input_tokens": 10_000, "image_tokens": 1000}}});
        post("api.cohere.com/v2/embed", json!({"model": name, "inputs": []})).answer(answer)
    };
    assert_eq!(embed("embed-v4.0").inference().usage.input, Some(11_000));
    assert_prices([
        (completion(OPENAI, "gpt-4o-audio-preview", audio.clone()), Table(220_000)),
        (completion(OPENAI, "gpt-audio", audio.clone()), Table(180_000)),
        (completion(OPENAI, "gpt-4o", audio), AtLeast(35_000)),
        (
            completion(OPENAI, "gpt-4o", json!({"usage": {"prompt_tokens_details": {"image_tokens": 900}}})),
            Table(35_000),
        ),
        (generation(&format!("{GOOGLE}/gemini-3.5-flash"), heard.clone()), Table(24_000)),
        (generation(&format!("{GOOGLE}/gemini-3-flash-preview"), heard), Table(10_000)),
        (embed("embed-v4.0"), Table(1670)),
        (embed("embed-v5.0-pro"), AtLeast(1320)),
    ]);
}

#[test]
fn cache_writes_are_priced_by_their_lifetime() {
    let lifetimes = json!({"ttl_12h_tokens": 6000, "ttl_30m_tokens": 2000});
    let details = json!({"cache_write_tokens": 8000, "cache_write_tokens_details": lifetimes});
    let openai = json!({"usage": {"input_tokens_details": details}});
    let hourly = json!({"ephemeral_1h_input_tokens": 6000});
    let details = json!({"cache_creation_tokens": 8000, "cache_creation_token_details": hourly});
    assert_prices([
        (response("gpt-6.2-sol", openai.clone()), Table(4000 + 5000 + 24_000 + 10_000)),
        (response("gpt-6-sol", openai), AtLeast(4000 + 20_000 + 10_000)),
        (
            completion("litellm.corp", "claude-opus-5", json!({"usage": {"prompt_tokens_details": details}})),
            Table(10_000 + 12_500 + 60_000 + 25_000),
        ),
    ]);
}

#[test]
fn tokens_that_one_call_both_cached_and_read_count_once() {
    let details = json!({"cached_tokens": 2161, "cache_write_tokens": 2161});
    let usage = json!({"prompt_tokens": 2168, "completion_tokens": 100, "total_tokens": 2268, "prompt_tokens_details": details});
    let inference =
        completion("openrouter.ai/api", "google/gemini-2.5-flash", json!({"usage": usage})).inference();
    assert_eq!(inference.usage.input, Some(2168));
}

#[test]
fn anthropic_bills_some_refusals_and_declined_attempts() {
    let refusal = |category: Value, output| {
        let extra = json!({"stop_reason": "refusal", "stop_details": {"category": category}, "usage": {"output_tokens": output}});
        message(MESSAGES, "claude-fable-5-2", extra)
    };
    let iterations = |output| {
        json!([
            {"type": "message", "model": "claude-fable-5", "input_tokens": 10_000, "output_tokens": output},
            {"type": "fallback_message", "model": "claude-opus-5", "input_tokens": 10_000, "output_tokens": 1000},
        ])
    };
    let block = |category| json!({"type": "fallback", "to": {"model": "claude-opus-5"}, "trigger": {"category": category}});
    let fallback = |content, output| {
        message(
            MESSAGES,
            "claude-opus-5",
            json!({"content": content, "usage": {"iterations": iterations(output)}}),
        )
    };
    let usage = json!({"input_tokens": 10_000, "output_tokens": 1000, "iterations": iterations(0)});
    let streamed = post(MESSAGES, ask("claude-fable-5")).stream([
        json!({"type": "message_start", "message": {"model": "claude-fable-5", "usage": {"input_tokens": 10_000}}}),
        json!({"type": "content_block_start", "index": 0, "content_block": block("bio")}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
    ]);
    assert_prices([
        (refusal(json!("cyber"), 0), Table(0)),
        (refusal(json!(null), 0), Table(0)),
        (refusal(json!("bio"), 0), Table(80_000)),
        (refusal(json!("cyber"), 1000), Table(120_000)),
        (refusal(json!("unheard_of"), 0), Absent),
        (fallback(json!([block("cyber")]), 1000), Table(225_000)),
        (fallback(json!([block("cyber")]), 0), Table(75_000)),
        (fallback(json!([block("bio")]), 0), Table(175_000)),
        (fallback(json!([]), 0), AtLeast(75_000)),
        (streamed, Table(175_000)),
    ]);
}

#[test]
fn a_compaction_is_in_the_counts_and_an_advisor_only_in_the_cost() {
    let with = |name, iteration: Value| {
        let iteration = merged(json!({"input_tokens": 95_000, "output_tokens": 2000}), iteration);
        let inference = message(MESSAGES, name, json!({"usage": {"iterations": [iteration]}})).inference();
        (inference.usage, priced(&inference))
    };
    // Neither prompt reaches the 100,000 tokens from which this model costs more.
    assert_eq!(
        with("claude-haiku-5-5", json!({"type": "compaction"})),
        (usage(105_000, 3000), Table(12_000))
    );
    let advisor = |name| with("claude-haiku-5-5", json!({"type": "advisor_message", "model": name}));
    assert_eq!(advisor("claude-opus-5"), (usage(10_000, 1000), Table(526_500)));
    assert_eq!(advisor("claude-unheard-of"), (usage(10_000, 1000), AtLeast(1500)));
}

#[test]
fn a_server_that_runs_the_model_itself_has_no_list_price() {
    let signs = [
        json!({"timings": {"prompt_n": 10_000, "predicted_n": 1000}}),
        json!({"system_fingerprint": "fp_ollama"}),
        json!({"system_fingerprint": "b6500-1a2b3c4d"}),
        json!({"prompt_logprobs": null}),
        json!({"stats": {}}),
        json!({"choices": [{"matched_stop": 2, "finish_reason": "stop"}]}),
    ];
    for sign in signs {
        let script = completion("box.corp", "gpt-4", sign.clone());
        assert_eq!(priced(&script.inference()), Absent, "{sign}");
        let providers = vec![("box.corp".to_owned(), "openai".to_owned())];
        assert_eq!(
            priced(model(&Rig::new(Config { providers, ..config() }).call(&script))),
            Absent,
            "{sign}"
        );
        // A provider may use the same software.
        assert_eq!(priced(&completion("api.groq.com", "openai/gpt-oss-120b", sign).inference()), Table(2100));
    }
    assert_prices([
        (completion("box.corp", "gpt-4", json!({"system_fingerprint": "fp_fc9f1d7035"})), Table(360_000)),
        (message("box.corp/v1/messages", "claude-opus-5", json!({"timings": {"predicted_n": 9}})), Absent),
        (message("localhost:11434/v1/messages", "claude-opus-5", json!({})), Absent),
        (generation("box.corp/v1beta/models/gemma-4-31b-it", json!({})), Absent),
    ]);
}

#[test]
fn a_model_is_known_by_its_path_its_date_or_its_profile() {
    let invoked = |name: &str| message(&format!("{BEDROCK}/{name}/invoke"), "claude-sonnet-4-6", json!({}));
    assert_prices([
        (
            generation(&format!("{GOOGLE}/alias"), json!({"modelVersion": "models/gemini-3.5-flash"})),
            Table(24_000),
        ),
        (completion("gateway.corp", "openai/gpt-5.2-20251211", json!({})), Table(31_500)),
        (invoked("global.anthropic.claude-sonnet-4-6"), Table(45_000)),
        (invoked("us.anthropic.claude-sonnet-4-6"), Table(49_500)),
        (invoked(PROFILE), AtLeast(45_000)),
        (invoked("arn:aws:bedrock:us-east-1:1:provisioned-model/a1b2"), Absent),
    ]);
}

#[test]
fn titan_embeds_behind_a_profile_ollama_counts_its_cache_and_dashscope_is_named() {
    let titan = post(&format!("{BEDROCK}/{PROFILE}/invoke"), json!({"inputText": "Hi"}))
        .answer(json!({"embedding": [0.1, 0.2], "inputTextTokenCount": 2}))
        .inference();
    assert_eq!(
        (titan.operation, titan.usage.input, titan.usage_missing),
        (Operation::Embeddings, Some(2), false)
    );

    let answer = json!({"message": {}, "done": true, "prompt_eval_count": 80, "prompt_eval_cached_count": 60, "eval_count": 5});
    let ollama = post("localhost:11434/api/chat", ask("qwen3")).answer(answer).inference();
    assert_eq!(ollama.usage, Usage { cache_read: Some(60), ..usage(80, 5) });

    for host in ["dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com", "w.eu-central-1.maas.aliyuncs.com"]
    {
        assert_eq!(
            completion(&format!("{host}/compatible-mode"), "qwen-plus", json!({})).inference().provider,
            "dashscope"
        );
    }
}
