//! What the clients send, and how the mock answers.

use overhear_tests::{Value, json};

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub shape: Shape,
    pub workers: usize,
    /// How often each worker sends the requests in one batch.
    pub repeats: usize,
    /// In one round.
    pub batches: usize,
}

#[derive(Clone, Copy)]
pub enum Shape {
    /// A prompt of so many bytes, and a short answer.
    Prompt(usize),
    /// So many events, so many milliseconds apart. No worker gets its answer until all have asked.
    Stream { events: usize, pace_ms: u32 },
    /// So many steps, each of which adds a tool call and its result to the history.
    Agent(usize),
}

pub const WARM_UP: Workload = Workload::serial("warm-up", Shape::Stream { events: 20, pace_ms: 0 }, 20, 1);

pub const WORKLOADS: [Workload; 7] = [
    Workload::serial("small", Shape::Prompt(100), 50, 20),
    Workload::serial("stream", Shape::Stream { events: 200, pace_ms: 0 }, 4, 12),
    Workload::serial("stream-paced", Shape::Stream { events: 200, pace_ms: 2 }, 1, 12),
    Workload::serial("400KB", Shape::Prompt(400_000), 8, 6),
    Workload::serial("4MB", Shape::Prompt(4_000_000), 1, 4),
    Workload::serial("agent", Shape::Agent(100), 1, 3),
    Workload::concurrent("1000-streams", 1000),
];

const RESULT_BYTES: usize = 4000;

impl Workload {
    pub const fn serial(name: &'static str, shape: Shape, repeats: usize, batches: usize) -> Self {
        Self { name, shape, workers: 1, repeats, batches }
    }

    pub const fn concurrent(name: &'static str, workers: usize) -> Self {
        Self { name, shape: Shape::Stream { events: 20, pace_ms: 2 }, workers, repeats: 1, batches: 2 }
    }

    /// The mock's rules, which know a workload by its system prompt.
    pub fn rules(&self) -> Vec<Value> {
        let rule = |reply| json!({"when": {"system": self.system()}, "reply": reply});
        match self.shape {
            Shape::Prompt(_) => vec![rule(json!({}))],
            Shape::Stream { events, pace_ms } => {
                vec![rule(
                    json!({"size": 5 * events, "events": events, "pace_ms": pace_ms, "gather": self.workers}),
                )]
            }
            Shape::Agent(steps) => {
                let mut step =
                    rule(json!({"tool_calls": [{"name": "read_file", "arguments": {"path": "a"}}]}));
                step["when"]["results_below"] = json!(steps - 1);
                vec![step, rule(json!({}))]
            }
        }
    }

    /// One request's body a line. The mock has `served` calls so far, which tells the ids of its next tool calls.
    pub fn requests(&self, served: usize) -> String {
        let body = |bytes| {
            let prompt = format!("Task {served}. {}", source_code(bytes));
            let messages =
                json!([{"role": "system", "content": self.system()}, {"role": "user", "content": prompt}]);
            json!({"model": "gpt-4o", "messages": messages})
        };
        match self.shape {
            Shape::Prompt(bytes) => format!("{}\n", body(bytes)),
            Shape::Stream { .. } => {
                let mut body = body(100);
                (body["stream"], body["stream_options"]) = (json!(true), json!({"include_usage": true}));
                format!("{body}\n")
            }
            Shape::Agent(steps) => {
                let tools =
                    json!([{"type": "function", "function": {"name": "read_file", "parameters": {}}}]);
                let mut history = body(100)["messages"].to_string().trim_end_matches(']').to_owned();
                let mut lines = String::new();
                for serial in served + 1..=served + steps {
                    lines += &format!("{{\"model\":\"gpt-4o\",\"messages\":{history}],\"tools\":{tools}}}\n");
                    let id = format!("call_{serial:08}n0");
                    let function = json!({"name": "read_file", "arguments": r#"{"path":"a"}"#});
                    let calls = json!([{"id": id, "type": "function", "function": function}]);
                    let result =
                        json!({"role": "tool", "tool_call_id": id, "content": source_code(RESULT_BYTES)});
                    history += &format!(",{},{result}", json!({"role": "assistant", "tool_calls": calls}));
                }
                lines
            }
        }
    }

    fn system(&self) -> String {
        format!("You serve <{}>.", self.name)
    }
}

/// Text with as many escapes as an agent's files have, and about so many bytes once it is escaped.
fn source_code(bytes: usize) -> String {
    const LINES: &str =
        "    if let Some(user) = users.get(id) {\n        println!(\"{} signed in\", user.name);\n    }\n";
    LINES.repeat(bytes.div_ceil(LINES.len() + 5))
}
