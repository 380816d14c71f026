//! Spans to export, and ways to get them back.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use overhear_export::{ContentMode, Exporter, Settings, read_spans};
use overhear_model::call::*;
use overhear_model::chunk::Transport;
use overhear_model::content::*;
use overhear_model::hash::{Hash, HashKey};
use overhear_model::http::{Incomplete, Side};
use overhear_model::limits::Limits;
use overhear_model::process::{Agent, Process, ProcessId, Service};
use overhear_model::span::*;
use overhear_model::time::Time;
use serde_json::Value;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(120);
const START: Time = Time(1_800_000_000_000_000_000);

pub fn start(settings: &Settings) -> Exporter {
    start_with(settings, Limits::default())
}

pub fn start_with(settings: &Settings, limits: Limits) -> Exporter {
    Exporter::start(settings, HashKey([7; 32]), limits, Arc::default()).unwrap()
}

pub fn export_all(settings: &Settings, spans: impl IntoIterator<Item = Span>) {
    let exporter = start(settings);
    for span in spans {
        exporter.wait_for_room();
        exporter.export(span);
    }
    exporter.shutdown(PATIENCE).unwrap();
}

/// The text of the span file.
pub fn written(settings: Settings, spans: impl IntoIterator<Item = Span>) -> String {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("spans.jsonl");
    export_all(&Settings { out: Some(out.clone()), ..settings }, spans);
    fs::read_to_string(out).unwrap()
}

pub fn read(text: &str) -> Vec<Span> {
    read_spans(text.as_bytes()).map(Result::unwrap).map(unstamped).collect()
}

/// Without what a file says of its capture, which differs each time.
pub fn unstamped(mut span: Span) -> Span {
    let service = Arc::make_mut(&mut Arc::make_mut(&mut span.process).service);
    service.attributes.retain(|(name, _)| !name.starts_with("overhear."));
    span
}

pub fn with_content() -> Settings {
    Settings { content: Some(ContentMode::SpanOnly), ..Settings::default() }
}

/// The value of the first span's attribute, in a file of one line.
pub fn attribute(file: &str, name: &str) -> Value {
    let request: Value = serde_json::from_str(file).unwrap();
    let pairs = request["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"].as_array().unwrap();
    let value = pairs.iter().find(|pair| pair["key"] == name).and_then(|pair| pair["value"].as_object());
    value.and_then(|value| value.values().next().cloned()).unwrap_or_default()
}

