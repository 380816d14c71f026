//! A map of bounded size that forgets what has not been used for longest.

use foldhash::HashMap;

/// Its keys are hashes. Entries that are used move to the young generation, and when that is full the old
/// one is dropped. It takes no memory while it is empty.
pub struct Recent<V> {
    young: HashMap<u64, V>,
    old: HashMap<u64, V>,
    generation_size: usize,
}

impl<V: Copy> Recent<V> {
    /// It keeps at least the last `generation_size` entries that were used, and at most twice as many.
    pub fn new(generation_size: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), generation_size }
    }

    /// Looks without counting it as a use.
    pub fn peek(&self, key: u64) -> Option<V> {
        self.young.get(&key).or_else(|| self.old.get(&key)).copied()
    }

    pub fn get(&mut self, key: u64) -> Option<V> {
        self.young.get(&key).copied().or_else(|| {
            let value = self.old.remove(&key)?;
            self.insert(key, value);
            Some(value)
        })
    }

    pub fn insert(&mut self, key: u64, value: V) {
        if self.young.len() >= self.generation_size {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_used_outlives_what_is_not() {
        let mut recent = Recent::new(4);
        for key in 0..100 {
            recent.insert(key, key);
            assert_eq!(recent.get(0), Some(0));
        }
        assert_eq!((recent.peek(1), recent.peek(99)), (None, Some(99)));
        assert!(recent.young.len() + recent.old.len() <= 8);
    }
}
