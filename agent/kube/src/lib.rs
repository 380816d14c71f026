//! Kubernetes pods as scopes and as metadata.
//!
//! A [`Watch`] yields what the API server says about this node's pods. [`Pods`] keeps that, and answers
//! which pods are in scope and what a process is called. It does no I/O, so an outage changes no answer.

#![forbid(unsafe_code)]

mod pod;
mod pods;
mod selector;
mod settings;
mod watch;

pub use pods::{Pods, Rule, Wider};
pub use settings::Settings;
pub use watch::{Error, Update, Watch};