pub fn wait_until(mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn text(text: &str) -> Text {
    Text(text.to_owned())
}

pub fn message(role: &str, parts: impl Into<Vec<MessagePart>>) -> Message {
    Message { role: role.to_owned(), parts: parts.into(), finish_reason: None }
}

pub fn said(words: &str) -> Message {
    message("user", [MessagePart::Text(text(words))])
}

pub fn process(service: &str) -> Arc<Process> {
    let mut service = Service { name: service.to_owned(), attributes: Vec::new() };
    service.set("host.name", "node-1");
    service.set("k8s.namespace.name", "support");
    let executable = Some("python3".to_owned());
    Arc::new(Process {
        id: ProcessId(1),
        pid: Some(42),
        executable,
        service: service.into(),
        ..Process::default()
    })
}

/// A root of its own trace, 1.5 s long.
pub fn span(id: u64, kind: SpanKind) -> Span {
    let start = START + Duration::from_secs(id);
    Span {
        context: SpanContext { trace: TraceId(id.into()), span: SpanId(id) },
        parent: None,
        root: true,
        links: Vec::new(),
        evidence: None,
        start,
        end: start + Duration::from_millis(1500),
        process: process("helpdesk"),
        agent: Agent::default(),
        session: None,
        role: Role::Client,
        error: None,
        kind,
    }
}

pub fn under(parent: &Span, child: Span) -> Span {
    let context = SpanContext { trace: parent.context.trace, ..child.context };
    Span { context, parent: Some(parent.context.span), root: false, ..child }
}

/// 100 tokens in, 10 out, for a quarter of a cent.
pub fn call(id: u64) -> Span {
    let inference = Inference {
        provider: "openai".to_owned(),
        request_model: Some("gpt-4o".to_owned()),
        finish_reasons: vec!["stop".to_owned()],
        usage: Usage { input: Some(100), output: Some(10), ..Usage::default() },
        cost: Some(Cost::from_table(0.0025, "2027-01")),
        ..Inference::default()
    };
    span(id, SpanKind::Model(Box::new(ModelSpan { inference, ..ModelSpan::default() })))
}

pub fn call_with(id: u64, change: impl FnOnce(&mut ModelSpan)) -> Span {
    let mut span = call(id);
    change(model(&mut span));
    span
}

pub fn call_saying(id: u64, content: Content) -> Span {
    call_with(id, |model| model.inference.content = Some(Box::new(content)))
}

pub fn model(span: &mut Span) -> &mut ModelSpan {
    let SpanKind::Model(model) = &mut span.kind else { panic!("not a model span") };
    model
}

pub fn run(id: u64, run: RunSpan) -> Span {
    span(id, SpanKind::Run(Box::new(run)))
}

pub fn tool(id: u64, arguments: &str, result: &str) -> Span {
    let call = ToolCall {
        id: Some("call_1".to_owned()),
        name: "search".to_owned(),
        arguments_hash: Some(Hash(0xa1)),
        arguments: Some(text(arguments)),
        description: Some(text("SECRET Finds tickets")),
        ..ToolCall::default()
    };
    let (result_bytes, result) = (Some(result.len() as u64), Some(text(result)));
    span(
        id,
        SpanKind::Tool(Box::new(ToolSpan {
            call,
            result_bytes,
            result,
            inferred: true,
            ..ToolSpan::default()
        })),
    )
}

/// One trace with every field that a span file of the first release keeps. Each piece of content has the word SECRET.
pub fn whole_trace() -> Vec<Span> {
    let workflow =
        Span { parent: Some(SpanId(0xfeed)), ..span(1, SpanKind::Workflow { name: "triage".into() }) };
    let totals =
        |n| Totals { input_tokens: Some(n), output_tokens: Some(n / 10), cost_usd: Some(n as f64 / 1e5) };
    let unanswered = ToolCall { id: Some("call_2".into()), name: "close".into(), ..ToolCall::default() };
    let totals = RunSpan {
        provider: Some("mistral_ai".into()),
        conversation_id: Some("conv_1".into()),
        model_calls: 2,
        tool_calls: 3,
        tool_errors: 1,
        unanswered_tool_calls: 1,
        unanswered: vec![(START, unanswered)],
        unmetered_calls: 4,
        unpriced_calls: 5,
        own: totals(3200),
        total: totals(6400),
        end: RunEnd::ProcessExit,
        max_repeats: 2,
        ..RunSpan::default()
    };
    let agent = Agent { name: Some("triager".into()), version: Some("1.2".into()) };
    let run = Span { agent, session: Some("conv_1".into()), ..under(&workflow, run(2, totals)) };
    let call = under(&run, call_with(3, fill));
    let served = call_with(4, |model| {
        (model.side, model.duplicate, model.incomplete) = (Side::Server, true, Some(Incomplete::BytesLost));
        let provider = "openai".to_owned();
        let operation = Operation::Embeddings;
        let (usage_missing, embedding_dimensions) = (true, Some(256));
        model.inference =
            Inference { operation, provider, usage_missing, embedding_dimensions, ..Inference::default() };
    });
    let served = Span { role: Role::Server, error: Some("cancelled".into()), ..under(&call, served) };
    let asked =
        Span { links: vec![call.context], ..under(&run, tool(5, r#"{"q":"SECRET"}"#, "SECRET \"none\"")) };
    let mut mcp =
        Span { error: Some("tool_error".into()), ..under(&run, tool(6, "SECRET {", r#"["SECRET"]"#)) };
    let SpanKind::Tool(tool) = &mut mcp.kind else { unreachable!() };
    (tool.inferred, tool.unanswered) = (false, true);
    tool.mcp = Some(Mcp { request_id: "7".into(), transport: Transport::Stdio, standalone: true });
    vec![served, call, asked, mcp, run, workflow]
}

fn fill(model: &mut ModelSpan) {
    model.server = Some(Server { address: "api.mistral.ai".into(), port: Some(443) });
    (model.status, model.step) = (Some(200), Some(1));
    model.failed_attempts = vec![Attempt { end: START, status: Some(429), error: "rate_limited".into() }];
    let it = &mut model.inference;
    (it.provider, it.request_model) = ("mistral_ai".into(), Some("mistral-large-latest".into()));
    (it.response_id, it.response_model) = (Some("resp_1".into()), Some("mistral-large-2512".into()));
    it.parameters = Parameters {
        max_tokens: Some(1024),
        temperature: Some(0.7),
        top_p: Some(0.9),
        top_k: Some(40.0),
        seed: Some(-3),
        frequency_penalty: Some(0.0),
        presence_penalty: Some(-0.5),
        choice_count: Some(2),
        stream: Some(false),
        encoding_formats: vec!["float".into()],
        output_type: Some("json"),
    };
    it.finish_reasons = vec!["tool_calls".into(), "length".into()];
    it.time_to_first_chunk = Some(Duration::from_micros(250_500));
    it.time_per_output_chunk = Some(Duration::from_millis(12));
    let [input, output, cache_read, cache_write, reasoning] = [3200, 500, 2000, 1000, 300].map(Some);
    it.usage = Usage { input, output, cache_read, cache_write, reasoning };
    it.tool_calls = vec![ToolCall { name: "search".into(), ..ToolCall::default() }];
    it.conversation_id = Some("conv_1".into());
    [it.prompt_hash, it.system_hash, it.tools_hash, it.user_hash] =
        [1, 2, 3, u128::MAX].map(|n| Some(Hash(n)));
    it.details =
        vec![(Detail::OpenAiApiType, "chat_completions".into()), (Detail::BedrockGuardrailId, "g1".into())];
    it.content = Some(Box::new(conversation()));
}

pub fn conversation() -> Content {
    use MessagePart::{Blob, File, Reasoning, ToolCallResponse, Uri};
    let media = || Media { modality: "image".into(), mime_type: Some("image/png".into()) };
    let id = || Some("call_1".to_owned());
    let asks =
        MessagePart::ToolCall { id: id(), name: "search".into(), arguments: text(r#"{"q":"SECRET"}"#) };
    let attached = [
        Blob { media: media(), content: text("SECRETAA") },
        File { media: media(), id: text("file-SECRET") },
        Uri { media: media(), uri: text("https://example.com/SECRET.png") },
    ];
    let answer = message("assistant", [Reasoning(text("SECRET thought")), asks.clone()]);
    Content {
        system: vec![MessagePart::Text(text("SECRET rules"))],
        input: vec![
            said("SECRET \"question\"\nnäher"),
            message("user", attached),
            message("assistant", [asks]),
            message("tool", [ToolCallResponse { id: id(), response: text("SECRET none") }]),
        ],
        output: vec![Message { finish_reason: Some("tool_calls".into()), ..answer }],
        tools: vec![ToolDefinition {
            kind: "function".into(),
            name: "search".into(),
            description: Some(text("SECRET Finds tickets")),
            parameters: Some(text(r#"{"type":"object","title":"SECRET"}"#)),
        }],
        stop_sequences: vec![text("SECRET stop")],
        ..Content::default()
    }
}
