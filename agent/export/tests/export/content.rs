//! What leaves with content off and on: modes, redaction, cuts and the store.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use overhear_export::{ContentMode, Dialect, Settings, read_spans};
use overhear_model::call::ToolCall;
use overhear_model::content::{Content, Media, MessagePart, ToolDefinition};
use overhear_model::process::Process;
use overhear_model::span::{RunSpan, Span, SpanKind};
use overhear_model::time::Time;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::fixtures::*;

/// With content also in the places from which it is never exported.
fn telltale_trace() -> Vec<Span> {
    let asked = ToolCall {
        arguments: Some(text("SECRET")),
        description: Some(text("SECRET")),
        ..ToolCall::default()
    };
    let mut spans = whole_trace();
    spans.push(run(7, RunSpan { unanswered: vec![(Time(0), asked.clone())], ..RunSpan::default() }));
    spans.push(call_with(8, |model| model.inference.tool_calls.push(asked)));
    spans
}

/// Each text as a tool's result comes out.
fn redacted(patterns: &[&str], texts: &[&str]) -> Vec<String> {
    let settings =
        Settings { redact: patterns.iter().map(|&pattern| pattern.into()).collect(), ..with_content() };
    let spans = read(&written(settings, texts.iter().map(|text| tool(1, "{}", text))));
    let result = |span: Span| match span.kind {
        SpanKind::Tool(tool) => tool.result.unwrap().0,
        _ => unreachable!(),
    };
    spans.into_iter().map(result).collect()
}

fn json_attribute(file: &str, name: &str) -> (Value, usize) {
    let text = attribute(file, name);
    (serde_json::from_str(text.as_str().unwrap()).unwrap(), text.as_str().unwrap().len())
}

fn objects(store: &Path) -> Vec<PathBuf> {
    let list = |dir: PathBuf| fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    list(store.join("v1")).flat_map(list).collect()
}

#[test]
fn with_content_off_none_leaves() {
    let store = tempfile::tempdir().unwrap();
    for dialect in [Dialect::Otel, Dialect::OtelNext, Dialect::Openinference] {
        let unset = Settings { dialect: Some(dialect), ..Settings::default() };
        let content_store = Some(store.path().display().to_string());
        for settings in
            [unset.clone(), Settings { content: Some(ContentMode::NoContent), content_store, ..unset }]
        {
            let file = written(settings, telltale_trace());
            assert_eq!(read(&file).len(), 8);
            assert!(!file.contains("SECRET") && !file.contains("messages"), "{file}");
        }
    }
    assert_eq!(fs::read_dir(&store).unwrap().count(), 0);
}

#[test]
fn a_process_that_is_denied_content_exports_none() {
    let process = Arc::new(Process { content_denied: true, ..Process::default() });
    let spans = telltale_trace().into_iter().map(|span| Span { process: process.clone(), ..span });
    let file = written(Settings { content: Some(ContentMode::SpanAndEvent), ..Settings::default() }, spans);
    assert!(read(&file).len() == 8 && !file.contains("SECRET"), "{file}");
}

#[test]
fn the_mode_says_where_content_goes() {
    use ContentMode::*;
    for (mode, expected) in
        [(SpanOnly, (true, false)), (EventOnly, (false, true)), (SpanAndEvent, (true, true))]
    {
        let settings =
            Settings { content: Some(mode), dialect: Some(Dialect::Openinference), ..Settings::default() };
        let file = written(settings, whole_trace());
        let has = |kind: &str| file.lines().any(|line| line.contains(kind) && line.contains("SECRET"));
        assert_eq!(
            (has("resourceSpans"), has("gen_ai.client.inference.operation.details")),
            expected,
            "{mode:?}"
        );
        assert_eq!(read(&file)[1], whole_trace()[1], "{mode:?}");
    }
}

