//! The sessions of Anthropic's hosted agents. A message begins a turn, and the session's stream shows the rest.
//!
//! Only clients are followed. A turn has usage only if a stream has shown it from its start to its end.

use foldhash::HashMap;
use overhear_json::{Json, Tape};
use overhear_model::hash::Hash;
use overhear_model::heap_size;
use overhear_model::http::{Ending, HttpEventKind as Kind, Incomplete, Interest, Part, Request, Side};
use overhear_model::ignored::Ignored;
use overhear_model::time::Time;

use crate::answering::{Answering, Encoding, Expected};
use crate::apis::{Route, agent_sessions, ends_in, id_after};
use crate::call::ModelCall;
use crate::context::{Context, Origin};
use crate::documents::{Documents, Found};
use crate::exchange::Follower;

const MAX_SESSIONS: usize = 4096;

/// The model of each session's agent, which only the session's own object names.
#[derive(Default)]
pub struct Sessions(HashMap<Hash, String>);

/// An exchange that is answered with a session, or with its events.
struct Listener {
    origin: Origin,
    documents: Documents,
    /// `None` unless it is the stream of that session's events.
    session: Option<Hash>,
    /// The request makes a session with its first message.
    begins_turn: bool,
}

/// The exchange that sent a message, until its status shows whether a turn has begun.
struct Sender {
    origin: Origin,
    session: Hash,
    /// The turn, once it has been refused.
    refused: Option<Answering>,
    /// The message begins no turn here: one is under way, or the observed end is the server.
    is_queued: bool,
}

heap_size! {
    Listener { origin, documents }
    Sender { origin, refused }
}

pub fn open(
    context: &Context,
    request: &Request<'_>,
    path: &str,
    origin: impl Fn() -> Origin,
) -> Option<Box<dyn Follower>> {
    let session = match request.method.filter(|_| request.side == Side::Client)? {
        "POST" if path.ends_with("/v1/sessions") => None,
        "GET" if ends_in(path, "v1/sessions/*") => None,
        "GET" if ends_in(path, "v1/sessions/*/events/stream") => Some(key(context, path)),
        _ => return None,
    };
    request.headers.get("anthropic-version")?;
    Some(Box::new(Listener {
        origin: origin(),
        documents: Documents::new(&context.limits),
        session,
        begins_turn: false,
    }))
}

/// The turn waits at once, since the stream may show its start before this exchange is answered.
pub fn begin(context: &mut Context, call: Box<ModelCall>, origin: Origin) -> Box<dyn Follower> {
    let session = key(context, &origin.path);
    let is_running = context.later.waiting.get(&session).is_some_and(|turn| turn.is_followed);
    let is_queued = is_running || origin.side == Side::Server;
    if !is_queued {
        wait(context, session, call, origin.start);
    }
    Box::new(Sender { origin, session, refused: None, is_queued })
}

impl Follower for Sender {
    fn event(&mut self, context: &mut Context, tape: &mut Tape, kind: Kind<'_>, time: Time) -> Interest {
        if let Kind::Response(response) = kind {
            let is_refused = !self.is_queued && response.status.is_some_and(|status| status >= 300);
            let expected = Expected { encoding: Encoding::Json, is_certain: true, is_warm_up: false };
            let call = is_refused.then(|| context.later.take(self.session)).flatten();
            self.refused = call.map(|call| Answering::new(context, call, expected, self.origin.clone()));
        }
        let Some(answering) = &mut self.refused else {
            let is_over = matches!(kind, Kind::Response(_) | Kind::Finish(_));
            return if is_over { Interest::Ignore } else { Interest::Keep };
        };
        let Some(ending) = answering.event(context, tape, kind, time) else { return Interest::Keep };
        self.refused.take().into_iter().for_each(|answering| answering.finish(context, ending, time));
        Interest::Ignore
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl Follower for Listener {
    fn event(&mut self, context: &mut Context, tape: &mut Tape, kind: Kind<'_>, time: Time) -> Interest {
        let Self { origin, documents, session, begins_turn } = self;
        if let Kind::Body { part: Part::Request, bytes } = kind {
            *begins_turn |= memchr::memmem::find(bytes, b"\"user.message\"").is_some();
        }
        documents.read(tape, kind, |found| match (found, *session) {
            (Found::Document(_, object), None) => described(context, origin, object, *begins_turn, time),
            (Found::Document(_, event), Some(session)) => happened(context, origin, session, event, time),
            (Found::Lost(cause), Some(session)) => miss(context, session, Some(cause), time),
            _ => {}
        });
        let Kind::Finish(_) = kind else { return Interest::Keep };
        session.inspect(|&session| miss(context, session, None, time));
        context.ignore(Ignored::UnknownPath, &origin.connection)
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

fn described(context: &mut Context, origin: &Origin, session: Json<'_>, begins_turn: bool, time: Time) {
    let Some(model) = session.at("agent.model.id").str().name() else { return };
    let key = context.digest.bytes(session.word("id"));
    let models = &mut context.later.sessions.0;
    if models.len() == MAX_SESSIONS {
        models.clear();
    }
    models.insert(key, model);
    if begins_turn || origin.path.ends_with("/sessions") && session.word("status") == b"running" {
        begin_unasked(context, origin, key, time);
    }
}

fn happened(context: &mut Context, origin: &Origin, session: Hash, event: Json<'_>, time: Time) {
    let kind = event.word("type");
    let is_work = matches!(kind, b"session.status_running" | b"span.model_request_end");
    let is_waiting = context.later.waiting.contains_key(&session);
    // Several streams may show one session.
    let id = event.has("id").then(|| context.digest.join(session, context.digest.bytes(event.word("id"))));
    if !is_work && !is_waiting || id.is_some_and(|id| !context.later.counted.insert(id)) {
        return;
    }
    if !is_waiting {
        begin_unasked(context, origin, session, time);
    }
    super::update(context, session, time, |turn| {
        turn.is_followed |= kind == b"session.status_running" && !turn.call.reply.gap;
        if is_work && !turn.is_followed {
            turn.call.reply.lose();
        }
        // Until the turn has shown any work, events are those of an earlier one.
        if turn.is_followed || turn.call.reply.gap {
            turn.call.document("", event, time);
        }
    });
    if context.later.waiting.get(&session).is_some_and(|turn| turn.call.reply.is_concluded())
        && let Some(call) = context.later.take(session)
    {
        call.finish(context, Ending::Complete, time);
    }
}

/// Notes that events of the turn under way may go unseen.
fn miss(context: &mut Context, session: Hash, cause: Option<Incomplete>, time: Time) {
    super::update(context, session, time, |turn| {
        if std::mem::take(&mut turn.is_followed) {
            turn.call.reply.lose();
        }
        cause.inspect(|&cause| turn.call.lose(cause));
    });
}

fn begin_unasked(context: &mut Context, origin: &Origin, session: Hash, time: Time) {
    let origin = Origin { start: time, ..origin.clone() };
    let call = super::unasked(context, &origin, &agent_sessions::API, &Route::certain(), time);
    wait(context, session, Box::new(call), time);
}

fn wait(context: &mut Context, session: Hash, mut call: Box<ModelCall>, time: Time) {
    call.announce(context);
    call.reply.model = context.later.sessions.0.get(&session).cloned();
    super::wait(context, session, call, time);
}

fn key(context: &Context, path: &str) -> Hash {
    context.digest.bytes(id_after(path, "sessions").unwrap_or_default().as_bytes())
}
