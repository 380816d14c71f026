//! An action as a JSON object: `{"action": "search", "action_input": ...}`, or the same under other keys.

use overhear_json::{Json, Tape};

use super::{Lessons, NESTING, Written};

pub const NAME_KEYS: [&str; 6] = ["action", "tool", "tool_name", "function", "command", "name"];
pub const INPUT_KEYS: [&str; 8] =
    ["action_input", "tool_input", "tool_args", "arguments", "args", "parameters", "params", "input"];

pub fn read(answer: &str, lessons: &Lessons) -> Option<Written> {
    let (written, input_key) = parse(answer, |name, input| lessons.teaches_keys(name, input))?;
    // Programs ask for answers with such keys as `args` too.
    Some(written.doubted_if(!input_key.contains('_')))
}

/// For text that tags have marked as an action.
pub fn in_tags(text: &str) -> Option<Written> {
    parse(text, |_, _| true).map(|(written, _)| written)
}

/// The one object in a text, or one of its members, under a pair of keys that `is_taught`. Also gives
/// the key of its input.
fn parse(text: &str, is_taught: impl Fn(&str, &str) -> bool) -> Option<(Written, &'static str)> {
    let object = text.get(text.find('{')?..=text.rfind('}')?)?;
    let mut tape = Tape::default();
    let object = tape.parse(object.as_bytes(), NESTING).ok()?;
    let action = |object: Json<'_>| {
        let names = NAME_KEYS.into_iter().filter(|key| object.get(key).is_string());
        let mut pairs = names.flat_map(|name| INPUT_KEYS.map(|input| (name, input)));
        let (name, input) = pairs.find(|&(name, input)| object.has(input) && is_taught(name, input))?;
        let written = Written::new(
            &object.get(name).str().decode(),
            &String::from_utf8_lossy(object.get(input).raw()),
        )?;
        Some((written, input))
    };
    action(object).or_else(|| object.fields().find_map(|(_, member)| action(member)))
}
