//! Follows one exchange: decides what it is, and hands its JSON to the reader for that.

use overhear_model::http::{
    Ending, ExchangeId, HttpEvent, HttpEventKind as Kind, Incomplete, Interest, Part, Protocol, Request,
};
use overhear_model::time::Time;

use crate::apis::{self, Api, Route, vectors};
use crate::call::{self, ModelCall};
use crate::context::{Context, Origin};
use crate::fault::Fault;
use crate::json::{Json, Piece, Reader, Tape};
use crate::mcp::{self, Peer};
use crate::prompt::Prompt;
use crate::socket::Socket;

const MAX_PATH: usize = 4096;

pub enum Exchange {
    /// The request's body is arriving.
    Asking(Box<Asking>),
    Answering(Box<Answering>),
    Socket(Box<Socket>),
    Mcp(Box<Peer>),
    Over,
}

pub struct Asking {
    id: ExchangeId,
    origin: Origin,
    /// `None` where the path names no model API, which leaves MCP.
    route: Option<Route>,
    /// `None` until the body has shown it, where the path doesn't.
    api: Option<&'static Api>,
    reader: Reader,
    prompt: Option<Prompt>,
}

pub struct Answering {
    call: ModelCall,
    /// For a body that is no stream of messages. `None` once it can't be followed.
    reader: Option<Reader>,
}

impl Exchange {
    /// `None` if the request's head shows that it is no call.
    pub fn open(context: &Context, id: ExchangeId, request: &Request<'_>, time: Time) -> Option<Self> {
        let header = |name| request.headers.get(name).unwrap_or_default().to_ascii_lowercase();
        let path = request.path.unwrap_or_default().trim_end_matches('/');
        if path.len() > MAX_PATH {
            return None;
        }
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned();
        let is_socket = header("upgrade") == "websocket";
        let is_mcp = request.protocol == Protocol::Stdio
            || is_socket && header("sec-websocket-protocol") == "mcp"
            || request.method == Some("GET") && !is_socket && header("accept").contains("text/event-stream");
        if is_mcp {
            let origin = context.origin(request, path, time);
            return Some(Self::Mcp(Box::new(Peer::new(
                id,
                origin,
                request.protocol != Protocol::Stdio && !is_socket,
            ))));
        }
        if is_socket {
            let socket = Socket::new(context.origin(request, path, time), request.path.is_some())?;
            return Some(Self::Socket(Box::new(socket)));
        }
        if request.method.is_some_and(|method| method != "POST")
            || !matches!(&*header("mcp-method"), "" | "tools/call")
        {
            return None;
        }
        let (api, route) = match request.path {
            Some(_) => apis::route(&path).map_or((None, None), |(api, route)| (api, Some(route))),
            None => (None, Some(Route::default())),
        };
        let content_type = header("content-type");
        if route.is_none() && !content_type.is_empty() && !content_type.contains("json") {
            return None;
        }
        let origin = context.origin(request, path, time);
        let reader =
            Reader::new(api.map_or(&[], |api| api.lists), context.limits.message, context.limits.nesting);
        let mut prompt = route.as_ref().map(|route| call::prompt(context, &origin, route));
        if let (Some(prompt), Some(api)) = (&mut prompt, api) {
            prompt.trust_ids = api.trust_ids;
        }
        Some(Self::Asking(Box::new(Asking { id, origin, route, api, reader, prompt })))
    }

    pub fn event(&mut self, context: &mut Context, tape: &mut Tape, event: HttpEvent<'_>) -> Interest {
        let HttpEvent { kind, time, .. } = event;
        if let Self::Asking(asking) = self {
            let (next, passed_on) = match kind {
                Kind::Request(_) => return Interest::Keep,
                Kind::Body { part: Part::Request, bytes } => match asking.feed(context, bytes, time) {
                    Ok(None) => return Interest::Keep,
                    Ok(next) => (next, false),
                    Err(Stop::NoCall) => (None, false),
                    Err(Stop::Unreadable(cause)) => (asking.abandon(context, Some(cause), time), false),
                },
                Kind::Message { part: Part::Request, .. } => (None, false),
                Kind::Lost { part: Part::Request, cause } => {
                    (asking.abandon(context, Some(cause), time), false)
                }
                Kind::End(Part::Request) if asking.reader.is_idle() => {
                    let certain = asking.route.as_ref().is_some_and(|route| route.certain);
                    (certain.then(|| asking.abandon(context, None, time)).flatten(), false)
                }
                Kind::End(Part::Request) => {
                    (asking.abandon(context, Some(Incomplete::Malformed), time), false)
                }
                // The server answered, or one side gave up, before the request was over.
                _ => (asking.abandon(context, None, time), true),
            };
            let Some(next) = next else { return Interest::Ignore };
            *self = next;
            if !passed_on {
                return Interest::Keep;
            }
        }
        match self {
            Self::Asking(_) | Self::Over => Interest::Ignore,
            Self::Socket(socket) => socket.event(context, tape, kind, time),
            Self::Mcp(peer) => peer.event(context, tape, kind, time),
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
        }
    }

