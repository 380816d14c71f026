//! Turns a request's messages into hashes as they pass.

use std::collections::VecDeque;

use overhear_model::call::{Author, Failure, ToolOutcome, ToolResult, Turn};
use overhear_model::hash::Hash;
use overhear_model::memory::HeapSize;
use overhear_model::verdict::{self, Verdict};

use crate::capture;
use crate::digest::Digest;
use crate::part::Part;
use crate::tool::{self, Echo, Opening};
use crate::wording::Collector;

/// How many of the newest results get a verdict: of those since the model's last turn, and of older ones.
/// Some clients spread one step's calls and results over several turns.
const MAX_FRESH_VERDICTS: usize = 256;
const MAX_OLD_VERDICTS: usize = 8;

#[derive(Default)]
pub struct History {
    pub turns: Vec<Turn>,
    pub results: Vec<ToolResult>,
    /// Of all that the messages say, where a turn's own hash leaves some out.
    pub hash: Option<Hash>,
    pub wording: Collector,
    /// The sizes of the tools' results, and of all else in the turns.
    pub result_bytes: u64,
    pub message_bytes: u64,
    open: Option<Author>,
    turn_hash: Option<Hash>,
    last_text: Option<Hash>,
    /// Of the last results.
    openings: VecDeque<Opening>,
    echo: Echo,
    /// The results before this one have given up their content to newer ones.
    oldest_content: usize,
    content_size: usize,
    /// What the turns and results own, but for content.
    owned_size: usize,
}

impl HeapSize for History {
    /// From running sums, since it is asked after each piece of a request.
    fn heap_size(&self) -> usize {
        let lists = size_of_val(self.turns.as_slice()) + size_of_val(self.results.as_slice());
        let texts = self.echo.text.len() + self.wording.heap_size() + self.openings.len() * verdict::OPENING;
        lists + texts + self.owned_size + self.content_size
    }
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty() && self.open.is_none()
    }

    pub fn author(&self) -> Option<Author> {
        self.open
    }

    pub fn begin(&mut self, digest: &Digest, author: Author) {
        self.end(digest);
        self.open = Some(author);
    }

    /// `trust_ids` says whether the API's call ids come back as they were sent.
    pub fn push(&mut self, digest: &Digest, part: Part<'_>, trust_ids: bool, content: bool) {
        let assistant = self.open == Some(Author::Assistant);
        // The user's text and results are measured below, in the pass that hashes them.
        if !matches!(part, Part::Result { .. }) && (assistant || !matches!(part, Part::Text(_))) {
            self.message_bytes += part.size();
        }
        let hash = match part {
            Part::Text(text) if assistant => return self.echo.text.extend_from_slice(text.raw()),
            Part::Text(text) => {
                let (normal, bytes) = text.normal();
                self.message_bytes += bytes as u64;
                let Some(hash) = digest.trimmed(&normal) else { return };
                self.last_text = Some(hash);
                self.wording.user_text(text);
                hash
            }
            Part::Call { id, name, arguments } => {
                let hash = || tool::hash_arguments(digest, &tool::arguments_text(arguments), None);
                self.echo.call(digest, id.id().filter(|_| trust_ids).as_deref(), &name.decode(), hash);
                return digest.extend(&mut self.hash, digest.bytes(arguments.raw()));
            }
            Part::Result { id, name, value, failed } => {
                if assistant {
                    self.begin(digest, Author::Tool);
                }
                self.open = Some(Author::Tool);
                let (hash, bytes) = tool::measure_result(digest, value);
                self.result_bytes += bytes;
                let content = content.then(|| tool::result_content(value, &mut false));
                let failure = failed.then_some(Failure::Stated);
                let outcome = ToolOutcome { failure, bytes: Some(bytes), hash: Some(hash), content };
                self.add_result(ToolResult {
                    turn: self.turns.len(),
                    call_id: id.id(),
                    name: name.name(),
                    outcome,
                });
                self.keep_openings(MAX_FRESH_VERDICTS - 1);
                self.openings.push_back(Opening::of(value));
                digest.join(digest.bytes(if trust_ids { id.raw() } else { b"" }), hash)
            }
            Part::Reasoning(_) => return,
            _ if assistant => return,
            Part::Media(attachment) => digest.bytes(attachment.value.raw()),
            Part::Other(block) if block.exists() => digest.block(block),
            Part::Other(_) => return,
        };
        digest.extend(&mut self.turn_hash, hash);
    }

    fn end(&mut self, digest: &Digest) {
        let Some(author) = self.open.take() else { return };
        if author == Author::Assistant {
            self.wording.reply(&self.echo.text);
            self.keep_openings(MAX_OLD_VERDICTS);
        }
        let (said, echoed) = (self.turn_hash.take(), self.echo.take(digest));
        let hash = if author == Author::Assistant { echoed } else { said.unwrap_or_default() };
        digest.extend(&mut self.hash, Hash(hash.0 ^ author as u128));
        self.turns.push(Turn { author, hash, text: self.last_text.take() });
    }

    /// Ends the last turn, and judges the newest results.
    pub fn finish(&mut self, digest: &Digest) {
        self.end(digest);
        for (ToolResult { outcome, .. }, opening) in
            self.results.iter_mut().rev().zip(self.openings.iter().rev())
        {
            match opening.verdict() {
                Verdict::Error => _ = outcome.failure.get_or_insert(Failure::Inferred),
                Verdict::Receipt if outcome.failure.is_none() => outcome.hash = None,
                Verdict::Receipt | Verdict::Data => {}
            }
        }
    }

    fn keep_openings(&mut self, newest: usize) {
        self.openings.drain(..self.openings.len().saturating_sub(newest));
    }

    fn add_result(&mut self, result: ToolResult) {
        self.owned_size += result.call_id.heap_size() + result.name.heap_size();
        self.content_size += result.outcome.content.heap_size();
        self.results.push(result);
        while self.content_size > capture::MAX_TOTAL
            && let Some(old) = self.results.get_mut(self.oldest_content)
        {
            self.content_size -= old.outcome.content.take().heap_size();
            self.oldest_content += 1;
        }
    }
}
