//! One module per provider API. Each says how to know its calls, and what their JSON means.

pub mod agent_sessions;
mod anthropic;
mod anthropic_complete;
pub mod assistants;
mod bedrock_agents;
mod bedrock_converse;
mod bedrock_invoke;
mod bedrock_rerank;
mod cached_contents;
pub mod chat;
mod cloudflare;
mod cohere;
mod completions;
mod create_agent;
mod dashscope;
mod decisions;
mod embeddings;
pub mod gemini;
mod gemini_embed;
pub mod gemini_live;
pub mod hosted;
pub mod images;
pub mod interactions;
mod llama_cpp;
mod mistral_conversations;
mod moderation;
mod ollama;
mod openai;
pub mod realtime;
mod rerank;
pub mod responses;
mod speech;
pub mod transcription;
pub mod vectors;
mod vercel;
mod watsonx;

use overhear_json::{Json, text};
use overhear_model::call::Operation;
use overhear_model::http::Headers;

use crate::meter::Meter;
use crate::prompt::Prompt;
use crate::reply::Reply;

/// The first that knows a path or a shape gets the call, so the particular come before the general.
static ALL: &[&Api] = &[
    &bedrock_converse::API,
    &bedrock_invoke::API,
    &gemini::API,
    &gemini_embed::API,
    &interactions::API,
    &anthropic::API,
    &ollama::CHAT,
    &ollama::GENERATE,
    &ollama::EMBED,
    &cohere::CHAT,
    &cohere::EMBED,
    &llama_cpp::API,
    &chat::API,
    &responses::API,
    &rerank::API,
    &completions::API,
    &embeddings::API,
];

/// These are known by their paths alone, since their bodies are much like those above.
static BY_PATH: &[&Api] = &[
    &images::API,
    &images::HOSTED,
    &speech::API,
    &transcription::API,
    &moderation::API,
    &decisions::API,
    &anthropic_complete::API,
    &cached_contents::API,
    &create_agent::API,
    &assistants::API,
    &agent_sessions::API,
    &bedrock_agents::API,
    &bedrock_rerank::API,
    &mistral_conversations::API,
    &watsonx::CHAT,
    &watsonx::GENERATION,
    &watsonx::EMBEDDINGS,
    &watsonx::RERANK,
    &dashscope::INCREMENTAL,
    &dashscope::CUMULATIVE,
    &dashscope::VECTORS,
    &cloudflare::API,
    &vercel::LANGUAGE,
    &vercel::EMBEDDING,
];

/// Stands in until the response shows the API.
pub static DEFAULT: &Api = &chat::API;

/// Model servers whose path says nothing of the body: SageMaker, Databricks, Vertex's partners, Azure ML.
const ANY_BODY: [&str; 4] = ["/invocations", ":rawPredict", ":streamRawPredict", "/score"];

