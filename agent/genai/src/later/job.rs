//! Calls that a client polls for by their id: background responses and interactions, and the runs of Assistants.
//!
//! The call waits from the moment that its id is known. So whichever exchange first shows its end finishes it,
//! also while the stream that began it is still open.

use overhear_json::{Json, Tape};
use overhear_model::hash::Hash;
use overhear_model::heap_size;
use overhear_model::http::{Ending, HttpEventKind as Kind, Interest, Request, Side};
use overhear_model::ignored::Ignored;
use overhear_model::memory::HeapSize;
use overhear_model::time::Time;

use crate::apis::{Api, Route, agent_sessions, assistants, ends_in, interactions, responses};
use crate::call::ModelCall;
use crate::context::{Context, Origin};
use crate::documents::{Documents, Found};
use crate::exchange::Follower;

pub enum Job {
    Polled(Polled),
    /// A turn of a hosted agent, which its session's stream shows.
    Turn,
}

pub struct Polled {
    api: &'static Api,
    /// The paths that are answered with its state: for a GET, and for a POST.
    get: &'static str,
    post: &'static [&'static str],
    /// The object with its id and status, if a response or event has that.
    state: fn(Json<'_>) -> Option<Json<'_>>,
    /// The statuses with which it has not ended.
    pending: &'static [&'static str],
    /// Whether a request, or the state, is of a call that does not end with its own exchange.
    is_background: fn(Json<'_>) -> bool,
}

static POLLED: [Job; 3] = [
    Job::Polled(Polled {
        api: &responses::API,
        get: "responses/*",
        post: &["responses/*/cancel"],
        state: |document| Some(document.get("response").or(document)).filter(|state| state.has("status")),
        pending: &["queued", "in_progress"],
        is_background: |object| object.get("background").is_true(),
    }),
    Job::Polled(Polled {
        api: &interactions::API,
        get: "interactions/*",
        post: &["interactions/*/cancel"],
        // An update of the status alone has no `id`, and is followed by the event with the usage.
        state: |document| Some(document.get("interaction").or(document)).filter(|state| state.has("status")),
        pending: &["queued", "in_progress"],
        is_background: |object| object.get("background").is_true() || object.has("agent"),
    }),
    Job::Polled(Polled {
        api: &assistants::API,
        get: "threads/*/runs/*",
        post: &["threads/*/runs/*/submit_tool_outputs", "threads/*/runs/*/cancel"],
        state: |document| (document.word("object") == b"thread.run").then_some(document),
        pending: &assistants::PENDING,
        is_background: |_| true,
    }),
];

/// An exchange that begins a call, or asks how it stands.
struct Watcher {
    job: &'static Polled,
    origin: Origin,
    documents: Documents,
    role: Role,
}

enum Role {
    /// The call's id is not known yet. If it never is, the call ends with this exchange.
    Beginning(Box<ModelCall>),
    /// The call waits under this key, and gets the rest of this stream.
    Streaming(Hash),
    Polling,
    /// Nothing more is wanted of the exchange.
    Done,
}

/// Says how a call's end will be seen, unless its own response shows it.
pub fn job(api: &'static Api, request: Json<'_>) -> Option<&'static Job> {
    if std::ptr::eq(api, &agent_sessions::API) {
        return Some(&Job::Turn);
    }
    let is_for = |polled: &Polled| std::ptr::eq(polled.api, api) && (polled.is_background)(request);
    POLLED.iter().find(|job| matches!(job, Job::Polled(polled) if is_for(polled)))
}

pub fn begin(
    context: &mut Context,
    mut call: Box<ModelCall>,
    job: &'static Polled,
    origin: Origin,
) -> Box<dyn Follower> {
    call.announce(context);
    Box::new(Watcher { job, origin, documents: Documents::new(&context.limits), role: Role::Beginning(call) })
}

pub fn open(
    context: &Context,
    request: &Request<'_>,
    path: &str,
    origin: impl Fn() -> Origin,
) -> Option<Box<dyn Follower>> {
    // A server's answers matter only for the calls that it was seen to take.
    if request.side == Side::Server && context.later.waiting.is_empty() {
        return None;
    }
    let job = POLLED.iter().find_map(|job| {
        let Job::Polled(polled) = job else { return None };
        let is_asked = match request.method? {
            "GET" => ends_in(path, polled.get),
            "POST" => polled.post.iter().any(|ending| ends_in(path, ending)),
            _ => false,
        };
        is_asked.then_some(polled)
    })?;
    Some(Box::new(Watcher {
        job,
        origin: origin(),
        documents: Documents::new(&context.limits),
        role: Role::Polling,
    }))
}

