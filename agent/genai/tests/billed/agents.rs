//! Agents that their providers run.

use crate::rig::*;
use crate::{calls, get, line, observe, said};

const RUNS: &str = "api.openai.com/v1/threads/thread_1/runs";
const SESSIONS: &str = "api.anthropic.com/v1/sessions";

fn run(status: &str) -> Value {
    let usage = (status == "completed").then(|| json!({"prompt_tokens": 700, "completion_tokens": 30}));
    json!({"id": "run_1", "object": "thread.run", "thread_id": "thread_1", "model": "gpt-4o", "status": status, "usage": usage})
}

fn start() -> Script {
    post(RUNS, json!({"assistant_id": "asst_1"}))
}

pub fn assistant() -> Vec<Script> {
    let delta = json!({"object": "thread.message.delta", "delta": {"content": [{"text": {"value": "Hi"}}]}});
    let step = json!({"id": "step_1", "object": "thread.run.step", "status": "completed", "usage": {"prompt_tokens": 1, "completion_tokens": 1}});
    vec![
        start().stream([run("queued"), step.clone(), run("requires_action"), json!(["done", "[DONE]"])]),
        post(&format!("{RUNS}/run_1/submit_tool_outputs"), json!({})).stream([
            run("queued"),
            delta,
            step,
            run("completed"),
        ]),
        get(&format!("{RUNS}/run_1")).answer(run("completed")),
    ]
}

#[test]
fn defining_an_agent_is_a_call_without_usage() {
    let scripts = [
        post("api.openai.com/v1/assistants", json!({"model": "m", "name": "Tutor"}))
            .answer(json!({"id": "asst_1", "object": "assistant"})),
        post("api.anthropic.com/v1/agents", json!({"model": {"id": "m"}, "name": "Tutor"}))
            .answer(json!({"id": "agent_1", "type": "agent"})),
    ];
    assert_eq!(observe(&scripts), ["create_agent m -/-"; 2]);
    assert!(calls(&scripts).iter().all(|call| call.clues.agent.name.as_deref() == Some("Tutor")));
}

#[test]
fn an_assistants_run_is_one_call_across_its_tool_calls() {
    assert_eq!(observe(&assistant()), ["invoke_agent gpt-4o 700/30"]);
    assert_eq!(observe(&assistant()[..1]), ["invoke_agent gpt-4o -/- missing"]);
    let polled = [start().answer(run("queued")), assistant().remove(2)];
    let call = calls(&polled).remove(0);
    crate::assert_cost(&call, 0.00205);
    assert_eq!(
        (model(&call).conversation_id.as_deref(), model(&call).agent_id.as_deref()),
        (Some("thread_1"), Some("asst_1"))
    );
}

pub fn bedrock(is_traced: bool) -> Script {
    let step = |step: Value| json!(["trace", {"trace": {"orchestrationTrace": step}}]);
    let request = [
        step(json!({"modelInvocationInput": {"foundationModel": "m"}})),
        step(
            json!({"modelInvocationOutput": {"metadata": {"usage": {"inputTokens": 300, "outputTokens": 20}}}}),
        ),
    ];
    let traces = request.iter().cycle().take(if is_traced { 4 } else { 0 }).cloned();
    post("h/agents/A1/agentAliases/B1/sessions/s1/text", json!({"inputText": "Hi"}))
        .stream(traces.chain([json!(["chunk", {"bytes": "IkhpIg=="}])]))
}

#[test]
fn a_bedrock_agent_has_the_sum_of_its_traces() {
    assert_eq!(
        observe(&[bedrock(true), bedrock(false)]),
        ["invoke_agent m 600/40", "invoke_agent - -/- missing"]
    );
    let call = bedrock(true).call();
    assert_eq!((&*said(&call), model(&call).agent_id.as_deref()), ("\"Hi\"", Some("A1")));
}

