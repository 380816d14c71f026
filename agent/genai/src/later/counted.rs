//! Remembers the answers that have been counted, so that fetching one again adds nothing.

use foldhash::HashSet;
use overhear_model::hash::Hash;

/// As many as fill a table of 2^17 slots, which takes 1.2 MB. The largest batches have 100,000 requests.
const GENERATION: usize = 114_688;

/// Holds at least the latest [`GENERATION`] answers, and at most twice as many.
#[derive(Default)]
pub struct Counted {
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl Counted {
    pub fn contains(&self, answer: Hash) -> bool {
        self.newer.contains(&(answer.0 as u64)) || self.older.contains(&(answer.0 as u64))
    }

    /// Gives whether it is new. One that is not is remembered for longer.
    pub fn insert(&mut self, answer: Hash) -> bool {
        let is_new = !self.contains(answer);
        if self.newer.len() == GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(answer.0 as u64);
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_latest_answers_and_no_more_than_twice_as_many() {
        let mut counted = Counted::default();
        let total = GENERATION as u128 * 5 / 2;
        assert!((0..total).all(|answer| counted.insert(Hash(answer))));
        assert!((total - GENERATION as u128..total).all(|answer| counted.contains(Hash(answer))));
        assert!(!counted.contains(Hash(0)));
        assert!(counted.newer.capacity() + counted.older.capacity() <= 2 * GENERATION);
    }
}
