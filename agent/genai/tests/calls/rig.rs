//! Exchanges as scripts of events, and a `Genai` to play them to.

#![allow(dead_code, reason = "each of the two test programs uses a part")]

use std::sync::Arc;

use overhear_genai::{Config, Genai, Prices};
pub use overhear_model::call::*;
use overhear_model::chunk::Connection;
use overhear_model::hash::HashKey;
use overhear_model::health::Health;
pub use overhear_model::http::*;
pub use overhear_model::ignored::Ignored;
pub use overhear_model::limits::Limits;
use overhear_model::time::Time;
pub use serde_json::{Value, json};

/// 2026-12-01, when the price table has its tiers.
pub const START: Time = Time(1_796_083_200_000_000_000);
pub const CHAT: &str = "api.openai.com/v1/chat/completions";
pub const RESPONSES: &str = "api.openai.com/v1/responses";
pub const MESSAGES: &str = "api.anthropic.com/v1/messages";
pub const GEMINI: &str =
    "generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:streamGenerateContent";

#[derive(Clone, Debug)]
pub enum Step {
    Body(Part, Vec<u8>),
    Message(Part, String, Vec<u8>),
    Exception(&'static str),
    Response(u16, Vec<(&'static str, &'static str)>),
    Trailers(Vec<(&'static str, &'static str)>),
    Lost(Part),
    End(Part),
    Finish(Ending),
}

/// One exchange. Each step takes a millisecond.
#[derive(Clone, Debug)]
pub struct Script {
    pub method: Option<&'static str>,
    /// Host and path. Empty if they are unknown.
    pub url: String,
    pub protocol: Protocol,
    pub side: Side,
    pub headers: Vec<(&'static str, &'static str)>,
    pub steps: Vec<Step>,
}

pub struct Rig {
    pub genai: Genai,
    pub connection: Arc<Connection>,
    pub now: Time,
    health: Arc<Health>,
    exchanges: u64,
}

pub fn config() -> Config {
    Config { key: HashKey([7; 32]), content: false, providers: Vec::new(), prices: Prices::bundled() }
}

pub fn open(method: &'static str, url: &str) -> Script {
    let (method, url) = (Some(method), url.to_owned());
    Script {
        method,
        url,
        protocol: Protocol::Http1,
        side: Side::Client,
        headers: Vec::new(),
        steps: Vec::new(),
    }
}

pub fn post(url: &str, body: Value) -> Script {
    post_text(url, body.to_string())
}

pub fn post_text(url: &str, body: impl Into<Vec<u8>>) -> Script {
    open("POST", url).then([Step::Body(Part::Request, body.into()), Step::End(Part::Request)])
}

pub fn ask(model: &str) -> Value {
    json!({"model": model, "max_tokens": 64, "stream": true, "messages": [{"role": "user", "content": "Hi"}]})
}

pub fn client(message: Value) -> Step {
    Step::Message(Part::Request, String::new(), message.to_string().into())
}

/// A string stands for itself, and a pair is a name and an event.
pub fn server(event: Value) -> Step {
    let (name, data) = match event {
        Value::Array(pair) => (pair[0].as_str().unwrap().to_owned(), pair[1].clone()),
        event => (String::new(), event),
    };
    Step::Message(Part::Response, name, data.as_str().map_or_else(|| data.to_string(), str::to_owned).into())
}

pub fn usage(input: u64, output: u64) -> Usage {
    Usage { input: Some(input), output: Some(output), ..Usage::default() }
}

pub fn model(call: &Call) -> &Inference {
    call.inference().expect("a model call")
}

/// Each tool call as `id name arguments`. Needs content capture.
pub fn tools(call: &Call) -> Vec<String> {
    let line = |tool: &ToolCall| {
        format!(
            "{} {} {}",
            tool.id.as_deref().unwrap_or("-"),
            tool.name,
            tool.arguments.clone().unwrap_or_default().0
        )
    };
    model(call).tool_calls.iter().map(line).collect()
}

fn fields(headers: &[(&'static str, &'static str)]) -> Vec<(&'static str, &'static [u8])> {
    headers.iter().map(|&(name, value)| (name, value.as_bytes())).collect()
}

impl Script {
    pub fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    /// As its server sees it.
    pub fn served(self) -> Self {
        Self { side: Side::Server, ..self }
    }

    /// With its bodies in pieces of these sizes, in turn.
    pub fn split(&self, sizes: &[usize]) -> Self {
        let mut sizes = sizes.iter().cycle();
        let mut steps = Vec::new();
        for step in &self.steps {
            let Step::Body(part, bytes) = step else {
                steps.push(step.clone());
                continue;
            };
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let piece = rest.split_off(..rest.len().min(*sizes.next().unwrap())).unwrap();
                steps.push(Step::Body(*part, piece.to_vec()));
            }
        }
        Self { steps, ..self.clone() }
    }

    pub fn then(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.steps.extend(steps);
        self
    }

    pub fn answer(self, body: Value) -> Self {
        self.respond(200, &[], &body.to_string())
    }

