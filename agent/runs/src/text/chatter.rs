//! The words that a program's requests, queries and commands have had without any tool's asking for them.
//!
//! Such words are part of its URLs and statements, or come from work that is no tool's. A tool's argument that
//! happens to equal them proves little.

use std::ops::Range;

use foldhash::HashSet;
use overhear_model::memory::{Budget, Charge, hash_entry};

use super::Words;
use crate::index::Key;
use crate::tenants::Tenant;

/// How many words of one text are noted.
const MAX_WORDS: usize = 256;

/// It has two generations. When the newer is full, the older is forgotten.
pub struct Chatter {
    /// Of a tenant and a word, or two neighbouring words.
    heard: [HashSet<Key>; 2],
    budget: Budget,
    charge: Charge,
}

impl Chatter {
    const ENTRY: usize = hash_entry::<Key, ()>();

    pub fn new(budget: Budget) -> Self {
        Self { heard: Default::default(), budget, charge: Charge::default() }
    }

    /// Notes all but the stretches that tools' arguments explain.
    pub fn note(&mut self, tenant: Tenant, words: &Words, explained: &[Range<usize>]) {
        if self.heard[0].len() * Self::ENTRY >= self.budget.limit() / 2 {
            self.heard.swap(0, 1);
            self.heard[0].clear();
        }
        let end = words.len().min(MAX_WORDS);
        let stretches = (0..end).flat_map(|at| [at..at + 1, at..end.min(at + 2)]);
        let is_free = |stretch: &Range<usize>| {
            explained.iter().all(|range| range.end <= stretch.start || stretch.end <= range.start)
        };
        self.heard[0].extend(stretches.filter(is_free).map(|stretch| key(tenant, words, stretch)));
        self.charge.force(self.heard.iter().map(HashSet::len).sum::<usize>() * Self::ENTRY, &self.budget);
    }

    pub fn has(&self, tenant: Tenant, words: &Words, range: &Range<usize>) -> bool {
        let width = range.len().min(2);
        (range.start..=range.end - width).all(|at| {
            let key = key(tenant, words, at..at + width);
            self.heard.iter().any(|generation| generation.contains(&key))
        })
    }
}

fn key(tenant: Tenant, words: &Words, stretch: Range<usize>) -> Key {
    Key::of((tenant, words.phrase(stretch)))
}
