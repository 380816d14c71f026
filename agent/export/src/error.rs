//! What can go wrong in starting, checking or flushing the outputs.

use std::fmt::Display;

/// Each message is whole: it names the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{name}: {problem}")]
    Setting { name: String, problem: String },
    #[error("the OTLP receiver at {endpoint} {problem}")]
    Receiver { endpoint: String, problem: String },
    #[error("not everything was exported: {0}")]
    Lost(String),
    #[error("cannot start the export thread: {0}")]
    Thread(String),
}

impl Error {
    pub(crate) fn setting(name: impl Display, problem: impl Display) -> Self {
        Self::Setting { name: name.to_string(), problem: problem.to_string() }
    }
}

/// The innermost error, which is the one that says "connection refused" or "unknown issuer".
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
