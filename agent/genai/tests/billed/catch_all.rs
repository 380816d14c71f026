//! What looks billed gives a leaf, and what is free gives nothing.

use overhear_model::leaf::names;

use crate::rig::*;
use crate::{calls, get, line, observe};

fn counted() -> Value {
    json!({"output": "Hi", "usage": {"input_tokens": 10, "output_tokens": 5}})
}

/// A request as `docs/apis.md` writes it: a method, perhaps `gRPC` or `WebSocket`, and a URL.
fn documented(method: &str, url: &str) -> Script {
    let url = url.replace("ID", "x7Kq2");
    match method {
        "POST" => post(&url, json!({"prompt": "A cat"})).answer(json!({"id": "1"})),
        "WebSocket" => open("GET", &url).header("Upgrade", "websocket").respond(101, &[], ""),
        "gRPC" => crate::grpc::call(&url, b"", &[b""]),
        other => panic!("the method {other} is not known"),
    }
}

#[test]
fn each_api_that_the_docs_list_as_unread_gives_a_leaf() {
    let docs = include_str!("../../../../docs/apis.md");
    let section = docs.split("\n## ").find(|section| section.starts_with("Not read")).unwrap();
    let rows = section.lines().filter(|row| row.starts_with('|'));
    let examples: Vec<_> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    assert!(examples.len() > 20);
    for example in examples {
        let (method, url) = example.split_once(' ').unwrap();
        let seen = observe(&[documented(method, url)]);
        assert!(
            matches!(&seen[..], [leaf] if leaf.starts_with("unread /") && !leaf.contains("x7Kq2")),
            "{example}: {seen:?}"
        );
    }
}

#[test]
fn housekeeping_gives_nothing() {
    let urls = [
        "api.anthropic.com/v1/messages/count_tokens",
        "api.anthropic.com/api/event_logging/v2/batch",
        "api.anthropic.com/api/claude_code/metrics",
        "api.anthropic.com/api/claude_cli_feedback",
        "api.anthropic.com/api/oauth/claude_cli/create_api_key",
        "api.anthropic.com/v1/files",
        "api.anthropic.com/v1/environments/env_01/work/w1/heartbeat",
        "console.anthropic.com/v1/oauth/token",
        "statsig.anthropic.com/v1/log_event",
        "auth.openai.com/oauth/token",
        "ab.chatgpt.com/otlp/v1/metrics",
        "chatgpt.com/backend-api/codex/analytics-events/events",
        "chatgpt.com/backend-api/wham/apps",
        "api.openai.com/v1/traces/ingest",
        "api.openai.com/v1/responses/input_tokens",
        "api.openai.com/v1/conversations",
        "api.openai.com/v1/threads/thread_1/messages",
        "api.openai.com/v1/assistants/asst_1",
        "api.openai.com/v1/uploads/upload_1/complete",
        "api.openai.com/v1/vector_stores/vs_1/search",
        "api.openai.com/v1/vector_stores/vs_1/file_batches",
        "api.openai.com/v1/realtime/client_secrets",
        "api.openai.com/v1/realtime/sessions",
        "api.openai.com/v1/realtime/calls/rtc_1/hangup",
        "api.openai.com/v1/fine_tuning/jobs/ft-1/cancel",
        "cloudcode-pa.googleapis.com/v1internal:loadCodeAssist",
        "cloudcode-pa.googleapis.com/v1internal:onboardUser",
        "cloudcode-pa.googleapis.com/v1internal:retrieveUserQuota",
        "cloudcode-pa.googleapis.com/v1internal:recordCodeAssistMetrics",
        "cloudcode-pa.googleapis.com/v1internal:countTokens",
        "generativelanguage.googleapis.com/upload/v1beta/files",
        "generativelanguage.googleapis.com/v1beta/fileSearchStores/s-1:importFile",
        "us-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/google/models/veo:fetchPredictOperation",
        "us-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict",
        "bedrock-runtime.us-east-1.amazonaws.com/model/m/count-tokens",
        "bedrock-agent-runtime.us-east-1.amazonaws.com/knowledgebases/KB12/retrieve",
        "bedrock-agentcore.us-east-1.amazonaws.com/memories/m-1/retrieve",
        "api.cohere.com/v1/tokenize",
        "us-south.ml.cloud.ibm.com/ml/v1/text/tokenization",
        "api.cloudflare.com/client/v4/accounts/a1/d1/database/d1/query",
        "huggingface.co/api/models/someone/text-to-image/commit/main",
    ];
    for url in urls {
        let answer = json!({"input_tokens": 9, "usage": {"bytes": 7}});
        assert_eq!(
            observe(&[post(url, json!({"model": "m", "text": "Hi"})).answer(answer)]),
            [""; 0],
            "{url}"
        );
    }
    let others = [
        post("api.anthropic.com/api/eval/sdk-zAZezfDKGoZuXXKe", json!({"attributes": {}})).answer(json!({})),
        // These repeat the usage of an earlier call.
        post("api.openai.com/v1/chat/completions/chatcmpl-1", json!({"metadata": {}})).answer(counted()),
        post("api.openai.com/v1/batches/batch_1/cancel", json!({})).answer(counted()),
        post("api.openai.com/v1/videos", json!({"prompt": "A cat"})).respond(400, &[], "{}"),
        open("GET", "api.anthropic.com/v1/sessions/ws/s1/subscribe").header("Upgrade", "websocket").respond(
            101,
            &[],
            "",
        ),
        post("chatgpt.com/backend-api/codex/turn-costs", json!({})).answer(counted()),
        post("chatgpt.com/api/codex/usage/thread_usage/query", json!({})).answer(counted()),
        get("api.openai.com/v1/usage").answer(counted()),
        crate::grpc::call("api.x.ai/xai_api.Tokenize/TokenizeText", b"", &[b""]),
        crate::grpc::call("h/google.cloud.aiplatform.v1.JobService/GetBatchPredictionJob", b"", &[b""]),
        crate::grpc::call("h/shop.Recommender/Predict", b"", &[b""]),
    ];
    assert_eq!(observe(&others), [""; 0]);
}

