//! Follows one exchange: decides what it is, and hands its events to the reader for that.
//!
//! The request's head makes it a WebSocket, an MCP peer, a fetch of earlier work, or `Asking`. Once the request's
//! body has shown what it is, `Asking` becomes `Answering`, an MCP peer, or a suspect of the catch-all. Each step
//! can instead find that it is no call, and then gives the reason.

use std::sync::Arc;

use overhear_json::{JsonReader, Tape};
use overhear_model::chunk::Connection;
use overhear_model::http::{
    ExchangeId, HttpEvent, HttpEventKind as Kind, Incomplete, Interest, Part, Protocol, Request, Side,
};
use overhear_model::ignored::Ignored;
use overhear_model::memory::HeapSize;
use overhear_model::time::Time;

use crate::answering::Answering;
use crate::apis::{self, Route};
use crate::asking::{Asking, Body, Outcome};
use crate::context::{Context, Origin};
use crate::form::Form;
use crate::live::Live;
use crate::mcp::Peer;
use crate::socket::Socket;
use crate::unread::{self, Suspect};
use crate::{grpc, later};

const MAX_PATH: usize = 4096;

pub enum Exchange {
    /// The request's body is arriving.
    Asking(Box<Asking>),
    /// The request is a model call's, and its response is awaited or arriving.
    Answering(Box<Answering>),
    Socket(Box<Socket>),
    Mcp(Box<Peer>),
    Other(Box<dyn Follower>),
    Over,
}

/// Reads an exchange to its end, and has nothing to give up when memory is short.
pub trait Follower: HeapSize {
    fn event(&mut self, context: &mut Context, tape: &mut Tape, kind: Kind<'_>, time: Time) -> Interest;

    fn origin(&self) -> &Origin;
}

impl Exchange {
    /// Fails if the request's head shows that it is no call.
    pub fn open(
        context: &mut Context,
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
        if request.protocol == Protocol::Stdio || is_socket && header("sec-websocket-protocol") == "mcp" {
            return Ok(Self::Mcp(Box::new(Peer::new(id, context.origin(request, path, time), false))));
        }
        if is_socket {
            return Self::socket(context, context.origin(request, path, time), request.path.is_some());
        }
        if let Some(follower) = later::open(context, request, &path, time) {
            return Ok(Self::Other(follower));
        }
        if request.method == Some("GET") && header("accept").contains("text/event-stream") {
            return Ok(Self::Mcp(Box::new(Peer::new(id, context.origin(request, path, time), true))));
        }
        if request.method.is_some_and(|method| method != "POST") {
            return Err(Ignored::NotPost);
        }
        if !matches!(&*header("mcp-method"), "" | "tools/call") {
            return Err(Ignored::OtherRpcMethod);
        }
        Self::post(context, id, request, path, time)
    }

    pub fn event(&mut self, context: &mut Context, tape: &mut Tape, event: HttpEvent<'_>) -> Interest {
        let HttpEvent { kind, time, .. } = event;
        match self {
            Self::Asking(asking) => {
                let Some(outcome) = asking.event(context, tape, kind, time) else { return Interest::Keep };
                match self.advance(context, outcome) {
                    Interest::Keep if !is_of_request(kind) => self.event(context, tape, event),
                    interest => interest,
                }
            }
            Self::Answering(answering) => {
                let Some(ending) = answering.event(context, tape, kind, time) else { return Interest::Keep };
                if let Self::Answering(answering) = std::mem::replace(self, Self::Over) {
                    answering.finish(context, ending, time);
                }
                Interest::Ignore
            }
            Self::Socket(socket) => socket.event(context, tape, kind, time),
            Self::Mcp(peer) => peer.event(context, tape, kind, time),
            Self::Other(follower) => follower.event(context, tape, kind, time),
            Self::Over => Interest::Ignore,
        }
    }

    /// Gives up buffers, at the cost of a mark on the call.
    pub fn shed(&mut self, context: &mut Context, tape: &mut Tape, time: Time) -> Interest {
        match self {
            Self::Asking(asking) => {
                let mut outcome = asking.abandon(context, tape, Some(Incomplete::MemoryLimit), time);
                if let Outcome::Call(call, _) | Outcome::Job(call, _) = &mut outcome {
                    call.shed_request();
                }
                return self.advance(context, outcome);
            }
            Self::Answering(answering) => answering.shed(time),
            Self::Socket(socket) => socket.shed(),
            Self::Mcp(_) | Self::Other(_) | Self::Over => {}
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
            Self::Other(follower) => Some(&follower.origin().connection),
            Self::Over => None,
        }
    }