    pub fn respond(self, status: u16, headers: &[(&'static str, &'static str)], body: &str) -> Self {
        self.then([Step::Response(status, headers.to_vec()), Step::Body(Part::Response, body.into())])
            .complete()
    }

    /// A stream that is still open.
    pub fn events(self, events: impl IntoIterator<Item = Value>) -> Self {
        self.then([Step::Response(200, Vec::new())]).then(events.into_iter().map(server))
    }

    pub fn stream(self, events: impl IntoIterator<Item = Value>) -> Self {
        self.events(events).complete()
    }

    pub fn complete(self) -> Self {
        self.then([Step::End(Part::Response), Step::Finish(Ending::Complete)])
    }

    /// The one call that it gives, with content capture on.
    #[track_caller]
    pub fn call(&self) -> Call {
        Rig::new(Config { content: true, ..config() }).call(self)
    }

    #[track_caller]
    pub fn inference(&self) -> Inference {
        model(&self.call()).clone()
    }
}

impl Rig {
    pub fn new(config: Config) -> Self {
        Self::limited(config, Limits::default())
    }

    pub fn limited(config: Config, limits: Limits) -> Self {
        let health = Arc::<Health>::default();
        Self {
            genai: Genai::new(config, limits, health.clone()),
            health,
            connection: Arc::default(),
            now: START,
            exchanges: 0,
        }
    }

    /// Each reason for ignoring something so far, as often as it was given.
    pub fn reasons(&self) -> Vec<Ignored> {
        self.health.ignored.counts().flat_map(|(reason, count)| vec![reason; count as usize]).collect()
    }

    /// Plays a script. Gives its id, and after how many steps it was ignored.
    pub fn play(&mut self, script: &Script) -> (ExchangeId, Option<usize>) {
        self.exchanges += 1;
        let (id, connection) = (ExchangeId(self.exchanges), self.connection.clone());
        let (authority, path) = script.url.find('/').map(|at| script.url.split_at(at)).unzip();
        let headers = fields(&script.headers);
        let Script { method, protocol, side, .. } = *script;
        let headers = Headers(&headers);
        let request =
            Request { connection: &connection, side, protocol, offset: 0, method, authority, path, headers };
        if self.send(id, HttpEventKind::Request(&request)) == Interest::Ignore {
            return (id, Some(0));
        }
        (id, script.steps.iter().position(|step| self.step(id, step) == Interest::Ignore).map(|at| at + 1))
    }

    pub fn step(&mut self, id: ExchangeId, step: &Step) -> Interest {
        use HttpEventKind as Kind;
        self.now = self.now + std::time::Duration::from_millis(1);
        match *step {
            Step::Body(part, ref bytes) => self.send(id, Kind::Body { part, bytes }),
            Step::Message(part, ref name, ref data) => {
                let name = Some(name.as_str()).filter(|name| !name.is_empty());
                self.send(id, Kind::Message { part, name, failed: false, data })
            }
            Step::Exception(name) => self.send(
                id,
                Kind::Message { part: Part::Response, name: Some(name), failed: true, data: b"{}" },
            ),
            Step::Response(status, ref headers) => {
                let headers = fields(headers);
                self.send(id, Kind::Response(&Response { status: Some(status), headers: Headers(&headers) }))
            }
            Step::Trailers(ref headers) => self.send(id, Kind::Trailers(Headers(&fields(headers)))),
            Step::Lost(part) => self.send(id, Kind::Lost { part, cause: Incomplete::BytesLost }),
            Step::End(part) => self.send(id, Kind::End(part)),
            Step::Finish(ending) => self.send(id, Kind::Finish(ending)),
        }
    }

    /// The finished calls. Each must have been announced, and each announced one must be over.
    #[track_caller]
    pub fn finished(&mut self) -> Vec<Call> {
        let (mut open, mut calls) = (Vec::new(), Vec::new());
        while let Some(event) = self.genai.poll() {
            let id = match event {
                CallEvent::Requested(call) => {
                    open.push(call.id);
                    continue;
                }
                CallEvent::Responded(_) | CallEvent::Serving(_) => continue,
                CallEvent::Withdrawn(id) => id,
                CallEvent::Finished(call) => calls.push_mut(*call).id,
            };
            open.remove(open.iter().position(|&other| other == id).expect("it was never requested"));
        }
        assert_eq!((open, self.genai.size()), (vec![], 0));
        calls
    }

    /// The same, once observation has ended.
    #[track_caller]
    pub fn shut_down(&mut self) -> Vec<Call> {
        self.genai.shutdown(self.now);
        self.finished()
    }

    #[track_caller]
    pub fn calls(&mut self, script: &Script) -> Vec<Call> {
        self.play(script);
        self.finished()
    }

    #[track_caller]
    pub fn call(&mut self, script: &Script) -> Call {
        let mut calls = self.calls(script);
        assert_eq!(calls.len(), 1, "{}", script.url);
        calls.remove(0)
    }

    fn send(&mut self, exchange: ExchangeId, kind: HttpEventKind<'_>) -> Interest {
        self.genai.event(HttpEvent { exchange, time: self.now, kind })
    }
}
