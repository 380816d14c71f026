//! Writes what was asked into a `Trail`, in each spelling that a tool's argument may have had before it was encoded.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memmem};
use overhear_json::Str;
use overhear_model::leaf::Trail;
use overhear_model::query::Query;
use percent_encoding::percent_decode;

/// How much is read of a URL, a body, a parameter, and each end of a statement.
pub const MAX_PART: usize = 4 << 10;

/// SQL that holds one of these words may hold a password after it, or in a parameter.
const PASSWORD_WORDS: [&str; 2] = ["password", "identified"];

pub fn of_request(url: &[u8], body: &[u8]) -> Trail {
    let mut trail = Trail::default();
    let is_json = matches!(body.trim_ascii_start(), [b'{' | b'[', ..]);
    for (raw, may_be_form) in [(url, true), (body, !is_json)] {
        let decoded = if may_be_form { form_decoded(raw) } else { raw.into() };
        add_bytes(&mut trail, raw);
        if *decoded != *raw {
            add_bytes(&mut trail, &decoded);
        }
        add_unescaped(&mut trail, &decoded);
    }
    trail
}

pub fn of_query(query: &Query) -> Trail {
    let mut trail = Trail::default();
    // A long statement is mostly values or a vector, with its conditions at the end.
    let (start, rest) = query.statement.split_at(query.statement.len().min(MAX_PART));
    let end = &rest[rest.len().saturating_sub(MAX_PART)..];
    let password = find_password(query.statement);
    for part in if let Some(at) = password { [&start[..at.min(start.len())], &[]] } else { [start, end] } {
        add_bytes(&mut trail, part);
        if memmem::find(part, b"''").is_some() {
            trail.add_text(&String::from_utf8_lossy(part).replace("''", "'"));
        } else {
            add_unescaped(&mut trail, part);
        }
    }
    for parameter in query.parameters.iter().filter(|_| password.is_none()) {
        let bytes = &parameter.bytes[..parameter.bytes.len().min(MAX_PART)];
        match integer(bytes).filter(|_| parameter.binary) {
            Some(number) if bytes[0] == 0 => trail.add_text(&number.to_string()),
            _ if memchr(0, bytes).is_some() => {}
            _ => {
                add_bytes(&mut trail, bytes);
                add_unescaped(&mut trail, bytes);
            }
        }
    }
    trail
}

/// An integer in PostgreSQL's binary format.
pub fn integer(bytes: &[u8]) -> Option<u64> {
    matches!(bytes.len(), 2 | 4 | 8)
        .then(|| bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn find_password(sql: &[u8]) -> Option<usize> {
    let sql = sql.to_ascii_lowercase();
    PASSWORD_WORDS.iter().filter_map(|word| memmem::find(&sql, word.as_bytes())).min()
}

fn form_decoded(raw: &[u8]) -> Cow<'_, [u8]> {
    if memchr2(b'%', b'+', raw).is_none() {
        return raw.into();
    }
    let spaced: Vec<u8> = raw.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect::<Vec<_>>().into()
}

/// Bytes that are no text, such as protobuf's between its strings, become line ends.
fn add_bytes(trail: &mut Trail, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(text) => trail.add_text(text),
        Err(_) => bytes.utf8_chunks().for_each(|chunk| trail.add_text(chunk.valid())),
    }
}

/// JSON and MySQL escape with a backslash alike, but for the apostrophe.
fn add_unescaped(trail: &mut Trail, bytes: &[u8]) {
    if memchr(b'\\', bytes).is_some() {
        let text = String::from_utf8_lossy(bytes).replace("\\'", "'");
        trail.add_text(&Str::new(text.as_bytes()).decode());
    }
}
