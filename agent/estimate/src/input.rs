//! The tokens of a prompt: its transcript, walked in the order in which the model reads it.

use std::hash::Hash;

use overhear_model::time::Time;

use crate::counter::{self, Counted, Counter};
use crate::family::{Family, Framing, MESSAGE};
use crate::prefixes::Prefixes;
use crate::transcript::{Entry, Kind, Settings, Transcript};
use crate::{calls, definitions};

/// What sets an author's name apart from the role.
const AUTHOR: u64 = 1;
/// Around the name and arguments of a tool call, and around the name and text of its result.
const CALL: u64 = 7;
const RESULT: u64 = 6;
/// The same for a parallel call, with its name.
const PARALLEL_CALL: u64 = 11;
const PARALLEL_RESULT: u64 = 9;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Input {
    pub tokens: u64,
    /// How many of them are likely to be read from the provider's cache.
    pub cached: u64,
}

/// Adds up a prompt from its start.
struct Tally<'a> {
    counter: &'a mut Counter,
    prefixes: &'a mut Prefixes,
    family: Family,
    now: Time,
    /// The hash of all that was read so far.
    prefix: u64,
    input: Input,
}

impl Transcript {
    /// `None` if it is empty, as it is once an entry did not fit, or if the counter's allowance is used up.
    ///
    /// Prompts share a cache if they have the same `destination`.
    pub fn count(
        &self,
        family: Family,
        settings: Settings,
        counter: &mut Counter,
        prefixes: &mut Prefixes,
        destination: impl Hash,
        now: Time,
    ) -> Option<Input> {
        self.entries().next()?;
        let (setup, messages): (Vec<_>, Vec<_>) = self.entries().partition(|entry| {
            matches!(entry.kind, Kind::Instruction | Kind::Tool | Kind::Format | Kind::ForcedTool)
        });
        let prefix = counter.hash(destination);
        let mut tally = Tally { counter, prefixes, family, now, prefix, input: Input::default() };
        match family.framing() {
            Some(framing) => tally.framed(framing, settings, &setup, &messages)?,
            None => tally.bare(&setup, &messages)?,
        }
        Some(tally.input)
    }
}

