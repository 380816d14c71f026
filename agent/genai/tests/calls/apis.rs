//! Each API's own fields, and the spellings of the hosts that copy it.

use std::time::Duration;

use overhear_model::content::{MessagePart, Text};

use crate::rig::*;
use crate::samples::{self, Sample};

#[test]
fn every_api_reads_the_same_exchange_streamed_or_not() {
    for Sample { whole, streamed, .. } in samples::all() {
        let [whole, streamed] = [whole.call(), streamed.call()];
        for call in [&whole, &streamed] {
            let inference = model(call);
            assert_eq!((inference.usage, inference.usage_missing), (usage(100, 20), false), "{inference:?}");
            assert_eq!((&call.error, call.incomplete, inference.finish_reasons.len()), (&None, None, 1));
            let [tool] = &inference.tool_calls[..] else { panic!("{inference:?}") };
            assert_eq!(
                serde_json::from_str::<Value>(&tool.arguments.as_ref().unwrap().0).unwrap(),
                samples::arguments()
            );
            assert_eq!((&*tool.name, &tool.description), ("weather", &Some(Text("Looks.".into()))));
            assert_eq!(
                inference.content.as_ref().unwrap().output[0].parts[0],
                MessagePart::Text(Text("Lét me look.".into()))
            );
            assert!(call.clues.offers_tools);
        }
        let (whole, streamed) = (model(&whole), model(&streamed));
        assert_eq!(
            (&whole.response_id, &whole.response_model),
            (&streamed.response_id, &streamed.response_model)
        );
        assert_eq!((&whole.finish_reasons, &whole.cost), (&streamed.finish_reasons, &streamed.cost));
        assert!(streamed.time_to_first_chunk.is_some() && streamed.time_per_output_chunk.is_some());
    }
}

#[test]
fn role_and_start_events_are_no_output() {
    let chat = samples::chat();
    assert_eq!(chat.whole.inference().time_to_first_chunk, None);
    let streamed = chat.streamed.inference();
    assert_eq!(streamed.time_to_first_chunk, Some(Duration::from_millis(5)));
    assert_eq!(streamed.time_per_output_chunk, Some(Duration::from_millis(1)));
    assert_eq!(samples::anthropic().streamed.inference().time_to_first_chunk, Some(Duration::from_millis(6)));
}

#[test]
fn settings_are_read_under_each_apis_names() {
    let expected = Parameters {
        max_tokens: Some(9),
        temperature: Some(0.5),
        top_p: Some(0.9),
        seed: Some(-3),
        choice_count: Some(2),
        stream: Some(true),
        output_type: Some("json"),
        ..Parameters::default()
    };
    let chat = json!({
        "max_completion_tokens": 9, "max_tokens": null, "temperature": 0.5, "top_p": 0.9, "seed": -3, "n": 2,
        "stream": true, "response_format": {"type": "json_schema"},
    });
    let gemini = json!({"generation_config": {
        "maxOutputTokens": 9, "temperature": 0.5, "topP": 0.9, "seed": -3, "candidate_count": 2,
        "response_mime_type": "application/json",
    }});
    for (url, request) in [(CHAT, chat), (GEMINI, gemini)] {
        assert_eq!(post(url, request).respond(500, &[], "").inference().parameters, expected);
    }
}

#[test]
fn compatible_hosts_spell_usage_their_own_way() {
    let counts = |extra: Value| {
        let mut usage = json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120});
        usage.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        usage
    };
    let cached = Usage { cache_read: Some(60), ..usage(100, 20) };
    let reasoned = |output| Usage { reasoning: Some(15), ..usage(100, output) };
    let details = json!({"reasoning_tokens": 15});
    let cases = [
        (json!({"usage": counts(json!({"prompt_cache_hit_tokens": 60}))}), cached),
        (json!({"usage": counts(json!({"num_cached_tokens": 60}))}), cached),
        (json!({"usage": counts(json!({"cached_tokens": 60, "prompt_tokens_details": null}))}), cached),
        (
            json!({"usage": counts(json!({"cache_creation_input_tokens": 30}))}),
            Usage { cache_write: Some(30), ..usage(100, 20) },
        ),
        (json!({"usage": counts(json!({"completion_tokens_details": details}))}), reasoned(20)),
        // Portkey's input leaves the cache out.
        (
            json!({"usage": counts(json!({"cache_read_input_tokens": 60, "total_tokens": 180}))}),
            Usage { input: Some(160), ..cached },
        ),
        // xAI's output leaves reasoning out, and Google's endpoint doesn't state it.
        (
            json!({"usage": counts(json!({"completion_tokens_details": details, "total_tokens": 135}))}),
            reasoned(35),
        ),
        (json!({"model": "gemini-2.5-pro", "usage": counts(json!({"total_tokens": 500}))}), usage(100, 400)),
        (json!({"usage": counts(json!({"total_tokens": 500}))}), usage(100, 20)),
        (json!({"x_groq": {"usage": counts(json!({}))}}), usage(100, 20)),
        (
            json!({"choices": [{"delta": {}, "finish_reason": "stop", "usage": counts(json!({}))}]}),
            usage(100, 20),
        ),
        (json!({"timings": {"cache_n": 60, "prompt_n": 40, "predicted_n": 20}}), cached),
    ];
    for (mut last, expected) in cases {
        last.as_object_mut()
            .unwrap()
            .entry("choices")
            .or_insert(json!([{"delta": {}, "finish_reason": "stop"}]));
        assert_eq!(post(CHAT, ask("m")).stream([last.clone()]).inference().usage, expected, "{last}");
    }
}

