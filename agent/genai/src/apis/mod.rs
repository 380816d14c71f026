//! One module per provider API. Each says how to know its calls, and what their JSON means.

mod anthropic;
mod bedrock_converse;
mod bedrock_invoke;
mod chat;
mod cohere;
mod completions;
mod embeddings;
mod gemini;
mod gemini_embed;
mod interactions;
mod llama_cpp;
mod ollama;
mod openai;
pub mod realtime;
mod rerank;
pub mod responses;
pub mod vectors;

use overhear_json::{Json, text};
use overhear_model::call::Operation;
use overhear_model::http::Headers;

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
    /// Whether a request to a path that is not `certain` is a call. Its `lists` are empty by then.
    pub fits: fn(Json<'_>) -> bool,
    /// Whether a whole request belongs to this API, where nothing but the body tells.
    pub is_own: fn(Json<'_>) -> bool,
    /// The arrays that grow with a request. Their elements go to `item` as they arrive.
    pub lists: &'static [&'static str],
    pub item: fn(&mut Prompt, &str, Json<'_>),
    /// Reads the rest of the request.
    pub request: fn(&mut Prompt, Json<'_>),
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
}

impl Api {
    const BASE: Self = Self {
        owner: "openai",
        operation: Operation::Chat,
        route: |_| None,
        fits: |_| true,
        is_own: |_| false,
        lists: &[],
        item: |prompt, _, item| prompt.input(item),
        request: |_, _| {},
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
        })
    }
}

/// What a path leads to. Without an API, the body must tell.
pub fn route(path: &str) -> Option<(Option<&'static Api>, Route)> {
    if path.contains("count-tokens") {
        return None;
    }
    ALL.iter().find_map(|&api| Some((Some(api), (api.route)(path)?))).or_else(|| {
        let route = Route::ending(path, &ANY_BODY)?;
        let route = Route::google(path, &["rawPredict", "streamRawPredict"]).unwrap_or(route);
        Some((None, Route { certain: false, ..route }))
    })
}

pub fn asked_by(request: Json<'_>) -> Option<&'static Api> {
    ALL.iter().copied().find(|api| (api.is_own)(request))
}

pub fn answering(name: &str, document: Json<'_>) -> Option<&'static Api> {
    ALL.iter().copied().find(|api| (api.answers)(name, document))
}