#[test]
fn each_request_of_a_bedrock_agent_has_its_own_models_price_unless_they_overlap() {
    let step = |step: Value| json!(["trace", {"trace": {"orchestrationTrace": step}}]);
    let [pro, lite] = ["pro", "lite"].map(|size| {
        step(json!({"modelInvocationInput": {"foundationModel": format!("amazon.nova-{size}-v1:0")}}))
    });
    let used = step(
        json!({"modelInvocationOutput": {"metadata": {"usage": {"inputTokens": 1000, "outputTokens": 0}}}}),
    );
    let turn = |steps: [&Value; 4]| {
        post("h/agents/A1/agentAliases/B1/sessions/s1/text", json!({})).stream(steps.map(Value::clone)).call()
    };
    crate::assert_cost(&turn([&pro, &used, &lite, &used]), 0.0008 + 0.00006);
    let overlapping = turn([&pro, &lite, &used, &used]);
    assert_eq!((model(&overlapping).usage.input, &model(&overlapping).cost), (Some(2000), &None));
}

#[test]
fn a_bedrock_agent_that_returns_control_asks_for_a_tool() {
    let input = json!({"functionInvocationInput": {"function": "weather", "parameters": []}});
    let state = json!({"invocationId": "i0", "returnControlInvocationResults": [{"functionResult": {"function": "clock"}}]});
    let call = post(
        "h/agents/s1",
        json!({"foundationModel": "m", "instruction": "Help.", "inlineSessionState": state}),
    )
    .stream([json!(["returnControl", {"invocationId": "i1", "invocationInputs": [input]}])])
    .call();
    assert_eq!(
        (tools(&call), call.clues.results[0].call_id.as_deref()),
        (vec!["i1 weather []".to_owned()], Some("i0"))
    );
}

fn anthropic(script: Script) -> Script {
    script.header("anthropic-version", "2023-06-01")
}

fn message() -> Script {
    anthropic(post(
        &format!("{SESSIONS}/s1/events"),
        json!({"events": [{"type": "user.message", "content": []}]}),
    ))
}

fn session_stream(kinds: &[&str]) -> Script {
    let event = |(id, kind): (usize, &&str)| {
        let (kind, reason) = kind.split_once(' ').unwrap_or((kind, "end_turn"));
        let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5});
        json!({"id": format!("e{id}"), "type": kind, "model_usage": usage, "stop_reason": {"type": reason}})
    };
    anthropic(get(&format!("{SESSIONS}/s1/events/stream"))).stream(kinds.iter().enumerate().map(event))
}

pub fn session() -> Vec<Script> {
    let object = json!({"id": "s1", "type": "session", "status": "idle", "agent": {"model": {"id": "m"}}});
    let [running, request, idle] =
        ["session.status_running", "span.model_request_end", "session.status_idle"];
    let stream =
        session_stream(&[running, request, "session.status_idle requires_action", running, request, idle]);
    vec![
        anthropic(post(SESSIONS, json!({"agent": "a1"}))).answer(object),
        message().answer(json!({})),
        stream.clone(),
        stream,
    ]
}

#[test]
fn a_turn_of_a_session_has_usage_only_if_all_of_it_was_seen() {
    assert_eq!(observe(&session()), ["invoke_agent m 200/10"]);
    assert_eq!(observe(&session()[2..]), ["invoke_agent - 200/10"]);
    assert_eq!(observe(&session()[..2]), ["invoke_agent m -/- missing"]);
    let object = json!({"id": "s1", "status": "idle", "agent": {"model": {"id": "m"}}});
    let begun =
        anthropic(post(SESSIONS, json!({"initial_events": [{"type": "user.message"}]}))).answer(object);
    assert_eq!(observe(&[begun]), ["invoke_agent m -/- missing"]);
    let partial = [
        session_stream(&["span.model_request_end", "session.status_idle"]),
        session_stream(&["session.status_running", "span.model_request_end"]),
        session_stream(&[
            "session.status_running",
            "session.thread_created",
            "span.model_request_end",
            "session.status_idle",
        ]),
    ];
    for stream in partial {
        assert_eq!(observe(&[message().answer(json!({})), stream]), ["invoke_agent - -/- missing"]);
    }
    assert_eq!(line(&message().respond(429, &[], "").call()), "invoke_agent - -/- 429");
}
