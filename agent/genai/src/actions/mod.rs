//! Tool calls that a model writes in its text, for agents that use no tool API.
//!
//! Any answer may quote such a format, so one counts only if the prompt teaches it. `lessons` reads the prompt,
//! and each other module reads one family of formats.

mod code;
mod labelled;
mod lessons;
mod object;
mod tags;

use overhear_json::{Tape, text};
use overhear_model::call::{Action, Purpose, ToolCall};
use overhear_model::content::Text;

pub use self::lessons::{Lessons, may_teach};
use crate::digest::Digest;
use crate::tool;

const MAX_ACTIONS: usize = 64;
const MAX_NAME: usize = 64;
const NESTING: usize = 128;

/// An action as the model wrote it.
#[derive(Debug, Default, PartialEq)]
struct Written {
    name: String,
    /// JSON.
    arguments: String,
    purpose: Purpose,
    /// The strings that are evidence of what it starts, if not all are.
    evidence: Option<Vec<Text>>,
}

/// The actions in a model's text. With `content`, they keep their arguments.
pub fn read(answer: &str, lessons: &Lessons, digest: &Digest, content: bool) -> Vec<Action> {
    let action = |Written { name, arguments, purpose, evidence }| {
        let mut call = ToolCall { name: text::name(&name)?, in_text: true, ..ToolCall::default() };
        tool::describe(&mut call, digest, &arguments, content);
        call.argument_texts = evidence.unwrap_or(call.argument_texts);
        Some(Action { call, purpose })
    };
    written(answer, lessons).into_iter().take(MAX_ACTIONS).filter_map(action).collect()
}

/// Of the first action in a model's text.
pub fn purpose(answer: &str, lessons: &Lessons) -> Option<Purpose> {
    written(answer, lessons).first().map(|action| action.purpose)
}

fn written(answer: &str, lessons: &Lessons) -> Vec<Written> {
    // Open models think aloud first, and try actions out as they do.
    let answer = answer.rsplit_once("</think>").map_or(answer, |(_, after)| after);
    let tagged = tags::read(answer, lessons);
    if !tagged.is_empty() {
        return tagged;
    }
    let single = labelled::read(answer, lessons).or_else(|| object::read(answer, lessons));
    single.or_else(|| code::read(answer, lessons)).into_iter().collect()
}

impl Written {
    /// `None` unless `name` can be a tool's. `input` is a JSON object, or else is taken as one string.
    fn new(name: &str, input: &str) -> Option<Self> {
        let name = name.trim().trim_matches(['`', '*', '"', '\'', '[', ']', ' ']);
        let is_name = name.starts_with(char::is_alphabetic)
            && name.len() <= MAX_NAME
            && name.chars().all(|c| c.is_alphanumeric() || " _-.".contains(c));
        let is_none = ["none", "null", "final answer"].iter().any(|word| name.eq_ignore_ascii_case(word));
        let input = input.trim();
        let is_json =
            input.starts_with(['{', '"']) && Tape::default().parse(input.as_bytes(), NESTING).is_ok();
        let arguments = if is_json || input.is_empty() {
            input.to_owned()
        } else {
            serde_json::Value::from(input).to_string()
        };
        let purpose = if ToolCall::is_final_name(name) { Purpose::Final } else { Purpose::Work };
        (is_name && !is_none).then(|| Self { name: name.to_owned(), arguments, purpose, evidence: None })
    }

    fn doubted_if(self, is_doubtful: bool) -> Self {
        if is_doubtful && self.purpose == Purpose::Work {
            Self { purpose: Purpose::Doubtful, ..self }
        } else {
            self
        }
    }
}

/// What stands between `open` and `close`, each time. A stop sequence may have taken the last `close` away.
fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).map(move |rest| rest.split_once(close).map_or(rest, |(inside, _)| inside))
}
