//! Redacts content, and remembers the texts in which nothing was found.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::RandomState;
use overhear_redact::Redactor;

const MAX_CLEAN: usize = 50_000;

/// An agent sends its whole history with each call, and hashing is much quicker than searching.
pub struct CachingRedactor {
    redactor: Redactor,
    clean: HashSet<[u64; 2]>,
    /// Two secret seeds make 128 bits, so that no other text passes for a clean one.
    hashers: [RandomState; 2],
}

impl CachingRedactor {
    pub fn new(redactor: Redactor) -> Self {
        Self { redactor, clean: HashSet::default(), hashers: Default::default() }
    }

    pub fn redact(&mut self, text: &mut String) {
        let hash = self.hashers.each_ref().map(|hasher| hasher.hash_one(&*text));
        if self.clean.contains(&hash) {
            return;
        }
        if let Cow::Owned(redacted) = self.redactor.redact(text) {
            *text = redacted;
            return;
        }
        if self.clean.len() == MAX_CLEAN {
            self.clean.clear();
        }
        self.clean.insert(hash);
    }

    /// A URL's query can hold a signature under any name.
    pub fn redact_uri(&mut self, uri: &mut String) {
        // First, because a password may have a `?` or `#` in it.
        self.redact(uri);
        uri.truncate(uri.find(['?', '#']).unwrap_or(uri.len()));
    }
}
