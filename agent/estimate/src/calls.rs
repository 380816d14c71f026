//! Tool calls and their results as OpenAI's models read and write them.
//!
//! Parallel calls are one call of the tool `multi_tool_use.parallel`, which gets one list of results.

use std::borrow::Cow;

use overhear_json::Str;

use crate::output::Call;
use crate::spelling::{self, Style};
use crate::transcript::{Entry, Kind};

/// The arguments of the call that stands for several.
pub fn parallel(calls: &[Call<'_>]) -> String {
    let uses = calls.iter().map(|Call { name, arguments }| {
        format!(r#"{{"recipient_name":"functions.{name}","parameters":{}}}"#, compact(arguments))
    });
    format!(r#"{{"tool_uses":[{}]}}"#, uses.collect::<Vec<_>>().join(","))
}

/// Whether a lone call was written as a parallel one. The provider then respells its arguments, with spaces.
pub fn was_wrapped(call: &Call<'_>) -> bool {
    let mut spaced = String::new();
    spelling::rewrite(&mut spaced, &call.arguments, Style::Spaced)
        && spaced == call.arguments
        && spaced != compact(&call.arguments)
}

/// The list of their results. Those that are JSON are in it as values, and the others as strings.
pub fn parallel_results(entries: &[Entry<'_>]) -> String {
    let results = entries.split(|entry| entry.kind == Kind::Result).skip(1).map(|result| {
        let mut out = String::new();
        let escaped: Vec<_> = result.iter().map(|entry| entry.bytes).collect::<Vec<_>>().concat();
        let text = match result {
            [Entry { kind: Kind::Data, bytes }] => String::from_utf8_lossy(bytes),
            _ => Str::new(&escaped).decode(),
        };
        if !spelling::rewrite(&mut out, &text, Style::Spaced) {
            spelling::quote(&mut out, Str::new(&escaped));
        }
        out
    });
    format!("[{}]", results.collect::<Vec<_>>().join(", "))
}

/// Arguments without spaces, if they are JSON.
pub fn compact(arguments: &str) -> Cow<'_, str> {
    let mut out = String::new();
    if spelling::rewrite(&mut out, arguments, Style::Compact) { out.into() } else { arguments.into() }
}

/// The calls in a transcript's pairs of `Call` and `Arguments`.
pub fn read<'a>(entries: &[Entry<'a>]) -> Vec<Call<'a>> {
    let call = |&[name, given]: &[Entry<'a>; 2]| Call {
        name: Str::new(name.bytes).decode(),
        arguments: arguments(given),
    };
    entries.as_chunks().0.iter().map(call).collect()
}

/// The text of arguments that are a value, or a string that holds one.
pub fn arguments(entry: Entry<'_>) -> Cow<'_, str> {
    match entry.bytes {
        [b'"', escaped @ .., b'"'] => Str::new(escaped).decode(),
        value => String::from_utf8_lossy(value),
    }
}
