//! Follows one exchange: decides what it is, and hands its JSON to the reader for that.
//!
//! The request's head makes it a WebSocket, an MCP peer, or `Asking`. Once the request's body has shown what
//! it is, `Asking` becomes `Answering` or an MCP peer. Each step can instead find that it is no call, and then
//! gives the reason.

use std::sync::Arc;

use overhear_json::{Json, JsonReader, Piece, Tape};
use overhear_model::chunk::Connection;
use overhear_model::heap_size;
use overhear_model::http::{
    Ending, ExchangeId, HttpEvent, HttpEventKind as Kind, Incomplete, Interest, Part, Protocol, Request,
};
use overhear_model::ignored::Ignored;
use overhear_model::memory::HeapSize;
use overhear_model::time::Time;

use crate::apis::{self, Api, Route, vectors};
use crate::call::{self, ModelCall};
use crate::context::{Context, Origin};
use crate::fault::Fault;
use crate::mcp::{self, Peer};
use crate::prompt::Prompt;
use crate::socket::Socket;

const MAX_PATH: usize = 4096;

pub enum Exchange {
    /// The request's body is arriving.
    Asking(Box<Asking>),
    /// The request is a model call's, and its response is awaited or arriving.
    Answering(Box<Answering>),
    Socket(Box<Socket>),
    Mcp(Box<Peer>),
    Over,
}

pub struct Asking {
    id: ExchangeId,
    origin: Origin,
    /// `None` where the path names no model API, which leaves MCP.
    model: Option<ModelRequest>,
    reader: JsonReader,
}

/// A request whose path allows it to be a model call.
struct ModelRequest {
    route: Route,
    /// `None` where only the body can tell.
    api: Option<&'static Api>,
    prompt: Prompt,
}

pub struct Answering {
    call: ModelCall,
    /// For a body that is no stream of messages. `None` once it can't be followed.
    reader: Option<JsonReader>,
}

/// How much of a request's body was read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Whole,
    Partial,
}

heap_size! {
    Asking { origin, model, reader }
    ModelRequest { prompt }
    Answering { call, reader }
}

impl Exchange {
    /// Fails if the request's head shows that it is no call.
    pub fn open(
        context: &Context,
        id: ExchangeId,
        request: &Request<'_>,
        time: Time,
    ) -> Result<Self, Ignored> {
        let header = |name| request.headers.get(name).unwrap_or_default().to_ascii_lowercase();
        let path = request.path.unwrap_or_default().trim_end_matches('/');
        if path.len() > MAX_PATH {
            return Err(Ignored::UnknownPath);
        }
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned();
        let is_socket = header("upgrade") == "websocket";
        let is_event_stream =
            request.method == Some("GET") && !is_socket && header("accept").contains("text/event-stream");
        if is_event_stream
            || request.protocol == Protocol::Stdio
            || is_socket && header("sec-websocket-protocol") == "mcp"
        {
            let origin = context.origin(request, path, time);
            return Ok(Self::Mcp(Box::new(Peer::new(id, origin, is_event_stream))));
        }
        if is_socket {
            let socket = Socket::new(context.origin(request, path, time), request.path.is_some())?;
            return Ok(Self::Socket(Box::new(socket)));
        }
        if request.method.is_some_and(|method| method != "POST") {
            return Err(Ignored::NotPost);
        }
        if !matches!(&*header("mcp-method"), "" | "tools/call") {
            return Err(Ignored::OtherRpcMethod);
        }
        let routed = match request.path {
            Some(_) => apis::route(&path),
            None => Some((None, Route::default())),
        };
        let content_type = header("content-type");
        if routed.is_none() && !content_type.is_empty() && !content_type.contains("json") {
            return Err(Ignored::UnknownPath);
        }
        let origin = context.origin(request, path, time);
        let model = routed.map(|(api, route)| ModelRequest::new(context, &origin, api, route));
        let lists = model.as_ref().and_then(|model| model.api).map_or(&[][..], |api| api.lists);
        let reader = JsonReader::new(lists, context.limits.message, context.limits.nesting);
        Ok(Self::Asking(Box::new(Asking { id, origin, model, reader })))
    }

