//! What is a call, whose it is, and how soon the rest is let go.

use overhear_genai::Config;

use crate::rig::*;
use crate::samples;

#[test]
fn what_is_no_call_is_ignored_as_soon_as_that_shows() {
    let unfinished = |url, start: &str| open("POST", url).then([Step::Body(Part::Request, start.into())]);
    let cases = [
        (open("GET", "api.openai.com/v1/models"), 0),
        (open("GET", CHAT), 0),
        (open("POST", "api.openai.com/v1/files").header("Content-Type", "multipart/form-data").served(), 0),
        (open("GET", "h/socket").header("Upgrade", "websocket"), 0),
        (open("POST", "h/mcp").header("Mcp-Method", "tools/list"), 0),
        (unfinished("api.openai.com/v1/traces/ingest", r#"{"data":["#), 1),
        (unfinished("api.anthropic.com/v1/messages/count_tokens", r#"{"model":"#), 1),
        (unfinished("h/v1/publishers/anthropic/models/count-tokens:rawPredict", r#"{"model":"#), 1),
        (unfinished("h/v1beta/models/m:countTokens", r#"{"contents":"#), 1),
        (unfinished("h/rooms/1/messages", "PK\x03\x04").served(), 1),
        (post("h/rooms/1/messages", json!({"text": "Hi"})).served(), 1),
        (post("h/api/chat", json!({"messages": []})).served(), 1),
    ];
    for (script, steps) in cases {
        let mut rig = Rig::new(config());
        assert_eq!((rig.play(&script).1, rig.genai.poll()), (Some(steps), None), "{}", script.url);
    }
}

#[test]
fn the_answer_can_show_that_it_was_no_call() {
    let scripts = [
        post("h/api/chat", ask("m")).stream([json!({"type": "text-delta", "delta": "Hi"})]),
        post("h/api/chat", ask("m")).respond(200, &[], "Hello"),
        post("", ask("m")).answer(json!({"input_tokens": 8})),
        post(CHAT, ask("m")).respond(307, &[], ""),
    ];
    for script in scripts {
        assert_eq!(Rig::new(config()).calls(&script), []);
    }
}

#[test]
fn bodies_alone_show_the_api() {
    for script in samples::all().into_iter().flat_map(|sample| [sample.whole, sample.streamed, sample.next]) {
        let known = script.call();
        let blind = Script { method: None, url: String::new(), ..script }.call();
        assert_eq!(
            (&blind.clues.history, &blind.clues.outputs),
            (&known.clues.history, &known.clues.outputs)
        );
        let (blind, known) = (model(&blind), model(&known));
        assert_eq!(
            (blind.operation, blind.usage, &blind.tool_calls),
            (known.operation, known.usage, &known.tool_calls)
        );
    }
}

#[test]
fn the_provider_is_the_hosts_or_else_the_apis() {
    let rules =
        [("llm.corp", "groq"), ("llm.corp:8000", "vllm")].map(|(host, name)| (host.into(), name.into()));
    let cases = [
        ("api.deepseek.com/anthropic/v1/messages", "deepseek", 443),
        ("API.X.AI:443/v1/chat/completions", "x_ai", 443),
        ("notx.ai/v1/chat/completions/", "openai", 443),
        ("[::1]:4000/team/a/v1/messages", "anthropic", 4000),
        (
            "[::1]/v1/projects/p/locations/l/publishers/anthropic/models/m:streamRawPredict",
            "gcp.vertex_ai",
            443,
        ),
        ("eu-aiplatform.googleapis.com/v1/endpoints/openapi/chat/completions", "gcp.vertex_ai", 443),
        ("127.0.0.1:9/bedrock/model/m/converse", "aws.bedrock", 9),
        ("w.databricks.com/serving-endpoints/m/invocations", "openai", 443),
        ("llm.corp/v1/chat/completions", "groq", 443),
        ("llm.corp:8000/v1/chat/completions", "vllm", 8000),
    ];
    for (url, provider, port) in cases {
        let mut rig = Rig::new(Config { providers: rules.to_vec(), ..config() });
        let call = rig.call(&post(url, ask("m")).respond(500, &[], ""));
        assert_eq!(
            (&*model(&call).provider, call.server.as_ref().unwrap().port),
            (provider, Some(port)),
            "{url}"
        );
    }
}
