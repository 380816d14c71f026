//! What the path of an unknown API suggests, and how to name that API without ids or people.

use crate::apis::ends_in;

/// Actions that are free whatever their answer says: it may repeat the usage of an earlier call.
const FREE_ACTIONS: &[&str] = &[
    "archive",
    "cancel",
    "count",
    "delete",
    "detokenize",
    "feedback",
    "fetch",
    "get",
    "hangup",
    "ingest",
    "list",
    "logs",
    "metrics",
    "pause",
    "refer",
    "reject",
    "resume",
    "secrets",
    "status",
    "stop",
    "token",
    "tokenization",
    "tokenize",
    "tokens",
    "traces",
    "validate",
];

/// What answers with the usage of other calls.
const REPORTS: &[&str] = &["billing", "costs", "usage"];

/// A POST to one of these by its id changes its metadata, and is answered with its old usage.
const STORED: &[&str] = &["batches", "completions", "responses", "runs", "sessions"];

/// The endings of billed paths that the words alone would get wrong. `*` stands for any one segment.
const BILLED_ENDINGS: &[&str] = &[
    "agents/sessions",
    "agents/sessions/*/events",
    "containers",
    "dreams",
    "fine_tuning/jobs",
    "invocations",
    "invoke",
    "live/sessions",
    "model-customization-jobs",
    "model-invocation-job",
    "run",
    "runs",
    "trace_summarize",
    "tunedModels",
    "tuningJobs",
];

/// Files, accounts, stored state, telemetry, and the stores whose searches are retrieval.
const FREE_THINGS: &[&str] = &[
    "agents",
    "analytics",
    "assistants",
    "auth",
    "cli",
    "code",
    "connectors",
    "controls",
    "conversations",
    "corpora",
    "credentials",
    "datasets",
    "environments",
    "event",
    "events",
    "experiments",
    "file",
    "files",
    "history",
    "indexes",
    "keys",
    "knowledgebases",
    "libraries",
    "login",
    "mcp",
    "memories",
    "notes",
    "oauth",
    "organization",
    "organizations",
    "otlp",
    "plugins",
    "policy",
    "prompts",
    "quota",
    "rag",
    "session",
    "sessions",
    "settings",
    "show",
    "skills",
    "statsig",
    "stores",
    "telemetry",
    "threads",
    "upload",
    "uploads",
    "user",
    "vaults",
    "webhooks",
    "wham",
];

const BILLED_WORK: &[&str] = &[
    "audio",
    "batches",
    "chat",
    "classifications",
    "classify",
    "compact",
    "complete",
    "completion",
    "completions",
    "converse",
    "embed",
    "embeddings",
    "evaluate",
    "flows",
    "generate",
    "generation",
    "generations",
    "guardrail",
    "image",
    "images",
    "infer",
    "inference",
    "listen",
    "ocr",
    "optimize",
    "predict",
    "prediction",
    "predictions",
    "query",
    "realtime",
    "rerank",
    "run",
    "sample",
    "search",
    "speak",
    "speech",
    "stt",
    "summarize",
    "transcribe",
    "transcript",
    "transcriptions",
    "translate",
    "translations",
    "tts",
    "video",
    "videos",
];

/// The segment after one of these is an id or a name, whatever it looks like.
const OWNERS: &[&str] = &[
    "account",
    "accounts",
    "customers",
    "deployments",
    "endpoints",
    "locations",
    "model",
    "models",
    "organizations",
    "orgs",
    "project",
    "projects",
    "publishers",
    "teams",
    "tenants",
    "user",
    "users",
    "workspaces",
];

/// Other words that are safe to show.
const PLAIN: &[&str] = &[
    "agent",
    "ai",
    "aliases",
    "and",
    "answer",
    "api",
    "apply",
    "apps",
    "ask",
    "async",
    "batch",
    "calls",
    "client",
    "content",
    "create",
    "edits",
    "fine",
    "invocations",
    "invoke",
    "jobs",
    "live",
    "llm",
    "message",
    "messages",
    "ml",
    "openai",
    "remix",
    "requests",
    "responses",
    "retrieve",
    "runs",
    "services",
    "stream",
    "text",
    "to",
    "tuning",
    "version",
    "ws",
];

const MAX_SEGMENTS: usize = 16;
const MAX_NAME: usize = 40;

