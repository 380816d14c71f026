//! One JSON value a line: NDJSON, and JSON-RPC over standard input and output.

use memchr::memchr;

use super::partial::Partial;
use super::without_bom;
use crate::context::take;
use crate::exchange::Output;

#[derive(Default)]
pub struct Lines(Partial);

impl Lines {
    /// Gives `read` each line that is not blank, trimmed.
    pub fn data(&mut self, mut bytes: &[u8], out: &mut Output, mut read: impl FnMut(&[u8], &mut Output)) {
        while let Some(len) = memchr(b'\n', bytes) {
            self.complete(take(&mut bytes, len), out, &mut read);
            take(&mut bytes, 1);
        }
        self.0.push(bytes, out);
    }

    pub fn gap(&mut self) {
        self.0.spoil();
    }

    /// The last line needs no newline.
    pub fn end(&mut self, out: &mut Output, read: impl FnMut(&[u8], &mut Output)) {
        self.complete(&[], out, read);
    }

    fn complete(&mut self, last: &[u8], out: &mut Output, mut read: impl FnMut(&[u8], &mut Output)) {
        self.0.complete(last, out, |line, out| match without_bom(line).trim_ascii() {
            [] => {}
            line => read(line, out),
        });
    }
}
