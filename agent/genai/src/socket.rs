//! The Responses and Realtime APIs over WebSocket, where each response is a call.

use std::collections::VecDeque;

use overhear_json::{Json, Tape};
use overhear_model::early::EarlyAnswer;
use overhear_model::http::{Ending, HttpEventKind, Incomplete, Interest, Part};
use overhear_model::ignored::Ignored;
use overhear_model::memory::{HeapSize, allocation};
use overhear_model::time::Time;

use crate::apis::{Api, Route, realtime, responses, transcription};
use crate::call::{self, ModelCall};
use crate::context::{Context, Origin};
use crate::prewarm;
use crate::prompt::Prompt;

const MAX_OPEN: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Responses,
    Realtime,
}

pub struct Socket {
    kind: Kind,
    /// No message has shown the kind yet, and the path is unknown.
    kind_guessed: bool,
    pub origin: Origin,
    /// Oldest first, which is the order in which each lane answers them.
    open: VecDeque<Open>,
    /// Realtime's latest `session` object, whose settings hold for every response.
    session: Vec<u8>,
    /// The items that a Realtime client has added since the last response began.
    items: Option<Box<Prompt>>,
    last_response: Option<String>,
    /// Why a request may have been missed.
    missed: Option<Incomplete>,
    /// The server's messages since a response began that overtook its request.
    early: EarlyAnswer,
    /// The client's last message was a steer, after which the server starts a response by itself.
    steered: bool,
}

/// A request that waits for its response, or a response that has not ended.
struct Open {
    /// `stream_id`, or on Realtime the `event_id` that an error would name.
    lane: Option<String>,
    /// Known once the server has begun.
    response: Option<String>,
    call: ModelCall,
    /// It takes its turn, but is a call only if it writes the cache.
    is_warm_up: bool,
}

/// Where a message comes from.
#[derive(Clone, Copy)]
enum Sender {
    Client,
    Server,
    /// It has waited for its request already, and is not held again.
    ServerAfterWait,
}

impl Kind {
    /// For a connection that was joined midway, whose path is unknown.
    fn shown_by(message: Json<'_>) -> Option<Self> {
        let family = message.word("type").split(|&byte| byte == b'.').next()?;
        match family {
            b"session" | b"conversation" | b"input_audio_buffer" | b"rate_limits" => Some(Self::Realtime),
            b"response" if message.has_any(&["event_id", "response_id"]) => Some(Self::Realtime),
            b"response" | b"codex" => Some(Self::Responses),
            _ => None,
        }
    }

    fn api(self) -> &'static Api {
        match self {
            Self::Responses => &responses::API,
            Self::Realtime => &realtime::API,
        }
    }
}

impl Socket {
    pub fn is_at(path: &str) -> bool {
        path.ends_with("/realtime") || path.ends_with("/responses")
    }

    pub fn new(mut origin: Origin, path_known: bool) -> Self {
        let kind = if origin.path.ends_with("/realtime") { Kind::Realtime } else { Kind::Responses };
        // These speak of the handshake, not of the calls that follow it.
        origin.clues = Default::default();
        Self {
            kind,
            kind_guessed: !path_known,
            origin,
            open: VecDeque::new(),
            session: Vec::new(),
            items: None,
            last_response: None,
            missed: (!path_known).then_some(Incomplete::BytesLost),
            early: EarlyAnswer::default(),
            steered: false,
        }
    }

    pub fn event(
        &mut self,
        context: &mut Context,
        tape: &mut Tape,
        kind: HttpEventKind<'_>,
        time: Time,
    ) -> Interest {
        if let Some(held_since) = self.early.since() {
            match kind {
                HttpEventKind::Message { part: Part::Response, data, .. }
                    if self.early.hold(time, data, &context.budget).is_ok() =>
                {
                    return Interest::Keep;
                }
                // This is the request that was overtaken.
                HttpEventKind::Message { part: Part::Request, data, .. } if time < held_since => {
                    let interest = self.message(context, tape, Sender::Client, data, time);
                    self.release(context, tape);
                    return interest;
                }
                _ => self.release(context, tape),
            }
        }
        match kind {
            HttpEventKind::Response(response) if response.status.is_some_and(|status| status >= 300) => {
                self.finish_all(context, Ending::ConnectionClosed, time);
                context.ignore(Ignored::WebSocketRefused, &self.origin.connection)
            }
            HttpEventKind::Message { part: Part::Request, data, .. } => {
                self.message(context, tape, Sender::Client, data, time)
            }
            HttpEventKind::Message { part: Part::Response, data, .. } => {
                self.message(context, tape, Sender::Server, data, time)
            }
            HttpEventKind::Lost { part, cause } => {
                self.lose(context, part, cause, time);
                Interest::Keep
            }
            HttpEventKind::Finish(ending) => {
                let ending = if ending == Ending::Complete { Ending::ConnectionClosed } else { ending };
                self.finish_all(context, ending, time);
                Interest::Ignore
            }
            _ => Interest::Keep,
        }
    }