impl Tally<'_> {
    /// Only what any template must show: names, texts and types.
    fn bare(&mut self, setup: &[Entry<'_>], messages: &[Entry<'_>]) -> Option<()> {
        let tools = only(Kind::Tool, setup);
        self.rendered(("types", &tools), || definitions::types(&tools))?;
        for entry in only(Kind::Instruction, setup).iter().chain(messages) {
            match entry.kind {
                Kind::Arguments => self.arguments(*entry)?,
                _ => self.content(*entry)?,
            }
        }
        Some(())
    }

    fn framed(
        &mut self,
        framing: Framing,
        settings: Settings,
        setup: &[Entry<'_>],
        messages: &[Entry<'_>],
    ) -> Option<()> {
        let has_system_message = messages.first().is_some_and(|entry| entry.kind == Kind::System);
        self.setup(framing, settings, setup, has_system_message)?;
        let mut calls: &[Entry<'_>] = &[];
        let mut rest = messages;
        while !rest.is_empty() {
            let (turn, later) = rest.split_at(turn_length(rest));
            rest = later;
            if turn.iter().any(|entry| entry.kind == Kind::Result) {
                self.results(calls, turn)?;
                continue;
            }
            let first_call = turn.iter().position(|entry| entry.kind == Kind::Call).unwrap_or(turn.len());
            let (said, asked) = turn.split_at(first_call);
            if asked.is_empty() || said.iter().any(|entry| entry.kind == Kind::Text) {
                self.message(framing, said)?;
            }
            if !asked.is_empty() {
                only(Kind::Author, said).into_iter().try_for_each(|name| self.author(name))?;
            }
            calls = asked;
            self.calls(framing, asked)?;
        }
        // The prompt goes on to name the tool, unless the model is to reason first.
        if let Some(tool) = only(Kind::ForcedTool, setup).pop()
            && !self.family.has_channels()
        {
            self.input.tokens += CALL;
            self.content(tool)?;
        }
        self.input.tokens += framing.priming;
        Some(())
    }

    /// Tools and the response's format are sections of the system message, which is made if there is none.
    fn setup(
        &mut self,
        framing: Framing,
        settings: Settings,
        setup: &[Entry<'_>],
        has_system_message: bool,
    ) -> Option<()> {
        let (instructions, tools) = (only(Kind::Instruction, setup), only(Kind::Tool, setup));
        let format = only(Kind::Format, setup).pop();
        let tools_stand_apart = framing.tool_instructions > 0;
        let has_section = format.is_some() || !tools.is_empty() && !tools_stand_apart;
        if !instructions.is_empty() || has_section && !has_system_message {
            self.input.tokens += MESSAGE;
        }
        instructions.into_iter().try_for_each(|entry| self.content(entry))?;
        if !tools.is_empty() {
            self.rendered(("tools", &tools), || definitions::tools(&tools))?;
            // Recorded counts are one below that of the section's text, for every family.
            self.input.tokens -= 1;
            if tools_stand_apart {
                self.input.tokens +=
                    MESSAGE + framing.tool_instructions * u64::from(settings.is_chat_completion);
            }
        }
        if let Some(format) = format {
            self.input.tokens += framing.lone_format * u64::from(tools.is_empty());
            self.rendered(format, || definitions::format(format))?;
        }
        Some(())
    }

    fn message(&mut self, framing: Framing, message: &[Entry<'_>]) -> Option<()> {
        self.input.tokens += MESSAGE;
        for &entry in message {
            match entry.kind {
                Kind::Assistant => self.input.tokens += framing.answer_channel,
                Kind::Author => self.author(entry)?,
                _ => self.content(entry)?,
            }
        }
        Some(())
    }

    fn author(&mut self, name: Entry<'_>) -> Option<()> {
        self.input.tokens += AUTHOR;
        self.content(name)
    }

    fn calls(&mut self, framing: Framing, asked: &[Entry<'_>]) -> Option<()> {
        let is_call = |entry: &Entry<'_>| matches!(entry.kind, Kind::Call | Kind::Arguments);
        let (calls, others): (Vec<_>, Vec<_>) = asked.iter().copied().partition(is_call);
        match calls[..] {
            [] => return Some(()),
            [name, arguments] => {
                self.input.tokens += CALL;
                self.content(name)?;
                self.arguments(arguments)?;
            }
            _ => {
                self.input.tokens += PARALLEL_CALL;
                self.rendered(("calls", &calls), || calls::parallel(&calls::read(&calls)))?;
            }
        }
        self.input.tokens += framing.call_channel;
        others.into_iter().filter(|entry| entry.kind == Kind::Text).try_for_each(|entry| self.content(entry))
    }

    /// `asked` has the calls that these results answer.
    fn results(&mut self, asked: &[Entry<'_>], turn: &[Entry<'_>]) -> Option<()> {
        let is_result = |entry: &Entry<'_>| matches!(entry.kind, Kind::Result | Kind::Text | Kind::Data);
        let results: Vec<_> = turn.iter().copied().filter(is_result).collect();
        let mut names = asked.iter().filter(|entry| entry.kind == Kind::Call);
        let mut name = names.next();
        if names.next().is_some() {
            self.input.tokens += PARALLEL_RESULT;
            return self.rendered(("results", &results), || calls::parallel_results(&results));
        }
        for entry in results {
            if entry.kind == Kind::Result {
                self.input.tokens += RESULT;
                name.take().map_or(Some(()), |&name| self.content(name))?;
            }
            self.content(entry)?;
        }
        Some(())
    }

    fn arguments(&mut self, arguments: Entry<'_>) -> Option<()> {
        self.rendered(arguments, || calls::compact(&calls::arguments(arguments)).into_owned())
    }

    fn content(&mut self, entry: Entry<'_>) -> Option<()> {
        if entry.kind == Kind::Data {
            return self.rendered(entry, || String::from_utf8_lossy(entry.bytes).into_owned());
        }
        for piece in counter::pieces(entry.bytes) {
            let counted = self.counter.piece(self.family.vocabulary(), piece)?;
            self.add(counted);
        }
        Some(())
    }

    fn rendered(&mut self, source: impl Hash, render: impl FnOnce() -> String) -> Option<()> {
        let counted = self.counter.rendered(self.family.vocabulary(), source, render)?;
        self.add(counted);
        Some(())
    }

    fn add(&mut self, Counted { key, tokens }: Counted) {
        self.input.tokens += tokens;
        if self.family.caches_prompts() {
            self.prefix = self.counter.hash((self.prefix, key));
            let cached = self.prefixes.send(self.prefix, self.input.tokens, self.now);
            self.input.cached = cached.unwrap_or(self.input.cached);
        }
    }
}

fn only<'a>(kind: Kind, entries: &[Entry<'a>]) -> Vec<Entry<'a>> {
    entries.iter().copied().filter(|entry| entry.kind == kind).collect()
}

/// How many entries the first turn has. A turn is a message, or all the results that follow one another.
fn turn_length(entries: &[Entry<'_>]) -> usize {
    let starts_result = |at: usize| entries.get(at + 1).is_some_and(|entry| entry.kind == Kind::Result);
    let is_results = starts_result(0);
    let starts_turn = |&at: &usize| {
        matches!(entries[at].kind, Kind::System | Kind::User | Kind::Assistant)
            && !(is_results && starts_result(at))
    };
    (1..entries.len()).find(starts_turn).unwrap_or(entries.len())
}