#[test]
fn usage_in_any_answer_gives_a_leaf_that_names_the_server() {
    let asked = || post("llm.corp:8443/v2/frobnicate", json!({"q": "Hi"}));
    let nested = json!({"result": {"meta": {"tokenUsage": {"totalTokens": 15}}}});
    let scripts = [
        asked().answer(counted()),
        asked().answer(nested),
        asked().answer(json!([{}, {"usageMetadata": {"promptTokenCount": 4}}])),
        asked().stream([json!({"text": "Hi"}), counted()]),
        asked().header("Content-Type", "application/x-www-form-urlencoded").answer(counted()),
    ];
    assert_eq!(observe(&scripts), ["unread /v2/frobnicate"; 5]);
    let CallKind::Leaf(leaf) = &calls(&scripts)[0].kind else { panic!("no leaf") };
    let shown = [names::SERVER_ADDRESS, names::SERVER_PORT, names::STATUS]
        .map(|name| leaf.get(name).unwrap().to_string());
    assert_eq!(shown, ["llm.corp", "8443", "200"]);
}

#[test]
fn a_known_path_with_an_unknown_shape_gives_a_leaf_too() {
    let scripts = [
        post("h/v1/messages", json!({"q": "Hi"})).answer(counted()),
        post("h/api/chat", ask("m")).answer(counted()),
        post("api.openai.com/v1/completions", json!({"prompt": "Hi"})).answer(json!({"ok": true})),
    ];
    assert_eq!(observe(&scripts), ["unread /v1/messages", "unread /api/chat", "unread /v1/completions"]);
}

#[test]
fn other_usage_gives_nothing() {
    let answers = [
        json!({"usage": "Take twice a day."}),
        json!({"usage": {"cpu": 3, "readUnits": 6}}),
        json!({"usage": {"input_tokens": 0, "output_tokens": 0}}),
        json!({"traces": [counted()]}),
        json!({"log": counted().to_string()}),
    ];
    for answer in answers {
        assert_eq!(observe(&[post("shop/api/orders", json!({"model": "T-1000"})).answer(answer)]), [""; 0]);
    }
}

