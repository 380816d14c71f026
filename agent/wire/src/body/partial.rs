//! A message that is arriving in pieces. One that arrives whole is never copied.

use overhear_model::http::Incomplete;
use overhear_model::memory::Buffer;

use crate::exchange::Output;

#[derive(Default)]
pub struct Partial {
    buffer: Buffer,
    /// The rest of this message is of no use.
    spoiled: bool,
}

impl Partial {
    pub fn push(&mut self, piece: &[u8], out: &mut Output) {
        if self.admits(piece, out)
            && let Err(cause) = self.buffer.extend(piece, out.budget())
        {
            self.refuse(cause, out);
        }
    }

    /// Gives `read` the message that `last` completes, and starts the next.
    pub fn complete(&mut self, last: &[u8], out: &mut Output, read: impl FnOnce(&[u8], &mut Output)) {
        if self.admits(last, out) {
            match self.buffer.join(last, out.budget()) {
                Ok(message) => read(message, out),
                Err(cause) => out.lost(cause),
            }
        }
        self.reset();
    }

    /// Drops this message, and says why unless it was dropped before.
    pub fn refuse(&mut self, cause: Incomplete, out: &mut Output) {
        if !self.spoiled {
            out.lost(cause);
        }
        self.spoil();
    }

    pub fn spoil(&mut self) {
        self.buffer.clear();
        self.spoiled = true;
    }

    pub fn reset(&mut self) {
        self.buffer.clear();
        self.spoiled = false;
    }

    pub fn is_spoiled(&self) -> bool {
        self.spoiled
    }

    /// Whether no byte of a message has come.
    pub fn is_fresh(&self) -> bool {
        self.buffer.is_empty() && !self.spoiled
    }

    fn admits(&mut self, piece: &[u8], out: &mut Output) -> bool {
        if self.buffer.len() + piece.len() > out.message_limit() {
            self.refuse(Incomplete::MessageLimit, out);
        }
        !self.spoiled
    }
}
