//! Where each finding starts to fire, and where it points.

use overhear_model::hash::Hash;
use overhear_model::span::{Attempt, Span};

use crate::support::{Change, call, json, run, team, tool};

/// Each finding's message, with the places in `spans` that it points at.
pub fn findings(spans: &[Span]) -> Vec<(String, Vec<usize>)> {
    let place =
        |id: &str| spans.iter().position(|span| format!("{:016x}", span.context.span.0) == id).unwrap();
    let document = json(spans);
    let all =
        document["traces"].as_array().unwrap().iter().flat_map(|trace| trace["findings"].as_array().unwrap());
    all.map(|finding| {
        let places = finding["spans"].as_array().unwrap().iter().map(|id| place(id.as_str().unwrap()));
        (finding["message"].as_str().unwrap().to_owned(), places.collect())
    })
    .collect()
}

pub fn one(message: &str, places: &[usize]) -> Vec<(String, Vec<usize>)> {
    vec![(message.to_owned(), places.to_vec())]
}

fn cached(span: Span, read: u64, system: u128, tools: u128) -> Span {
    Span { session: Some("s".to_owned()), ..span }.model(|model| {
        model.inference.usage.cache_read = Some(read);
        (model.inference.system_hash, model.inference.tools_hash) = (Some(Hash(system)), Some(Hash(tools)));
    })
}

#[test]
fn a_healthy_team_has_none() {
    assert_eq!(findings(&team()), []);
}

#[test]
fn a_loop_is_three_calls_with_the_same_arguments() {
    let root = run(None, 0, 90, "agent");
    let tools = |arguments: [u128; 4]| {
        let tools = (0..).zip(arguments).map(|(at, arguments)| tool(&root, at, at + 1, "poll", arguments));
        findings(&tools.chain([root.clone()]).collect::<Vec<_>>())
    };
    assert_eq!(tools([1, 2, 1, 2]), []);
    assert_eq!(tools([1, 2, 1, 1]), one("poll was called 3 times with the same arguments.", &[0, 2, 3]));
    let unseen = root.run(|run| run.max_repeats = 4);
    assert_eq!(findings(&[unseen]), one("One tool was called 4 times with the same arguments.", &[0]));
}

#[test]
fn a_cut_off_answer_in_any_spelling() {
    let ended = |reason: &str, limit| {
        findings(&[call(None, 0, 10).model(|model| {
            model.inference.finish_reasons = vec!["stop".to_owned(), reason.to_owned()];
            model.inference.parameters.max_tokens = Some(limit);
        })])
    };
    for reason in ["length", "max_tokens", "MAX_TOKENS"] {
        assert_eq!(ended(reason, 1024), one("large stopped at the token limit of 1,024.", &[0]));
    }
    assert_eq!(ended("end_turn", 1024), []);
    assert_eq!(ended("max_tokens", 1), []);
}

#[test]
fn retries_and_failures() {
    let attempts =
        ["429", "429", "503"].map(|error| Attempt { error: error.to_owned(), ..Attempt::default() });
    let retried = call(None, 0, 10).model(|model| model.failed_attempts = attempts.to_vec());
    assert_eq!(findings(&[retried]), one("1 call to large took 4 attempts, after 429, 503.", &[0]));
    assert_eq!(findings(&[call(None, 0, 10).failed("500")]), one("large failed with 500.", &[0]));
    assert_eq!(findings(&[call(None, 0, 10).failed("cancelled")]), []);

    let root = run(None, 0, 90, "agent");
    let spans = [tool(&root, 0, 1, "fetch", 1), tool(&root, 1, 2, "fetch", 2).failed("tool_error"), root];
    assert_eq!(findings(&spans), one("fetch failed in 1 of 2 calls.", &[1]));
}

#[test]
fn a_jump_names_the_largest_result_before_it() {
    let root = run(None, 0, 90, "agent");
    let grown = |before, after, bytes| {
        let read = tool(&root, 10, 20, "read", 1).tool(|tool| tool.result_bytes = Some(bytes));
        let (first, second) = (call(Some(&root), 0, before), call(Some(&root), 20, after));
        findings(&[first, tool(&root, 10, 20, "list", 2), read, second, root.clone()])
    };
    let message = "The input grew from 1,000 to 21,000 tokens after read returned 80.0 kB.";
    assert_eq!(grown(1000, 21_000, 80_000), one(message, &[2, 3]));
    assert_eq!(grown(1000, 21_000, 50), one("The input grew from 1,000 to 21,000 tokens.", &[3]));
    assert_eq!(grown(100, 4000, 16_000), []);
    assert_eq!(grown(60_000, 80_000, 80_000), []);
    assert_eq!(grown(60_000, 90_000, 120_000).len(), 1);
}

#[test]
fn a_cache_miss_says_what_changed() {
    let root = run(None, 0, 9000, "agent");
    let after = |start, read, system, tools| {
        let first = cached(call(Some(&root), 0, 5000), 4096, 1, 1);
        findings(&[first, cached(call(Some(&root), start, 5600), read, system, tools), root.clone()])
    };
    let miss = |cause| one(&format!("large reused 0 of 4,096 cached tokens: {cause}."), &[1]);
    assert_eq!(after(20, 0, 2, 1), miss("the system prompt changed"));
    assert_eq!(after(20, 0, 1, 2), miss("the tools changed"));
    assert_eq!(after(20, 0, 2, 2), miss("the system prompt and the tools changed"));
    assert_eq!(after(20, 0, 1, 1), miss("neither the system prompt nor the tools changed"));
    assert_eq!(after(3610, 0, 1, 1), miss("it may have expired in a pause of 6m00s"));
    assert_eq!(after(20, 4096, 2, 2), []);
}

#[test]
fn a_cache_is_followed_over_turns_but_not_into_sub_agents() {
    let (first, second) = (run(None, 0, 60, "agent"), run(None, 70, 80, "agent"));
    let ask = tool(&first, 10, 50, "ask", 1);
    let helper = run(Some(&ask), 20, 30, "helper");
    let calls = [(&first, 0, 4096, 1), (&helper, 20, 0, 7), (&second, 70, 0, 2)];
    let mut spans =
        calls.map(|(run, at, read, system)| cached(call(Some(run), at, 5000), read, system, 1)).to_vec();
    spans.extend([first, second, ask, helper]);
    assert_eq!(
        findings(&spans),
        one("large reused 0 of 4,096 cached tokens: the system prompt changed.", &[2])
    );
}
