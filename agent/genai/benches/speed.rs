//! Times bytes to `Call` against serde_json's parse of the same bytes into a `Value`.
//!
//! Run it with `cargo bench -p overhear-genai`. The two sides take turns, and each keeps its best time.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use overhear_genai::{Config, Genai, Prices};
use overhear_model::call::{CallEvent, CallKind};
use overhear_model::hash::HashKey;
use overhear_model::http::*;
use overhear_model::limits::Limits;
use serde_json::{Value, json};

const ROUNDS: usize = 40;
/// A TLS record.
const PIECE: usize = 16 << 10;
const CHAT: &str = "/v1/chat/completions";
const PROSE: &str =
    "The quick brown fox jumps over the lazy dog, and then it does the same thing all over again. ";
const CODE: &str =
    "fn main() {\n    let name = \"world\";\n    println!(\"Hello, {name}!\");\n    run(&name, 42);\n}\n";

struct Workload {
    name: &'static str,
    path: &'static str,
    request: String,
    events: Vec<String>,
}

fn main() {
    let config =
        Config { key: HashKey([1; 32]), content: false, providers: Vec::new(), prices: Prices::bundled() };
    let mut genai = Genai::new(config, Limits::default(), Arc::default());
    let workloads = workloads();
    let first = time(|| play(&mut genai, &workloads[0]));
    println!("The first call, which decodes the price table: {first:.1?}\n");
    println!("{:<34} {:>9} {:>10} {:>10} {:>6}", "Workload", "Bytes", "overhear", "serde_json", "Ratio");
    for workload in &workloads {
        let texts = || workload.events.iter().chain([&workload.request]);
        let (mut ours, mut theirs) = (Duration::MAX, Duration::MAX);
        for _ in 0..ROUNDS {
            ours = ours.min(time(|| play(&mut genai, workload)));
            let parse = |text: &String| serde_json::from_slice::<Value>(text.as_bytes()).unwrap();
            theirs = theirs.min(time(|| texts().map(parse).collect::<Vec<_>>()));
        }
        let (bytes, ratio) = (texts().map(String::len).sum::<usize>(), ours.div_duration_f64(theirs));
        println!("{:<34} {bytes:>9} {ours:>10.1?} {theirs:>10.1?} {ratio:>6.2}", workload.name);
    }
}

/// Freeing the result is not timed.
fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let _result = black_box(work());
    start.elapsed()
}

fn play(genai: &mut Genai, workload: &Workload) -> Vec<CallEvent> {
    let (connection, time, headers) = (Arc::default(), SystemTime::now().into(), Headers::default());
    let (method, authority, path) = (Some("POST"), Some("127.0.0.1"), Some(workload.path));
    let (side, protocol) = (Side::Client, Protocol::Http1);
    let mut send = |kind: HttpEventKind<'_>| genai.event(HttpEvent { exchange: ExchangeId(1), time, kind });
    send(HttpEventKind::Request(&Request {
        connection: &connection,
        side,
        protocol,
        offset: 0,
        method,
        authority,
        path,
        headers,
    }));
    for bytes in workload.request.as_bytes().chunks(PIECE) {
        send(HttpEventKind::Body { part: Part::Request, bytes });
    }
    send(HttpEventKind::Response(&Response { status: Some(200), headers }));
    for event in &workload.events {
        send(HttpEventKind::Message {
            part: Part::Response,
            name: None,
            failed: false,
            data: event.as_bytes(),
        });
    }
    send(HttpEventKind::Finish(Ending::Complete));
    let events: Vec<_> = std::iter::from_fn(|| genai.poll()).collect();
    let Some(CallEvent::Finished(call)) = events.last() else { panic!("no call") };
    assert!(
        matches!(&call.kind, CallKind::Model(model) if model.cost.is_some() && model.prompt_hash.is_some())
    );
    events
}

fn workloads() -> Vec<Workload> {
    let user = |text: String| vec![json!({"role": "user", "content": text})];
    let chat = |name, turn: Vec<Value>, size, events| Workload {
        name,
        path: CHAT,
        request: request("gpt-4o", &turn, size),
        events: chat_events(events),
    };
    let agent = |name, result: String, size, events| {
        let id = "toolu_01A09q90qw90lq917835lq9";
        let call =
            json!({"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": "/src/main.rs"}});
        let turn = [
            json!({"role": "assistant", "content": [{"type": "text", "text": PROSE}, call]}),
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}),
        ];
        Workload {
            name,
            path: "/v1/messages",
            request: request("claude-haiku-4-5", &turn, size),
            events: anthropic_events(events),
        }
    };
    let records =
        Value::from(vec![json!({"id": 12345, "name": "A \"quoted\" name", "tags": ["a", "b"]}); 60])
            .to_string();
    let mut escaped = chat("4 MB, Chinese in \\u escapes", user("你好".repeat(500)), 2_000_000, 0);
    escaped.request = escaped.request.replace("你好", "\\u4f60\\u597d");
    vec![
        chat("Small call", user(PROSE.into()), 0, 0),
        chat("200 events, OpenAI", user(PROSE.into()), 0, 200),
        agent("200 events, Anthropic", PROSE.into(), 0, 200),
        agent("400 KB, a coding agent's history", CODE.repeat(40), 400_000, 0),
        agent("4 MB, a coding agent's history", CODE.repeat(40), 4_000_000, 0),
        agent("4 MB, results that are JSON", records, 4_000_000, 0),
        chat("4 MB, short messages", user(PROSE.into()), 4_000_000, 0),
        chat("4 MB, long prose", user(PROSE.repeat(200)), 4_000_000, 0),
        chat("4 MB, one string", user(PROSE.repeat(43_000)), 0, 0),
        escaped,
    ]
}

/// Repeats a turn up to a size.
fn request(model: &str, turn: &[Value], size: usize) -> String {
    let turn = turn.iter().map(Value::to_string).collect::<Vec<_>>().join(",");
    format!(
        r#"{{"model":"{model}","stream":true,"messages":[{}]}}"#,
        vec![&*turn; (size / turn.len()).max(1)].join(",")
    )
}

fn chat_events(count: usize) -> Vec<String> {
    let chunk = |choices: &str, usage: &str| {
        format!(
            r#"{{"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,"model":"gpt-4o-2024-08-06","service_tier":"default","system_fingerprint":"fp_fc9f1d7035","choices":[{choices}],"usage":{usage},"obfuscation":"aB3"}}"#
        )
    };
    let choice = |word| {
        format!(r#"{{"index":0,"delta":{{"content":" {word}"}},"logprobs":null,"finish_reason":null}}"#)
    };
    let pieces = PROSE.split(' ').cycle().take(count).map(|word| chunk(&choice(word), "null"));
    pieces.chain([chunk("", r#"{"prompt_tokens":20,"completion_tokens":200}"#)]).collect()
}

fn anthropic_events(count: usize) -> Vec<String> {
    let start = json!({"type": "message_start", "message": {"id": "msg_1", "usage": {"input_tokens": 20}}});
    let end = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 200}});
    let piece = |word| {
        format!(
            r#"{{"type":"content_block_delta","index":0,"delta":{{"type":"text_delta","text":" {word}"}}}}"#
        )
    };
    let pieces = PROSE.split(' ').cycle().take(count).map(piece);
    [start.to_string()].into_iter().chain(pieces).chain([end.to_string()]).collect()
}
