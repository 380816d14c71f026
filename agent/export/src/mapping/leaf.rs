//! Leaves, which bring their own attribute names.

use overhear_model::leaf::{Leaf, Value};
use overhear_model::span::Span;

use super::fields::{Attributes, Fields, MAX_LIST, short};
use super::json::{Any, Record};
use super::names::{EXECUTABLE, LEAF_KIND, PID};

pub fn write(leaf: &Leaf, out: &mut Attributes) {
    out.text(LEAF_KIND, leaf.kind.as_str());
    for (name, value) in leaf.attributes.iter().take(MAX_LIST) {
        match value {
            Value::Flag(flag) => out.whole(short(name), *flag),
            Value::Integer(integer) => out.put(short(name), integer),
            Value::Number(number) => out.put(short(name), number),
            Value::Text(text) => out.text(short(name), text),
        }
    }
}

/// The attributes of a record that are not those of every `span`.
pub fn attributes(record: &Record<'_>, span: &Span) -> Vec<(String, Value)> {
    let own =
        record.pairs().filter(|(name, _)| !span.has(name) && ![LEAF_KIND, PID, EXECUTABLE].contains(name));
    own.take(MAX_LIST).map(|(name, value)| (name.to_owned(), read(value))).collect()
}

fn read(value: &Any<'_>) -> Value {
    let scalar = value.boolean().map(Value::Flag).or_else(|| value.number().map(Value::Integer));
    scalar
        .or_else(|| value.number().map(Value::Number))
        .unwrap_or_else(|| Value::Text(value.to_text().into_owned()))
}