    pub fn shed(&mut self) {
        if self.items.take().is_some() {
            self.missed = Some(Incomplete::MemoryLimit);
        }
        for call in self.open.iter_mut().map(|open| &mut open.call) {
            call.shed_request();
            call.lose(Incomplete::MemoryLimit);
        }
    }

    fn message(
        &mut self,
        context: &mut Context,
        tape: &mut Tape,
        sender: Sender,
        data: &[u8],
        time: Time,
    ) -> Interest {
        let parsed = tape.parse(data, context.limits.nesting);
        if self.kind_guessed {
            let Some(shown) = parsed.ok().and_then(Kind::shown_by) else {
                return context.ignore(Ignored::UnknownWebSocket, &self.origin.connection);
            };
            self.kind = shown;
            self.kind_guessed = false;
        }
        match (parsed, sender) {
            (Ok(message), Sender::Client) => self.client(context, message, time),
            (Ok(message), Sender::Server)
                if self.is_early(message) && self.early.hold(time, data, &context.budget).is_ok() => {}
            (Ok(message), Sender::Server | Sender::ServerAfterWait) => self.server(context, message, time),
            // Audio and keep-alives are no JSON, and no loss.
            (Err(_), _) if !data.starts_with(b"{") => {}
            (Err(cause), Sender::Client) => self.lose(context, Part::Request, cause, time),
            (Err(cause), _) => self.lose(context, Part::Response, cause, time),
        }
        Interest::Keep
    }

    /// Whether a response begins that nothing explains: no request, steer or loss.
    fn is_early(&self, message: Json<'_>) -> bool {
        self.kind == Kind::Responses
            && self.open.is_empty()
            && self.missed.is_none()
            && !self.steered
            && message.word("type") == b"response.created"
    }

    /// Reads the server's messages that were held.
    fn release(&mut self, context: &mut Context, tape: &mut Tape) {
        while let Some(piece) = self.early.pop(&context.budget) {
            let interest = self.message(context, tape, Sender::ServerAfterWait, &piece.bytes, piece.time);
            debug_assert_eq!(interest, Interest::Keep, "a message was held before the kind was known");
        }
    }

    fn finish_all(&mut self, context: &mut Context, ending: Ending, time: Time) {
        self.open.drain(..).for_each(|open| open.finish(context, ending, time));
    }

    fn client(&mut self, context: &mut Context, message: Json<'_>, time: Time) {
        self.steered = message.word("type").starts_with(b"response.steer");
        match (message.word("type"), self.kind) {
            (b"response.create", Kind::Responses) => {
                self.begin(context, message, message.get("stream_id"), time)
            }
            (b"response.create", Kind::Realtime) => {
                self.begin(context, message.get("response"), message.get("event_id"), time);
            }
            (b"conversation.item.create", Kind::Realtime) => {
                let mut items = self.prompt(context);
                items.saw(message);
                (realtime::API.item)(&mut items, "input", message.get("item"));
                self.items = Some(items);
            }
            _ => {}
        }
    }

    fn server(&mut self, context: &mut Context, message: Json<'_>, time: Time) {
        let kind = message.word("type");
        let realtime = self.kind == Kind::Realtime;
        let lane = message.get("stream_id").str().id();
        let response = message.get("response").get("id").or(message.get("response_id")).str().id();
        let in_lane = |open: &Open| realtime || open.lane == lane;
        let at = match kind {
            b"session.created" | b"session.updated" => {
                return self.session = message.get("session").raw().to_vec();
            }
            b"conversation.item.input_audio_transcription.completed" => {
                return self.transcribed(context, message, time);
            }
            b"response.created" => self.created(context, message, response, time),
            // A Realtime session outlives its errors, most of which are about other events.
            b"error" if realtime => {
                let event = message.get("error").get("event_id").str().id();
                let refused =
                    event.is_some() || message.get("error").word("code").ends_with(b"active_response");
                self.open.iter().position(|open| refused && open.response.is_none() && open.lane == event)
            }
            b"error" => self.open.iter().position(in_lane),
            _ if response.is_some() => match self.open.iter().position(|open| open.response == response) {
                None if responses::is_last(kind) => Some(self.orphan(context, message, time)),
                known => known,
            },
            _ if realtime || kind.starts_with(b"response.steer") => None,
            _ => self.open.iter().position(|open| open.response.is_some() && in_lane(open)),
        };
        let Some(at) = at else { return };
        if let Some(open) = self.open.get_mut(at) {
            open.call.document("", message, time);
        }
        if (kind == b"error" || responses::is_last(kind))
            && let Some(open) = self.open.remove(at)
        {
            open.finish(context, Ending::Complete, time);
        }
    }

    /// Another model transcribes what a Realtime user says, and is billed apart. Its start is not on the wire.
    fn transcribed(&mut self, context: &mut Context, event: Json<'_>, time: Time) {
        let origin = self.origin.next(time);
        let mut prompt = call::prompt(context, &origin, &Route::certain());
        let mut tape = Tape::default();
        let session = tape.parse(&self.session, context.limits.nesting).unwrap_or_default();
        prompt.model(session.at("audio.input.transcription").or(session.get("input_audio_transcription")));
        let mut call =
            ModelCall::new(context, &origin, (&transcription::API, &Route::certain()), prompt, false, time);
        call.document("", event, time);
        // Every view of the connection sees the same event.
        let id = event.get("event_id").str();
        if id.is_empty() || context.later.counted.insert(context.digest.bytes(event.raw())) {
            call.finish(context, Ending::Complete, time);
        }
    }

