//! Estimates for calls without usage, and the bytes of requests.
//!
//! Expected counts are sums of the framing and of words that are one token each. `examples/accuracy.rs`
//! checks the framing itself against recorded calls.

#[path = "calls/rig.rs"]
mod rig;

use std::sync::Arc;
use std::time::Duration;

use overhear_model::chunk::Connection;
use overhear_model::estimate::{Estimate, RequestBytes};
use overhear_model::process::Process;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::*;

/// So many tokens.
fn words(count: usize) -> String {
    " word".repeat(count)
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

/// A streamed request with these members besides.
fn request(model: &str, messages: Value, members: Value) -> Script {
    let mut body = json!({"model": model, "stream": true, "messages": messages});
    body.as_object_mut().unwrap().extend(members.as_object().cloned().unwrap_or_default());
    post(CHAT, body)
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

fn answered(request: Script, message: Value) -> Script {
    request.stream([
        delta(message),
        json!({"choices": [{"index": 0, "finish_reason": "stop"}]}),
        json!("[DONE]"),
    ])
}

/// A prompt of so many words, whose answer has three and no usage.
fn chat(model: &str, prompt_words: usize) -> Script {
    answered(request(model, json!([user(&words(prompt_words))]), json!({})), json!({"content": words(3)}))
}

fn with_usage(prompt_words: usize) -> Script {
    let request = request("gpt-4o", json!([user(&words(prompt_words))]), json!({"stream": false}));
    request.answer(json!({"choices": [], "usage": {"prompt_tokens": 8, "completion_tokens": 3}}))
}

fn calls(calls: &[(&str, &str)]) -> Value {
    let call = |(index, (name, arguments)): (usize, &(&str, &str))| json!({"index": index, "id": format!("call_{index}"), "function": {"name": name, "arguments": arguments}});
    json!({"role": "assistant", "tool_calls": calls.iter().enumerate().map(call).collect::<Value>()})
}

fn result(content: Value) -> Value {
    json!({"role": "tool", "tool_call_id": "call_0", "content": content})
}

fn tools() -> Value {
    let parameters =
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    json!([{"type": "function", "function": {"name": "weather", "parameters": parameters}}])
}

fn estimate(script: &Script) -> Option<Estimate> {
    model(&Rig::new(config()).call(script)).estimate
}

/// The input, the output, and whether they are lower bounds.
#[track_caller]
fn counts(estimate: Option<Estimate>) -> (Option<u64>, Option<u64>, bool) {
    let estimate = estimate.expect("an estimate");
    (estimate.input_tokens, estimate.output_tokens, estimate.lower_bound)
}

#[track_caller]
fn input(model: &str, messages: Value, members: Value) -> u64 {
    counts(estimate(&answered(request(model, messages, members), json!({"content": "Hi"})))).0.unwrap()
}

#[test]
fn a_stream_without_usage_gets_an_estimate_apart_from_the_counts() {
    let call = Rig::new(config()).call(&chat("gpt-4o", 10));
    let inference = model(&call);
    assert_eq!(counts(inference.estimate), (Some(17), Some(3), false));
    assert!(inference.usage_missing && inference.usage == Usage::default() && inference.cost.is_none());
    assert_eq!(
        chat("gpt-4o", 10).inference().estimate,
        inference.estimate,
        "content capture changes nothing"
    );
}

#[test]
fn a_call_with_usage_or_without_an_answer_gets_none() {
    let asked = || request("gpt-4o", json!([user("Hi")]), json!({}));
    let queued = json!({"object": "response", "id": "resp_1", "status": "queued", "output": []});
    for script in [
        with_usage(1),
        asked().respond(429, &[], r#"{"error":{"code":"rate_limit_exceeded"}}"#),
        asked().then([Step::Finish(Ending::Cancelled)]),
        asked().stream([json!({"error": {"code": "server_error"}})]),
        post(RESPONSES, json!({"model": "gpt-4o", "input": "Hi", "background": true})).answer(queued),
    ] {
        let mut rig = Rig::new(config());
        rig.play(&script);
        while let Some(event) = rig.genai.poll() {
            let CallEvent::Finished(call) = event else { continue };
            assert_eq!(model(&call).estimate, None, "{script:?}");
        }
    }
}

#[test]
fn each_family_has_its_vocabulary_and_framing() {
    let history = json!([
        {"role": "system", "content": words(5)},
        {"role": "user", "name": "tester", "content": [{"type": "text", "text": words(2)}]},
        {"role": "assistant", "content": words(1)},
        user(&words(1)),
    ]);
    let texts_and_name = 9 + 2;
    assert_eq!(input("gpt-4o", history.clone(), json!({})), 4 * 4 + texts_and_name + 3);
    assert_eq!(input("o3", history.clone(), json!({})), 4 * 4 + texts_and_name + 2);
    assert_eq!(input("gpt-5", history.clone(), json!({})), 4 * 4 + texts_and_name + 2 + 2);
    assert_eq!(input("qwen3-32b", history, json!({})), 9 + 1);
    let russian = || json!([user(&" привет мир".repeat(20))]);
    assert!(input("gpt-4", russian(), json!({})) > input("gpt-4o", russian(), json!({})) + 20);
}

#[test]
fn the_answer_names_the_model_behind_a_deployment() {
    let chunk = json!({"model": "gpt-4o-2024-11-20", "choices": [{"delta": {"content": "Hi"}}]});
    let script = request("production", json!([user("Hi")]), json!({})).stream([chunk]);
    assert_eq!(counts(estimate(&script)), (Some(8), Some(1), false));
}

#[test]
fn tools_and_formats_are_sections_of_the_system_message() {
    let (bare, instructed) = (json!([user("Hi")]), json!([{"role": "system", "content": "Hi"}, user("Hi")]));
    assert_eq!(input("gpt-4o", bare.clone(), json!({"tools": tools()})), 37);
    assert_eq!(input("gpt-4o", instructed.clone(), json!({"tools": tools()})), 37 + 1);
    assert_eq!(input("gpt-5", instructed, json!({"tools": tools()})), 37 + 5 + 81 - 1);

    let schema = |extra: Value| {
        let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": extra});
        json!({"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}})
    };
    let formatted = input("gpt-4o", bare.clone(), schema(json!([])));
    assert_eq!(formatted, 8 + 4 + 4 + 21);
    assert_eq!(input("gpt-4o", bare, schema(json!(["city"]))), formatted);
}

#[test]
fn a_forced_tool_moves_its_header_from_the_output_to_the_input() {
    let run = |choice: Value| {
        let request =
            request("gpt-4o", json!([user("Hi")]), json!({"tools": tools(), "tool_choice": choice}));
        counts(estimate(&answered(request, calls(&[("weather", r#"{"city":"Paris"}"#)]))))
    };
    assert_eq!(run(json!("auto")), (Some(37), Some(8 + 5), false));
    assert_eq!(
        run(json!({"type": "function", "function": {"name": "weather"}})),
        (Some(37 + 8), Some(5), false)
    );
}

#[test]
fn calls_and_results_count_as_the_provider_spells_them() {
    let single = |arguments| json!([user("Hi"), calls(&[("weather", arguments)]), result(json!(words(4)))]);
    assert_eq!(input("gpt-4o", single(r#"{"city":"Paris"}"#), json!({})), 8 + (8 + 5) + (7 + 4));
    assert_eq!(input("gpt-4o", single("{\n  \"city\": \"Paris\"\n}"), json!({})), 32);

    let parallel = |first: &str| {
        let asked = calls(&[("weather", "{}"), ("time", "{}")]);
        input("gpt-4o", json!([user("Hi"), asked, result(json!(first)), result(json!("noon"))]), json!({}))
    };
    assert_eq!(parallel("{\n    \"sky\": \"clear\"\n}"), parallel(r#"{"sky":"clear"}"#));
    assert_eq!(parallel(&words(9)), parallel(&words(4)) + 5);
    assert!(
        parallel("clear") > 8 + 2 * (8 + 1) + 2 * (7 + 1),
        "the wrapper takes more than two single calls"
    );
}

#[test]
fn a_lone_call_with_spaces_in_its_arguments_was_written_as_a_parallel_one() {
    let output = |arguments| {
        let request = request("gpt-4o", json!([user("Hi")]), json!({"tools": tools()}));
        counts(estimate(&answered(request, calls(&[("weather", arguments)])))).1.unwrap()
    };
    assert_eq!(output(r#"{"city":"New York"}"#), 8 + 6);
    assert!(output(r#"{"city": "New York"}"#) > 8 + 6 + 10);
}

#[test]
fn every_choice_and_all_visible_reasoning_is_output() {
    let choices = json!({"choices": [
        {"index": 0, "delta": {"content": words(2), "reasoning_content": words(30)}},
        {"index": 1, "delta": {"content": words(4)}},
    ]});
    let script = request("deepseek-r1", json!([user("Hi")]), json!({"n": 2})).stream([choices]);
    assert_eq!(counts(estimate(&script)), (Some(1), Some(36), true));
}

#[test]
fn what_has_no_text_to_count_makes_a_lower_bound() {
    let image = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", "QUJD".repeat(999))}});
    let hi = || json!([user("Hi")]);
    let cases = [
        ("gpt-4o", json!([{"role": "user", "content": [image]}]), json!({}), true),
        ("gpt-4o", json!([calls(&[("look", "{}")]), result(json!([image]))]), json!({}), true),
        ("gpt-4o", hi(), json!({"tools": [{"type": "web_search"}]}), true),
        ("gpt-4o", hi(), json!({"web_search_options": {}}), true),
        ("gpt-4o", hi(), json!({"web_search_options": null}), false),
        ("o3", hi(), json!({}), true),
        ("gpt-5.4", hi(), json!({"reasoning_effort": "low"}), true),
        ("gpt-5.4", hi(), json!({"reasoning_effort": "none"}), false),
        ("claude-sonnet-4-5", hi(), json!({}), true),
    ];
    for (name, messages, members, expected) in cases {
        let script = answered(request(name, messages, members.clone()), json!({"content": "Hi"}));
        let (input, _, lower_bound) = counts(estimate(&script));
        assert!(input.is_some_and(|tokens| tokens < 30), "{name} {members}: {input:?}");
        assert_eq!(lower_bound, expected, "{name} {members}");
    }
    let filtered = json!({"choices": [{"delta": {}, "finish_reason": "content_filter"}]});
    assert_eq!(
        counts(estimate(&request("gpt-4o", hi(), json!({})).stream([filtered]))),
        (Some(8), Some(0), true)
    );
}

#[test]
fn a_cancelled_stream_counts_what_was_seen() {
    let cancel = || [Step::Finish(Ending::Cancelled)];
    let asked = request("gpt-4o", json!([user("Hi")]), json!({"stream_options": {"include_usage": true}}));
    let script = asked.events([delta(json!({"content": words(5)}))]).then(cancel());
    assert_eq!(counts(estimate(&script)), (Some(8), Some(5), true));

    let body = json!({"model": "gpt-4o", "stream": true, "input": "Hi", "instructions": words(6)});
    let piece = json!({"type": "response.output_text.delta", "delta": words(5)});
    assert_eq!(
        counts(estimate(&post(RESPONSES, body).events([piece]).then(cancel()))),
        (Some(18), Some(5), true)
    );

    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 20}}});
    let piece =
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": words(5)}});
    let script = post(MESSAGES, ask("claude-sonnet-4-5")).events([start, piece]).then(cancel());
    assert_eq!(counts(estimate(&script)), (None, Some(5), true), "the input is stated");
}

#[test]
fn lost_bytes_leave_a_lower_bound() {
    let piece = || delta(json!({"content": words(5)}));
    let script = request("gpt-4o", json!([user("Hi")]), json!({})).events([piece()]);
    let script = script.then([Step::Lost(Part::Response), server(piece())]).complete();
    assert_eq!(counts(estimate(&script)), (Some(8), None, true));

    let half = format!(r#"{{"model":"gpt-4o","messages":[{},{{"role":"us"#, user("Hi"));
    let script = open("POST", CHAT).then([Step::Body(Part::Request, half.into()), Step::Lost(Part::Request)]);
    assert_eq!(counts(estimate(&script.stream([piece()]))), (Some(8), Some(5), true));
}

#[test]
fn completions_and_embeddings_are_bare_text() {
    let body = json!({"model": "gpt-3.5-turbo-instruct", "prompt": words(7), "stream": true});
    let script =
        post("api.openai.com/v1/completions", body).stream([json!({"choices": [{"text": words(2)}]})]);
    assert_eq!(counts(estimate(&script)), (Some(7), Some(2), false));

    let embed = |input: Value| {
        let body = json!({"model": "text-embedding-3-small", "input": input});
        estimate(&post("gateway.example/v1/embeddings", body).answer(json!({"object": "list", "data": []})))
    };
    assert_eq!(counts(embed(json!([words(3), words(4)]))), (Some(7), None, false));
    assert_eq!(embed(json!([[9906, 1917]])), None);
}

#[test]
fn a_long_request_is_held_only_where_usage_is_in_doubt() {
    const LONG: usize = 40_000;
    let mut rig = Rig::new(config());
    let mut input = |script: Script| model(&rig.call(&script)).estimate.map(|estimate| estimate.input_tokens);
    assert_eq!(input(with_usage(LONG)), None);
    assert_eq!(input(chat("gpt-4o", LONG)), Some(None), "the server has always stated usage");
    assert_eq!(input(with_usage(LONG)), None);
    assert_eq!(input(chat("gpt-4o", LONG)), Some(Some(LONG as u64 + 7)));
    (0..32).for_each(|_| assert_eq!(input(with_usage(1)), None));
    assert_eq!(input(chat("gpt-4o", LONG)), Some(None));
    assert_eq!(
        counts(estimate(&chat("gpt-4o", LONG))).0,
        Some(LONG as u64 + 7),
        "nothing is known of it yet"
    );
}

#[test]
fn many_waiting_requests_stay_within_the_budget_and_get_their_counts() {
    let limits = Limits { memory: 16 << 20, ..Limits::default() };
    let mut rig = Rig::limited(config(), limits);
    let mut script = chat("gpt-4o", 4000);
    rig.call(&script);
    let answer = script.steps.split_off(2);
    // Together they have more text than estimates may hold.
    let waiting: Vec<_> = (0..80).map(|_| rig.play(&script).0).collect();
    assert!(rig.genai.size() <= limits.genai_memory());
    for id in waiting {
        answer.iter().for_each(|step| _ = rig.step(id, step));
    }
    let calls = rig.finished();
    assert_eq!(calls.len(), 80);
    for call in calls {
        assert_eq!((counts(model(&call).estimate), call.incomplete), ((Some(4007), Some(3), false), None));
    }
}

#[test]
fn a_request_too_long_to_hold_costs_its_call_nothing_else() {
    let mut rig = Rig::limited(config(), Limits { memory: 4 << 20, ..Limits::default() });
    let messages = vec![user(&words(2000)); 40];
    let call = rig.call(&answered(request("gpt-4o", json!(messages), json!({})), json!({"content": "Hi"})));
    assert_eq!((counts(model(&call).estimate), call.incomplete), ((None, Some(1), true), None));
}

#[test]
fn the_cost_is_the_tables_with_a_repeated_prompt_at_the_cache_rate() {
    let mut rig = Rig::new(config());
    let cost = |rig: &mut Rig, script: Script| model(&rig.call(&script)).estimate.unwrap().cost_usd;
    let near = |cost: Option<f64>, microdollars: f64| (cost.unwrap() * 1e6 - microdollars).abs() < 1e-3;
    let full = 2007.0 * 2.5 + 3.0 * 10.0;
    assert!(near(cost(&mut rig, chat("gpt-4o", 2000)), full));
    assert!(near(cost(&mut rig, chat("gpt-4o", 2000)), full - 1920.0 * 1.25));
    rig.now = rig.now + Duration::from_secs(600);
    assert!(near(cost(&mut rig, chat("gpt-4o", 2000)), full));
    let process = Process { pod_uid: Some("other".to_owned()), ..Process::default() };
    rig.connection = Arc::new(Connection { process: Arc::new(process), ..Connection::default() });
    assert!(near(cost(&mut rig, chat("gpt-4o", 2000)), full), "tenants share no cache");
    assert_eq!(cost(&mut rig, chat("unheard-of", 10)), None);

    let chunk = json!({"system_fingerprint": "fp_ollama", "choices": [{"delta": {"content": "Hi"}}]});
    let mut local = request("gpt-4", json!([user("Hi")]), json!({})).stream([chunk]);
    local.url = "localhost:11434/v1/chat/completions".to_owned();
    let expected =
        Estimate { input_tokens: Some(1), output_tokens: Some(1), cost_usd: None, lower_bound: true };
    assert_eq!(estimate(&local), Some(expected));
}

fn bytes(url: &str, body: Value) -> Option<RequestBytes> {
    model(&Rig::new(config()).call(&post(url, body).respond(500, &[], "{}"))).request_bytes
}

#[test]
fn request_bytes_are_of_decoded_text_in_every_api() {
    let (system, question, answer) = ("Be\nbrief", "Is it \"warm\"?", "Sí\n");
    let tool = json!({"name": "f"});
    let chat = json!({"model": "m", "tools": [{"type": "function", "function": tool}], "messages": [
        {"role": "system", "content": system}, user(question), calls(&[("f", r#"{"a":1}"#)]), result(json!(answer)),
    ]});
    let anthropic = json!({"model": "m", "system": system, "tools": [tool], "messages": [
        user(question),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": answer}]},
    ]});
    let converse = json!({"system": [{"text": system}], "toolConfig": {"tools": [{"toolSpec": tool}]}, "messages": [
        {"role": "user", "content": [{"text": question}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "f", "input": {"a": 1}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": [{"text": answer}]}}]},
    ]});
    let gemini = json!({
        "systemInstruction": {"parts": [{"text": system}]},
        "tools": [{"functionDeclarations": [tool]}],
        "contents": [
            {"role": "user", "parts": [{"text": question}]},
            {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"a": 1}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"text": answer}}}]},
        ],
    });
    let expected = Some(RequestBytes { system: 8, tools: 12, messages: 13 + 1 + 7, tool_results: 4 });
    let bedrock = "bedrock-runtime.us-east-1.amazonaws.com/model/m/converse";
    for (url, body) in [(CHAT, chat.clone()), (MESSAGES, anthropic), (bedrock, converse), (GEMINI, gemini)] {
        assert_eq!(bytes(url, body), expected, "{url}");
    }
    let escaped = post_text(CHAT, chat.to_string().replace('í', r"\u00ed")).respond(500, &[], "{}");
    assert_eq!(escaped.inference().request_bytes, expected);
}

#[test]
fn request_bytes_are_absent_where_the_request_is_not_the_whole_context() {
    let alone = json!({"model": "m", "input": "Hi", "instructions": "Go"});
    assert_eq!(
        bytes(RESPONSES, alone),
        Some(RequestBytes { system: 2, messages: 2, ..RequestBytes::default() })
    );
    for (key, value) in
        [("previous_response_id", json!("r")), ("conversation", json!("c")), ("prompt", json!({"id": "p"}))]
    {
        assert_eq!(bytes(RESPONSES, json!({"model": "m", "input": "Hi", key: value})), None, "{key}");
    }
    assert_eq!(bytes(GEMINI, json!({"cachedContent": "c", "contents": [{"parts": [{"text": "Hi"}]}]})), None);

    let half = format!(r#"{{"model":"m","messages":[{},"#, user("Hi"));
    let script = open("POST", CHAT).then([Step::Body(Part::Request, half.into()), Step::Lost(Part::Request)]);
    assert_eq!(script.stream([delta(json!({"content": "Hi"}))]).inference().request_bytes, None);
}

/// Any JSON, with the keys and words that mean something in messages and schemas.
fn any_json() -> impl Strategy<Value = Value> {
    const KEYS: [&str; 17] = [
        "role",
        "content",
        "name",
        "tool_calls",
        "function",
        "arguments",
        "parameters",
        "properties",
        "type",
        "items",
        "anyOf",
        "enum",
        "$ref",
        "$defs",
        "default",
        "description",
        "text",
    ];
    const WORDS: [&str; 9] =
        ["tool", "assistant", "system", "text", "object", "array", "#/$defs/type", "{\"a", ""];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i8>().prop_map(Value::from),
        prop::sample::select(&WORDS[..]).prop_map(Value::from)
    ];
    leaf.prop_recursive(5, 80, 8, |inner| {
        let members = prop::collection::vec((prop::sample::select(&KEYS[..]), inner.clone()), 0..8);
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(Value::from),
            members.prop_map(Value::from_iter)
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_request_counts_the_same_when_it_comes_again(
        messages in prop::collection::vec(any_json(), 0..6),
        schema in any_json(),
    ) {
        let tool = json!({"name": "f", "parameters": {"properties": {"a": schema}, "$defs": schema}});
        let members = json!({"functions": [tool], "response_format": {"json_schema": {"schema": schema}}});
        let script = answered(request("gpt-4o", json!(messages), members), json!({"content": "Hi"}));
        let mut rig = Rig::new(config());
        let first = counts(model(&rig.call(&script)).estimate);
        prop_assert!(first.0 > Some(30));
        prop_assert_eq!(counts(model(&rig.call(&script)).estimate), first);
    }
}
