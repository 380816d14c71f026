//! Text as evidence. What outlasts a request is kept as hashes.

mod heard;
mod observation;
mod phrases;
mod stem;
mod words;

pub use self::heard::{Entry, Heard, Template};
pub use self::observation::{Observation, ends_in_observation, is_from_a_person};
pub use self::phrases::{Phrases, Strength};
pub use self::stem::{Growth, Stem, line_ends};
pub use self::words::{Phrase, Words};
