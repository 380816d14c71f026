//! What joins a call to others.

use std::time::Duration;

use overhear_genai::Config;
use overhear_model::hash::HashKey;

use crate::rig::*;
use crate::samples::{self, Sample};

fn refused(script: Script) -> Call {
    script.respond(500, &[], "").call()
}

fn history(messages: Value) -> Call {
    refused(post(CHAT, json!({"messages": messages})))
}

#[test]
fn an_answer_is_known_when_it_comes_back() {
    let first = samples::chat().whole.call();
    for Sample { whole, streamed, next } in samples::all() {
        let (url, whole, next) = (whole.url.clone(), whole.call(), next.call());
        let authors: Vec<_> = next.clues.history.iter().map(|turn| turn.author).collect();
        assert_eq!(authors, [Author::User, Author::Assistant, Author::Tool], "{url}");
        assert_eq!(whole.clues.outputs, [next.clues.history[1].hash], "{url}");
        assert_eq!(whole.clues.outputs, streamed.call().clues.outputs, "{url}");
        let [result] = &next.clues.results[..] else { panic!("{url}") };
        assert_eq!(
            (result.turn, result.outcome.bytes, &*result.outcome.content.as_ref().unwrap().0),
            (2, Some(5), "Sunny"),
            "{url}"
        );

        // A gateway translates, so these must not depend on the API.
        assert_eq!(whole.clues.history, first.clues.history, "{url}");
        assert_eq!(model(&whole).system_hash, model(&first).system_hash, "{url}");
        assert_eq!(model(&whole).tool_calls[0].arguments_hash, model(&first).tool_calls[0].arguments_hash);
    }
}

