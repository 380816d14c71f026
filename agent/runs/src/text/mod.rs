//! Text as evidence. What outlasts a request is kept as hashes.

mod chatter;
mod cues;
mod heard;
mod observation;
mod phrases;
pub mod shell;
mod stem;
mod words;

pub use self::chatter::{Chatter, Chore};
pub use self::cues::{Cue, Weight};
pub use self::heard::{Entry, Heard, Template};
pub use self::observation::{Observation, ends_in_observation, is_from_a_person};
pub use self::phrases::{Phrases, Strength};
pub use self::stem::{Growth, Stem, line_ends};
pub use self::words::{Phrase, Words};