impl Follower for Watcher {
    fn event(&mut self, context: &mut Context, tape: &mut Tape, kind: Kind<'_>, time: Time) -> Interest {
        let Self { job, origin, documents, role } = self;
        match (kind, &mut *role) {
            (Kind::Response(response), Role::Beginning(call)) => call.response(context, response, time),
            (Kind::Response(response), Role::Polling)
                if response.status.is_some_and(|status| status >= 300) =>
            {
                *role = Role::Done;
            }
            _ => documents.read(tape, kind, |found| {
                let is_body = matches!(kind, Kind::Body { .. });
                role.take(context, job, origin, found, is_body, time);
            }),
        }
        let ending = match (kind, &*role) {
            (Kind::Finish(ending), _) => ending,
            (_, Role::Beginning(call)) if call.is_disproved() => Ending::Complete,
            (_, Role::Done) => return Interest::Ignore,
            _ => return Interest::Keep,
        };
        if let Role::Beginning(call) = std::mem::replace(role, Role::Done) {
            finish(context, *call, ending, time);
        }
        Interest::Ignore
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl Role {
    fn take(
        &mut self,
        context: &mut Context,
        job: &Polled,
        origin: &Origin,
        found: Found<'_>,
        is_body: bool,
        time: Time,
    ) {
        let Found::Document(name, document) = found else { return self.pass(context, found, is_body, time) };
        let Some(state) = (job.state)(document).filter(|state| !state.word("id").is_empty()) else {
            return self.pass(context, found, is_body, time);
        };
        let key = key(context, origin, state.word("id"));
        let is_pending = job.pending.iter().any(|status| status.as_bytes() == state.word("status"));
        match (std::mem::replace(self, Self::Done), is_pending) {
            (Self::Beginning(mut call), true) => {
                call.reply.identify(state.get("id"), state.get("model"));
                super::wait(context, key, call, time);
                *self = Self::Streaming(key);
            }
            (Self::Beginning(mut call), false) => {
                call.document(name, document, time);
                *self = Self::Beginning(call);
            }
            (role, true) => {
                super::update(context, key, time, |_| {});
                *self = role;
            }
            (Self::Done, false) => {}
            (role, false) => {
                let Some(mut call) = context.later.take(key) else {
                    return count_unseen(context, job, origin, (name, document), time);
                };
                if matches!(role, Self::Polling) {
                    // Its text is whole only if this document repeats it.
                    call.reply.lose();
                }
                call.document(name, document, time);
                finish(context, *call, Ending::Complete, time);
            }
        }
    }

    /// Takes what says nothing of the call's state.
    fn pass(&mut self, context: &mut Context, found: Found<'_>, is_body: bool, time: Time) {
        match (&mut *self, found) {
            (Self::Beginning(call), found) => found.give_to(call, time),
            // A stream also closes when a run stops to wait for a tool.
            (Self::Streaming(_), Found::Done) => {}
            (Self::Streaming(_), Found::Document(_, event)) if event.has("status") => {}
            (Self::Streaming(key), found) => {
                super::update(context, *key, time, |waiting| found.give_to(&mut waiting.call, time));
            }
            // Another service has such a path too, and this may be a download.
            (Self::Polling, _) if is_body => *self = Self::Done,
            (Self::Polling | Self::Done, _) => {}
        }
    }
}

impl HeapSize for Role {
    fn heap_size(&self) -> usize {
        if let Self::Beginning(call) = self { call.heap_size() } else { 0 }
    }
}

heap_size!(Watcher { origin, documents, role });

/// Each view of a call waits by itself: a client's, a gateway's, and that of the gateway's own request.
fn key(context: &Context, origin: &Origin, id: &[u8]) -> Hash {
    let port = origin.server.as_ref().and_then(|server| server.port).unwrap_or(0);
    let view = Hash(u128::from(port) << 1 | u128::from(origin.side == Side::Server));
    let address = origin.server.as_ref().map_or("", |server| &server.address);
    [address.as_bytes(), id]
        .into_iter()
        .fold(view, |key, part| context.digest.join(key, context.digest.bytes(part)))
}

fn finish(context: &mut Context, call: ModelCall, ending: Ending, time: Time) {
    if let Some(id) = call.reply.id.as_ref().filter(|_| call.reply.meter.is_final()) {
        context.later.counted.insert(context.digest.bytes(id.as_bytes()));
    }
    call.finish(context, ending, time);
}

/// Counts a background call whose beginning was not seen, or that was given up. Its own exchange had no usage.
fn count_unseen(
    context: &mut Context,
    job: &Polled,
    origin: &Origin,
    (name, document): (&str, Json<'_>),
    time: Time,
) {
    let Some(state) = (job.state)(document) else { return };
    let is_new = !context.later.counted.contains(context.digest.bytes(state.word("id")));
    if origin.side == Side::Client
        && is_new
        && (job.is_background)(state)
        && (job.api.answers)(name, document)
    {
        let mut call = super::unasked(context, origin, job.api, &Route::certain(), time);
        call.document(name, document, time);
        if call.reply.meter.is_final() {
            return finish(context, call, Ending::Complete, time);
        }
    }
    context.ignore(Ignored::NotPost, &origin.connection);
}
