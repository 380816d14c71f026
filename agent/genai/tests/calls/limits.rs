//! Input past a limit marks its own call, and harms no other.

use std::collections::HashSet;

use crate::rig::*;
use crate::samples;

fn answered(body: String) -> Script {
    post_text(CHAT, body)
        .answer(json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}))
}

#[test]
fn a_request_past_a_limit_still_has_its_usage() {
    let limits = Limits { message: 4096, ..Limits::default() };
    let cases = [
        ("[".repeat(100_000), Incomplete::NestingLimit),
        (format!(r#""{}"]}}"#, "x".repeat(5000)), Incomplete::MessageLimit),
        ("{]".to_owned(), Incomplete::Malformed),
        ("{}".to_owned(), Incomplete::Malformed),
    ];
    for (rest, cause) in cases {
        let call =
            Rig::limited(config(), limits).call(&answered(format!(r#"{{"model":"m","messages":[{rest}"#)));
        let inference = model(&call);
        assert_eq!(
            (call.incomplete, inference.usage, inference.prompt_hash),
            (Some(cause), usage(9, 4), None)
        );
        assert_eq!(inference.request_model.as_deref(), Some("m"));
    }
}

#[test]
fn the_largest_exchange_pays_for_a_lack_of_memory() {
    let mut rig = Rig::limited(config(), Limits { memory: 1 << 20, ..Limits::default() });
    let start = format!(r#"{{"messages":["{}"#, "x".repeat(100 << 10));
    let (hog, _) = rig.play(&open("POST", CHAT).then([Step::Body(Part::Request, start.into())]));
    let mut script = samples::chat().streamed;
    let end = script.steps.split_off(6);
    let small: Vec<_> = (0..50).map(|_| rig.play(&script).0).collect();
    assert!(rig.genai.size() <= 256 << 10);
    for id in small.into_iter().chain([hog]) {
        end.iter().for_each(|step| _ = rig.step(id, step));
    }
    let calls = rig.finished();
    let marks: Vec<_> = calls.iter().map(|call| call.incomplete).collect();
    assert_eq!(marks, [vec![None; 50], vec![Some(Incomplete::MemoryLimit)]].concat());
    assert!(calls.iter().all(|call| model(call).usage == usage(100, 20)));
}

#[test]
fn more_calls_than_fit_are_each_marked_or_right() {
    let mut rig = Rig::limited(config(), Limits { memory: 256 << 10, ..Limits::default() });
    let mut script = samples::chat().whole;
    let end = script.steps.split_off(2);
    let open: Vec<_> = (0..200).map(|_| rig.play(&script).0).collect();
    assert!(rig.genai.size() <= 64 << 10);
    for id in open {
        end.iter().for_each(|step| _ = rig.step(id, step));
    }
    let (marked, right): (Vec<_>, Vec<_>) =
        rig.finished().into_iter().partition(|call| call.incomplete.is_some());
    assert_eq!(marked.len() + right.len(), 200);
    assert!(!right.is_empty() && right.iter().all(|call| model(call).usage == usage(100, 20)));
}

#[test]
fn names_and_ids_are_bounded_and_stay_distinct() {
    let inference = |last: &str| {
        let long = "é".repeat(5000) + last;
        let message = json!({"tool_calls": [{"id": long, "function": {"name": long}}]});
        post(CHAT, ask(&long)).answer(json!({"id": long, "choices": [{"message": message}]})).inference()
    };
    let (one, other) = (inference("a"), inference("b"));
    assert_ne!(one.tool_calls[0].id, other.tool_calls[0].id);
    assert!(one.request_model.unwrap().len() <= 256 && one.tool_calls[0].name.len() <= 256);
    assert!(one.response_id.unwrap().len() <= 1024);
}

#[test]
fn error_types_are_few() {
    let mut rig = Rig::new(config());
    let error =
        |n| rig.call(&post(CHAT, json!({})).respond(400, &[], &format!(r#"{{"code":"e{n}"}}"#))).error;
    assert_eq!((0..400).map(error).collect::<HashSet<_>>().len(), 257);
}
