//! Remembers where conversations stand, a few hashes each, so that a later turn finds its session.

use std::collections::BTreeMap;
use std::sync::Arc;

use overhear_model::call::{Author, Inference};
use overhear_model::hash::Hash;
use overhear_model::process::ProcessId;

use crate::history::{Chain, History, Mark, Summary};
use crate::index::{Index, Key, Pick};
use crate::tree::RunId;

/// A shorter response, such as "Yes", does not tell one conversation from another.
const TELLING_OUTPUT_TOKENS: u64 = 20;
/// How many turns of each kind are tried as the point that a history goes on from.
const MAX_STEPS_BACK: usize = 8;

pub type RecordId = u64;

pub struct Sessions {
    /// Oldest first.
    records: BTreeMap<RecordId, Record>,
    index: Index,
    last_id: RecordId,
    record_bytes: usize,
    budget: usize,
}

/// The call that a history goes on from.
pub struct Earlier {
    pub record: RecordId,
    pub session: Arc<str>,
    pub run: Option<RunId>,
}

/// A call that has ended.
pub struct Ended<'a> {
    pub session: Arc<str>,
    pub run: Option<RunId>,
    pub process: ProcessId,
    pub history: Summary,
    pub outputs: &'a [Hash],
    pub inference: &'a Inference,
}

struct Record {
    session: Arc<str>,
    run: Option<RunId>,
    process: ProcessId,
    /// Its keys from the moment that a call goes on from it.
    spent: Vec<Key>,
}

impl Sessions {
    pub fn new(budget: usize) -> Self {
        Self { records: BTreeMap::new(), index: Index::default(), last_id: 0, record_bytes: 0, budget }
    }

    /// Tries the strongest evidence first, and gives up at the first that fits several sessions.
    pub fn find(&self, history: &History, previous: Option<&str>, process: ProcessId) -> Option<Earlier> {
        let marks = previous.map(Mark::Response).into_iter().chain(marks_sought(history));
        let record =
            match marks.map(|mark| self.index.pick(mark.key(), process)).find(|&p| p != Pick::None)? {
                Pick::One(id) => id,
                Pick::Several(a, b) if self.records.get(&a)?.session == self.records.get(&b)?.session => a,
                _ => return None,
            };
        let Record { session, run, .. } = self.records.get(&record)?;
        Some(Earlier { record, session: session.clone(), run: *run })
    }

    /// Keeps a record for branches and edits only, so that it does not compete with a conversation that
    /// reaches the same point later.
    pub fn spend(&mut self, id: RecordId) {
        if let Some(record) = self.records.get(&id) {
            self.index.set(id, record.process, record.spent.iter().copied());
        }
    }

    pub fn remember(&mut self, call: Ended) -> RecordId {
        let Ended { session, run, process, history, outputs, inference } = call;
        let response = inference.response_id.as_deref().map(|id| Mark::Response(id).key());
        let telling =
            !inference.tool_calls.is_empty() || inference.usage.output >= Some(TELLING_OUTPUT_TOKENS);
        let mut chains: Vec<Chain> = Vec::new();
        let mut keys = Vec::from_iter(response);
        if let Some(last) = history.last {
            chains.push(history.whole);
            for &output in outputs.iter().take(MAX_STEPS_BACK) {
                chains.push(history.whole.then(output));
                keys.push(Mark::Tail(last, output).key());
                keys.extend(telling.then(|| Mark::Output(output).key()));
            }
        }
        keys.extend(chains.iter().map(|&chain| Mark::Chain(chain).key()));
        let spent = chains.iter().map(|&chain| Mark::Spent(chain).key()).chain(response).collect();

        self.last_id += 1;
        let record = Record { session, run, process, spent };
        self.record_bytes += record.bytes();
        self.records.insert(self.last_id, record);
        self.index.set(self.last_id, process, keys);
        self.shrink_to(self.budget);
        self.last_id
    }

    pub fn bytes(&self) -> usize {
        self.record_bytes + self.index.bytes()
    }

    /// Forgets the oldest records.
    pub fn shrink_to(&mut self, bytes: usize) {
        while self.bytes() > bytes
            && let Some((&oldest, _)) = self.records.first_key_value()
        {
            self.forget(oldest);
        }
    }

    pub fn forget(&mut self, id: RecordId) {
        self.record_bytes -= self.records.remove(&id).map_or(0, |record| record.bytes());
        self.index.remove(id);
    }
}

impl Record {
    fn bytes(&self) -> usize {
        2 * size_of::<(RecordId, Self)>() + self.session.len() + size_of_val(self.spent.as_slice())
    }
}

/// What an earlier call would have left, the closest first.
fn marks_sought<'a>(history: &'a History) -> impl Iterator<Item = Mark<'a>> {
    let at = move |len: usize| [Mark::Chain(history.prefix(len)), Mark::Spent(history.prefix(len))];
    let reply = history.reply();
    // The same request again extends nothing, so the whole history counts only if it ends with a reply.
    let appended = (history.news + 1..history.turns.len()).rev().take(MAX_STEPS_BACK).flat_map(at);
    let latest = reply.into_iter().flat_map(move |(position, output)| {
        let before = position.checked_sub(1).and_then(|before| history.turns.get(before));
        let tail = before.map(|turn| Mark::Tail(turn.hash, output));
        at(position + 1).into_iter().chain(tail).chain([Mark::Output(output)]).chain(at(position))
    });
    let older = history.turns[..reply.map_or(0, |(position, _)| position)].iter().enumerate().rev();
    let older = older.filter(|(_, turn)| turn.author == Author::Assistant).take(MAX_STEPS_BACK);
    appended.chain(latest).chain(older.flat_map(move |(position, _)| at(position + 1)))
}
