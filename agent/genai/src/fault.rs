//! Error types: a provider's code, and never its message, which can quote keys and prompts.

use foldhash::HashSet;
use overhear_json::Json;

const MAX_CODE: usize = 48;
const MAX_DISTINCT_CODES: usize = 256;
/// The conventions' name for an error of no known type.
const OTHER: &str = "_OTHER";

/// An error that a response states.
#[derive(Clone, Default)]
pub struct Fault {
    code: Option<String>,
    /// Where an error inside a stream gives an HTTP status of its own.
    status: Option<u16>,
}

/// The codes seen so far. Past a cap, new ones give way to the HTTP status.
#[derive(Default)]
pub struct Codes(HashSet<String>);

impl Fault {
    /// Reads the value of an `error` key. Some servers put an empty one in every response.
    pub fn stated(error: Json<'_>) -> Option<Self> {
        let says = |value: Json<'_>| !value.str().is_empty() || value.i64().is_some_and(|code| code != 0);
        (says(error) || error.fields().any(|(_, value)| says(value))).then(|| Self::of(error))
    }

    /// Reads an object that is known to be an error.
    pub fn of(error: Json<'_>) -> Self {
        let code = ["code", "status", "type", "__type"].into_iter().find_map(|key| code(error.word(key)));
        let status = ["code", "status", "status_code"].into_iter().find_map(|key| {
            error.get(key).label().decode().parse().ok().filter(|status| (400..600).contains(status))
        });
        Self { code, status }
    }

    /// From the name of an AWS exception, which may have a URL after it.
    pub fn named(name: &str) -> Self {
        Self { code: name.split(':').next().and_then(|name| code(name.as_bytes())), status: None }
    }

    pub fn or(self, other: Self) -> Self {
        Self { code: self.code.or(other.code), status: self.status.or(other.status) }
    }
}

impl Codes {
    pub fn error_type(&mut self, fault: Fault, status: Option<u16>) -> String {
        let code = fault.code.filter(|code| {
            self.0.contains(code) || self.0.len() < MAX_DISTINCT_CODES && self.0.insert(code.clone())
        });
        let status = status.filter(|&status| status >= 400).or(fault.status);
        code.or(status.map(|status| status.to_string())).unwrap_or_else(|| OTHER.to_owned())
    }
}

/// An identifier with few digits: no sentence, key, or id of a request.
fn code(text: &[u8]) -> Option<String> {
    let is_code = text.len() <= MAX_CODE
        && text.first()?.is_ascii_alphabetic()
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte))
        && text.iter().filter(|byte| byte.is_ascii_digit()).count() <= 3
        && !text.starts_with(b"sk-")
        && !matches!(text, b"error" | b"None" | b"null");
    is_code.then(|| String::from_utf8_lossy(text).into_owned())
}
