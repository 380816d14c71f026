//! Which ways of calling a tool in text a prompt teaches.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use overhear_model::label::{Label, labels};

use super::object::{INPUT_KEYS, NAME_KEYS};

/// How many different tags of a prompt are remembered, and how long each may be.
const MAX_TAGS: usize = 256;
const MAX_TAG: usize = 48;

/// Every format's lesson has one of these, as a JSON string spells them.
static HINTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let hints = [
        "Action:",
        "Action Input",
        "Observation",
        "tool_name",
        "action_input",
        "<tool",
        "<function",
        "<invoke",
        r#"\"tool\""#,
        r#"\"command\""#,
        r#"\"action\""#,
        r#"\"arguments\""#,
    ];
    // Only the leftmost kinds of search use vector instructions.
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(hints)
        .expect("a few short patterns fit any automaton")
});

const CODE_BLOCKS: [&str; 8] =
    ["```py", "```bash", "```sh", "```tool_code", "<code>", "<execute", "code block", "coding block"];
const EXECUTION: [&str; 9] = [
    "be executed",
    "is executed",
    "are executed",
    "will execute",
    "to execute",
    "can execute",
    "will be run",
    "execution result",
    "printed to the console",
];
const TOOL_USE: [&str; 7] = [
    "tool use",
    "tool call",
    "use a tool",
    "use tools",
    "following tools",
    "available tools",
    "set of tools",
];

#[derive(Clone, Debug, Default)]
pub struct Lessons {
    action_label: bool,
    input_label: bool,
    /// It shows how results will come back.
    pub observations: bool,
    code_blocks: bool,
    execution: bool,
    /// It speaks of calling tools, not only of tools.
    tool_use: bool,
    tools: bool,
    /// The JSON keys of an action that it shows.
    keys: Vec<&'static str>,
    /// The names of the elements that it closes.
    tags: Vec<Box<str>>,
}

/// Whether a user's message, still escaped, is worth reading for lessons.
pub fn may_teach(message: &[u8]) -> bool {
    HINTS.is_match(message)
}

impl Lessons {
    pub fn of_instructions(text: &str) -> Self {
        let mut lessons = Self::default();
        lessons.code_blocks = lessons.read(text);
        lessons
    }

    /// Adds the first message, where agents without a system prompt teach.
    pub fn add_message(&mut self, text: &str) {
        // People paste code too.
        self.code_blocks |= self.read(text) && self.observations;
    }

    /// Whether the instructions are half of a lesson that the first message may complete.
    pub fn shows_code(&self) -> bool {
        self.code_blocks
    }

    pub fn teaches_any(&self) -> bool {
        self.teaches_labels()
            || self.teaches_code()
            || self.tools && (!self.keys.is_empty() || !self.tags.is_empty())
            || self.teaches_tag("tool_call")
    }

    pub(super) fn teaches_labels(&self) -> bool {
        self.action_label && (self.input_label || self.observations)
    }

    pub(super) fn teaches_code(&self) -> bool {
        self.code_blocks && (self.execution || self.observations)
    }

    pub(super) fn teaches_keys(&self, name: &str, input: &str) -> bool {
        self.tools && self.keys.contains(&name) && self.keys.contains(&input)
    }

    pub(super) fn teaches_tag(&self, name: &str) -> bool {
        self.tags.iter().any(|tag| **tag == *name)
    }

    /// Whether an element of any name may be a tool's.
    pub(super) fn teaches_tools_as_tags(&self) -> bool {
        self.tool_use
    }

    /// Gives whether the text shows or names blocks of code.
    fn read(&mut self, text: &str) -> bool {
        for found in labels(text) {
            self.action_label |= found.label == Label::Action;
            self.input_label |= found.label == Label::Input;
            self.observations |= found.label == Label::Observation;
        }
        let closed = text.split("</").skip(1).filter_map(|rest| rest.split_once('>'));
        for (tag, _) in closed.filter(|(tag, _)| tag.len() <= MAX_TAG) {
            if self.tags.len() < MAX_TAGS && !self.teaches_tag(tag) {
                self.tags.push(tag.into());
            }
        }
        let lower = text.to_ascii_lowercase();
        let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        self.execution |= has_any(&EXECUTION);
        self.tool_use |= has_any(&TOOL_USE);
        self.tools |= has_any(&["tool", "function", "command", "action"]);
        let is_shown =
            |key: &&str| ['"', '\'', '`'].iter().any(|quote| lower.contains(&format!("{quote}{key}{quote}")));
        let inputs: Vec<_> = INPUT_KEYS.into_iter().filter(is_shown).collect();
        if !inputs.is_empty() {
            self.keys.extend(NAME_KEYS.into_iter().filter(is_shown).chain(inputs));
        }
        has_any(&CODE_BLOCKS)
    }
}