/// How a request looks before its body is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// Nothing can make it a billed call.
    Free,
    /// Only usage in the answer can.
    Housekeeping,
    /// The request's body can, too.
    Unknown,
    Billed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Segment<'a> {
    Version(&'a str),
    Name(&'a str),
    /// What follows the colon in Google's `resource:method`.
    Method(&'a str),
    Id,
}

pub fn look(path: &str) -> Look {
    let segments = segments(path);
    let names = || segments.iter().filter_map(|segment| segment.name());
    let is_update = matches!(segments[..], [.., Segment::Name(kind), Segment::Id] if STORED.contains(&kind));
    // Vertex counts Claude's tokens through a model of this name.
    let is_counting = path.contains("/count-tokens") || names().any(|name| has_word(name, REPORTS));
    if is_update || is_counting || names().next_back().is_some_and(|action| has_word(action, FREE_ACTIONS)) {
        Look::Free
    } else if BILLED_ENDINGS.iter().any(|ending| ends_in(path, ending)) {
        Look::Billed
    } else if names().any(|name| has_word(name, FREE_THINGS)) {
        Look::Housekeeping
    } else if names().any(|name| has_word(name, BILLED_WORK)) {
        Look::Billed
    } else {
        Look::Unknown
    }
}

/// For gRPC's `/package.Service/Method`. A provider has hundreds of free methods, so only known work counts.
pub fn is_billed_method(path: &str) -> bool {
    const MANAGING: &[&str] = &["cancel", "count", "delete", "fetch", "get", "list", "search", "update"];
    const WORK: &[&str] = &["explain", "rank", "recognize", "requests", "synthesize", "tuning"];
    let method = path.rsplit('/').next().unwrap_or_default();
    words(method).next().is_some_and(|verb| !is_among(verb, MANAGING))
        && !has_word(method, &["lineage", "subgraph"])
        && (has_word(method, BILLED_WORK) || has_word(method, WORK))
}

/// A method's whole path, which holds no ids, if it has the form of one.
pub fn method_name(path: &str) -> Option<String> {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._".contains(&byte));
    (is_plain && path.len() <= 200 && path.matches('/').count() == 2).then(|| path.to_owned())
}

/// The path with `{id}` for each segment that could be an id, or the name of a person or tenant.
///
/// Unknown words are shown only where an API's own name stands. A provider's paths have more such places.
pub fn template(path: &str, is_providers: bool) -> String {
    let segments = segments(path);
    let mut shown = String::new();
    for (at, segment) in segments.iter().enumerate() {
        let before = shown.rsplit('/').next().unwrap_or_default();
        let follows_root = before == "api" || is_version(before);
        let is_collection = segment.name().is_some_and(|name| name.ends_with('s'))
            && segments.get(at + 1) == Some(&Segment::Id);
        let names_api = match is_providers {
            true => !before.is_empty() && !before.ends_with(['s', '}']),
            false => follows_root && (at + 1 == segments.len() || is_collection),
        };
        let is_known = |word| {
            [FREE_ACTIONS, FREE_THINGS, BILLED_WORK, OWNERS, PLAIN].iter().any(|list| is_among(word, list))
        };
        shown.extend(match *segment {
            Segment::Method(method) => [":", method],
            Segment::Version(version) => ["/", version],
            Segment::Name(name) if words(name).all(is_known) || names_api && is_spelled(name) => ["/", name],
            Segment::Name(_) | Segment::Id => ["/", "{id}"],
        });
    }
    if shown.is_empty() { "/".to_owned() } else { shown }
}

impl<'a> Segment<'a> {
    fn name(self) -> Option<&'a str> {
        if let Self::Name(name) | Self::Method(name) = self { Some(name) } else { None }
    }
}

fn segments(path: &str) -> Vec<Segment<'_>> {
    let split = path.rsplit_once(':').filter(|(_, method)| is_name(method) && is_spelled(method));
    let mut segments = Vec::new();
    for text in split.map_or(path, |(resource, _)| resource).split('/').filter(|text| !text.is_empty()) {
        if segments.len() == MAX_SEGMENTS {
            break;
        }
        segments.push(match segments.last() {
            Some(Segment::Name(kind)) if OWNERS.contains(kind) => Segment::Id,
            _ if is_version(text) => Segment::Version(text),
            _ if is_name(text) => Segment::Name(text),
            _ => Segment::Id,
        });
    }
    segments.extend(split.map(|(_, method)| Segment::Method(method)));
    segments
}

/// Such as `v1`, `v1beta1` and `v1-beta`.
fn is_version(text: &str) -> bool {
    let Some(number) = text.strip_prefix('v').filter(|_| text.len() <= 12) else { return false };
    let stage = number.trim_matches(|c: char| c.is_ascii_digit());
    number.starts_with(|c: char| c.is_ascii_digit())
        && number.len() - stage.len() <= 3
        && matches!(stage.trim_start_matches('-'), "" | "alpha" | "beta" | "internal")
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte))
}

/// Whether it reads as words do. Random letters change case too often, or never.
fn is_spelled(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && words(name).all(|word| (2..=15).contains(&word.len()))
}

/// Splits `snake_case`, `kebab-case` and `camelCase`.
fn words(mut name: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        name = name.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
        let len = 1 + name.get(1..)?.bytes().take_while(u8::is_ascii_lowercase).count();
        let (word, rest) = name.split_at(len);
        name = rest;
        Some(word)
    })
}

fn has_word(name: &str, list: &[&str]) -> bool {
    words(name).any(|word| is_among(word, list))
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.iter().any(|known| known.eq_ignore_ascii_case(word))
}
