//! Finds things by the evidence that they left, without scanning.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use overhear_model::process::ProcessId;

/// Stands for a piece of evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u64);

impl Key {
    pub fn of(evidence: impl Hash) -> Self {
        Self(FixedState::default().hash_one(evidence))
    }
}

/// Many keys to many ids. Each id belongs to a process.
#[derive(Default)]
pub struct Index {
    entries: BTreeSet<(Key, ProcessId, u64)>,
    owners: HashMap<u64, (ProcessId, Vec<Key>)>,
}

/// What a key points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    None,
    One(u64),
    /// The two newest of those that fit equally.
    Several(u64, u64),
}

impl Index {
    /// Replaces the keys of `id`.
    pub fn set(&mut self, id: u64, process: ProcessId, keys: impl IntoIterator<Item = Key>) {
        self.remove(id);
        let mut keys: Vec<_> = keys.into_iter().collect();
        keys.shrink_to_fit();
        self.entries.extend(keys.iter().map(|&key| (key, process, id)));
        self.owners.insert(id, (process, keys));
    }

    pub fn remove(&mut self, id: u64) {
        if let Some((process, keys)) = self.owners.remove(&id) {
            for key in keys {
                self.entries.remove(&(key, process, id));
            }
        }
    }

    /// By process, then oldest first.
    pub fn all(&self, key: Key) -> impl DoubleEndedIterator<Item = u64> {
        self.between(key, ProcessId(0), ProcessId(u64::MAX))
    }

    /// Oldest first.
    pub fn within(&self, key: Key, process: ProcessId) -> impl DoubleEndedIterator<Item = u64> {
        self.between(key, process, process)
    }

    /// Those of `process` if there are any, else all.
    pub fn nearest(&self, key: Key, process: ProcessId) -> impl DoubleEndedIterator<Item = u64> {
        match self.within(key, process).next() {
            Some(_) => self.between(key, process, process),
            None => self.between(key, ProcessId(0), ProcessId(u64::MAX)),
        }
    }

    pub fn pick(&self, key: Key, process: ProcessId) -> Pick {
        let mut ids = self.nearest(key, process).rev();
        match (ids.next(), ids.next()) {
            (None, _) => Pick::None,
            (Some(id), None) => Pick::One(id),
            (Some(newest), Some(other)) => Pick::Several(newest, other),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// With the slack of half-filled nodes and tables.
    pub fn bytes(&self) -> usize {
        self.entries.len() * 52 + self.owners.len() * 88
    }

    fn between(&self, key: Key, first: ProcessId, last: ProcessId) -> impl DoubleEndedIterator<Item = u64> {
        self.entries.range((key, first, 0)..=(key, last, u64::MAX)).map(|&(_, _, id)| id)
    }
}
