//! Keeps the little text of a request that joins need, whether or not content is captured.

use overhear_json::Str;
use overhear_model::call::Wording;
use overhear_model::content::{EscapedText, Text};
use overhear_model::memory::{HeapSize, allocation};

use crate::actions;
use crate::agent::Setup;

const MAX_INSTRUCTIONS: usize = 64 << 10;
const MAX_FIRST_MESSAGE: usize = 16 << 10;
/// What is kept of each end of a text that is not kept whole.
const END: usize = 4 << 10;
/// A message that may come again with a result added to it is kept whole up to this size,
const MAX_WHOLE: usize = 32 << 10;
/// or up to this one if the prompt seems to be a text agent's.
const MAX_GROWING: usize = 1 << 20;

const BREAK: &[u8] = br"\n";

/// All its text is still escaped.
#[derive(Default)]
pub struct Collector {
    pub setup: Setup,
    reply: Excerpt,
    news: Excerpt,
    has_replied: bool,
}

#[derive(Default)]
struct Excerpt {
    bytes: Vec<u8>,
    /// Its middle is left out.
    cut: bool,
}

impl HeapSize for Collector {
    fn heap_size(&self) -> usize {
        let buffers =
            [&self.setup.instructions, &self.setup.first_message, &self.reply.bytes, &self.news.bytes];
        buffers.iter().map(|buffer| allocation(buffer.capacity())).sum()
    }
}

impl Collector {
    pub fn instruction(&mut self, text: Str<'_>) {
        append(&mut self.setup.instructions, text.raw(), MAX_INSTRUCTIONS);
    }

    pub fn user_text(&mut self, text: Str<'_>) {
        if !self.has_replied {
            append(&mut self.setup.first_message, text.raw(), MAX_FIRST_MESSAGE);
        }
        let is_long = !self.news.cut && self.news.bytes.len() + text.raw().len() > MAX_WHOLE;
        let may_grow = || {
            [&self.setup.first_message, &self.setup.instructions].iter().any(|text| actions::may_teach(text))
        };
        let limit = if is_long && may_grow() { MAX_GROWING } else { MAX_WHOLE };
        self.news.push(text.raw(), limit);
    }

    /// Starts over after a turn of the model's.
    pub fn reply(&mut self, text: &[u8]) {
        self.has_replied = true;
        self.news.clear();
        self.reply.clear();
        self.reply.push(text, MAX_WHOLE);
    }

    /// Only if results `may_be_text` are the reply and the middle of the news of any use.
    pub fn finish(mut self, may_be_text: bool) -> Wording {
        if !may_be_text {
            self.reply.clear();
        }
        if !may_be_text || self.news.cut {
            self.news.drop_middle();
        }
        if self.reply.cut {
            self.reply.drop_middle();
        }
        let decode = |excerpt: &Excerpt| Text(Str::new(&excerpt.bytes).decode().into_owned());
        Wording {
            reply: decode(&self.reply),
            news: decode(&self.news),
            instructions: EscapedText(self.setup.instructions),
            cut: self.news.cut,
            reply_purpose: None,
        }
    }
}

impl Excerpt {
    /// Adds a line. Past `limit`, only the ends stay.
    fn push(&mut self, text: &[u8], limit: usize) {
        self.cut |= self.bytes.len() + text.len() > limit;
        if !self.bytes.is_empty() {
            self.bytes.extend_from_slice(BREAK);
        }
        if !self.cut {
            // Doubling would leave much of a large buffer unused.
            self.bytes.reserve_exact(if text.len() > END { text.len() + BREAK.len() } else { 0 });
            return self.bytes.extend_from_slice(text);
        }
        let (head, rest) = text.split_at(text.len().min(END.saturating_sub(self.bytes.len())));
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(&rest[rest.len().saturating_sub(END + 1)..]);
        // Moving the tail up after each of many short lines would be slow.
        if self.bytes.len() > MAX_WHOLE - 2 * END {
            self.drop_middle();
        }
    }

    fn drop_middle(&mut self) {
        if self.bytes.len() > 2 * END {
            self.cut = true;
            self.bytes.splice(END..self.bytes.len() - END, BREAK.iter().copied());
        }
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.cut = false;
    }
}

/// Adds as much of a line as fits.
fn append(buffer: &mut Vec<u8>, text: &[u8], limit: usize) {
    if buffer.len() < limit {
        let kept = &text[..text.len().min(limit - buffer.len())];
        buffer.reserve_exact(kept.len() + BREAK.len());
        buffer.extend_from_slice(kept);
        buffer.extend_from_slice(BREAK);
    }
}
