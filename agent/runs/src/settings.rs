//! The user's settings for runs.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// For an agent that neither the wire nor its pod names.
    pub agent_name: Option<String>,
    pub agent_version: Option<String>,
    /// How long a run may wait for a tool or a person.
    pub run_timeout: Duration,
    /// How long a run that seems to be over may still go on.
    pub run_grace: Duration,
    /// How long a failed call waits for its retry, beyond any `Retry-After`.
    pub retry_wait: Duration,
    /// The longest that a failed call waits for its retry, `Retry-After` included.
    pub max_retry_wait: Duration,
    /// Whether processes, requests and queries are reported, those that a process serves among them.
    pub effects: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            agent_name: None,
            agent_version: None,
            run_timeout: Duration::from_secs(24 * 60 * 60),
            run_grace: Duration::from_secs(30),
            retry_wait: Duration::from_secs(30),
            max_retry_wait: Duration::from_secs(120),
            effects: true,
        }
    }
}
