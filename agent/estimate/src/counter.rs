//! Tokenises each text once, however many requests repeat it.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::quality::RandomState;
use overhear_json::Str;
use overhear_model::time::Time;

use crate::family::Vocabulary;
use crate::recent::Recent;

/// A generation of this many counts fills a table of 1 MiB.
pub const REMEMBERED: usize = 57_344;
/// Text is cut at the first word after this many bytes, or else at twice as many.
/// That bounds the tokenizer's time and memory for a long run of letters.
const PIECE: usize = 1 << 10;
/// The parser does nothing else while it tokenises. So it takes on at most this much new text at once,
const MAX_BURST: usize = 8 << 20;
/// and as much again in this time.
const REFILL_TIME: Duration = Duration::from_secs(2);

/// A vocabulary is loaded when its first text is counted. Counts are `None` while the allowance is used up.
pub struct Counter {
    counts: Recent<u32>,
    hasher: RandomState,
    /// How many more bytes may be tokenised, as of `refilled`.
    allowance: usize,
    refilled: Time,
}

/// A text's tokens, and the hash by which it is known.
#[derive(Clone, Copy)]
pub struct Counted {
    pub key: u64,
    pub tokens: u64,
}

impl Default for Counter {
    fn default() -> Self {
        Self {
            counts: Recent::new(REMEMBERED),
            hasher: RandomState::default(),
            allowance: MAX_BURST,
            refilled: Time::default(),
        }
    }
}

impl Counter {
    /// Adds the allowance that has built up until `now`.
    pub fn refill(&mut self, now: Time) {
        let share = now.since(self.refilled).min(REFILL_TIME).div_duration_f64(REFILL_TIME);
        self.allowance = MAX_BURST.min(self.allowance + (share * MAX_BURST as f64) as usize);
        self.refilled = self.refilled.max(now);
    }

    pub(crate) fn hash(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }

    /// Counts escaped text piece by piece, so that of a text that grows only the end is new.
    pub(crate) fn escaped(&mut self, vocabulary: Vocabulary, text: &[u8]) -> Option<u64> {
        pieces(text).map(|piece| Some(self.piece(vocabulary, piece)?.tokens)).sum()
    }

    /// Counts one of the [`pieces`] of an escaped text.
    pub(crate) fn piece(&mut self, vocabulary: Vocabulary, piece: &[u8]) -> Option<Counted> {
        self.rendered(vocabulary, piece, || Str::new(piece).decode())
    }

    /// Counts the text that `render` makes of `source`, unless the count for that source is known.
    pub(crate) fn rendered<T: AsRef<str>>(
        &mut self,
        vocabulary: Vocabulary,
        source: impl Hash,
        render: impl FnOnce() -> T,
    ) -> Option<Counted> {
        let key = self.hash((vocabulary, source));
        if let Some(tokens) = self.counts.get(key) {
            return Some(Counted { key, tokens: tokens.into() });
        }
        let tokens = self.text(vocabulary, render().as_ref())?;
        self.counts.insert(key, u32::try_from(tokens).ok()?);
        Some(Counted { key, tokens })
    }

    /// Counts text that is not escaped, and does not remember it.
    pub(crate) fn text(&mut self, vocabulary: Vocabulary, text: &str) -> Option<u64> {
        self.allowance = self.allowance.checked_sub(text.len())?;
        let tokenizer = tiktoken::get_encoding(match vocabulary {
            Vocabulary::Cl100k => "cl100k_base",
            Vocabulary::O200k => "o200k_base",
        })?;
        Some(
            pieces(text.as_bytes())
                .map(|piece| tokenizer.count(&String::from_utf8_lossy(piece)) as u64)
                .sum(),
        )
    }
}

/// Cuts a text, escaped or not, into pieces that stay the same when more is added to it.
pub fn pieces(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (piece, rest) = text.split_at(first_cut(text));
        text = rest;
        (!piece.is_empty()).then_some(piece)
    })
}

fn first_cut(text: &[u8]) -> usize {
    let Some(window) = text.get(PIECE..=2 * PIECE) else { return text.len() };
    // No token of either vocabulary reaches over the start of a word that has a space before it.
    if let Some(at) = window.windows(2).position(|pair| pair[0] == b' ' && pair[1].is_ascii_alphabetic()) {
        return PIECE + at;
    }
    // Any other cut may cost a token, and must at least leave escapes and characters whole.
    const LONGEST_ESCAPE: usize = r"\u0000".len();
    let starts_something = |&at: &usize| match text[at] {
        b'\\' => text[at - 1] != b'\\',
        byte => byte & 0xc0 != 0x80 && !text[at + 1 - LONGEST_ESCAPE..at].contains(&b'\\'),
    };
    (PIECE..=2 * PIECE).rev().find(starts_something).unwrap_or(2 * PIECE)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Each as text and as JSON may spell it.
    const BITS: [(&str, &str); 10] = [
        (" word", " word"),
        ("  ", "  "),
        ("It's", "It's"),
        ("\n", r"\n"),
        ("\\", r"\\"),
        ("\"", r#"\""#),
        ("2024", "2024"),
        ("好", "好"),
        ("好", r"\u597d"),
        ("();", "();"),
    ];

    fn spell(bits: &[usize]) -> (String, String) {
        bits.iter().map(|&bit| BITS[bit]).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pieces_that_end_at_words_count_as_the_whole(bits in prop::collection::vec(0..BITS.len(), 0..3000)) {
            let (text, escaped) = spell(&bits);
            for (vocabulary, name) in [(Vocabulary::Cl100k, "cl100k_base"), (Vocabulary::O200k, "o200k_base")] {
                let whole = tiktoken::get_encoding(name).unwrap().count(&text) as u64;
                prop_assert_eq!(Counter::default().escaped(vocabulary, escaped.as_bytes()), Some(whole));
            }
        }

        #[test]
        fn text_without_words_is_cut_between_characters(bits in prop::collection::vec(2..BITS.len(), 0..3000)) {
            let (text, escaped) = spell(&bits);
            prop_assert!(pieces(escaped.as_bytes()).all(|piece| piece.len() <= 2 * PIECE));
            let joined: String = pieces(escaped.as_bytes()).map(|piece| Str::new(piece).decode()).collect();
            prop_assert_eq!(joined, text);
        }
    }

    #[test]
    fn of_a_growing_text_only_the_end_is_tokenised_again() {
        let mut counter = Counter::default();
        let mut text = String::new();
        for step in 0..50 {
            text += &format!("Step {step} went well. ").repeat(200);
            counter.escaped(Vocabulary::O200k, text.as_bytes()).unwrap();
        }
        assert!(MAX_BURST - counter.allowance <= text.len() + 50 * 2 * PIECE);
    }

    #[test]
    fn new_text_waits_for_the_allowance_and_known_text_does_not() {
        let mut counter = Counter { allowance: 8, ..Counter::default() };
        assert_eq!(counter.escaped(Vocabulary::O200k, b"Hello"), Some(1));
        assert_eq!(counter.escaped(Vocabulary::O200k, b"world"), None);
        assert_eq!(counter.escaped(Vocabulary::O200k, b"Hello"), Some(1));
        counter.refill(Time::default() + Duration::from_millis(1));
        assert_eq!(counter.escaped(Vocabulary::O200k, b"world"), Some(1));
    }
}