    /// Gives up buffers, at the cost of a mark on the call.
    pub fn shed(&mut self, context: &mut Context, time: Time) -> Interest {
        match self {
            Self::Asking(asking) => {
                let Some(next) = asking.abandon(context, Some(Incomplete::MemoryLimit), time) else {
                    return Interest::Ignore;
                };
                *self = next;
                if let Self::Answering(answering) = self {
                    answering.call.shed_request();
                }
            }
            Self::Answering(answering) => {
                if answering.call.reply.size() + answering.buffered() > answering.call.size() / 2 {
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

    pub fn size(&self) -> usize {
        match self {
            Self::Asking(asking) => {
                let prompt = asking.prompt.as_ref().map_or(0, Prompt::size);
                size_of::<Asking>() + asking.origin.path.len() + asking.reader.size() + prompt
            }
            Self::Answering(answering) => {
                size_of::<Answering>() + answering.call.size() + answering.buffered()
            }
            Self::Socket(socket) => socket.size(),
            Self::Mcp(peer) => peer.size(),
            Self::Over => 0,
        }
    }
}

enum Stop {
    NoCall,
    Unreadable(Incomplete),
}

impl Asking {
    /// Gives what follows, once the request is whole.
    fn feed(&mut self, context: &mut Context, bytes: &[u8], time: Time) -> Result<Option<Exchange>, Stop> {
        let Self { id, origin, route, api, reader, prompt } = self;
        let mut outcome = None;
        let read = reader.feed(bytes, &mut |piece| match (piece, *api, &mut *prompt) {
            _ if outcome.is_some() => {}
            (Piece::Item(list, item), Some(api), Some(prompt)) => {
                prompt.saw(item);
                (api.item)(prompt, list, item);
            }
            (Piece::Item(..), ..) => {}
            (Piece::Document(request), ..) if request.has("jsonrpc") => {
                let peer = Peer::post(context, *id, origin, request, time);
                outcome = Some(peer.map(|peer| Exchange::Mcp(Box::new(peer))));
            }
            (Piece::Document(request), ..) => {
                let target = route.as_ref().zip(prompt.take());
                outcome = Some(target.and_then(|(route, prompt)| {
                    conclude(context, origin, (*api, route), prompt, request, true, time)
                }));
            }
        });
        match (outcome, read) {
            (Some(next), _) => next.map(Some).ok_or(Stop::NoCall),
            (None, Err(cause)) => Err(Stop::Unreadable(cause)),
            (None, Ok(())) if route.is_none() && !mcp::may_start(reader) => Err(Stop::NoCall),
            (None, Ok(())) => Ok(None),
        }
    }

    /// Goes on with what was seen of a request that will never be whole.
    fn abandon(&mut self, context: &mut Context, cause: Option<Incomplete>, time: Time) -> Option<Exchange> {
        let request = self.reader.salvage();
        let Some((route, prompt)) = self.route.as_ref().zip(self.prompt.take()) else {
            context.health.messages_skipped.add(u64::from(request.word("method") == b"tools/call"));
            return None;
        };
        if cause == Some(Incomplete::Malformed) && !route.certain {
            return None;
        }
        let mut next = conclude(context, &self.origin, (self.api, route), prompt, request, false, time)?;
        if let (Exchange::Answering(answering), Some(cause)) = (&mut next, cause) {
            answering.call.mark(cause);
        }
        Some(next)
    }
}

/// Makes a call of a request, unless its shape says that it is none.
fn conclude(
    context: &mut Context,
    origin: &Origin,
    (api, route): (Option<&'static Api>, &Route),
    mut prompt: Prompt,
    request: Json<'_>,
    whole: bool,
    time: Time,
) -> Option<Exchange> {
    let fitting = match api {
        Some(api) => (route.certain || (api.fits)(request)).then_some(api),
        None => apis::asked_by(request),
    };
    // Of a request that was seen in part, the response may still tell.
    let api = fitting.or(api.or(Some(apis::DEFAULT)).filter(|_| !whole))?;
    api.read(&mut prompt, request);
    if prompt.prewarm {
        return None;
    }
    let mut call = ModelCall::new(context, origin, (api, route), prompt, whole, time);
    if fitting.is_some() {
        call.announce(context);
    }
    let reader = Some(Reader::new(vectors::LISTS, context.limits.message, context.limits.nesting));
    Some(Exchange::Answering(Box::new(Answering { call, reader })))
}

impl Answering {
    fn event(&mut self, context: &Context, tape: &mut Tape, kind: Kind<'_>, time: Time) {
        let call = &mut self.call;
        match kind {
            Kind::Response(response) => call.response(response, time),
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

    fn buffered(&self) -> usize {
        self.reader.as_ref().map_or(0, Reader::size)
    }
}
