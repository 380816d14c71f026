//! A request whose body is arriving, until that shows what it is.

use overhear_json::{Json, JsonReader, Piece, Tape};
use overhear_model::heap_size;
use overhear_model::http::{ExchangeId, HttpEventKind as Kind, Incomplete, Part};
use overhear_model::ignored::Ignored;
use overhear_model::memory::HeapSize;
use overhear_model::time::Time;

use crate::answering::{Encoding, Expected};
use crate::apis::{self, Api, Route};
use crate::call::{self, ModelCall};
use crate::context::{Context, Origin};
use crate::form::Form;
use crate::grpc::Method;
use crate::later::{self, Job};
use crate::mcp::{self, Peer};
use crate::prewarm;
use crate::prompt::Prompt;
use crate::unread::{self, Asked};

pub struct Asking {
    id: ExchangeId,
    pub origin: Origin,
    /// `None` where the path names no model API, which leaves MCP and the catch-all.
    model: Option<ModelRequest>,
    body: Body,
}

pub enum Body {
    Json(JsonReader),
    Form(Box<Form>),
    Grpc(&'static Method),
}

/// What a request has turned out to be.
pub enum Outcome {
    Call(Box<ModelCall>, Expected),
    /// A call that may go on after its exchange has ended. It has not been announced.
    Job(Box<ModelCall>, &'static Job),
    Mcp(Box<Peer>),
    /// No known call, for this reason. It may have been billed all the same.
    Unknown(Asked, Ignored),
    Ignored(Ignored),
}

/// A request whose path allows it to be a model call.
struct ModelRequest {
    route: Route,
    /// `None` where only the body can tell.
    api: Option<&'static Api>,
    prompt: Prompt,
    encoding: Encoding,
}

/// How much of a request's body was read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Whole,
    Partial,
}

heap_size! {
    Asking { origin, model, body }
    ModelRequest { prompt }
}

impl HeapSize for Body {
    fn heap_size(&self) -> usize {
        match self {
            Self::Json(reader) => reader.heap_size(),
            Self::Form(form) => form.heap_size(),
            Self::Grpc(_) => 0,
        }
    }
}

impl Asking {
    pub fn new(
        context: &Context,
        id: ExchangeId,
        origin: Origin,
        routed: Option<(Option<&'static Api>, Route)>,
        body: Body,
    ) -> Self {
        let encoding = if let Body::Grpc(method) = body { Encoding::Grpc(method) } else { Encoding::Json };
        let model = routed.map(|(api, route)| {
            let mut prompt = call::prompt(context, &origin, &route);
            prompt.inference.agent_id.clone_from(&route.agent);
            prompt.inference.conversation_id.clone_from(&route.conversation);
            if let Some(api) = api {
                prompt.trust_ids = api.trust_ids;
            }
            ModelRequest { route, api, prompt, encoding }
        });
        Self { id, origin, model, body }
    }

    /// Gives the outcome once the request is over, or has shown enough.
    pub fn event(
        &mut self,
        context: &mut Context,
        tape: &mut Tape,
        kind: Kind<'_>,
        time: Time,
    ) -> Option<Outcome> {
        let cause = match (kind, &mut self.body) {
            (Kind::Request(_), _) => return None,
            (Kind::Body { part: Part::Request, bytes }, Body::Form(form)) => {
                form.feed(bytes);
                return None;
            }
            (Kind::Body { part: Part::Request, bytes }, _) => return self.feed(context, bytes, time),
            (Kind::Message { part: Part::Request, data, .. }, Body::Grpc(method)) => {
                match (method.request)(data) {
                    Ok(json) => return Some(self.converted(context, tape, &json, Extent::Whole, time)),
                    Err(cause) => Some(cause),
                }
            }
            (Kind::Message { part: Part::Request, .. }, _) => {
                return Some(Outcome::Ignored(Ignored::UnknownRequest));
            }
            (Kind::Lost { part: Part::Request, cause }, _) => Some(cause),
            (Kind::End(Part::Request), Body::Form(form)) => {
                let json = form.to_json();
                return Some(self.converted(context, tape, &json, Extent::Whole, time));
            }
            (Kind::End(Part::Request), Body::Json(reader)) if !reader.is_idle() => {
                Some(Incomplete::Malformed)
            }
            // The body held no JSON object, so only the path can make it a call.
            (Kind::End(Part::Request), _) => match &self.model {
                Some(model) if model.route.certain => None,
                Some(_) => return Some(Outcome::Unknown(Asked::default(), Ignored::UnknownRequest)),
                None => return Some(Outcome::Unknown(Asked::default(), Ignored::UnknownPath)),
            },
            // The server answered, or one side gave up, before the request was over.
            _ => None,
        };
        Some(self.abandon(context, tape, cause, time))
    }

    /// Goes on with what was seen of a request that will never be whole.
    pub fn abandon(
        &mut self,
        context: &mut Context,
        tape: &mut Tape,
        cause: Option<Incomplete>,
        time: Time,
    ) -> Outcome {
        let mut outcome = match &mut self.body {
            Body::Json(reader) => {
                let request = reader.salvage();
                match self.model.take() {
                    None if request.word("method") == b"tools/call" => {
                        Outcome::Ignored(Ignored::McpRequestCut)
                    }
                    None if cause == Some(Incomplete::BytesLost) => {
                        unknown(&self.origin, request, Ignored::BytesLost)
                    }
                    None => unknown(&self.origin, request, Ignored::UnknownPath),
                    Some(model) if cause == Some(Incomplete::Malformed) && !model.route.certain => {
                        unknown(&self.origin, request, Ignored::UnknownRequest)
                    }
                    Some(model) => model.conclude(context, &self.origin, request, Extent::Partial, time),
                }
            }
            Body::Form(form) => {
                let json = form.to_json();
                self.converted(context, tape, &json, Extent::Partial, time)
            }
            Body::Grpc(_) => self.converted(context, tape, b"{}", Extent::Partial, time),
        };
        if let (Outcome::Call(call, _) | Outcome::Job(call, _), Some(cause)) = (&mut outcome, cause) {
            call.mark(cause);
        }
        outcome
    }

    fn feed(&mut self, context: &mut Context, bytes: &[u8], time: Time) -> Option<Outcome> {
        let Self { id, origin, model, body: Body::Json(reader) } = self else { return None };
        let mut outcome = None;
        let read = reader.feed(bytes, &mut |piece| match piece {
            _ if outcome.is_some() => {}
            Piece::Item(list, item) => {
                if let Some(ModelRequest { api: Some(api), prompt, .. }) = model {
                    prompt.saw(item);
                    (api.item)(prompt, list, item);
                }
            }
            Piece::Document(request) if request.has("jsonrpc") => {
                let peer = Peer::post(context, *id, origin, request, time);
                outcome = Some(peer.map_or_else(Outcome::Ignored, |peer| Outcome::Mcp(Box::new(peer))));
            }
            Piece::Document(request) => {
                outcome = Some(match model.take() {
                    Some(model) => model.conclude(context, origin, request, Extent::Whole, time),
                    None => unknown(origin, request, Ignored::UnknownPath),
                });
            }
        });
        match (outcome, read) {
            (Some(outcome), _) => Some(outcome),
            (None, Err(cause)) => Some(self.abandon(context, &mut Tape::default(), Some(cause), time)),
            (None, Ok(())) if model.is_some() || mcp::may_start(reader) => None,
            (None, Ok(())) if unread::depends_on_body(context, origin) => None,
            (None, Ok(())) => Some(unknown(origin, reader.salvage(), Ignored::UnknownPath)),
        }
    }

    /// Reads a form or a gRPC message, which has been written as JSON.
    fn converted(
        &mut self,
        context: &mut Context,
        tape: &mut Tape,
        json: &[u8],
        extent: Extent,
        time: Time,
    ) -> Outcome {
        let Some(model) = self.model.take() else { return Outcome::Ignored(Ignored::UnknownRequest) };
        match tape.parse(json, context.limits.nesting) {
            Ok(request) => model.conclude(context, &self.origin, request, extent, time),
            Err(_) => model.conclude(context, &self.origin, Json::default(), Extent::Partial, time),
        }
    }
}

impl ModelRequest {
    /// Makes a call of the request, unless its shape says that it is none.
    fn conclude(
        self,
        context: &mut Context,
        origin: &Origin,
        request: Json<'_>,
        extent: Extent,
        time: Time,
    ) -> Outcome {
        let Self { mut route, api, mut prompt, mut encoding } = self;
        let fitting = match api {
            Some(api) if route.certain || (api.fits)(request) => Some(api),
            Some(_) => apis::sharing_path(&origin.path, request),
            None => apis::asked_by(request),
        };
        let api = match (fitting, extent) {
            (Some(api), _) => api,
            // The response may still tell.
            (None, Extent::Partial) => api.unwrap_or(apis::DEFAULT),
            (None, Extent::Whole) => return unknown(origin, request, Ignored::UnknownRequest),
        };
        if api.may_answer_raw && fitting.is_some() {
            // No answer could disprove it.
            route.certain = true;
            encoding = Encoding::Raw;
        }
        api.read(&mut prompt, request);
        let is_warm_up = prewarm::is_free_unless_cached(&prompt, request);
        let mut call =
            Box::new(ModelCall::new(context, origin, (api, &route), prompt, extent == Extent::Whole, time));
        (api.ordered)(&mut call.reply.meter, request);
        if fitting.is_some() && !is_warm_up {
            if let Some(job) = later::job(api, request) {
                return Outcome::Job(call, job);
            }
            call.announce(context);
        }
        Outcome::Call(call, Expected { encoding, is_certain: route.certain, is_warm_up })
    }
}

fn unknown(origin: &Origin, request: Json<'_>, reason: Ignored) -> Outcome {
    if unread::is_judged(origin) {
        Outcome::Unknown(Asked::by(request), reason)
    } else {
        Outcome::Ignored(reason)
    }
}
