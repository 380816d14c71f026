//! The catch-all: a call that looks billed, to an API that no module reads, becomes an `Unread` leaf.
//!
//! Two things make a request look billed. It goes to a known provider, and its path or body asks for a model's
//! work. Or it goes anywhere, and its answer counts tokens. Only clients are judged, so a server pays nothing.

pub mod path;
pub mod usage;

use std::collections::VecDeque;

use foldhash::HashMap;
use overhear_json::{Json, Tape};
use overhear_model::call::{Call, CallEvent, CallKind, Clues};
use overhear_model::hash::Hash;
use overhear_model::heap_size;
use overhear_model::http::{Headers, HttpEventKind as Kind, Interest, Part, Response, Side};
use overhear_model::ignored::Ignored;
use overhear_model::leaf::{Leaf, LeafKind, Trail, names};
use overhear_model::memory::{HeapSize, allocation};
use overhear_model::time::Time;

use self::path::Look;
use crate::context::{Context, Origin};
use crate::exchange::Follower;
use crate::{grpc, provider};

/// Sellers of models of which no API is read.
const OTHER_PROVIDERS: &[&str] = &[
    "api.ai21.com",
    "api.aleph-alpha.com",
    "api.assemblyai.com",
    "api.bfl.ai",
    "api.cartesia.ai",
    "api.deepgram.com",
    "api.elevenlabs.io",
    "api.replicate.com",
    "api.stability.ai",
    "api.writer.com",
    "fal.run",
    "queue.fal.run",
];
const PROVIDERS_SDKS: [&str; 3] = ["OpenAI/", "Anthropic/", "google-genai-sdk/"];

const MODEL_KEYS: [&str; 3] = ["model", "model_id", "modelId"];
const INPUT_KEYS: [&str; 8] =
    ["prompt", "input", "inputs", "inputText", "messages", "contents", "instances", "text"];

/// The most that is read of an exchange. Past it the exchange is an upload or a download, and is skipped.
const MAX_BYTES: usize = 1 << 20;
/// After so many answers without usage, an endpoint's answers are read only if the request asks like a model's.
const MAX_MISSES: u8 = 8;
const MAX_ENDPOINTS: usize = 4096;
const MAX_RECENT: usize = 64;

/// What reaches across exchanges.
#[derive(Default)]
pub struct Unread {
    /// How many answers without usage an endpoint has given, or `None` once one had it.
    misses: HashMap<Hash, Option<u8>>,
    /// When the latest model calls began, and their tokens.
    recent: VecDeque<(Time, u64)>,
}

/// What a request's body shows.
#[derive(Default)]
pub struct Asked {
    /// It names a model, or has a model's input.
    is_for_model: bool,
    /// That input, by which the call is placed under a tool.
    trail: Option<Box<Trail>>,
}

/// An exchange that is no known call, until its answer shows whether it was billed.
pub struct Suspect {
    origin: Origin,
    asked: Asked,
    proof: Proof,
    /// Why it is ignored if it was not billed.
    reason: Ignored,
    status: Option<u16>,
    /// Of a response that is no stream of messages.
    body: Vec<u8>,
    /// How many more bytes of the exchange are read.
    room: usize,
}

/// What an answer must have to show that the call was billed.
#[derive(Clone, Copy)]
pub enum Proof {
    /// A status that is no refusal.
    Success,
    Usage {
        endpoint: Hash,
    },
}

impl Unread {
    /// Remembers a call, since an observed server may pass its usage on in an answer of its own.
    pub fn note(&mut self, call: &Call) {
        let Some(usage) = call.inference().map(|inference| inference.usage) else { return };
        if self.recent.len() == MAX_RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back((call.start, usage.input.unwrap_or(0) + usage.output.unwrap_or(0)));
    }

    /// Whether one or all of the calls made since `start` have just these tokens.
    fn is_passed_on(&self, tokens: u64, start: Time) -> bool {
        let since = || self.recent.iter().filter(|(began, _)| *began >= start).map(|&(_, tokens)| tokens);
        since().any(|own| own == tokens) || since().sum::<u64>() == tokens
    }

    fn misses(&mut self, endpoint: Hash) -> &mut Option<u8> {
        if self.misses.len() >= MAX_ENDPOINTS {
            self.misses.clear();
        }
        self.misses.entry(endpoint).or_insert(Some(0))
    }
}

impl Asked {
    /// A body that is not looked into may be anything.
    const UNSEEN: Self = Self { is_for_model: true, trail: None };

    pub fn by(request: Json<'_>) -> Self {
        let input = request.any(&INPUT_KEYS);
        let trail = input.is_string().then(|| {
            let mut trail = Box::<Trail>::default();
            trail.add_text(&input.str().decode());
            trail
        });
        Self { is_for_model: input.exists() || request.has_any(&MODEL_KEYS), trail }
    }
}

