//! Writes JSON as the provider does before the model reads it, whatever the client's spacing and escapes.

use overhear_json::{Json, Str, Tape};

use crate::NESTING;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Compact,
    /// With a space after each comma and colon.
    Spaced,
    /// Compact, and without the keywords that only constrain decoding.
    Schema,
}

pub fn write(out: &mut String, value: Json<'_>, style: Style) {
    let space = if style == Style::Spaced { " " } else { "" };
    let separate =
        |out: &mut String, index: usize| out.extend([",", space].into_iter().filter(|_| index > 0));
    if value.is_object() {
        out.push('{');
        let shown = value.fields().filter(|&(key, value)| style != Style::Schema || is_shown(key, value));
        for (index, (key, value)) in shown.enumerate() {
            separate(out, index);
            quote(out, Str::new(key));
            out.extend([":", space]);
            write(out, value, style);
        }
        out.push('}');
    } else if value.is_array() {
        out.push('[');
        for (index, item) in value.items().enumerate() {
            separate(out, index);
            write(out, item, style);
        }
        out.push(']');
    } else if value.is_string() {
        quote(out, value.str());
    } else {
        out.push_str(&String::from_utf8_lossy(value.raw()));
    }
}

/// Writes text that holds JSON. Gives `false`, and writes nothing, if it does not.
pub fn rewrite(out: &mut String, text: &str, style: Style) -> bool {
    Tape::default().parse(text.as_bytes(), NESTING).map(|value| write(out, value, style)).is_ok()
}

pub fn quote(out: &mut String, text: Str<'_>) {
    out.extend(["\"", &String::from_utf8_lossy(&text.normal().0), "\""]);
}

fn is_shown(key: &[u8], value: Json<'_>) -> bool {
    match key {
        b"required" => !value.is_array(),
        b"additionalProperties" => value.bool().is_none(),
        _ => true,
    }
}
