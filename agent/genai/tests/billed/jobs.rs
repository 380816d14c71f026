//! Background responses and interactions, and prewarms.

use std::time::Duration;

use crate::rig::*;
use crate::{assert_cost, calls, get, line, observe, said};

const STORED: &str = "api.openai.com/v1/responses/resp_1";
const COUNTED: &str = "chat gpt-4o 10000/1000";

fn response(status: &str) -> Value {
    let mut response = json!({"id": "resp_1", "object": "response", "model": "gpt-4o", "background": true, "status": status, "output": []});
    if status == "completed" {
        response["output"] =
            json!([{"type": "message", "content": [{"type": "output_text", "text": "Four."}]}]);
        response["usage"] = json!({"input_tokens": 10_000, "output_tokens": 1000});
    }
    response
}

fn event(status: &str) -> Value {
    json!({"type": format!("response.{status}"), "response": response(status)})
}

fn create() -> Script {
    post(RESPONSES, json!({"model": "gpt-4o", "input": "2 + 2?", "background": true}))
}

fn poll(status: &str) -> Script {
    get(STORED).answer(response(status))
}

pub fn polled() -> Vec<Script> {
    vec![create().answer(response("queued")), poll("in_progress"), poll("completed"), poll("completed")]
}

#[test]
fn a_polled_response_is_one_call_from_its_request_to_its_completion() {
    let calls = calls(&polled());
    assert_eq!(calls.iter().map(line).collect::<Vec<_>>(), [COUNTED]);
    assert_cost(&calls[0], 0.035);
    assert_eq!((said(&calls[0]), calls[0].incomplete), ("Four.".to_owned(), None));
    assert_eq!((calls[0].start, calls[0].end.since(START).as_millis()), (START, 14));
    assert_eq!((calls[0].clues.history.len(), calls[0].clues.outputs.len()), (1, 1));
}

#[test]
fn a_stream_counts_once_however_it_is_resumed() {
    let delta = json!({"type": "response.output_text.delta", "delta": "Fo"});
    let begun = || create().events([event("queued"), delta.clone()]);
    let resumed =
        || get(STORED).header("Accept", "text/event-stream").stream([delta.clone(), event("completed")]);
    let whole = create().stream([event("queued"), event("completed")]);
    let cut = begun().then([Step::Finish(Ending::Cancelled)]);
    assert_eq!(observe(&[whole, resumed(), poll("completed")]), [COUNTED]);
    assert_eq!(observe(&[cut, resumed(), resumed()]), [COUNTED]);

    // The first stream is still open when the second shows the end.
    let mut rig = Rig::new(config());
    let (first, _) = rig.play(&begun());
    rig.play(&resumed());
    rig.step(first, &server(event("completed")));
    rig.step(first, &Step::Finish(Ending::Complete));
    assert_eq!(rig.shut_down().iter().map(line).collect::<Vec<_>>(), [COUNTED]);
}

#[test]
fn a_stored_response_adds_nothing_unless_only_a_fetch_can_count_it() {
    let mut foreground = response("completed");
    foreground["background"] = json!(false);
    let made = post(RESPONSES, json!({"model": "gpt-4o", "input": "Hi"})).answer(foreground.clone());
    assert_eq!(observe(&[made, get(STORED).answer(foreground.clone())]), [COUNTED]);
    assert_eq!(observe(&[get(STORED).answer(foreground)]), [""; 0]);
    assert_eq!(observe(&[create().answer(response("completed")), poll("completed")]), [COUNTED]);
    assert_eq!(observe(&[poll("queued"), poll("completed"), poll("completed")]), [COUNTED]);
}

#[test]
fn a_response_that_never_completes_has_its_usage_missing() {
    let queued = || create().answer(response("queued"));
    let cancel = post_text(&format!("{STORED}/cancel"), "").answer(response("cancelled"));
    assert_eq!(observe(&[queued(), poll("in_progress")]), ["chat gpt-4o -/- missing"]);
    assert_eq!(observe(&[queued(), cancel, poll("cancelled")]), ["chat gpt-4o -/- missing"]);
    assert_eq!(observe(&[create().respond(429, &[], "")]), ["chat gpt-4o -/- 429"]);

    let mut rig = Rig::new(config());
    rig.play(&queued());
    rig.genai.tick(START + Duration::from_secs(3500));
    assert!(rig.genai.size() > 0);
    rig.genai.tick(START + Duration::from_secs(3700));
    let given_up = rig.finished();
    assert_eq!(
        (model(&given_up[0]).response_id.as_deref(), &model(&given_up[0]).estimate),
        (Some("resp_1"), &None)
    );
    assert_eq!(line(&rig.call(&poll("completed"))), COUNTED);
}

#[test]
fn each_view_of_a_call_gets_its_own_end() {
    let scripts = polled().into_iter().flat_map(|script| [script.clone().served(), script]);
    assert_eq!(observe(&scripts.collect::<Vec<_>>()), [COUNTED; 2]);
}

#[test]
fn waiting_calls_keep_within_their_memory() {
    let limits = Limits { memory: 1 << 20, ..Limits::default() };
    let mut rig = Rig::limited(config(), limits);
    for id in 0..500 {
        let mut queued = response("queued");
        queued["id"] = json!(format!("resp_{id}"));
        rig.play(&create().answer(queued));
        assert!(rig.genai.size() <= limits.genai_memory() / 2);
    }
    let calls = rig.shut_down();
    assert_eq!((calls.len(), calls[0].incomplete), (500, Some(Incomplete::MemoryLimit)));
    assert!(calls.iter().all(|call| model(call).usage_missing));
}

#[test]
fn an_interaction_is_polled_or_resumed_too() {
    let url = "generativelanguage.googleapis.com/v1beta/interactions";
    let begun = post(url, json!({"model": "gemini-2.5-pro", "input": "Hi", "background": true}))
        .answer(json!({"id": "i1", "status": "in_progress"}));
    let done = json!({"id": "i1", "status": "completed", "usage": {"total_input_tokens": 7, "total_output_tokens": 3}});
    let fetch = || get(&format!("{url}/i1"));
    let update =
        json!({"event_type": "interaction.status_update", "interaction_id": "i1", "status": "completed"});
    let resumed =
        fetch().stream([update, json!({"event_type": "interaction.completed", "interaction": done})]);
    for first in [fetch().answer(done.clone()), resumed] {
        let scripts = [begun.clone(), first, fetch().answer(done.clone())];
        assert_eq!(observe(&scripts), ["generate_content gemini-2.5-pro 7/3"]);
    }
}

#[test]
fn a_prewarm_is_a_call_if_it_is_billed() {
    let answer = |written: u64| {
        let usage = json!({"input_tokens": 900, "input_tokens_details": {"cache_write_tokens": written}, "output_tokens": 0});
        json!({"id": "resp_1", "object": "response", "status": "completed", "output": [], "usage": usage})
    };
    let cache =
        post(RESPONSES, json!({"model": "m", "input": "Hi", "prompt_cache_options": {"prewarm": true}}));
    let state = || post(RESPONSES, json!({"model": "m", "input": "Hi", "generate": false}));
    assert_eq!(observe(&[cache.answer(answer(900))]), ["chat m 900/0"]);
    assert_eq!(
        observe(&[state().answer(answer(900)).served(), state().answer(answer(900))]),
        ["chat m 900/0"]
    );
    assert_eq!(observe(&[state().answer(answer(0))]), [""; 0]);
}
