//! Which texts are evidence, and a search for many of them at once.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use overhear_model::memory::{allocation, hash_entry};

use super::{Phrase, Words};

/// A prompt that repeats one pair of words is not searched further than this.
const MAX_HITS: usize = 1024;
/// A longer text is judged by its opening.
const JUDGED_WORDS: usize = 24;

/// How unlikely it is that a text turns up in a prompt by chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// `hello`, `Oslo`, `how are you`.
    None,
    /// `What changed?` It is evidence only as a message of its own.
    Short,
    /// `quantum computing`.
    Distinctive,
    /// Also of four words or more, as in `time for a refund`.
    Sentence,
}

impl Strength {
    pub fn of(text: &str) -> Self {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let mut count = 0;
        let mut length = 0;
        let mut telling = 0;
        for word in words.take(JUDGED_WORDS) {
            // A Chinese character takes three bytes, and says as much as two letters.
            let letters = word.len().midpoint(word.chars().count());
            count += if word.len() >= 3 * word.chars().count() { word.len().div_ceil(6) } else { 1 };
            length += letters + usize::from(length > 0);
            telling += if is_filler(word) { 0 } else { letters };
        }
        match (count, length, telling) {
            (4.., 16.., 8..) => Self::Sentence,
            (_, 16.., 8..) => Self::Distinctive,
            (2.., 10.., 6..) => Self::Short,
            _ => Self::None,
        }
    }
}

/// The words of grammar and small talk, which any prompt may have.
pub fn is_filler(word: &str) -> bool {
    const FILLERS: &str = "a about afternoon am an and any are as assist at be bye can could day do does evening \
        for from good goodbye have hello help hey hi how i if in is it me morning much my no not of ok okay on or \
        please so test thank thanks that the there this to today very was we what when where which who why will \
        with world would yes you your";
    static PACKED: LazyLock<HashSet<u128>> = LazyLock::new(|| FILLERS.split(' ').map(pack).collect());
    fn pack(word: &str) -> u128 {
        word.bytes().fold(0, |packed, byte| packed << 8 | u128::from(byte.to_ascii_lowercase()))
    }
    word.len() <= size_of::<u128>() && PACKED.contains(&pack(word))
}

/// The openings and lengths of a changing set of phrases. An index says whose they are.
#[derive(Default)]
pub struct Phrases {
    /// For each anchor, the lengths of its phrases and how many have each.
    lengths: HashMap<u32, Vec<(u32, u32)>>,
}

impl Phrases {
    /// The most that one phrase takes here. Its holder is charged for it.
    pub const ENTRY: usize = hash_entry::<u32, Vec<(u32, u32)>>() + allocation(size_of::<(u32, u32)>());

    pub fn insert(&mut self, phrase: Phrase) {
        let lengths = self.lengths.entry(phrase.anchor).or_insert_with(|| Vec::with_capacity(1));
        match lengths.iter_mut().find(|(len, _)| *len == phrase.len) {
            Some((_, count)) => *count += 1,
            None => lengths.push((phrase.len, 1)),
        }
    }

    pub fn remove(&mut self, phrase: Phrase) {
        let lengths = self.lengths.entry(phrase.anchor).or_default();
        debug_assert!(lengths.iter().any(|&(len, _)| len == phrase.len), "a phrase was removed twice");
        lengths.retain_mut(|(len, count)| {
            *count -= u32::from(*len == phrase.len);
            *count > 0
        });
        if lengths.is_empty() {
            self.lengths.remove(&phrase.anchor);
        }
    }

    /// The stretches of a text that start as one of the phrases does, and are as long.
    pub fn search<'a>(&'a self, words: &'a Words) -> impl Iterator<Item = Range<usize>> + 'a {
        let searched = if self.is_empty() { 0..0 } else { words.all() };
        let anchors = words.pairs(searched).enumerate();
        let anchored = anchors.filter_map(|(start, pair)| Some((start, self.lengths.get(&pair)?)));
        let hits =
            anchored.flat_map(|(start, all)| all.iter().map(move |&(len, _)| start..start + len as usize));
        hits.filter(|hit| hit.end <= words.len()).take(MAX_HITS)
    }

    /// The same for phrases of one word.
    pub fn search_single<'a>(&'a self, words: &'a Words) -> impl Iterator<Item = Range<usize>> + 'a {
        let singles = words.all().map(|at| at..at + 1);
        singles
            .filter(|single| self.lengths.contains_key(&words.phrase(single.clone()).anchor))
            .take(MAX_HITS)
    }

    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_common_texts_are_weak() {
        let cases = [
            (
                Strength::None,
                &["hello", "Trondheim", "Hello, how are you today?", "thank you very much", "你好"][..],
            ),
            (Strength::Short, &["What changed?", "San Francisco"]),
            (Strength::Distinctive, &["quantum computing", "3f9a21c07be04d11"]),
            (Strength::Sentence, &["time for a refund", "特隆赫姆的历史是什么"]),
        ];
        for (strength, texts) in cases {
            texts.iter().for_each(|text| assert_eq!(Strength::of(text), strength, "{text}"));
        }
    }
}
