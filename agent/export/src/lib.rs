//! Exports spans and metrics, and reads span files.
//!
//! ```text
//! Exporter ─ intake ─▶ worker thread: metrics, sampling, content ─▶ span file
//!                                  └─ queues ─▶ network thread: OTLP, content store, /metrics
//! ```

#![forbid(unsafe_code)]

mod content;
mod error;
mod exporter;
mod file;
mod intake;
mod item;
mod listen;
mod mapping;
mod metrics;
mod otlp;
mod queue;
mod read;
mod sample;
mod settings;
mod stats;
mod worker;

pub use error::Error;
pub use exporter::{Exporter, check};
pub use mapping::Dialect;
pub use read::{LineError, Problem, Spans, read_spans};
pub use settings::{ContentMode, Settings};
