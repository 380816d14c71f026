//! Counts tokens where the provider states none.
//!
//! A request is copied into a [`Transcript`] as it passes, since its model may be named last and its usage
//! is missed only at the response's end. Only then does a [`Counter`] tokenise it, in the framing of the
//! model's [`Family`].

#![forbid(unsafe_code)]

mod calls;
mod counter;
mod definitions;
mod family;
mod input;
mod output;
mod prefixes;
mod recent;
mod spelling;
mod transcript;

pub use self::counter::Counter;
pub use self::family::Family;
pub use self::input::Input;
pub use self::output::{Call, Choice};
pub use self::prefixes::Prefixes;
pub use self::recent::Recent;
pub use self::transcript::{Effort, Kind, Settings, Transcript};

/// How deeply the JSON inside a request's texts is read.
const NESTING: usize = 128;