    fn socket(context: &Context, origin: Origin, is_path_known: bool) -> Result<Self, Ignored> {
        if Live::is_at(&origin.path) {
            Ok(Self::Other(Box::new(Live::new(origin))))
        } else if Socket::is_at(&origin.path) || !is_path_known {
            Ok(Self::Socket(Box::new(Socket::new(origin, is_path_known))))
        } else {
            Suspect::stream(context, origin).map(Self::suspect).ok_or(Ignored::UnknownWebSocket)
        }
    }

    fn post(
        context: &mut Context,
        id: ExchangeId,
        request: &Request<'_>,
        path: String,
        time: Time,
    ) -> Result<Self, Ignored> {
        let content_type = request.headers.get("content-type").unwrap_or_default();
        let media = content_type.to_ascii_lowercase();
        let is_grpc = media.starts_with("application/grpc") && !media.starts_with("application/grpc-web");
        let method = is_grpc.then(|| grpc::method(&path)).flatten();
        let mut routed = match (method, request.path) {
            (Some((method, route)), _) => {
                let origin = context.origin(request, path, time);
                let routed = Some((Some(method.api), route));
                return Ok(Self::Asking(Box::new(Asking::new(
                    context,
                    id,
                    origin,
                    routed,
                    Body::Grpc(method),
                ))));
            }
            (None, Some(_)) => apis::route(&path),
            (None, None) => Some((None, Route::default())),
        };
        let api = routed.as_ref().and_then(|(api, _)| *api);
        if let (Some(api), Some((_, route))) = (api, &mut routed) {
            (api.request_headers)(route, request.headers);
        }
        if routed.is_none() && !media.is_empty() && !media.contains("json") {
            if request.side != Side::Client {
                return Err(Ignored::UnknownPath);
            }
            let origin = Origin { is_grpc, ..context.origin(request, path, time) };
            return Suspect::upload(context, origin, request.headers)
                .map(Self::suspect)
                .ok_or(Ignored::UnknownPath);
        }
        let body = match api.filter(|api| api.takes_form).and_then(|_| Form::new(content_type)) {
            Some(form) => Body::Form(Box::new(form)),
            None => {
                let lists = api.map_or(&[][..], |api| api.lists);
                Body::Json(JsonReader::new(lists, context.limits.message, context.limits.nesting))
            }
        };
        Ok(Self::Asking(Box::new(Asking::new(
            context,
            id,
            context.origin(request, path, time),
            routed,
            body,
        ))))
    }

    fn suspect(suspect: Suspect) -> Self {
        Self::Other(Box::new(suspect))
    }

    /// Leaves `Asking`.
    fn advance(&mut self, context: &mut Context, outcome: Outcome) -> Interest {
        let Self::Asking(asking) = std::mem::replace(self, Self::Over) else { return Interest::Ignore };
        let origin = asking.origin;
        *self = match outcome {
            Outcome::Call(call, expected) => {
                Self::Answering(Box::new(Answering::new(context, call, expected, origin)))
            }
            Outcome::Job(call, job) => Self::Other(later::begin(context, call, job, origin)),
            Outcome::Mcp(peer) => Self::Mcp(peer),
            Outcome::Unknown(asked, reason) => match unread::proof(context, &origin, &asked) {
                Some(proof) => Self::suspect(Suspect::new(context, origin, asked, proof, reason)),
                None => return context.ignore(reason, &origin.connection),
            },
            Outcome::Ignored(reason) => return context.ignore(reason, &origin.connection),
        };
        Interest::Keep
    }
}

impl HeapSize for Exchange {
    fn heap_size(&self) -> usize {
        match self {
            Self::Asking(asking) => asking.heap_size(),
            Self::Answering(answering) => answering.heap_size(),
            Self::Socket(socket) => socket.heap_size(),
            Self::Mcp(peer) => peer.heap_size(),
            Self::Other(follower) => follower.heap_size(),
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
        Kind::Response(_) | Kind::Trailers(_) | Kind::Finish(_) => false,
    }
}
