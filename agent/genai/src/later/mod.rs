//! Calls whose answers come after their own exchange has ended.
//!
//! Such a call waits here, announced, for an exchange that shows its end: a poll, a resumed stream or a download.
//! If none comes, it ends without usage, which makes totals lower bounds.
//!
//! | Module | Follows |
//! |---|---|
//! | `job` | Background responses and interactions, and the runs of Assistants |
//! | `session` | The turns of Anthropic's hosted agents |
//! | `batch` | Batches and their results, which `sums` adds up where they are many |

mod batch;
mod counted;
mod job;
mod session;
mod sums;

use std::collections::BTreeMap;
use std::time::Duration;

use overhear_model::hash::Hash;
use overhear_model::http::{Ending, Headers, Incomplete, Request, Response};
use overhear_model::memory::{Budget, Charge, HeapSize, tree_entry};
use overhear_model::time::Time;

use self::batch::Batches;
use self::counted::Counted;
pub use self::job::{Job, job};
use self::session::Sessions;
use crate::apis::{Api, Route};
use crate::call::{self, ModelCall};
use crate::context::{Context, Origin};
use crate::exchange::Follower;

/// How long a call waits after it was last heard of.
const MAX_SILENCE: Duration = Duration::from_secs(3600);

/// What reaches across exchanges.
pub struct Later {
    waiting: BTreeMap<Hash, Waiting>,
    /// The part of the stage's budget that waiting calls may take.
    budget: Budget,
    pub counted: Counted,
    batches: Batches,
    sessions: Sessions,
}

struct Waiting {
    call: Box<ModelCall>,
    last_heard: Time,
    /// A stream has shown all that the call has done so far.
    is_followed: bool,
    charge: Charge,
}

impl Later {
    pub fn new(budget: &Budget) -> Self {
        Self {
            waiting: BTreeMap::new(),
            budget: budget.part(budget.limit() / 4),
            counted: Counted::default(),
            batches: Batches::default(),
            sessions: Sessions::default(),
        }
    }

    fn take(&mut self, key: Hash) -> Option<Box<ModelCall>> {
        self.waiting.remove(&key).map(|waiting| waiting.call)
    }
}

/// Gives a reader if the request's head shows that it fetches earlier work, or hands in a batch.
pub fn open(context: &Context, request: &Request<'_>, path: &str, time: Time) -> Option<Box<dyn Follower>> {
    let origin = || context.origin(request, path.to_owned(), time);
    job::open(context, request, path, origin)
        .or_else(|| batch::open(context, request, path, origin))
        .or_else(|| session::open(context, request, path, origin))
}

/// Gives the reader of the response to a call that may go on after it.
pub fn begin(
    context: &mut Context,
    call: Box<ModelCall>,
    job: &'static Job,
    origin: Origin,
) -> Box<dyn Follower> {
    match job {
        Job::Polled(polled) => job::begin(context, call, polled, origin),
        Job::Turn => session::begin(context, call, origin),
    }
}

/// Gives up what has not been heard of for too long.
pub fn expire(context: &mut Context, now: Time) {
    let is_overdue = |_: &Hash, waiting: &mut Waiting| now.since(waiting.last_heard) >= MAX_SILENCE;
    let mut overdue: Vec<_> =
        context.later.waiting.extract_if(.., is_overdue).map(|(_, waiting)| waiting).collect();
    overdue.sort_by_key(|waiting| waiting.last_heard);
    overdue.into_iter().for_each(|waiting| give_up(context, waiting, Incomplete::ObservationEnded));
    batch::expire(context, now);
}

fn wait(context: &mut Context, key: Hash, call: Box<ModelCall>, time: Time) {
    let waiting = Waiting { call, last_heard: time, is_followed: false, charge: Charge::default() };
    if let Some(replaced) = context.later.waiting.insert(key, waiting) {
        give_up(context, replaced, Incomplete::ObservationEnded);
    }
    update(context, key, time, |_| {});
}

/// Lets `step` work on a call if it is waiting, and counts its size anew.
fn update(context: &mut Context, key: Hash, time: Time, step: impl FnOnce(&mut Waiting)) {
    let Later { waiting, budget, .. } = &mut context.later;
    let Some(waiting) = waiting.get_mut(&key) else { return };
    step(waiting);
    waiting.last_heard = waiting.last_heard.max(time);
    waiting.charge.force(tree_entry::<Hash, Waiting>() + waiting.call.heap_size(), budget);
    while context.later.budget.is_exceeded() {
        let oldest =
            context.later.waiting.iter().min_by_key(|(_, waiting)| waiting.last_heard).map(|(key, _)| *key);
        let Some(oldest) = oldest.and_then(|key| context.later.waiting.remove(&key)) else { break };
        give_up(context, oldest, Incomplete::MemoryLimit);
    }
}

fn give_up(context: &mut Context, mut waiting: Waiting, cause: Incomplete) {
    waiting.call.reply.lose();
    waiting.call.finish(context, Ending::Unknown(cause), waiting.last_heard);
}

/// A call whose request was not seen, which takes its place in time from the exchange that shows its answer.
fn unasked(
    context: &mut Context,
    origin: &Origin,
    api: &'static Api,
    route: &Route,
    time: Time,
) -> ModelCall {
    let prompt = call::prompt(context, origin, route);
    let mut call = ModelCall::new(context, origin, (api, route), prompt, false, time);
    call.response(context, &Response { status: Some(200), headers: Headers::default() }, time);
    call
}
