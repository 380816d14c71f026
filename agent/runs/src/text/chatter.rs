//! The words that a program's requests, queries and commands have had without any tool's asking for them.
//!
//! Such words are part of its URLs and statements, or come from work that is no tool's. A tool's argument that
//! happens to equal them proves little.

use std::ops::Range;

use foldhash::HashSet;
use overhear_model::memory::{Budget, Charge, hash_entry};
use overhear_model::process::Birth;

use super::Words;
use crate::index::Key;
use crate::tenants::Tenant;

/// How many words of one text are noted.
const MAX_WORDS: usize = 256;

/// It has two generations. When the newer is full, the older is forgotten.
pub struct Chatter {
    /// Of a tenant and a word, or two neighbouring words, or of a chore.
    heard: [HashSet<Key>; 2],
    budget: Budget,
    charge: Charge,
}

/// A command line, with the process that starts it. One that has run outside any tool is the program's own business.
#[derive(Clone, Copy)]
pub struct Chore(Key);

impl Chore {
    pub fn of(parent: Birth, command_line: &[u8]) -> Self {
        Self(Key::of((parent, command_line)))
    }
}

impl Chatter {
    const ENTRY: usize = hash_entry::<Key, ()>();

    pub fn new(budget: Budget) -> Self {
        Self { heard: Default::default(), budget, charge: Charge::default() }
    }

    /// Notes all but the stretches that tools' arguments explain.
    pub fn note(&mut self, tenant: Tenant, words: &Words, explained: &[Range<usize>]) {
        let end = words.len().min(MAX_WORDS);
        let stretches = (0..end).flat_map(|at| [at..at + 1, at..end.min(at + 2)]);
        let is_free = |stretch: &Range<usize>| {
            explained.iter().all(|range| range.end <= stretch.start || stretch.end <= range.start)
        };
        self.add(stretches.filter(is_free).map(|stretch| key(tenant, words, stretch)));
    }

    pub fn note_chore(&mut self, Chore(key): Chore) {
        self.add([key]);
    }

    pub fn is_chore(&self, Chore(key): Chore) -> bool {
        self.contains(key)
    }

    pub fn has(&self, tenant: Tenant, words: &Words, range: &Range<usize>) -> bool {
        let width = range.len().min(2);
        (range.start..=range.end - width).all(|at| self.contains(key(tenant, words, at..at + width)))
    }

    fn add(&mut self, keys: impl IntoIterator<Item = Key>) {
        if self.heard[0].len() * Self::ENTRY >= self.budget.limit() / 2 {
            self.heard.swap(0, 1);
            self.heard[0].clear();
        }
        self.heard[0].extend(keys);
        self.charge.force(self.heard.iter().map(HashSet::len).sum::<usize>() * Self::ENTRY, &self.budget);
    }

    fn contains(&self, key: Key) -> bool {
        self.heard.iter().any(|generation| generation.contains(&key))
    }
}

fn key(tenant: Tenant, words: &Words, stretch: Range<usize>) -> Key {
    Key::of((tenant, words.phrase(stretch)))
}