impl Suspect {
    pub fn new(context: &Context, origin: Origin, asked: Asked, proof: Proof, reason: Ignored) -> Self {
        // Vectors and pictures take more room than text.
        let room = if asked.is_for_model { context.limits.message } else { MAX_BYTES };
        Self { origin, asked, proof, reason, status: None, body: Vec::new(), room }
    }

    /// For a WebSocket or a gRPC call, whose messages are not looked into. `None` unless it looks billed.
    pub fn stream(context: &Context, origin: Origin) -> Option<Self> {
        looks_billed(context, &origin, &Asked::UNSEEN)
            .then(|| Self::new(context, origin, Asked::UNSEEN, Proof::Success, Ignored::UnknownPath))
    }

    /// For a POST whose body is not labelled as JSON. `None` if nothing could show that it was billed.
    pub fn upload(context: &mut Context, origin: Origin, headers: Headers<'_>) -> Option<Self> {
        // A login is sent so, but no recording or picture.
        let is_encoded = headers.get("content-type").is_some_and(|kind| kind.contains("urlencoded"));
        if origin.is_grpc || !is_encoded && looks_billed(context, &origin, &Asked::UNSEEN) {
            return Self::stream(context, origin);
        }
        let asked = Asked::default();
        let proof = proof(context, &origin, &asked).filter(|_| fits(headers, MAX_BYTES))?;
        Some(Self::new(context, origin, asked, proof, Ignored::UnknownPath))
    }

    /// Gives whether the call was billed, once that is clear.
    fn search(
        &mut self,
        context: &mut Context,
        tape: &mut Tape,
        endpoint: Hash,
        kind: Kind<'_>,
    ) -> Option<bool> {
        if let Kind::Body { bytes, .. } | Kind::Message { data: bytes, .. } = kind {
            let Some(room) = self.room.checked_sub(bytes.len()) else { return Some(false) };
            self.room = room;
        }
        let text = match kind {
            Kind::Response(response) if !may_have_usage(response.headers, self.room) => return Some(false),
            Kind::Body { part: Part::Response, bytes } => {
                self.body.extend_from_slice(bytes);
                let opening = self.body.trim_ascii_start().first();
                return opening.is_some_and(|byte| !b"{[".contains(byte)).then_some(false);
            }
            Kind::Message { part: Part::Response, data, .. } => data,
            Kind::Finish(_) => &self.body,
            _ => return None,
        };
        let answer =
            usage::is_mentioned(text).then(|| tape.parse(text, context.limits.nesting).ok()).flatten();
        match answer.and_then(usage::tokens) {
            Some(tokens) => {
                *context.unread.misses(endpoint) = None;
                Some(!context.unread.is_passed_on(tokens, self.origin.start))
            }
            None if matches!(kind, Kind::Finish(_)) => {
                let misses = context.unread.misses(endpoint);
                *misses = misses.map(|count| count.saturating_add(1));
                Some(false)
            }
            None => None,
        }
    }
}

