//! What a tool's arguments look like when they turn up in a command line, a URL or a query.

use std::cmp::Reverse;

use overhear_model::content::Text;

use super::phrases::is_filler;
use super::{Phrase, Strength, Words, shell};

/// How many of a call's arguments are kept, the weightiest first, and how many of the commands in them.
const MAX_ARGUMENTS: usize = 8;
const MAX_COMMANDS: usize = 8;

#[derive(Clone, Copy)]
pub struct Cue {
    pub phrase: Phrase,
    pub weight: Weight,
    /// It is one command of a script. It is evidence only as a process's whole command line.
    pub is_command: bool,
}

/// How unlikely it is that other work has the same words. The more else goes on, the more a join needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// `ls`, `17`, `json`.
    Trifling,
    /// `Oslo`.
    Weak,
    /// `Trondheim`, `4711`, `sleep 2`.
    Fair,
    /// `refund policy`, `ord81723`.
    Strong,
}

impl Cue {
    pub fn all_of(texts: &[Text]) -> Box<[Self]> {
        let cue = |text: &str, is_command| {
            let words = Words::whole(text);
            Self { phrase: words.phrase(words.all()), weight: Weight::of(text), is_command }
        };
        let mut cues = Vec::new();
        let mut add = |new: Self| {
            if new.phrase.len > 0 && cues.iter().all(|known: &Self| known.phrase != new.phrase) {
                cues.push(new);
            }
        };
        let mut arguments: Vec<_> = texts.iter().map(|Text(text)| cue(text, false)).collect();
        arguments.sort_by_key(|cue| Reverse(cue.weight));
        arguments.into_iter().take(MAX_ARGUMENTS).for_each(&mut add);
        let commands = texts.iter().flat_map(|Text(text)| shell::commands(text));
        commands.take(MAX_COMMANDS).for_each(|command| add(cue(&command, true)));
        cues.into()
    }

    /// A trifle is only looked for in the few tools of a quiet process, so it needs no index.
    pub fn is_indexed(&self) -> bool {
        self.weight > Weight::Trifling
    }
}

impl Weight {
    fn of(text: &str) -> Self {
        if Strength::of(text) > Strength::None {
            return Self::Strong;
        }
        let words = || text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let telling = || words().filter(|word| !is_filler(word) && !is_jargon(word));
        let length: usize = telling().map(str::len).sum();
        let digits = telling().flat_map(str::bytes).filter(u8::is_ascii_digit).count();
        match (length, digits) {
            (8.., 4..) => Self::Strong,
            (_, 1..) if words().count() > 1 => Self::Fair,
            // Statuses, limits and the parts of an address have three digits.
            _ if digits == length && digits <= 3 => Self::Trifling,
            (3.., 1..) | (7.., _) => Self::Fair,
            (4.., _) if words().count() > 1 => Self::Fair,
            (3.., _) => Self::Weak,
            _ => Self::Trifling,
        }
    }
}

/// The words that requests, queries and command lines have whatever they are about.
fn is_jargon(word: &str) -> bool {
    const JARGON: &str = "all api asc auto bash bin com content count data default delete desc dev false get home \
        http https index insert json key lib limit list local localhost name net none null offset org order page \
        post put query search select set status text tmp true type update url user usr value www";
    JARGON.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_and_common_words_weigh_little() {
        let cases = [
            (Weight::Trifling, &["ls", "17", "200", "json", "true", "hello", "GET"][..]),
            (Weight::Weak, &["Oslo", "pwd", "London"]),
            (Weight::Fair, &["Trondheim", "lantern", "4711", "k17", "sleep 2", "user-7", "ls -la"]),
            (Weight::Strong, &["refund policy", "ord81723", "ls /no-such-folder"]),
        ];
        for (weight, texts) in cases {
            texts.iter().for_each(|text| assert_eq!(Weight::of(text), weight, "{text}"));
        }
    }
}
