//! Finds calls that missed a prompt cache which the call before them had hit or filled.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::quality::RandomState;
use foldhash::{HashMap, HashMapExt};
use overhear_model::hash::Hash;
use overhear_model::time::Time;

use super::{Fault, Finding};
use crate::format::{age, count, counted};
use crate::node::{Kind, Node};
use crate::trace::Trace;

/// The shortest life that the large providers give a cache entry.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
/// Conversations remembered from one trace to the next.
const CONVERSATIONS: usize = 2048;

#[derive(Debug, Default)]
pub struct Caches {
    /// The latest call of each session, by a hash of the session and the model.
    sessions: HashMap<u64, Prompt>,
    hasher: RandomState,
}

#[derive(Clone, Copy, Debug)]
struct Prompt {
    start: Time,
    end: Time,
    input: u64,
    read: u64,
    written: u64,
    system: Option<Hash>,
    tools: Option<Hash>,
}

impl Caches {
    pub fn examine(&mut self, trace: &Trace) -> Vec<Finding> {
        let mut runs = HashMap::new();
        // The first miss of each model and cause, and the places of all.
        let mut misses: HashMap<(&str, String), (Prompt, Prompt, Vec<usize>)> = HashMap::new();
        for (at, entry) in trace.entries.iter().enumerate() {
            let Some(prompt) = Prompt::of(&entry.node) else { continue };
            let model = entry.node.label();
            let run = trace.run_of(at);
            let in_run = run.and_then(|run| runs.insert((run, model), prompt));
            // A sub-agent shares its parent's session but not its prompt, and so do an agent's side calls.
            let above = run.and_then(|run| trace.entries[run].parent).map(|at| &trace.entries[at].node.kind);
            let session =
                entry.node.session.as_ref().filter(|_| matches!(above, None | Some(Kind::Workflow)));
            let in_session = session.and_then(|session| {
                let key = self.hasher.hash_one((session, model, run.is_some(), entry.node.role));
                self.remember(key, prompt)
            });
            if let Some(before) = in_run.or(in_session).filter(|before| prompt.misses(before)) {
                let (.., spans) =
                    misses.entry((model, prompt.cause(&before))).or_insert((before, prompt, vec![]));
                spans.push(at);
            }
        }
        let finding =
            |((model, cause), (before, after, spans)): ((&str, String), (Prompt, Prompt, Vec<_>))| {
                let (read, cached) = (count(after.read), count(before.cached()));
                let message = match spans.len() as u64 {
                    1 => format!("{model} reused {read} of {cached} cached tokens: {cause}."),
                    calls => {
                        format!("{model} missed its prompt cache in {}: {cause}.", counted(calls, "call"))
                    }
                };
                Finding { fault: Fault::CacheMiss, message, spans }
            };
        misses.into_iter().map(finding).collect()
    }

    fn remember(&mut self, key: u64, prompt: Prompt) -> Option<Prompt> {
        let before = self.sessions.remove(&key);
        if prompt.cached() > 0 {
            if self.sessions.len() >= CONVERSATIONS {
                let mut ends: Vec<_> = self.sessions.values().map(|prompt| prompt.end).collect();
                let (_, &mut median, _) = ends.select_nth_unstable(CONVERSATIONS / 2);
                self.sessions.retain(|_, prompt| prompt.end > median);
            }
            self.sessions.insert(key, prompt);
        }
        before
    }
}

impl Prompt {
    fn of(node: &Node) -> Option<Self> {
        let call = node.counted_call()?;
        Some(Self {
            start: node.start,
            end: node.end,
            input: call.usage.input?,
            // Gemini leaves out a count of zero.
            read: call.usage.cache_read.unwrap_or_default(),
            written: call.usage.cache_write.unwrap_or_default(),
            system: call.system_hash,
            tools: call.tools_hash,
        })
    }

    fn cached(&self) -> u64 {
        self.read.saturating_add(self.written)
    }

    fn misses(&self, before: &Self) -> bool {
        let dropped = self.read < before.read / 2 || (self.read == 0 && before.written > 0);
        // A much shorter prompt is a compacted or another one, and calls that overlap cannot count on each other.
        dropped && self.input >= before.cached() / 2 && self.start >= before.end
    }

    fn cause(&self, before: &Self) -> String {
        let idle = self.start.since(before.end);
        match (self.system != before.system, self.tools != before.tools) {
            (true, true) => "the system prompt and the tools changed".to_owned(),
            (true, false) => "the system prompt changed".to_owned(),
            (false, true) => "the tools changed".to_owned(),
            _ if idle >= LIFETIME => format!("it may have expired in a pause of {}", age(idle)),
            _ => "neither the system prompt nor the tools changed".to_owned(),
        }
    }
}