#[test]
fn choices_finish_in_the_order_of_their_indexes() {
    let end = |index, reason| json!({"choices": [{"index": index, "delta": {"content": reason}, "finish_reason": reason}]});
    let call = post(CHAT, ask("m")).stream([end(1, "length"), end(0, "stop")]).call();
    assert_eq!(model(&call).finish_reasons, ["stop", "length"]);
    assert_eq!(call.clues.outputs.len(), 2);
}

#[test]
fn responses_derive_their_finish_reason() {
    let cases = [
        (json!({"status": "completed"}), "stop", None),
        (
            json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}),
            "length",
            None,
        ),
        (
            json!({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}),
            "content_filter",
            None,
        ),
        (json!({"status": "failed", "error": {"code": "server_error"}}), "error", Some("server_error")),
    ];
    for (response, reason, error) in cases {
        let call = post(RESPONSES, ask("m"))
            .stream([json!({"type": "response.completed", "response": response})])
            .call();
        assert_eq!(
            (&model(&call).finish_reasons[..], call.error.as_deref()),
            (&[reason.to_owned()][..], error)
        );
    }
}

#[test]
fn only_the_clients_tools_are_tool_calls() {
    let items = [
        json!({"type": "web_search_call", "id": "a"}),
        json!({"type": "mcp_call", "id": "b", "name": "remote", "arguments": "{}"}),
        json!({"type": "shell_call", "call_id": "c", "environment": {"type": "container_reference"}}),
        json!({"type": "custom_tool_call", "call_id": "d", "name": "patch", "input": "*** Begin"}),
        json!({"type": "local_shell_call", "call_id": "e", "action": {"command": ["ls"]}}),
    ];
    // ChatGPT's backend gives the items only once.
    let events = items.map(|item| json!({"type": "response.output_item.done", "item": item}));
    let last = json!({"type": "response.completed", "response": {"status": "completed", "output": []}});
    let request = json!({"model": "m", "input": "Hi", "tools": [{"type": "web_search"}]});
    let call = post(RESPONSES, request).stream(events.into_iter().chain([last])).call();
    assert_eq!(tools(&call), ["d patch *** Begin", r#"e local_shell {"command":["ls"]}"#]);
    assert!(!call.clues.offers_tools);

    let start = |index, kind| json!({"type": "content_block_start", "index": index, "content_block": {"type": kind, "id": "x", "name": kind}});
    let dropped = json!({"type": "content_block_stop", "index": 2, "incomplete": true});
    let events = [start(0, "server_tool_use"), start(1, "tool_use"), start(2, "tool_use"), dropped];
    assert_eq!(tools(&post(MESSAGES, ask("m")).stream(events).call()), ["x tool_use {}"]);
}

#[test]
fn gemini_streams_as_an_array_and_inside_code_assists_wrapper() {
    let last = json!({"candidates": [{"finishReason": 2}], "usageMetadata": {"promptTokenCount": 7, "toolUsePromptTokenCount": 3}});
    let inference = post(GEMINI, json!({})).answer(json!([{"candidates": [{}]}, last])).inference();
    assert_eq!(
        (inference.usage, &inference.finish_reasons[..]),
        (usage(10, 0), &["MAX_TOKENS".to_owned()][..])
    );

    let request = json!({"model": "gemini-3-pro", "request": {"contents": [{"parts": [{"text": "Hi"}]}], "session_id": "s1"}});
    let call = post("cloudcode-pa.googleapis.com/v1internal:streamGenerateContent", request)
        .stream([json!({"response": last})])
        .call();
    let inference = model(&call);
    assert_eq!(
        (inference.request_model.as_deref(), inference.conversation_id.as_deref()),
        (Some("gemini-3-pro"), Some("s1"))
    );
    assert_eq!((inference.usage, call.clues.history.len()), (usage(10, 0), 1));
}

#[test]
fn invoke_reads_each_family() {
    let url = "h/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aimported-model%2Fabc/invoke";
    let headers = [("x-amzn-bedrock-input-token-count", "6"), ("x-amzn-bedrock-output-token-count", "4")];
    let bodies = [
        json!({"generation": "Hi", "stop_reason": "end"}),
        json!({"results": [{"outputText": "Hi", "completionReason": "end"}]}),
        json!({"outputs": [{"text": "Hi", "stop_reason": "end"}]}),
        json!({"generations": [{"text": "Hi", "finish_reason": "end"}]}),
        json!({"completions": [{"data": {"text": "Hi"}, "finishReason": {"reason": "end"}}]}),
        json!({"completion": "Hi", "stop_reason": "end"}),
        json!({"choices": [{"text": "Hi", "finish_reason": "end"}]}),
        json!({"generation_id": "g", "text": "Hi", "finish_reason": "end"}),
    ];
    for mut body in bodies {
        let whole = post(url, json!({"prompt": "Hello"})).respond(200, &headers, &body.to_string());
        body["amazon-bedrock-invocationMetrics"] = json!({"inputTokenCount": 6, "outputTokenCount": 4});
        let streamed = post(url, json!({"prompt": "Hello"})).stream([body]);
        let sample = samples::invoked(Sample { next: whole.clone(), whole, streamed }, url);
        for inference in [sample.whole.inference(), sample.streamed.inference()] {
            assert_eq!((inference.usage, &*inference.finish_reasons.concat()), (usage(6, 4), "end"));
            assert_eq!(
                (&*inference.provider, inference.operation),
                ("aws.bedrock", Operation::TextCompletion)
            );
            assert_eq!(inference.request_model.unwrap(), "arn:aws:bedrock:us-east-1:1:imported-model/abc");
            assert_eq!(inference.content.unwrap().output[0].parts, [MessagePart::Text(Text("Hi".into()))]);
        }
    }
}

#[test]
fn bedrock_adds_the_cache_to_the_input() {
    let usage_of = json!({"inputTokens": 10, "outputTokens": 5, "cacheReadInputTokens": 200, "cacheWriteInputTokens": 30});
    let inference = post("h/model/m/converse", json!({}))
        .answer(json!({"stopReason": "end_turn", "usage": usage_of}))
        .inference();
    assert_eq!(inference.usage, Usage { cache_read: Some(200), cache_write: Some(30), ..usage(240, 5) });
}

#[test]
fn embeddings_have_input_and_dimensions_only() {
    let (vector, input) =
        (json!([0.1, -0.2, 3e-5]), json!({"model": "m", "input": ["a", "b"], "texts": ["a"]}));
    let vertex = json!({"embeddings": {"values": vector, "statistics": {"token_count": 4}}});
    let cases = [
        (
            "/v1/embeddings",
            json!({"data": [{"embedding": vector}], "usage": {"prompt_tokens": 8, "completion_tokens": 0}}),
        ),
        (
            "/v1/embeddings",
            json!({"data": [{"embedding": "AAAAAAAAAAAAAAAA"}], "model": "text-embedding-3-small", "usage": {"total_tokens": 8}}),
        ),
        ("/api/embed", json!({"model": "m", "embeddings": [vector], "prompt_eval_count": 8})),
        (
            "/v2/embed",
            json!({"id": "e", "embeddings": {"float": [vector]}, "meta": {"billed_units": {"input_tokens": 8}}}),
        ),
        (
            "/v1beta/models/m:embedContent",
            json!({"embedding": {"values": vector}, "usageMetadata": {"promptTokenCount": 8}}),
        ),
        ("/v1/publishers/google/models/text-embedding-005:predict", json!({"predictions": [vertex, vertex]})),
        (
            "/model/amazon.titan-embed-text-v2%3A0/invoke",
            json!({"embedding": vector, "inputTextTokenCount": 8}),
        ),
    ];
    for (path, answer) in cases {
        let inference = post(&format!("h{path}"), input.clone()).answer(answer).inference();
        assert_eq!(
            (inference.operation, inference.embedding_dimensions),
            (Operation::Embeddings, Some(3)),
            "{path}"
        );
        assert_eq!(
            (inference.usage, inference.usage_missing),
            (Usage { input: Some(8), ..Usage::default() }, false),
            "{path}"
        );
    }
}

#[test]
fn a_rerank_that_is_billed_by_the_search_misses_no_usage() {
    let answer = json!({"id": "r", "results": [], "meta": {"billed_units": {"search_units": 1}}});
    let inference = post("api.cohere.com/v2/rerank", json!({"query": "q", "documents": ["a"]}))
        .answer(answer)
        .inference();
    assert_eq!(
        (inference.operation, inference.usage, inference.usage_missing),
        (Operation::Rerank, Usage::default(), false)
    );
}

#[test]
fn local_servers_complete_text() {
    let lines = "{\"model\":\"m\",\"response\":\"Hi\",\"done\":false}\n{\"model\":\"m\",\"done\":true,\"prompt_eval_count\":6,\"eval_count\":4}\n";
    let llama = r#"{"content":"Hi","stop":true,"tokens_evaluated":6,"tokens_predicted":4}"#;
    let legacy = r#"{"choices":[{"text":"Hi"}],"usage":{"prompt_tokens":6,"completion_tokens":4}}"#;
    for (url, body) in [("h/api/generate", lines), ("h/completion", llama), ("h/v1/completions", legacy)] {
        let inference =
            post(url, json!({"model": "m", "prompt": "Hello"})).respond(200, &[], body).inference();
        assert_eq!((inference.operation, inference.usage), (Operation::TextCompletion, usage(6, 4)), "{url}");
    }
}
