//! Kubernetes pods as scopes and as metadata.
//!
//! A [`Watch`] yields what the API server says about this node's pods. A [`Tracker`] keeps that, and answers
//! which pods are in scope. Its [`News`] goes to [`Pods`] in the parser's process, which answers what a process
//! is called. Neither of the two does I/O, so an outage changes no answer.

#![forbid(unsafe_code)]

mod pod;
mod pods;
mod selector;
mod settings;
#[cfg(test)]
mod tests;
mod tracker;
mod watch;

pub use pods::{News, Pods, Snapshot};
pub use settings::Settings;
pub use tracker::{Rule, Tracker, Wider};
pub use watch::{Error, Update, Watch};
