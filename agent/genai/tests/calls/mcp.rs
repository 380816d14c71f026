//! MCP tool calls over each transport.

use overhear_genai::Config;

use crate::rig::*;
use crate::samples;

fn request(id: Value) -> Value {
    let meta = json!({"claudecode/toolUseId": "toolu_1", "traceparent": "00-000000000000000000000000000000ab-00000000000000cd-01"});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "weather", "arguments": samples::arguments(), "_meta": meta}})
}

fn result(id: Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

fn sunny(id: Value) -> Value {
    result(id, json!({"content": [{"type": "text", "text": "Sunny"}]}))
}

fn stdio(steps: impl IntoIterator<Item = Step>) -> Vec<Call> {
    let script = Script { method: None, protocol: Protocol::Stdio, ..open("", "") };
    Rig::new(Config { content: true, ..config() })
        .calls(&script.then(steps).then([Step::Finish(Ending::Cancelled)]))
}

fn mcp(call: &Call) -> &McpCall {
    call.mcp().expect("an MCP call")
}

#[test]
fn a_call_is_the_same_over_json_sse_and_stdio() {
    let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress"});
    let calls = [
        post("h/mcp", request(json!(7))).answer(sunny(json!(7))).call(),
        post("h/messages", request(json!(7))).stream([progress, sunny(json!(7))]).call(),
        stdio([client(request(json!(7))), server(json!("A log line")), server(sunny(json!(7)))]).remove(0),
    ];
    let asked = samples::chat().whole.inference().tool_calls.remove(0);
    for call in &calls {
        let McpCall { tool, request_id, result_bytes, result } = mcp(call);
        assert_eq!(
            (&*tool.name, tool.id.as_deref(), tool.arguments_hash),
            ("weather", Some("toolu_1"), asked.arguments_hash)
        );
        assert_eq!((&**request_id, *result_bytes, &*result.as_ref().unwrap().0), ("7", Some(5), "Sunny"));
        assert_eq!((&call.error, call.clues.traceparent.unwrap().trace.0), (&None, 0xab));
    }
    assert_eq!(
        mcp(&Rig::new(config()).call(&post("h/mcp", request(json!(7))).answer(sunny(json!(7))))).result,
        None
    );
}

#[test]
fn calls_on_a_pipe_end_each_in_its_own_way() {
    let asked = (1..=5).map(|id| client(request(json!(id))));
    let calls = stdio(asked.chain([
        // The server's own request has an id of its own.
        server(json!({"jsonrpc": "2.0", "id": 1, "method": "elicitation/create"})),
        client(result(json!(1), json!({}))),
        server(result(json!(2), json!({"content": [], "isError": true}))),
        server(json!({"jsonrpc": "2.0", "id": 3, "error": {"code": -32602, "message": "No such tool"}})),
        client(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 4}})),
        server(sunny(json!(1))),
    ]));
    let ends: Vec<_> = calls.iter().map(|call| (&*mcp(call).request_id, call.error.as_deref())).collect();
    let expected = [
        ("2", Some("tool_error")),
        ("3", Some("-32602")),
        ("4", Some("cancelled")),
        ("1", None),
        ("5", Some("cancelled")),
    ];
    assert_eq!(ends, expected);
}

#[test]
fn rounds_that_ask_for_input_are_one_call() {
    let mut again = request(json!("b"));
    again["params"]["requestState"] = json!("state");
    let paused = result(json!("a"), json!({"resultType": "input_required", "requestState": "state"}));
    let calls =
        stdio([client(request(json!("a"))), server(paused), client(again), server(sunny(json!("b")))]);
    assert_eq!(calls.iter().map(|call| call.end.since(call.start).as_millis()).collect::<Vec<_>>(), [3]);
}

#[test]
fn other_methods_and_tasks_are_no_calls() {
    let list = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
    assert_eq!(Rig::new(config()).play(&post("h/mcp", list)).1, Some(1));
    assert_eq!(
        stdio([client(request(json!(1))), server(result(json!(1), json!({"task": {"taskId": "t"}})))]),
        []
    );
}

#[test]
fn an_http_error_ends_the_call() {
    assert_eq!(post("h/mcp", request(json!(1))).respond(404, &[], "Not found").call().error.unwrap(), "404");
}

#[test]
fn the_old_transport_answers_on_another_exchange() {
    let mut rig = Rig::new(config());
    let listen = open("GET", "h/sse").header("Accept", "text/event-stream");
    assert_eq!(rig.play(&listen.clone().events([json!({"price": 1})])).1, Some(2));
    let (stream, _) = rig.play(&listen.events([json!(["endpoint", "/messages/?session_id=1"])]));
    rig.play(&post("h/messages/", request(json!(1))).respond(202, &[], "Accepted"));
    rig.step(stream, &server(sunny(json!(1))));
    rig.step(stream, &Step::Finish(Ending::Cancelled));
    let [call] = &rig.finished()[..] else { panic!() };
    assert_eq!((mcp(call).result_bytes, &call.error, call.incomplete), (Some(5), &None, None));
}