#[test]
fn text_is_known_however_it_is_sent_back() {
    let known = |pieces: &[&str], echo: Value| {
        let events = pieces
            .iter()
            .map(|piece| json!(format!(r#"{{"choices":[{{"delta":{{"content":"{piece}"}}}}]}}"#)));
        let outputs = post(CHAT, ask("m")).stream(events).call().clues.outputs;
        outputs == [history(json!([{"role": "assistant", "content": echo}])).clues.history[0].hash]
    };
    let pieces = [r"\n a\/b \ud83d", r"\ude00 \u003c\n"];
    assert!(known(&pieces, json!("a/b 😀 <")));
    assert!(known(
        &pieces,
        json!([{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "a/b "}, {"type": "text", "text": "😀 <"}])
    ));
    assert!(known(&["<think>Hm</think>", r"\n\nYes"], json!("Yes")));
    assert!(known(
        &[r#"Thought: Hm\nAction Input: {\"a\":true}"#],
        json!("Thought: Hm\nAction Input: {'a': True}")
    ));
    assert!(!known(&pieces, json!("a/b 😀 >")));
}

#[test]
fn calls_without_unique_ids_differ_by_their_arguments() {
    let hash = |arguments| {
        let calls = json!([{"id": "call_0", "function": {"name": "f", "arguments": arguments}}]);
        history(json!([{"role": "assistant", "tool_calls": calls}])).clues.history[0].hash
    };
    assert_eq!(hash(r#"{"a":1,"b":[2]}"#), hash(r#"{ "b": [2.0], "a": 1 }"#));
    assert_eq!(hash(""), hash("{}"));
    assert_ne!(hash(r#"{"a":1,"b":2}"#), hash(r#"{"a":2,"b":1}"#));
    assert_ne!(hash(r#"{"a":1}"#), hash(r#"{"a":"1"}"#));
}

#[test]
fn the_strings_and_quotations_among_arguments_are_kept_and_of_a_long_one_its_ends() {
    let arguments = json!({"a": ["Zürich", 1], "b": "ask('what is the time'); it's late and it's dark", "c": "word ".repeat(1000)});
    let calls = json!([{"function": {"name": "f", "arguments": arguments.to_string()}}]);
    let asked =
        post(CHAT, ask("m")).answer(json!({"choices": [{"message": {"tool_calls": calls}}]})).inference();
    let texts: Vec<_> = asked.tool_calls[0].argument_texts.iter().map(|text| &*text.0).collect();
    assert_eq!((texts[0], texts[1], texts[3], texts.len()), ("Zürich", "1", "what is the time", 6));
    assert!(
        texts[4..].iter().all(|end| end.len() < 1000 && end.split_whitespace().all(|word| word == "word"))
    );
}

#[test]
fn cache_markers_and_reminders_change_no_hash() {
    let request = |marker: Value, billing: &str, reminder: &str| {
        let text = |text| json!({"type": "text", "text": text, "cache_control": marker});
        refused(post(
            MESSAGES,
            json!({
                "model": "m", "system": [text(billing), text("Be brief.")], "tools": [{"name": "f", "cache_control": marker}],
                "messages": [{"role": "user", "content": [text("Hi")]}, {"role": "system", "content": reminder}],
            }),
        ))
    };
    let one = request(json!({"type": "ephemeral"}), "x-anthropic-billing-header: cch=1;", "Now A");
    let other = request(json!(null), "x-anthropic-billing-header: cch=2;", "Now B");
    assert_eq!(one.clues.history, other.clues.history);
    assert_ne!(one.clues.request_hash, other.clues.request_hash);
    let (one, other) = (model(&one), model(&other));
    assert_eq!(
        (one.system_hash.unwrap(), one.tools_hash.unwrap()),
        (other.system_hash.unwrap(), other.tools_hash.unwrap())
    );
    assert_ne!(one.prompt_hash, other.prompt_hash);
}

#[test]
fn hashes_depend_on_the_key() {
    let script = post(CHAT, json!({"user": "u", "messages": [{"role": "user", "content": "Hi"}]})).respond(
        500,
        &[],
        "",
    );
    let [one, other] =
        [1, 2].map(|key| Rig::new(Config { key: HashKey([key; 32]), ..config() }).call(&script));
    assert_ne!(model(&one).prompt_hash, model(&other).prompt_hash);
    assert_ne!(model(&one).user_hash, model(&other).user_hash);
    assert_eq!((model(&one).system_hash, model(&one).tools_hash), (None, None));
}

#[test]
fn failed_results_are_flagged() {
    let cases = [
        (
            MESSAGES,
            json!({"model": "m", "messages": [{"content": [{"type": "tool_result", "is_error": true}]}]}),
        ),
        (GEMINI, json!({"contents": [{"parts": [{"functionResponse": {"response": {"error": "No"}}}]}]})),
        ("h/model/m/converse", json!({"messages": [{"content": [{"toolResult": {"status": "error"}}]}]})),
        (
            RESPONSES,
            json!({"model": "m", "input": [{"type": "apply_patch_call_output", "status": "failed"}]}),
        ),
    ];
    for (url, request) in cases {
        assert_eq!(
            refused(post(url, request)).clues.results[0].outcome.failure,
            Some(Failure::Stated),
            "{url}"
        );
    }
}

#[test]
fn retries_and_trace_context_come_from_headers() {
    let script = post(CHAT, ask("m"))
        .header("X-Stainless-Retry-Count", "2")
        .header("amz-sdk-invocation-id", "i")
        .header("traceparent", "00-000000000000000000000000000000ab-00000000000000cd-01");
    let waits = [
        ("retry-after", "1.5"),
        ("retry-after-ms", "1500"),
        ("retry-after", "Tue, 01 Dec 2026 00:00:02 GMT"),
    ];
    for (header, millis) in waits.into_iter().zip([1500, 1500, 1997]) {
        let clues = script.clone().respond(429, &[header], "").call().clues;
        let parent = clues.traceparent.unwrap();
        assert_eq!((clues.retry_count, clues.retry_after), (Some(2), Some(Duration::from_millis(millis))));
        assert_eq!((parent.trace.0, parent.span.0, clues.invocation.is_some()), (0xab, 0xcd, true));
    }
    let zeros = "00-00000000000000000000000000000000-00000000000000cd-01";
    assert_eq!(refused(post(CHAT, ask("m")).header("traceparent", zeros)).clues.traceparent, None);
}

#[test]
fn coding_agents_name_their_sessions_and_parents() {
    let claude = || post(MESSAGES, ask("m")).header("x-claude-code-session-id", "s");
    let child = || claude().header("x-claude-code-agent-id", "a");
    let older = post(
        MESSAGES,
        json!({"model": "m", "messages": [], "metadata": {"user_id": r#"{"session_id":"s"}"#}}),
    );
    let oldest = post(
        MESSAGES,
        json!({"model": "m", "messages": [], "metadata": {"user_id": "user_1_account__session_s"}}),
    );
    let codex = || post(RESPONSES, ask("m")).header("originator", "codex_exec").header("session-id", "s");
    let in_body =
        json!({"model": "m", "client_metadata": {"thread_id": "u", "x-codex-parent-thread-id": "t"}});
    let opencode = |session| post(CHAT, ask("m")).header("x-session-affinity", session);
    let families = [
        (claude(), child()),
        (older, child()),
        (oldest, child()),
        (
            child(),
            claude().header("x-claude-code-agent-id", "b").header("x-claude-code-parent-agent-id", "a"),
        ),
        (
            codex().header("thread-id", "t"),
            codex().header("thread-id", "u").header("x-codex-parent-thread-id", "t"),
        ),
        (codex().header("thread-id", "t"), post(RESPONSES, in_body)),
        (opencode("s"), opencode("c").header("x-parent-session-id", "s")),
    ];
    for (parent, child) in families {
        let (parent, child) = (refused(parent), refused(child));
        assert_eq!(model(&parent).conversation_id.as_deref(), Some("s"));
        assert_eq!(child.clues.parent_agent_id.unwrap(), parent.clues.agent_id.unwrap());
        assert_ne!(child.clues.agent_id.unwrap(), parent.clues.agent_id.unwrap());
    }
}

#[test]
fn another_programs_session_header_is_not_exported() {
    let call = refused(post(CHAT, ask("m")).header("session-id", "secret").header("x-session-id", "secret"));
    assert!(!format!("{call:?}").contains("secret"));
}
