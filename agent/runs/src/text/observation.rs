//! A tool's result that comes back as a message's text.

use overhear_model::call::{Failure, ToolOutcome};
use overhear_model::content::Text;
use overhear_model::hash::Hash;
use overhear_model::label::{Label, labels};
use overhear_model::verdict::Verdict;

use crate::index::Key;

const TAGS: [&str; 6] =
    ["observation", "tool_response", "tool_result", "tool_output", "function_results", "function_result"];
/// A longer first line is no heading.
const MAX_HEADING: usize = 256;

#[derive(Clone, Copy)]
pub struct Observation<'a> {
    /// Without its label.
    pub text: &'a str,
}

impl<'a> Observation<'a> {
    /// What follows the first `Observation:` or such tag, anywhere in a text.
    pub fn within(text: &'a str) -> Option<Self> {
        let labelled = labels(text).find(|found| found.label == Label::Observation);
        let labelled = labelled.map(|found| text[found.value..].trim());
        let tagged = || text.match_indices('<').find_map(|(at, _)| inside_tag(&text[at..]));
        Some(Self { text: labelled.or_else(tagged)? })
    }

    /// A message that opens by saying that it is a result, or an error.
    pub fn opening(message: &'a str) -> Option<Self> {
        let message = message.trim();
        let (first, rest) = message.split_once('\n').unwrap_or((message, ""));
        let heading = Some(first.trim_end()).filter(|line| line.len() < MAX_HEADING).unwrap_or_default();
        let heading = heading.to_ascii_lowercase();
        let text = match after_label(message) {
            Some(text) => text,
            // `Call id: call_2`
            _ if heading.starts_with("call id:") => after_label(rest).unwrap_or(rest),
            // `[read_file for 'a.txt'] Result:`, `Result of search:`
            _ if heading.ends_with("result:")
                || heading.starts_with("result of") && heading.ends_with(':') =>
            {
                rest
            }
            _ if Verdict::of(message) == Verdict::Error => message,
            _ => inside_tag(message)?,
        };
        Some(Self { text: text.trim() })
    }

    pub fn is_error(self) -> bool {
        Verdict::of(self.text) == Verdict::Error
    }

    /// `whole` says that no part of the text is missing, and `content` that content is captured.
    pub fn outcome(self, whole: bool, content: bool) -> ToolOutcome {
        let verdict = Verdict::of(self.text);
        ToolOutcome {
            failure: (verdict == Verdict::Error).then_some(Failure::Inferred),
            bytes: whole.then_some(self.text.len() as u64),
            hash: (verdict != Verdict::Receipt).then(|| Hash(Key::of(self.text).0.into())),
            content: (whole && content).then(|| Text(self.text.to_owned())),
        }
    }
}

/// Whether a prompt is in the middle of a run. One that only teaches the format goes on to a question.
pub fn ends_in_observation(prompt: &str) -> bool {
    let turns = labels(prompt).filter(|found| found.label != Label::Thought);
    turns.last().is_some_and(|found| found.label == Label::Observation)
}

/// Whether a message asks a question or opens as people's replies do, which the output of code seldom does.
pub fn is_from_a_person(message: &str) -> bool {
    const OPENINGS: &str = "also and but can cool could explain great hmm how i it nice now okay perfect please so \
        thank thanks that this what why would";
    let first = message.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    message.ends_with('?') || OPENINGS.split(' ').any(|word| word.eq_ignore_ascii_case(first))
}

/// What follows the `Observation:` that a text opens with.
fn after_label(text: &str) -> Option<&str> {
    let found = labels(text.split_inclusive('\n').next()?).next()?;
    (found.label == Label::Observation).then(|| &text[found.value..])
}

/// The content of the result's tag that a text opens with.
fn inside_tag(text: &str) -> Option<&str> {
    let after = text.strip_prefix('<')?;
    let tag =
        TAGS.iter().find(|tag| after.strip_prefix(**tag).is_some_and(|rest| rest.starts_with(['>', ' '])))?;
    let (_, inside) = after.split_once('>')?;
    Some(inside.rsplit_once(&format!("</{tag}>")).map_or(inside, |(inside, _)| inside).trim())
}
