//! Remembers which programs get no usage from which servers.
//!
//! A request's own `stream` and `stream_options` come too late to go by: SDKs write them after the messages.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use overhear_estimate::{Family, Recent};
use overhear_model::call::Inference;

use super::Uncounted;
use crate::context::Origin;

const REMEMBERED: usize = 1792;
/// After a call without usage, this many calls with usage still leave the next one in doubt.
/// An agent may stream its steps and not its summaries.
const DOUBTED_CALLS: u8 = 32;

pub struct Habits {
    /// By `Channel::key`.
    known: Recent<Habit>,
    hasher: RandomState,
}

/// One process's way to one endpoint, as hashes.
#[derive(Clone, Copy, Default)]
pub struct Channel {
    key: u64,
    /// Equal where prompts are taken to share the provider's cache. That is never so across tenants, or one's
    /// estimated cost would show what another has sent.
    pub cache: u64,
}

#[derive(Clone, Copy, Default)]
struct Habit {
    /// How many more calls must state their usage before the next is trusted to.
    doubt: u8,
    /// The shape of the last request whose whole answer had no usage, and the family that answered it.
    omitted_for: Option<(u64, Family)>,
}

impl Default for Habits {
    fn default() -> Self {
        Self { known: Recent::new(REMEMBERED), hasher: RandomState::default() }
    }
}

impl Habits {
    pub fn channel(&self, origin: &Origin) -> Channel {
        let process = &origin.connection.process;
        let endpoint = self.hasher.hash_one((&origin.server, &origin.path));
        let cache = match process.pod_uid.as_ref().or(process.container_id.as_ref()) {
            Some(tenant) => self.hasher.hash_one((endpoint, tenant)),
            None if process.unidentified => self.hasher.hash_one((endpoint, process.id)),
            None => self.hasher.hash_one((endpoint, &process.service.name, &process.executable)),
        };
        Channel { key: self.hasher.hash_one((endpoint, process.id)), cache }
    }

    /// Of the APIs that write text, only OpenAI's two for completions state no usage unless they are asked to.
    pub fn may_omit_usage(&self, channel: Channel, path: &str) -> bool {
        self.known.peek(channel.key).map_or(path.ends_with("/completions"), |habit| habit.doubt > 0)
    }

    /// The family that last answered a request like this one without usage.
    pub fn expects_no_usage(&self, request: &Uncounted, inference: &Inference) -> Option<Family> {
        let (shape, family) = self.known.peek(request.channel.key)?.omitted_for?;
        (shape == self.shape(request, inference)).then_some(family)
    }

    pub fn stated(&mut self, request: &Uncounted) {
        let key = request.channel.key;
        match self.known.get(key) {
            Some(Habit { doubt: 0, .. }) => {}
            Some(habit @ Habit { doubt: 2.., .. }) => {
                self.known.insert(key, Habit { doubt: habit.doubt - 1, ..habit })
            }
            _ => self.known.insert(key, Habit::default()),
        }
    }

    /// `family` is `None` if the answer was cut short, which says nothing of the server.
    pub fn omitted(&mut self, request: &Uncounted, inference: &Inference, family: Option<Family>) {
        let key = request.channel.key;
        let omitted_for = family.map(|family| (self.shape(request, inference), family));
        let omitted_for = omitted_for.or_else(|| self.known.peek(key)?.omitted_for);
        self.known.insert(key, Habit { doubt: DOUBTED_CALLS, omitted_for });
    }

    fn shape(&self, request: &Uncounted, inference: &Inference) -> u64 {
        self.hasher.hash_one((&inference.request_model, inference.parameters.stream, request.asks_for_usage))
    }
}
