//! Server-sent events.

use std::borrow::Cow;

use memchr::{memchr2, memchr2_iter};

use super::partial::Partial;
use super::without_bom;
use crate::context::take;
use crate::exchange::Output;

pub struct Events {
    event: Partial,
    /// The byte before the next input.
    last: u8,
}

impl Default for Events {
    fn default() -> Self {
        Self { event: Partial::default(), last: b'\n' }
    }
}

impl Events {
    pub fn data(&mut self, bytes: &[u8], out: &mut Output) {
        let mut start = 0;
        for at in memchr2_iter(b'\n', b'\r', bytes) {
            let before = at.checked_sub(1).map_or(self.last, |before| bytes[before]);
            match (before, bytes[at]) {
                // The second half of a CRLF that ended the last event.
                (b'\r', b'\n') if at == start && self.event.is_fresh() => start = at + 1,
                (b'\r', b'\n') => {}
                (b'\r' | b'\n', _) => {
                    self.event.complete(&bytes[start..at], out, dispatch);
                    start = at + 1;
                }
                _ => {}
            }
        }
        self.event.push(&bytes[start..], out);
        self.last = bytes.last().copied().unwrap_or(self.last);
    }

    /// Goes on after the next blank line.
    pub fn gap(&mut self) {
        self.event.spoil();
        self.last = 0;
    }

    /// The last event needs no blank line.
    pub fn end(&mut self, out: &mut Output) {
        self.event.complete(&[], out, dispatch);
    }
}

/// Yields the event whose lines are `block`.
fn dispatch(block: &[u8], out: &mut Output) {
    let mut rest = without_bom(block).trim_ascii_start();
    // Gemini reports an error in mid-stream as bare JSON.
    if rest.starts_with(b"{") {
        return out.message(None, false, rest.trim_ascii_end());
    }
    let mut name = None;
    let mut data: Option<Cow<[u8]>> = None;
    while !rest.is_empty() {
        let len = memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        let line = take(&mut rest, len);
        take(&mut rest, 1);
        if let Some(value) = field(line, b"data") {
            match &mut data {
                None => data = Some(value.into()),
                Some(data) => {
                    data.to_mut().push(b'\n');
                    data.to_mut().extend_from_slice(value);
                }
            }
        } else if let Some(value) = field(line, b"event") {
            name = str::from_utf8(value).ok().filter(|name| !name.is_empty());
        }
    }
    if let Some(data) = data {
        out.message(name, false, &data);
    }
}

fn field<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    match line.strip_prefix(name)? {
        [] => Some(&[]),
        [b':', b' ', value @ ..] | [b':', value @ ..] => Some(value),
        _ => None,
    }
}
