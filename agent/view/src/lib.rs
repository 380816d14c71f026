//! Shows spans in the terminal and as a page.
//!
//! ```text
//! Span ─▶ Node ─▶ Trace ─▶ Digest (findings, totals) ─▶ text, JSON, page
//! ```

#![forbid(unsafe_code)]

mod digest;
mod findings;
mod format;
mod node;
mod tally;
mod terminal;
mod text;
mod trace;

pub use format::printable;
pub use terminal::{Mode, Terminal};
pub use text::Look;
