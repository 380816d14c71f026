//! What a request's instructions say of its agent: which one it is, and whether it calls tools in text.

use std::sync::{Arc, LazyLock};

use aho_corasick::AhoCorasick;
use foldhash::HashMap;
use overhear_json::Str;
use overhear_model::hash::Hash;
use overhear_model::label::{Label, labels};

use crate::actions::{self, Lessons};
use crate::digest::Digest;

/// How many different instructions are remembered.
const MAX_KNOWN: usize = 256;
/// How many bytes of them stand for the agent. What follows is mostly memory and documents.
const HASHED: usize = 16 << 10;

/// The rest of a sentence after one of these differs from run to run.
static CUES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let subjects = [
        "user",
        "username",
        "user name",
        "user's name",
        "customer",
        "customer name",
        "customer's name",
        "today",
        "date",
        "time",
        "timezone",
        "location",
        "directory",
        "cwd",
        "branch",
        " id",
        "email",
    ];
    let stated = subjects.into_iter().flat_map(|subject| [format!("{subject}:"), format!("{subject} is ")]);
    let met = ["talking", "speaking", "chatting"]
        .into_iter()
        .flat_map(|verb| [format!("{verb} to "), format!("{verb} with ")]);
    AhoCorasick::new(stated.chain(met)).expect("a few short patterns fit any automaton")
});

/// The parts of a request that set its agent up.
#[derive(Default)]
pub struct Setup {
    /// Still escaped, as is `first_message`.
    pub instructions: Vec<u8>,
    pub instructions_hash: Option<Hash>,
    pub first_message: Vec<u8>,
    /// Of the names of the tools, in any order.
    pub tool_names: Option<Hash>,
    pub offers_tools: bool,
}

#[derive(Clone, Default)]
pub struct Profile {
    pub hash: Option<Hash>,
    /// `None` if it teaches nothing.
    pub lessons: Option<Arc<Lessons>>,
}

/// Instructions come again with every call, so each is read once.
#[derive(Default)]
pub struct Agents {
    known: HashMap<(Hash, bool), Profile>,
}

impl Agents {
    /// Its hash is sealed.
    pub fn profile(&mut self, setup: &Setup, digest: &Digest) -> Profile {
        let Profile { mut hash, mut lessons } = self.instructed(setup, digest);
        let has_half = lessons.as_ref().is_some_and(|lessons| lessons.shows_code());
        if !setup.offers_tools && (has_half || actions::may_teach(&setup.first_message)) {
            let message = Str::new(&setup.first_message).decode();
            Arc::make_mut(lessons.get_or_insert_default()).add_message(&message);
            // Without instructions, the lesson up to its first example of a result stands for them.
            let example = labels(&message).find(|found| found.label == Label::Observation);
            hash = hash.or_else(|| Some(hash_constant_part(&message[..example?.start], digest)));
        }
        let tools = setup.tool_names;
        Profile {
            hash: hash
                .or(tools)
                .map(|_| digest.seal(digest.join(hash.unwrap_or_default(), tools.unwrap_or_default()))),
            lessons: lessons.filter(|lessons| lessons.teaches_any()),
        }
    }

    fn instructed(&mut self, setup: &Setup, digest: &Digest) -> Profile {
        let Some(exact) = setup.instructions_hash else { return Profile::default() };
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        let read = || {
            let text = Str::new(&setup.instructions).decode();
            // An agent with a tool API has no need of another.
            let lessons = (!setup.offers_tools).then(|| Arc::new(Lessons::of_instructions(&text)));
            Profile { hash: Some(hash_constant_part(&text, digest)), lessons }
        };
        self.known.entry((exact, setup.offers_tools)).or_insert_with(read).clone()
    }
}

/// Leaves out dates, numbers, ids, paths and addresses, and what is said of the user.
fn hash_constant_part(instructions: &str, digest: &Digest) -> Hash {
    let text = instructions[..instructions.floor_char_boundary(HASHED)].to_ascii_lowercase();
    let mut constant = Vec::with_capacity(text.len());
    for (position, sentence) in text.lines().flat_map(|line| line.split(". ")).enumerate() {
        let sentence = CUES.find(sentence).map_or(sentence, |cue| &sentence[..cue.end()]);
        let words = sentence
            .split_ascii_whitespace()
            .map(|word| word.trim_matches(|c: char| c.is_ascii_punctuation()));
        // `You are agent 2.`
        let keeps_numbers = position == 0 && !words.clone().any(is_of_calendar);
        for word in words {
            let varies = word.bytes().any(|byte| byte.is_ascii_digit() || b"/\\@".contains(&byte));
            if !is_of_calendar(word) && (!varies || keeps_numbers && word.len() <= 2) {
                constant.extend_from_slice(word.as_bytes());
            }
        }
    }
    digest.bytes(&constant)
}

fn is_of_calendar(word: &str) -> bool {
    const NAMES: [&str; 21] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
        "monday",
        "tuesday",
        "wednesday",
        "thursday",
        "friday",
        "saturday",
        "sunday",
        "am",
        "pm",
    ];
    NAMES.iter().any(|name| *name == word || word.len() == 3 && name.starts_with(word))
}