pub struct Api {
    /// The provider of a host that is not known.
    pub owner: &'static str,
    pub operation: Operation,
    /// Knows the API's paths, under any prefix. The path is percent-decoded and has no final slash.
    pub route: fn(&str) -> Option<Route>,
    /// Adds what the request's headers say.
    pub request_headers: fn(&mut Route, Headers<'_>),
    /// Whether a request may be `multipart/form-data`. Its text fields are then read as a JSON object.
    pub takes_form: bool,
    /// Whether a request to a path that is not `certain` is a call. Its `lists` are empty by then.
    pub fits: fn(Json<'_>) -> bool,
    /// Whether a whole request belongs to this API, where nothing but the body tells.
    pub is_own: fn(Json<'_>) -> bool,
    /// The arrays that grow with a request. Their elements go to `item` as they arrive.
    pub lists: &'static [&'static str],
    pub item: fn(&mut Prompt, &str, Json<'_>),
    /// Reads the rest of the request.
    pub request: fn(&mut Prompt, Json<'_>),
    /// Reads what is billed by the request, such as the characters that are to be spoken.
    pub ordered: fn(&mut Meter, Json<'_>),
    /// Whether a response may be audio or plain text.
    pub may_answer_raw: bool,
    /// Whether clients send a tool call's id back as they got it.
    pub trust_ids: bool,
    /// Reads the headers of a response that is no error.
    pub headers: fn(&mut Reply, Headers<'_>),
    /// Whether a response, or an event of that name, has this API's shape.
    pub answers: fn(&str, Json<'_>) -> bool,
    /// Reads a response, or each event of a stream. The `error` key has been dealt with.
    pub answer: fn(&mut Reply, &str, Json<'_>),
}

/// What a path says.
#[derive(Default)]
pub struct Route {
    /// Nothing but a model call goes there.
    pub certain: bool,
    pub model: Option<String>,
    pub stream: Option<bool>,
    /// Where that is not the API's own.
    pub owner: Option<&'static str>,
    /// The ids of a hosted agent, and of a conversation that the server keeps.
    pub agent: Option<String>,
    pub conversation: Option<String>,
}

impl Api {
    const BASE: Self = Self {
        owner: "openai",
        operation: Operation::Chat,
        route: |_| None,
        request_headers: |_, _| {},
        takes_form: false,
        fits: |_| true,
        is_own: |_| false,
        lists: &[],
        item: |prompt, _, item| prompt.input(item),
        request: |_, _| {},
        ordered: |_, _| {},
        may_answer_raw: false,
        trust_ids: true,
        headers: |_, _| {},
        answers: |_, _| false,
        answer: |_, _, _| {},
    };

    /// Reads a request, with whatever is still in its lists.
    pub fn read(&self, prompt: &mut Prompt, request: Json<'_>) {
        prompt.trust_ids = self.trust_ids;
        prompt.saw(request);
        for list in self.lists {
            request.at(list).items().for_each(|item| (self.item)(prompt, list, item));
        }
        (self.request)(prompt, request);
        prompt.tool_choice(request);
    }
}

impl Route {
    pub fn certain() -> Self {
        Self { certain: true, ..Self::default() }
    }

    /// For a path with one of these endings, which other services use too.
    fn ending(path: &str, endings: &[&str]) -> Option<Self> {
        endings.iter().any(|ending| path.ends_with(ending)).then(Self::default)
    }

    /// The same for endings in which `*` stands for any one segment.
    fn matching(path: &str, endings: &[&str]) -> Option<Self> {
        endings.iter().any(|ending| ends_in(path, ending)).then(Self::default)
    }

    /// For Google's `.../models/MODEL:method`, if the method is one of these.
    fn google(path: &str, methods: &[&str]) -> Option<Self> {
        let (resource, method) = path.rsplit_once(':').filter(|(_, method)| methods.contains(method))?;
        let model =
            ["/models/", "/tunedModels/", "/endpoints/"].iter().find_map(|kind| resource.split_once(kind));
        let vertex = path.contains("/publishers/") || path.contains("/locations/");
        Some(Self {
            certain: true,
            model: model.and_then(|(_, model)| text::name(model)),
            stream: Some(method.starts_with("stream")),
            owner: vertex.then_some("gcp.vertex_ai"),
            ..Self::default()
        })
    }

    /// For Bedrock's `/model/MODEL/action`. The model may be an ARN, with slashes of its own.
    fn bedrock(path: &str, plain: &str, streamed: &str) -> Option<Self> {
        let (model, action) = path.split_once("/model/")?.1.rsplit_once('/')?;
        (action == plain || action == streamed).then(|| Self {
            certain: true,
            model: text::name(model),
            stream: Some(action == streamed),
            owner: Some("aws.bedrock"),
            ..Self::default()
        })
    }
}

/// What a path leads to. Without an API, the body must tell.
pub fn route(path: &str) -> Option<(Option<&'static Api>, Route)> {
    if path.contains("count-tokens") {
        return None;
    }
    ALL.iter().chain(BY_PATH).find_map(|&api| Some((Some(api), (api.route)(path)?))).or_else(|| {
        let route = Route::ending(path, &ANY_BODY)?;
        let route = Route::google(path, &["rawPredict", "streamRawPredict"]).unwrap_or(route);
        Some((None, Route { certain: false, ..route }))
    })
}

/// For a request that does not fit the first API at its path.
pub fn sharing_path(path: &str, request: Json<'_>) -> Option<&'static Api> {
    BY_PATH.iter().copied().find(|api| (api.route)(path).is_some() && (api.fits)(request))
}

/// Whether a path's last segments are those of `ending`, in which `*` stands for any one.
pub fn ends_in(path: &str, ending: &str) -> bool {
    // Every request is tried against many endings, and most differ in their last byte.
    let mut rest = path.as_bytes();
    for wanted in ending.bytes().rev() {
        rest = match (wanted, rest) {
            (b'*', _) => &rest[..rest.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)],
            (_, [before @ .., last]) if *last == wanted => before,
            _ => return false,
        };
    }
    rest.last().is_none_or(|&byte| byte == b'/')
}

/// The segment that follows `/kind/` in a path.
pub fn id_after<'a>(path: &'a str, kind: &str) -> Option<&'a str> {
    path.split('/').skip_while(|&segment| segment != kind).nth(1)
}

/// The end of an ARN, or of a Google resource such as `projects/p/locations/l/publishers/google/models/NAME`.
pub fn resource_name(resource: &str) -> Option<String> {
    text::name(resource.rsplit('/').next()?)
}

pub fn asked_by(request: Json<'_>) -> Option<&'static Api> {
    ALL.iter().copied().find(|api| (api.is_own)(request))
}

pub fn answering(name: &str, document: Json<'_>) -> Option<&'static Api> {
    ALL.iter().copied().find(|api| (api.answers)(name, document))
}