impl Follower for Suspect {
    fn event(&mut self, context: &mut Context, tape: &mut Tape, kind: Kind<'_>, time: Time) -> Interest {
        if let Kind::Response(response) = kind {
            self.status = response.status;
        }
        let verdict = match (self.proof, kind) {
            (_, Kind::Response(Response { status: Some(300..), .. })) => Some(false),
            (Proof::Success, Kind::Response(response)) => Some(response.headers.grpc_error().is_none()),
            // A client that leaves early is billed all the same.
            (Proof::Success, Kind::Finish(_)) => Some(true),
            (Proof::Success, _) => None,
            (Proof::Usage { endpoint }, _) => self.search(context, tape, endpoint, kind),
        };
        match verdict {
            None => Interest::Keep,
            Some(false) => context.ignore(self.reason, &self.origin.connection),
            Some(true) => {
                report(context, &self.origin, self.status, self.asked.trail.take(), time);
                Interest::Ignore
            }
        }
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

heap_size!(Asked { trail });

impl HeapSize for Suspect {
    fn heap_size(&self) -> usize {
        self.origin.heap_size() + self.asked.heap_size() + allocation(self.body.capacity())
    }
}

/// Whether a request comes from a provider's own SDK, which makes a gateway a known provider.
pub fn is_from_sdk(headers: Headers<'_>) -> bool {
    headers.get("user-agent").is_some_and(|agent| PROVIDERS_SDKS.iter().any(|sdk| agent.contains(sdk)))
}

pub fn is_judged(origin: &Origin) -> bool {
    origin.side == Side::Client
}

/// Whether a request goes to a provider, by a path that does not tell if it is billed.
pub fn depends_on_body(context: &Context, origin: &Origin) -> bool {
    goes_to_provider(context, origin) && path::look(&origin.path) == Look::Unknown
}

/// For a request that fitted an API, and was given an answer that did not. `tokens` are those in that answer.
pub fn judge_answered(context: &mut Context, origin: &Origin, status: u16, tokens: Option<u64>, now: Time) {
    let has_own_usage = tokens.is_some_and(|tokens| !context.unread.is_passed_on(tokens, origin.start));
    if status < 300 && (has_own_usage || looks_billed(context, origin, &Asked::UNSEEN)) {
        report(context, origin, Some(status), None, now);
    }
}

/// Yields the leaf of a call that ended `now`.
pub fn report(
    context: &mut Context,
    origin: &Origin,
    status: Option<u16>,
    trail: Option<Box<Trail>>,
    now: Time,
) {
    let is_method = origin.is_grpc.then(|| path::method_name(&origin.path)).flatten();
    let api = is_method.unwrap_or_else(|| path::template(&origin.path, goes_to_provider(context, origin)));
    let mut leaf = Leaf { stands_alone: true, ..Leaf::new(LeafKind::Unread, format!("unread {api}")) };
    leaf.set(names::UNREAD_API, Some(api));
    leaf.set(names::PROVIDER, provider_name(context, origin));
    leaf.set(names::SERVER_ADDRESS, origin.server.as_ref().map(|server| &*server.address));
    leaf.set(names::SERVER_PORT, origin.server.as_ref().and_then(|server| server.port));
    leaf.set(names::STATUS, status);
    let clues = Clues { traceparent: origin.clues.traceparent, ..Clues::default() };
    let mut call = context.call(origin, clues, CallKind::Leaf(leaf), now);
    call.status = status;
    let mut requested = call.clone();
    requested.clues.trail = trail;
    context.events.extend([CallEvent::Requested(requested), CallEvent::Finished(call)]);
}

/// `None` if nothing could show that the request was billed.
pub fn proof(context: &mut Context, origin: &Origin, asked: &Asked) -> Option<Proof> {
    if !is_judged(origin) {
        return None;
    }
    if looks_billed(context, origin, asked) {
        return Some(Proof::Success);
    }
    let endpoint = endpoint(context, origin);
    let is_muted = context.unread.misses(endpoint).is_some_and(|misses| misses >= MAX_MISSES);
    ((asked.is_for_model || !is_muted) && path::look(&origin.path) != Look::Free)
        .then_some(Proof::Usage { endpoint })
}

/// Whether a request is billed, whatever its answer says.
fn looks_billed(context: &Context, origin: &Origin, asked: &Asked) -> bool {
    if origin.is_grpc {
        let is_providers = grpc::is_providers(&origin.path) || goes_to_provider(context, origin);
        return is_providers && path::is_billed_method(&origin.path);
    }
    goes_to_provider(context, origin)
        && match path::look(&origin.path) {
            Look::Billed => true,
            Look::Unknown => asked.is_for_model && !origin.path.is_empty(),
            Look::Free | Look::Housekeeping => false,
        }
}

fn goes_to_provider(context: &Context, origin: &Origin) -> bool {
    is_judged(origin)
        && match origin.server.as_ref().map_or("", |server| &server.address) {
            // These two serve far more than models.
            "api.cloudflare.com" => origin.path.contains("/ai/"),
            "huggingface.co" => false,
            host => {
                origin.is_from_sdk
                    || OTHER_PROVIDERS.contains(&host)
                    || provider_name(context, origin).is_some()
            }
        }
}

/// Equal for requests to one server whose paths differ only in ids.
fn endpoint(context: &Context, origin: &Origin) -> Hash {
    let digest = &context.digest;
    let server = origin.server.as_ref().map_or_else(Hash::default, |server| {
        digest.join(digest.bytes(server.address.as_bytes()), Hash(server.port.unwrap_or(0).into()))
    });
    let names =
        origin.path.split(['/', ':']).filter(|segment| !segment.bytes().any(|byte| byte.is_ascii_digit()));
    names.fold(server, |hash, name| digest.join(hash, digest.bytes(name.as_bytes())))
}

fn may_have_usage(headers: Headers<'_>, room: usize) -> bool {
    let is_text = |kind: &str| ["json", "stream", "text/plain"].iter().any(|word| kind.contains(word));
    fits(headers, room) && headers.get("content-type").is_none_or(is_text)
}

/// Whether a body may be no longer than `room`.
fn fits(headers: Headers<'_>, room: usize) -> bool {
    headers
        .get("content-length")
        .and_then(|length| length.trim().parse::<usize>().ok())
        .is_none_or(|length| length <= room)
}

fn provider_name<'a>(context: &'a Context, origin: &Origin) -> Option<&'a str> {
    let server = origin.server.as_ref()?;
    provider::configured(&context.config.providers, server).or(provider::known(server))
}
