//! An exchange that gives no call gives one reason, and a call gives none.

use crate::rig::*;
use crate::samples;

fn socket(url: &str) -> Script {
    open("GET", url).header("Upgrade", "websocket")
}

fn tool_call() -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "weather"}})
}

fn event_stream() -> Script {
    open("GET", "h/sse").header("Accept", "text/event-stream")
}

#[test]
fn each_exchange_without_a_call_has_its_reason() {
    let cut = |url, start: &str| {
        open("POST", url).then([Step::Body(Part::Request, start.into()), Step::Lost(Part::Request)])
    };
    let prewarm = json!({"type": "response.create", "model": "m", "generate": false});
    let task = json!({"jsonrpc": "2.0", "id": 1, "result": {"task": {"taskId": "t"}}});
    let cases = [
        (open("GET", "api.openai.com/v1/models"), Ignored::NotPost),
        (
            open("POST", "h/files").header("Content-Type", "multipart/form-data").served(),
            Ignored::UnknownPath,
        ),
        (post("h/v1/videos", json!({"prompt": "A cat"})).answer(json!({})), Ignored::UnknownPath),
        (post_text("h/v1/batches/1/cancel", ""), Ignored::UnknownPath),
        (post("h/rooms/1/messages", json!({"text": "Hi"})).answer(json!({})), Ignored::UnknownRequest),
        (post_text("h/rooms/1/messages", "text=Hi").served(), Ignored::UnknownRequest),
        (post("h/api/chat", ask("m")).answer(json!({"ok": true})), Ignored::UnknownResponse),
        (post("h/api/chat", ask("m")).respond(200, &[], "Hello"), Ignored::ResponseNotJson),
        (post(CHAT, ask("m")).respond(307, &[], ""), Ignored::Redirect),
        (post(RESPONSES, prewarm.clone()).answer(json!({})), Ignored::Prewarm),
        (cut("", r#"{"model":"#).answer(json!({"ok": true})), Ignored::BytesLost),
        (socket("h/chat"), Ignored::UnknownWebSocket),
        (socket("").then([server(json!({"type": "tick"}))]), Ignored::UnknownWebSocket),
        (socket(RESPONSES).respond(401, &[], ""), Ignored::WebSocketRefused),
        (socket(RESPONSES).then([client(prewarm), Step::Finish(Ending::Cancelled)]), Ignored::Prewarm),
        (event_stream().events([json!({"price": 1})]), Ignored::OtherEventStream),
        (open("POST", "h/mcp").header("Mcp-Method", "tools/list"), Ignored::OtherRpcMethod),
        (post("h/mcp", json!({"jsonrpc": "2.0", "id": 1, "method": "ping"})), Ignored::OtherRpcMethod),
        (cut("h/mcp", r#"{"method":"tools/call","params":{"#), Ignored::McpRequestCut),
        (post("h/mcp", tool_call()).respond(202, &[], ""), Ignored::McpAnswerElsewhere),
        (post("h/mcp", tool_call()).answer(task), Ignored::McpUnfinished),
    ];
    for (script, reason) in cases {
        let mut rig = Rig::new(config());
        assert_eq!(rig.calls(&script), [], "{script:?}");
        assert_eq!(rig.reasons(), [reason], "{script:?}");
    }
}

#[test]
fn a_tool_call_that_two_streams_could_answer_is_ambiguous() {
    let mut rig = Rig::new(config());
    for _ in 0..2 {
        rig.play(&event_stream().events([json!(["endpoint", "/messages"])]));
    }
    rig.play(&post("h/messages", tool_call()));
    assert_eq!(rig.reasons(), [Ignored::McpAmbiguous]);
}

#[test]
fn whichever_step_is_lost_there_is_a_call_or_a_reason() {
    for sample in samples::all() {
        for url in [sample.streamed.url.clone(), String::new()] {
            for lost in 0..sample.streamed.steps.len() {
                let mut script = Script { url: url.clone(), ..sample.streamed.clone() };
                let (Step::Body(part, _) | Step::Message(part, ..)) = script.steps[lost] else { continue };
                script.steps[lost] = Step::Lost(part);
                let mut rig = Rig::new(config());
                assert_eq!(rig.calls(&script).len() + rig.reasons().len(), 1, "{script:?}");
            }
        }
    }
}

#[test]
fn a_call_has_no_reason() {
    let mut rig = Rig::new(config());
    for sample in samples::all() {
        rig.call(&sample.whole);
        rig.call(&sample.streamed);
    }
    assert_eq!(rig.reasons(), []);
}
