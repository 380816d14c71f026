//! Each answer in a batch's results counts once, at the batch tier.

use crate::rig::*;
use crate::{assert_cost, calls, get, observe};

const OPENAI: &str = "api.openai.com/v1";
const ANTHROPIC: &str = "api.anthropic.com/v1/messages/batches";
const GOOGLE: &str = "generativelanguage.googleapis.com/v1beta";
const CHAT_LINE: &str = "chat gpt-4o 10000/1000";

fn lines(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn openai_line(name: &str) -> Value {
    let message = json!({"role": "assistant", "tool_calls": [{"id": "call_1", "function": {"name": "save", "arguments": "{}"}}]});
    let usage = json!({"prompt_tokens": 10_000, "completion_tokens": 1000});
    let body =
        json!({"id": "chatcmpl-1", "model": "gpt-4o", "choices": [{"message": message}], "usage": usage});
    json!({"id": "batch_req_1", "custom_id": name, "response": {"status_code": 200, "body": body}, "error": null})
}

fn download() -> Script {
    get(&format!("{OPENAI}/files/file-out/content"))
}

pub fn openai() -> Vec<Script> {
    let batch = |status, file: Option<&str>| json!({"id": "batch_1", "object": "batch", "status": status, "output_file_id": file});
    let refused = json!({"custom_id": "c", "response": {"status_code": 400, "body": {"error": {}}}});
    let results = lines(&[openai_line("a"), refused, openai_line("b")]);
    vec![
        post(&format!("{OPENAI}/batches"), json!({"input_file_id": "file-in"}))
            .answer(batch("validating", None)),
        get(&format!("{OPENAI}/batches/batch_1")).answer(batch("completed", Some("file-out"))),
        download().respond(200, &[], &results),
        download().respond(200, &[], &results),
        get(&format!("{OPENAI}/batches/batch_1")).answer(batch("completed", Some("file-out"))),
    ]
}

#[test]
fn openais_results_count_once_at_half_price() {
    assert_eq!(observe(&openai()), [CHAT_LINE; 2]);
    assert_eq!(observe(&openai()[2..]), [CHAT_LINE; 2]);
    let call = &calls(&openai())[0];
    assert_cost(call, 0.0175);
    assert_eq!(model(call).tool_calls, []);
}

#[test]
fn past_a_thousand_answers_a_download_gives_sums() {
    let results = download().stream((0..1300).map(|name| openai_line(&name.to_string())));
    let calls = calls(&[results]);
    assert_eq!((calls.len(), &*crate::line(&calls[1000])), (1001, "chat gpt-4o 3000000/300000"));
    assert_cost(&calls[1000], 300.0 * 0.0175);
    assert_eq!((&model(&calls[1000]).response_id, model(&calls[1000]).summed_answers), (&None, Some(300)));
    assert!(calls.windows(2).all(|pair| pair[0].end == pair[1].start));
}

#[test]
fn results_that_are_not_seen_whole_leave_a_leaf() {
    assert_eq!(observe(&openai()[..1]), ["unread /v1/batches"]);
    assert_eq!(observe(&openai()[..2]), ["unread /v1/batches"]);
    let cut = download().events([openai_line("a")]).then([Step::Finish(Ending::Cancelled)]);
    assert_eq!(observe(std::slice::from_ref(&cut)), [CHAT_LINE, "unread /v1/files/{id}/content"]);
    assert_eq!(observe(&[cut, openai()[2].clone()]), [CHAT_LINE; 2]);
    let video = json!({"custom_id": "v", "response": {"status_code": 200, "body": {"object": "video"}}});
    assert_eq!(observe(&[download().stream([video])]), ["unread /v1/files/{id}/content"]);
}

#[test]
fn a_batch_that_did_no_work_and_a_file_of_requests_give_nothing() {
    let failed =
        json!({"id": "batch_1", "object": "batch", "status": "failed", "request_counts": {"completed": 0}});
    let requests = lines(&[json!({"custom_id": "a", "body": ask("m")})]);
    let scripts = [
        openai().remove(0),
        get(&format!("{OPENAI}/batches/batch_1")).answer(failed),
        download().respond(200, &[], &requests),
        post("bakery/batches", json!({})).answer(json!({"id": "1"})),
    ];
    assert_eq!(observe(&scripts), [""; 0]);
}

#[test]
fn mistrals_results_count_once_inline_or_in_their_file() {
    let state =
        json!({"id": "j1", "object": "batch", "output_file": "file-out", "outputs": [openai_line("a")]});
    let made = post("api.mistral.ai/v1/batch/jobs", json!({})).answer(json!({"id": "j1", "object": "batch"}));
    let scripts =
        [made, get("api.mistral.ai/v1/batch/jobs/j1").answer(state), download().stream([openai_line("a")])];
    assert_eq!(observe(&scripts), [CHAT_LINE]);
}

#[test]
fn embeddings_and_pictures_are_told_apart() {
    let line = |name, body| json!({"custom_id": name, "response": {"status_code": 200, "body": body}});
    let results = [
        line(
            "a",
            json!({"object": "list", "model": "e", "data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 4}}),
        ),
        line(
            "b",
            json!({"data": [{"b64_json": "AA=="}], "usage": {"input_tokens": 5, "output_tokens": 272}}),
        ),
    ];
    assert_eq!(observe(&[download().stream(results)]), ["embeddings e 4/-", "image_generation - 5/272"]);
}

#[test]
fn anthropics_results_count_once() {
    let usage = json!({"input_tokens": 10_000, "output_tokens": 1000, "service_tier": "batch"});
    let message =
        json!({"id": "msg_1", "type": "message", "model": "claude-haiku-4-5", "content": [], "usage": usage});
    let results = get(&format!("{ANTHROPIC}/msgbatch_1/results")).stream([
        json!({"custom_id": "a", "result": {"type": "expired"}}),
        json!({"custom_id": "b", "result": {"type": "succeeded", "message": message}}),
    ]);
    let made =
        post(ANTHROPIC, json!({"requests": []})).answer(json!({"id": "msgbatch_1", "type": "message_batch"}));
    let calls = calls(&[made, results.clone(), results]);
    assert_eq!(calls.len(), 1);
    assert_cost(&calls[0], 0.0075);
}

#[test]
fn geminis_results_count_once_inline_or_in_a_file() {
    let usage = json!({"promptTokenCount": 9, "candidatesTokenCount": 2});
    let response = json!({"responseId": "r1", "modelVersion": "g", "candidates": [{"finishReason": "STOP"}], "usageMetadata": usage});
    let made = post(&format!("{GOOGLE}/models/g:batchGenerateContent"), json!({}))
        .answer(json!({"name": "batches/b1"}));
    let state = |output: Value| {
        get(&format!("{GOOGLE}/batches/b1"))
            .answer(json!({"name": "batches/b1", "metadata": {"output": output}, "response": output}))
    };
    let inline = state(
        json!({"inlinedResponses": {"inlinedResponses": [{"response": response}, {"error": {"code": 3}}]}}),
    );
    let file =
        get(&format!("{GOOGLE}/files/batch-b1:download")).stream([json!({"response": response, "key": "a"})]);
    let in_file = state(json!({"responsesFile": "files/batch-b1"}));
    assert_eq!(observe(&[made.clone(), inline.clone(), inline]), ["generate_content g 9/2"]);
    assert_eq!(observe(&[made.clone(), in_file, file.clone(), file]), ["generate_content g 9/2"]);
    assert_eq!(observe(&[made]), ["unread /v1beta/models/{id}:batchGenerateContent"]);
}