    pub fn event(&mut self, context: &mut Context, tape: &mut Tape, event: HttpEvent<'_>) -> Interest {
        let HttpEvent { kind, time, .. } = event;
        match self {
            Self::Asking(asking) => {
                *self = match asking.event(context, kind, time) {
                    Ok(None) => return Interest::Keep,
                    Ok(Some(next)) => next,
                    Err(reason) => return context.ignore(reason, &asking.origin.connection),
                };
                debug_assert!(!matches!(self, Self::Asking(_)));
                if is_of_request(kind) { Interest::Keep } else { self.event(context, tape, event) }
            }
            Self::Answering(answering) => {
                answering.event(context, tape, kind, time);
                let ending = match kind {
                    Kind::Finish(ending) => ending,
                    _ if answering.call.is_disproved() => Ending::Complete,
                    _ => return Interest::Keep,
                };
                if let Self::Answering(answering) = std::mem::replace(self, Self::Over) {
                    answering.call.finish(context, ending, time);
                }
                Interest::Ignore
            }
            Self::Socket(socket) => socket.event(context, tape, kind, time),
            Self::Mcp(peer) => peer.event(context, tape, kind, time),
            Self::Over => Interest::Ignore,
        }
    }

    /// Gives up buffers, at the cost of a mark on the call.
    pub fn shed(&mut self, context: &mut Context, time: Time) -> Interest {
        match self {
            Self::Asking(asking) => {
                *self = match asking.abandon(context, Some(Incomplete::MemoryLimit), time) {
                    Ok(next) => next,
                    Err(reason) => return context.ignore(reason, &asking.origin.connection),
                };
                if let Self::Answering(answering) = self {
                    answering.call.shed_request();
                }
            }
            Self::Answering(answering) => {
                let response_size = answering.call.reply.heap_size() + answering.reader.heap_size();
                if response_size > answering.call.heap_size() / 2 {
                    answering.lose(Incomplete::MemoryLimit, time);
                } else {
                    answering.call.shed_request();
                }
            }
            Self::Socket(socket) => socket.shed(),
            Self::Mcp(_) | Self::Over => {}
        }
        Interest::Keep
    }

    /// `None` once it is over.
    pub fn connection(&self) -> Option<&Arc<Connection>> {
        match self {
            Self::Asking(asking) => Some(&asking.origin.connection),
            Self::Answering(answering) => Some(answering.call.connection()),
            Self::Socket(socket) => Some(&socket.origin.connection),
            Self::Mcp(peer) => Some(&peer.origin.connection),
            Self::Over => None,
        }
    }
}

impl HeapSize for Exchange {
    fn heap_size(&self) -> usize {
        match self {
            Self::Asking(asking) => asking.heap_size(),
            Self::Answering(answering) => answering.heap_size(),
            Self::Socket(socket) => socket.heap_size(),
            Self::Mcp(peer) => peer.heap_size(),
            Self::Over => 0,
        }
    }
}

fn is_of_request(kind: Kind<'_>) -> bool {
    match kind {
        Kind::Request(_) => true,
        Kind::Body { part, .. } | Kind::Message { part, .. } | Kind::Lost { part, .. } | Kind::End(part) => {
            part == Part::Request
        }
        _ => false,
    }
}

impl Asking {
    /// Gives what the exchange becomes, once the request is over.
    fn event(
        &mut self,
        context: &mut Context,
        kind: Kind<'_>,
        time: Time,
    ) -> Result<Option<Exchange>, Ignored> {
        let cause = match kind {
            Kind::Request(_) => return Ok(None),
            Kind::Body { part: Part::Request, bytes } => return self.feed(context, bytes, time),
            Kind::Message { part: Part::Request, .. } => return Err(Ignored::UnknownRequest),
            Kind::Lost { part: Part::Request, cause } => Some(cause),
            Kind::End(Part::Request) if !self.reader.is_idle() => Some(Incomplete::Malformed),
            // The body held no JSON object, so only the path can make it a call.
            Kind::End(Part::Request) => match &self.model {
                Some(model) if model.route.certain => None,
                Some(_) => return Err(Ignored::UnknownRequest),
                None => return Err(Ignored::UnknownPath),
            },
            // The server answered, or one side gave up, before the request was over.
            _ => None,
        };
        self.abandon(context, cause, time).map(Some)
    }

    fn feed(&mut self, context: &mut Context, bytes: &[u8], time: Time) -> Result<Option<Exchange>, Ignored> {
        let Self { id, origin, model, reader } = self;
        let mut next = None;
        let read = reader.feed(bytes, &mut |piece| match piece {
            _ if next.is_some() => {}
            Piece::Item(list, item) => {
                if let Some(ModelRequest { api: Some(api), prompt, .. }) = model {
                    prompt.saw(item);
                    (api.item)(prompt, list, item);
                }
            }
            Piece::Document(request) if request.has("jsonrpc") => {
                let peer = Peer::post(context, *id, origin, request, time);
                next = Some(peer.map(|peer| Exchange::Mcp(Box::new(peer))));
            }
            Piece::Document(request) => {
                let model = model.take().ok_or(Ignored::UnknownPath);
                let call =
                    model.and_then(|model| model.conclude(context, origin, request, Extent::Whole, time));
                next = Some(call.map(Exchange::Answering));
            }
        });
        match (next, read) {
            (Some(next), _) => next.map(Some),
            (None, Err(cause)) => self.abandon(context, Some(cause), time).map(Some),
            (None, Ok(())) if model.is_none() && !mcp::may_start(reader) => Err(Ignored::UnknownPath),
            (None, Ok(())) => Ok(None),
        }
    }