#[test]
fn a_text_is_redacted_each_time_that_it_comes() {
    let texts = ["plain", "DB_PASSWORD=ab&Xy12", r#"{"to":"a@example.com"}"#];
    let expected = ["plain", "DB_PASSWORD=[REDACTED:key]", r#"{"to":"[REDACTED:email]"}"#];
    assert_eq!(redacted(&[], &texts.repeat(2)), expected.repeat(2));
}

#[test]
fn the_users_patterns_apply_in_text_and_in_json() {
    let texts = ["badge EMP-1234", r#"{"who":"\u0045MP-1234"}"#, r#"{"ssn": "078051120"}"#];
    let expected = ["badge [REDACTED]", r#"{"who":"[REDACTED]"}"#, "{[REDACTED]}"];
    assert_eq!(redacted(&[r"EMP-\d+", r#""ssn": "\d+""#], &texts), expected);
}

#[test]
fn every_piece_of_content_is_redacted() {
    let store = tempfile::tempdir().unwrap();
    let settings = Settings {
        redact: vec!["SECRET".into()],
        content: Some(ContentMode::SpanAndEvent),
        dialect: Some(Dialect::Openinference),
        ..Settings::default()
    };
    let mut all = written(settings.clone(), telltale_trace());
    written(
        Settings { content_store: Some(store.path().display().to_string()), ..settings },
        telltale_trace(),
    );
    all.extend(objects(store.path()).iter().map(|path| fs::read_to_string(path).unwrap()));
    // Base64 is not text, and is left as it is.
    assert!(all.contains("[REDACTED] stop") && !all.replace("SECRETAA", "").contains("SECRET"));
}

#[test]
fn a_urls_query_is_left_out() {
    let uri = MessagePart::Uri { media: Media::default(), uri: text("https://example.com/a.png?sig=SECRET") };
    let file = written(with_content(), [call_saying(1, Content { system: vec![uri], ..Content::default() })]);
    assert_eq!(json_attribute(&file, "gen_ai.system_instructions").0[0]["uri"], "https://example.com/a.png");
}

#[test]
fn a_long_text_is_cut_and_the_short_ones_stay() {
    let long = format!("{} mail@example.com", "é".repeat(50_000));
    let content = Content { input: vec![said("first"), said(&long), said("last")], ..conversation() };
    let file = written(Settings { max_content: 4096, ..with_content() }, [call_saying(1, content)]);
    let (messages, size) = json_attribute(&file, "gen_ai.input.messages");
    assert!((3500..=4096).contains(&size), "{size}");
    let texts: Vec<_> = (0..3).map(|n| messages[n]["parts"][0]["content"].as_str().unwrap()).collect();
    assert!(texts[0] == "first" && texts[1].ends_with("é…[cut]") && texts[2] == "last");
    assert_eq!(attribute(&file, "overhear.content.cut"), true);
    assert_eq!(json_attribute(&file, "gen_ai.output.messages").0[0]["finish_reason"], "tool_calls");
}

#[test]
fn of_many_messages_the_newest_stay() {
    let input = (0..2000).map(|n| said(&format!("message {n}"))).collect();
    let content = Content { input, ..Content::default() };
    let file = written(Settings { max_content: 4096, ..with_content() }, [call_saying(1, content)]);
    let (messages, _) = json_attribute(&file, "gen_ai.input.messages");
    let messages = messages.as_array().unwrap();
    assert!(messages.len() > 50);
    assert_eq!(messages[messages.len() - 1]["parts"], json!([{"type": "text", "content": "message 1999"}]));
}

#[test]
fn the_store_keeps_each_piece_once_and_spans_only_refer_to_it() {
    let store = tempfile::tempdir().unwrap();
    let url = store.path().display().to_string();
    let dialect = Some(Dialect::Openinference);
    let settings = Settings { content_store: Some(url.clone()), dialect, ..Settings::default() };
    let file = written(settings.clone(), whole_trace());
    assert!(!file.contains("SECRET"), "{file}");
    let resolved = read_spans(file.as_bytes()).with_store(&url).unwrap();
    assert_eq!(resolved.map(Result::unwrap).map(unstamped).collect::<Vec<_>>(), whole_trace());
    assert!(model(&mut read(&file)[1]).inference.content.as_ref().unwrap().cut);

    let before = objects(store.path()).len();
    let mut longer = conversation();
    longer.input.push(said("one more"));
    written(settings, [call_saying(1, conversation()), call_saying(2, longer)]);
    assert_eq!(objects(store.path()).len(), before + 1);
    assert_eq!(fs::metadata(store.path().join("v1")).unwrap().permissions().mode() & 0o777, 0o700);
}

/// Stores outlive releases, so neither an object's name nor its bytes may change.
#[test]
fn the_stores_layout_is_fixed() {
    let store = tempfile::tempdir().unwrap();
    let settings =
        Settings { content_store: Some(format!("file://{}", store.path().display())), ..Settings::default() };
    let file = written(settings, [call_saying(1, Content { input: vec![said("Hi")], ..Content::default() })]);
    let hash = "da8dcd710db14bcfa161c10296ee747b";
    assert_eq!(
        attribute(&file, "overhear.ref.gen_ai.input.messages"),
        json!({"values": [{"stringValue": hash}]})
    );
    let object = fs::read_to_string(store.path().join(format!("v1/{}/{hash}.json", &hash[..2]))).unwrap();
    assert_eq!(object, r#"{"role":"user","parts":[{"type":"text","content":"Hi"}]}"#);
}

#[test]
fn retention_deletes_only_old_objects() {
    let store = tempfile::tempdir().unwrap();
    let day = Duration::from_secs(86_400);
    let content_store = Some(store.path().display().to_string());
    let settings = Settings { content_store, content_retention: Some(day), ..Settings::default() };
    let content = Content { input: vec![said("one"), said("two")], ..Content::default() };
    written(settings.clone(), [call_saying(1, content)]);
    let [old, fresh] = &objects(store.path())[..] else { panic!("expected two objects") };
    let foreign = old.with_file_name("notes.json");
    for path in [old, &foreign] {
        File::create(path).unwrap().set_modified(SystemTime::now() - 2 * day).unwrap();
    }
    written(settings, []);
    assert_eq!([old.exists(), fresh.exists(), foreign.exists()], [false, true, true]);
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn cut_content_is_json_within_the_limit(
        pieces in prop::collection::vec((r#"[a"\\\n\x01é😀{\[]{1,6}"#, 1..400usize, any::<bool>()), 1..24),
        limit in 1024..6000usize,
    ) {
        let texts: Vec<String> = pieces.iter().map(|(unit, count, as_json)| {
            if *as_json { json!({"k": vec![unit; *count]}).to_string() } else { unit.repeat(*count) }
        }).collect();
        let part = |it: &String| MessagePart::ToolCall { id: None, name: "f".into(), arguments: text(it) };
        let content = Content {
            input: texts.iter().map(|it| message("assistant", [part(it), MessagePart::Text(text(it))])).collect(),
            tools: texts.iter().map(|it| ToolDefinition { parameters: Some(text(it)), ..Default::default() }).collect(),
            ..Content::default()
        };
        let settings = Settings { max_content: limit, ..with_content() };
        let call = written(settings.clone(), [call_saying(1, content)]);
        let tool = written(settings, [tool(1, &texts[0], "")]);
        for (file, name) in [(&call, "input.messages"), (&call, "tool.definitions"), (&tool, "tool.call.arguments")] {
            let (value, size) = json_attribute(file, &format!("gen_ai.{name}"));
            prop_assert!(size <= limit && value != json!([]), "{} has {} bytes", name, size);
        }
    }
}
