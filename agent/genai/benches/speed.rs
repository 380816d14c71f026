//! Times bytes to `Call` against serde_json's parse of the same bytes into a `Value`, and an agent that gets
//! no usage against one that does.
//!
//! Run it with `cargo bench -p overhear-genai`. The two sides take turns, and each keeps its best time.

mod play;

use std::hint::black_box;
use std::time::{Duration, Instant};

use overhear_model::call::Inference;
use serde_json::{Value, json};

use crate::play::{Exchange, Player};

const ROUNDS: usize = 40;
const AGENT_ROUNDS: usize = 5;
const CHAT: &str = "api.openai.com/v1/chat/completions";
const PROSE: &str =
    "The quick brown fox jumps over the lazy dog, and then it does the same thing all over again. ";
const CODE: &str =
    "fn main() {\n    let name = \"world\";\n    println!(\"Hello, {name}!\");\n    run(&name, 42);\n}\n";

struct Workload {
    name: &'static str,
    exchange: Exchange,
}

fn main() {
    let mut player = Player::default();
    let workloads = workloads();
    let first = time(|| play(&mut player, &workloads[0]));
    println!("The first call, which decodes the price table: {first:.1?}\n");
    println!("{:<34} {:>9} {:>10} {:>10} {:>6}", "Workload", "Bytes", "overhear", "serde_json", "Ratio");
    for workload in &workloads {
        let texts = || workload.exchange.events.iter().chain([&workload.exchange.request]);
        let (mut ours, mut theirs) = (Duration::MAX, Duration::MAX);
        for _ in 0..ROUNDS {
            ours = ours.min(time(|| play(&mut player, workload)));
            let parse = |text: &String| serde_json::from_slice::<Value>(text.as_bytes()).unwrap();
            theirs = theirs.min(time(|| texts().map(parse).collect::<Vec<_>>()));
        }
        let (bytes, ratio) = (texts().map(String::len).sum::<usize>(), ours.div_duration_f64(theirs));
        println!("{:<34} {bytes:>9} {ours:>10.1?} {theirs:>10.1?} {ratio:>6.2}", workload.name);
    }
    agents();
}

/// Each step sends the whole history again, so an agent's bytes grow with the square of its steps.
fn agents() {
    let first = time(|| Player::default().play(&agent(1, false)[0]));
    println!("\nThe first estimate, which loads a vocabulary: {first:.1?}\n");
    println!(
        "{:<12} {:>10} {:>10} {:>10} {:>10} {:>6}",
        "Agent", "Bytes", "No usage", "ns a byte", "Usage", "Ratio"
    );
    for steps in [25, 50, 100, 200] {
        let sides = [false, true].map(|usage| agent(steps, usage));
        let mut best = [Duration::MAX; 2];
        for _ in 0..AGENT_ROUNDS {
            for (exchanges, best) in sides.iter().zip(&mut best) {
                let mut player = Player::default();
                let has_input = |exchange| {
                    let call = player.play(exchange).expect("a call");
                    call.usage.input.or_else(|| call.estimate?.input_tokens).is_some()
                };
                *best = time(|| assert!(exchanges.iter().all(has_input))).min(*best);
            }
        }
        let bytes: usize = sides[0].iter().map(|exchange| exchange.request.len()).sum();
        let [without, with] = best;
        let (per_byte, ratio) = (without.as_nanos() as f64 / bytes as f64, without.div_duration_f64(with));
        println!("{steps:>6} steps {bytes:>10} {without:>10.1?} {per_byte:>10.2} {with:>10.1?} {ratio:>6.2}");
    }
}

/// Each step adds a tool call and a result of 4 KB, of which no two are alike.
fn agent(steps: usize, usage: bool) -> Vec<Exchange> {
    let mut messages = vec![json!({"role": "user", "content": PROSE})];
    let mut events = chat_events(20);
    events.truncate(events.len() - usize::from(!usage));
    let step = |step: usize| {
        let request = json!({"model": "gpt-4o", "stream": true, "messages": messages}).to_string();
        let id = format!("call_{step:024}");
        let function =
            json!({"name": "read", "arguments": json!({"path": format!("src/{step}.rs")}).to_string()});
        let file: String = (0..40).map(|line| CODE.replace("42", &format!("{step}, {line}"))).collect();
        messages.push(json!({"role": "assistant", "tool_calls": [{"id": id, "function": function}]}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": file}));
        Exchange { url: CHAT.to_owned(), request, events: events.clone() }
    };
    (0..steps).map(step).collect()
}

/// Freeing the result is not timed.
fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let _result = black_box(work());
    start.elapsed()
}

fn play(player: &mut Player, workload: &Workload) -> Box<Inference> {
    let call = player.play(&workload.exchange).expect("a call");
    assert!(call.cost.is_some() && call.prompt_hash.is_some());
    call
}

fn workloads() -> Vec<Workload> {
    let user = |text: String| vec![json!({"role": "user", "content": text})];
    let chat = |name, turn: Vec<Value>, size, events| Workload {
        name,
        exchange: Exchange {
            url: CHAT.to_owned(),
            request: request("gpt-4o", &turn, size),
            events: chat_events(events),
        },
    };
    let coding_agent = |name, result: String, size, events| {
        let id = "toolu_01A09q90qw90lq917835lq9";
        let call =
            json!({"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": "/src/main.rs"}});
        let turn = [
            json!({"role": "assistant", "content": [{"type": "text", "text": PROSE}, call]}),
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}),
        ];
        Workload {
            name,
            exchange: Exchange {
                url: "api.anthropic.com/v1/messages".to_owned(),
                request: request("claude-haiku-4-5", &turn, size),
                events: anthropic_events(events),
            },
        }
    };
    let records =
        Value::from(vec![json!({"id": 12345, "name": "A \"quoted\" name", "tags": ["a", "b"]}); 60])
            .to_string();
    let mut escaped = chat("4 MB, Chinese in \\u escapes", user("你好".repeat(500)), 2_000_000, 0);
    escaped.exchange.request = escaped.exchange.request.replace("你好", "\\u4f60\\u597d");
    vec![
        chat("Small call", user(PROSE.into()), 0, 0),
        chat("200 events, OpenAI", user(PROSE.into()), 0, 200),
        coding_agent("200 events, Anthropic", PROSE.into(), 0, 200),
        coding_agent("400 KB, a coding agent's history", CODE.repeat(40), 400_000, 0),
        coding_agent("4 MB, a coding agent's history", CODE.repeat(40), 4_000_000, 0),
        coding_agent("4 MB, results that are JSON", records, 4_000_000, 0),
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