#[test]
fn a_providers_sdk_makes_a_gateway_a_provider_and_the_body_decides_on_a_new_path() {
    let long = json!({"audio": "a".repeat(100_000), "model": "m"});
    let sdk =
        |path: &str, body| post(path, body).header("User-Agent", "AsyncOpenAI/Python 3").answer(json!({}));
    let scripts = [sdk("gw/v1/novelties", long), sdk("gw/v1/novelties", json!({"name": "n"}))];
    assert_eq!(observe(&scripts), ["unread /v1/novelties"]);
}

#[test]
fn a_path_loses_its_ids_and_names() {
    let cases = [
        ("h/users/alice/ask", "/users/{id}/ask"),
        ("h/v1/alice-smith/infer", "/v1/{id}/infer"),
        ("h/chat/alice", "/chat/{id}"),
        ("h/v1/a@example.com", "/v1/{id}"),
        ("h/api/qWeRtYuIoPaSdF", "/api/{id}"),
        ("h/bot123:sEcReT/generate", "/{id}/generate"),
        ("api.openai.com/v1/videos/video_abc/remix", "/v1/videos/{id}/remix"),
        ("api.replicate.com/v1/models/alice/portrait/predictions", "/v1/models/{id}/{id}/predictions"),
        (
            "us-aiplatform.googleapis.com/v1/projects/chat/locations/us/endpoints/12:predict",
            "/v1/projects/{id}/locations/{id}/endpoints/{id}:predict",
        ),
    ];
    for (url, api) in cases {
        assert_eq!(observe(&[post(url, json!({})).answer(counted())]), [format!("unread {api}")]);
    }
}

#[test]
fn a_server_is_let_go_at_once_and_a_client_after_a_few_answers() {
    let order =
        |id: u32| post(&format!("shop/api/orders/{id}"), json!({"count": 1})).answer(json!({"ok": true}));
    let mut rig = Rig::new(config());
    assert_eq!(rig.play(&order(0).served()).1, Some(1));
    let steps: Vec<_> = (0..10).map(|id| rig.play(&order(id)).1.unwrap()).collect();
    assert_eq!(steps, [6, 6, 6, 6, 6, 6, 6, 6, 1, 1]);
    rig.play(&post("shop/api/orders/11", json!({"model": "m"})).answer(counted()));
    rig.play(&post("shop/api/orders/12", json!({"model": "m"})).answer(counted()).served());
    assert_eq!(rig.finished().iter().map(line).collect::<Vec<_>>(), ["unread /api/orders/{id}"]);
}

#[test]
fn downloads_and_uploads_are_let_go() {
    let export = || post("shop/api/export", json!({}));
    let piece = |part| Step::Body(part, format!("[{}", "1,".repeat(300_000)).into());
    let cases = [
        (export().respond(200, &[("content-length", "9000000")], "["), 3),
        (export().respond(200, &[("content-type", "application/zip")], "PK"), 3),
        (export().respond(200, &[], "a,b\n"), 4),
        (export().events([]).then([piece(Part::Response), piece(Part::Response), piece(Part::Response)]), 5),
        (open("POST", "shop/api/import").then(vec![piece(Part::Request); 5]), 3),
        (get("api.openai.com/v1/files/file-1/content").respond(200, &[], "%PDF"), 3),
        (get("api.openai.com/v1/files/file-1/content").events([]).then(vec![piece(Part::Response); 3]), 3),
        (
            open("POST", "shop/import")
                .header("Content-Type", "text/csv")
                .header("Content-Length", "9000000"),
            0,
        ),
        (get("shop/responses/report").respond(200, &[], "%PDF"), 3),
    ];
    for (script, steps) in cases {
        let mut rig = Rig::new(config());
        assert_eq!((rig.play(&script).1, rig.genai.poll()), (Some(steps), None), "{}", script.url);
    }
}

#[test]
fn usage_that_an_observed_server_passes_on_is_not_reported_again() {
    let mut rig = Rig::new(config());
    let (outer, _) = rig.play(&post("app/ask", json!({"q": "Hi"})));
    let answer = json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}});
    rig.play(&post(CHAT, ask("m")).answer(answer));
    assert_eq!(std::iter::from_fn(|| rig.genai.poll()).count(), 2);
    open("POST", "").answer(counted()).steps.iter().for_each(|step| _ = rig.step(outer, step));
    assert_eq!(rig.finished(), []);
    assert_eq!(rig.calls(&post("app/ask", json!({"q": "Hi"})).answer(counted())).len(), 1);
}
