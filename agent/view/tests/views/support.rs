//! Builds spans, and shows them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use overhear_model::call::{Cost, Inference, ToolCall, Usage};
use overhear_model::hash::Hash;
use overhear_model::leaf::{Leaf, LeafKind, names};
use overhear_model::process::{Agent, Process, Service};
use overhear_model::search::Search;
use overhear_model::span::{
    ModelSpan, Role, RunSpan, Span, SpanContext, SpanId, SpanKind, ToolSpan, TraceId,
};
use overhear_model::time::Time;
use overhear_view::{Loader, Look, Recording};
use serde_json::Value;

/// Times are in tenths of a second.
pub fn span(parent: Option<&Span>, start: u64, end: u64, kind: SpanKind) -> Span {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Relaxed);
    let trace = parent.map_or(TraceId(u128::from(id) << 96), |parent| parent.context.trace);
    let service = Arc::new(Service { name: "shop".to_owned(), attributes: Vec::new() });
    Span {
        context: SpanContext { trace, span: SpanId(id) },
        parent: parent.map(|parent| parent.context.span),
        root: parent.is_none(),
        links: Vec::new(),
        evidence: None,
        start: Time(start * 100_000_000),
        end: Time(end * 100_000_000),
        process: Arc::new(Process { service, ..Process::default() }),
        agent: Agent::default(),
        session: None,
        role: Role::Client,
        error: None,
        kind,
    }
}

pub fn run(parent: Option<&Span>, start: u64, end: u64, name: &str) -> Span {
    let agent = Agent { name: Some(name.to_owned()), version: None };
    let run = RunSpan { model_calls: 1, ..RunSpan::default() };
    Span { agent, ..span(parent, start, end, SpanKind::Run(Box::new(run))) }
}

/// Takes a second and writes 500 tokens, at $2 and $10 a million.
pub fn call(parent: Option<&Span>, start: u64, input: u64) -> Span {
    let inference = Inference {
        request_model: Some("large".to_owned()),
        finish_reasons: vec!["stop".to_owned()],
        usage: Usage { input: Some(input), output: Some(500), ..Usage::default() },
        cost: Some(Cost::from_table(input as f64 * 2e-6 + 500.0 * 10e-6, "test")),
        ..Inference::default()
    };
    span(
        parent,
        start,
        start + 10,
        SpanKind::Model(Box::new(ModelSpan { inference, ..ModelSpan::default() })),
    )
}

pub fn tool(parent: &Span, start: u64, end: u64, name: &str, arguments: u128) -> Span {
    let call =
        ToolCall { name: name.to_owned(), arguments_hash: Some(Hash(arguments)), ..ToolCall::default() };
    let tool = ToolSpan { call, result_bytes: Some(120), inferred: true, ..ToolSpan::default() };
    span(Some(parent), start, end, SpanKind::Tool(Box::new(tool)))
}

pub fn leaf(parent: &Span, start: u64, end: u64, kind: LeafKind, name: &str) -> Span {
    span(Some(parent), start, end, SpanKind::Leaf(Box::new(Leaf::new(kind, name))))
}

pub fn process(parent: &Span, start: u64, end: u64, name: &str, code: u64) -> Span {
    let span =
        leaf(parent, start, end, LeafKind::Process, name).leaf(|leaf| leaf.set(names::EXIT_CODE, Some(code)));
    Span { error: (code > 0).then(|| code.to_string()), ..span }
}

pub fn request(parent: &Span, start: u64, end: u64, status: u16) -> Span {
    let span = leaf(parent, start, end, LeafKind::Request, "GET").leaf(|leaf| {
        leaf.set(names::SERVER_ADDRESS, Some("api.example.com"));
        leaf.set(names::SERVER_PORT, Some(443_u16));
        leaf.set(names::STATUS, Some(status));
    });
    Span { error: (status >= 400).then(|| status.to_string()), ..span }
}

pub fn search(parent: &Span, start: u64, end: u64, documents: u64) -> Span {
    let data_source = Some("policies".to_owned());
    let search = Search { system: "chroma", data_source, documents: Some(documents), ..Search::default() };
    span(Some(parent), start, end, SpanKind::Leaf(Box::new(search.leaf(None))))
}

pub trait Change: Sized {
    fn leaf(self, change: impl FnOnce(&mut Leaf)) -> Self;
    fn model(self, change: impl FnOnce(&mut ModelSpan)) -> Self;
    fn tool(self, change: impl FnOnce(&mut ToolSpan)) -> Self;
    fn run(self, change: impl FnOnce(&mut RunSpan)) -> Self;
    fn failed(self, error: &str) -> Self;
}

impl Change for Span {
    fn leaf(mut self, change: impl FnOnce(&mut Leaf)) -> Self {
        let SpanKind::Leaf(leaf) = &mut self.kind else { panic!("not a leaf") };
        change(leaf);
        self
    }

    fn model(mut self, change: impl FnOnce(&mut ModelSpan)) -> Self {
        let SpanKind::Model(model) = &mut self.kind else { panic!("not a call") };
        change(model);
        self
    }

    fn tool(mut self, change: impl FnOnce(&mut ToolSpan)) -> Self {
        let SpanKind::Tool(tool) = &mut self.kind else { panic!("not a tool") };
        change(tool);
        self
    }

    fn run(mut self, change: impl FnOnce(&mut RunSpan)) -> Self {
        let SpanKind::Run(run) = &mut self.kind else { panic!("not a run") };
        change(run);
        self
    }

    fn failed(self, error: &str) -> Self {
        Self { error: Some(error.to_owned()), ..self }
    }
}

/// A lead agent with two tools, of which one is a sub-agent: 17,600 tokens in, 2,500 out, $0.0602.
pub fn team() -> Vec<Span> {
    let lead = run(None, 0, 80, "lead");
    let ask = tool(&lead, 30, 70, "ask_researcher", 2);
    let helper = run(Some(&ask), 35, 65, "researcher");
    let steps =
        [(&lead, 0, 3200), (&lead, 20, 4200), (&helper, 35, 2000), (&helper, 55, 3000), (&lead, 70, 5200)];
    let mut spans = steps.map(|(run, start, input)| call(Some(run), start, input)).to_vec();
    spans.extend([tool(&lead, 10, 20, "search", 1), helper, ask, lead]);
    spans
}

pub fn record(spans: &[Span], damaged_lines: u64) -> Recording {
    let mut loader = Loader::with_details();
    spans.iter().for_each(|span| loader.add(span));
    loader.finish(None, damaged_lines).unwrap()
}

pub fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

pub fn text(spans: &[Span], width: usize) -> String {
    written(|out| record(spans, 0).write_text(Look { width, color: false }, out))
}

pub fn json(spans: &[Span]) -> Value {
    serde_json::from_str(&written(|out| record(spans, 0).write_json(out))).unwrap()
}
