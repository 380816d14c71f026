//! Predicts how much of a prompt the provider reads from its cache, by the rule that OpenAI documents.

use std::time::Duration;

use overhear_model::time::Time;

use crate::counter::REMEMBERED;
use crate::recent::Recent;

/// A shorter prompt is not cached.
const MIN_TOKENS: u64 = 1024;
/// Hits grow in steps of this many tokens.
const STEP: u64 = 128;
/// The shortest time for which an unused prompt is kept.
const LIFETIME: Duration = Duration::from_secs(5 * 60);

/// When each start of a prompt was last sent.
pub struct Prefixes(Recent<Time>);

impl Default for Prefixes {
    fn default() -> Self {
        Self(Recent::new(REMEMBERED))
    }
}

impl Prefixes {
    /// Notes a prefix of so many tokens. Gives how many of them are cached, if it was sent lately.
    pub(crate) fn send(&mut self, prefix: u64, tokens: u64, now: Time) -> Option<u64> {
        if tokens < MIN_TOKENS {
            return None;
        }
        let last_sent = self.0.peek(prefix);
        self.0.insert(prefix, now);
        (now.since(last_sent?) <= LIFETIME).then_some(tokens - tokens % STEP)
    }
}