    /// Finds the request that a new response answers. The server also starts responses by itself:
    /// when a Realtime user stops speaking, and after a steer.
    fn created(
        &mut self,
        context: &mut Context,
        event: Json<'_>,
        id: Option<String>,
        time: Time,
    ) -> Option<usize> {
        let lane = event.get("stream_id").str().id();
        let realtime = self.kind == Kind::Realtime;
        self.end_previous_in_lane(context, &lane, time);
        let waits = |open: &Open| open.response.is_none() && (realtime || open.lane == lane);
        if !self.open.iter().any(waits) {
            self.begin_unasked(context, event, time);
        }
        let at = self.open.iter().position(waits)?;
        self.last_response.clone_from(&id);
        self.open.get_mut(at)?.response = id.or(Some(String::new()));
        Some(at)
    }

    /// Makes a call for the end of a response whose beginning was missed, so that its usage counts.
    fn orphan(&mut self, context: &mut Context, event: Json<'_>, time: Time) -> usize {
        self.end_previous_in_lane(context, &event.get("stream_id").str().id(), time);
        self.missed.get_or_insert(Incomplete::BytesLost);
        self.begin_unasked(context, event, time);
        self.open.len() - 1
    }

    /// A lane answers one request at a time, so the end of its last one was in a gap.
    fn end_previous_in_lane(&mut self, context: &mut Context, lane: &Option<String>, time: Time) {
        let at = self.open.iter().position(|open| open.lane == *lane && open.response.is_some());
        if let Some(open) = at.filter(|_| self.kind == Kind::Responses).and_then(|at| self.open.remove(at)) {
            open.finish(context, Ending::Unknown(Incomplete::BytesLost), time);
        }
    }

    /// A response of the Responses API repeats its request's settings.
    fn begin_unasked(&mut self, context: &mut Context, event: Json<'_>, time: Time) {
        let settings = if self.kind == Kind::Responses { event.get("response") } else { Json::default() };
        self.begin(context, settings, event.get("stream_id"), time);
    }

    fn begin(&mut self, context: &mut Context, request: Json<'_>, lane: Json<'_>, time: Time) {
        if self.open.len() >= MAX_OPEN
            && let Some(oldest) = self.open.pop_front()
        {
            oldest.finish(context, Ending::Unknown(Incomplete::MemoryLimit), time);
        }
        let api = self.kind.api();
        let mut prompt = self.prompt(context);
        if self.kind == Kind::Realtime {
            let mut tape = Tape::default();
            realtime::session(
                &mut prompt,
                tape.parse(&self.session, context.limits.nesting).unwrap_or_default(),
                request,
            );
            prompt.clues.previous_response =
                self.last_response.clone().filter(|_| request.word("conversation") != b"none");
        }
        api.read(&mut prompt, request);
        prompt.inference.parameters.stream = Some(true);
        // A request that was itself read is whole, whatever went missing before it.
        let missed = self.missed.take().filter(|_| request.word("type") != b"response.create");
        let is_warm_up = prewarm::is_free_unless_cached(&prompt, request);
        let origin = self.origin.next(time);
        let mut call =
            ModelCall::new(context, &origin, (api, &Route::certain()), *prompt, missed.is_none(), time);
        missed.inspect(|&cause| call.mark(cause));
        if !is_warm_up {
            call.announce(context);
        }
        self.open.push_back(Open { lane: lane.str().id(), response: None, call, is_warm_up });
    }

    fn prompt(&mut self, context: &Context) -> Box<Prompt> {
        self.items.take().unwrap_or_else(|| Box::new(call::prompt(context, &self.origin, &Route::certain())))
    }

    fn lose(&mut self, context: &mut Context, part: Part, cause: Incomplete, time: Time) {
        if part == Part::Request {
            self.missed = Some(cause);
            return;
        }
        // A request whose response may have begun in the gap must not get the next one's.
        for mut open in std::mem::take(&mut self.open) {
            open.call.lose(cause);
            if open.response.is_some() {
                self.open.push_back(open);
            } else {
                open.finish(context, Ending::Unknown(cause), time);
                self.missed = Some(cause);
            }
        }
    }
}

impl HeapSize for Socket {
    /// Without `early`, which has a charge of its own.
    fn heap_size(&self) -> usize {
        let calls: usize = self.open.iter().map(|open| size_of::<Open>() + open.call.heap_size()).sum();
        self.origin.heap_size() + allocation(self.session.capacity()) + self.items.heap_size() + calls
    }
}

impl Open {
    fn finish(self, context: &mut Context, ending: Ending, time: Time) {
        if self.is_warm_up {
            prewarm::finish(self.call, context, ending, time);
        } else {
            self.call.finish(context, ending, time);
        }
    }
}