    /// Goes on with what was seen of a request that will never be whole.
    fn abandon(
        &mut self,
        context: &mut Context,
        cause: Option<Incomplete>,
        time: Time,
    ) -> Result<Exchange, Ignored> {
        let request = self.reader.salvage();
        let Some(model) = self.model.take() else {
            return Err(match cause {
                _ if request.word("method") == b"tools/call" => Ignored::McpRequestCut,
                Some(Incomplete::BytesLost) => Ignored::BytesLost,
                _ => Ignored::UnknownPath,
            });
        };
        if cause == Some(Incomplete::Malformed) && !model.route.certain {
            return Err(Ignored::UnknownRequest);
        }
        let mut answering = model.conclude(context, &self.origin, request, Extent::Partial, time)?;
        if let Some(cause) = cause {
            answering.call.mark(cause);
        }
        Ok(Exchange::Answering(answering))
    }
}

impl ModelRequest {
    fn new(context: &Context, origin: &Origin, api: Option<&'static Api>, route: Route) -> Self {
        let mut prompt = call::prompt(context, origin, &route);
        if let Some(api) = api {
            prompt.trust_ids = api.trust_ids;
        }
        Self { route, api, prompt }
    }

    /// Makes a call of the request, unless its shape says that it is none.
    fn conclude(
        self,
        context: &mut Context,
        origin: &Origin,
        request: Json<'_>,
        extent: Extent,
        time: Time,
    ) -> Result<Box<Answering>, Ignored> {
        let Self { route, api, mut prompt } = self;
        let fitting = match api {
            Some(api) => (route.certain || (api.fits)(request)).then_some(api),
            None => apis::asked_by(request),
        };
        let api = match (fitting, extent) {
            (Some(api), _) => api,
            // The response may still tell.
            (None, Extent::Partial) => api.unwrap_or(apis::DEFAULT),
            (None, Extent::Whole) => return Err(Ignored::UnknownRequest),
        };
        api.read(&mut prompt, request);
        if prompt.prewarm {
            return Err(Ignored::Prewarm);
        }
        let mut call = ModelCall::new(context, origin, (api, &route), prompt, extent == Extent::Whole, time);
        if fitting.is_some() {
            call.announce(context);
        }
        let reader = Some(JsonReader::new(vectors::LISTS, context.limits.message, context.limits.nesting));
        Ok(Box::new(Answering { call, reader }))
    }
}

impl Answering {
    fn event(&mut self, context: &Context, tape: &mut Tape, kind: Kind<'_>, time: Time) {
        let call = &mut self.call;
        match kind {
            Kind::Response(response) => call.response(context, response, time),
            Kind::Body { part: Part::Response, bytes } => {
                let Some(reader) = &mut self.reader else { return };
                let read = reader.feed(bytes, &mut |piece| match piece {
                    Piece::Item(_, item) => vectors::item(&mut call.reply, item),
                    Piece::Document(document) => call.document("", document, time),
                });
                if let Err(cause) = read {
                    self.lose(cause, time);
                }
            }
            Kind::Message { part: Part::Response, name, failed: true, .. } => {
                call.reply.fail(Some(Fault::named(name.unwrap_or_default())));
            }
            Kind::Message { part: Part::Response, name, data, .. } => {
                let name = name.unwrap_or_default();
                match tape.parse(data, context.limits.nesting) {
                    Ok(document) => call.document(name, document, time),
                    Err(_) if data.trim_ascii() == b"[DONE]" => call.end_of_stream(time),
                    Err(_) if name == "error" => call.reply.fail(Some(Fault::default())),
                    // Keep-alives and the like are no JSON, and no loss.
                    Err(_) if !data.trim_ascii_start().starts_with(b"{") => {}
                    Err(cause) => call.lose(cause),
                }
            }
            Kind::Lost { part: Part::Response, cause } => self.lose(cause, time),
            Kind::Finish(ending) if self.reader.as_ref().is_some_and(|reader| !reader.is_idle()) => {
                if ending == Ending::Complete {
                    self.lose(Incomplete::Malformed, time);
                } else if let Some(reader) = &mut self.reader {
                    call.fragment(reader.salvage(), time);
                }
            }
            _ => {}
        }
    }

    fn lose(&mut self, cause: Incomplete, time: Time) {
        if let Some(mut reader) = self.reader.take() {
            self.call.fragment(reader.salvage(), time);
        }
        self.call.lose(cause);
    }
}
