//! The labels that divide the text of an agent without a tool API, such as ReAct's `Action:`.

/// Longer openings of a line are prose.
const MAX_NAME: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Question,
    Thought,
    /// Before a tool's name.
    Action,
    /// Before a tool's arguments.
    Input,
    /// Before a tool's result.
    Observation,
    Answer,
}

/// A label in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Labelled {
    pub label: Label,
    /// Where its line starts.
    pub start: usize,
    /// Where the text that it introduces starts.
    pub value: usize,
}

/// The labels that open lines of `text`, as `Action:`, `**Action 2:**` or `[[ ## tool_name_0 ## ]]`.
pub fn labels(text: &str) -> impl Iterator<Item = Labelled> {
    let mut next = 0;
    text.split_inclusive('\n').filter_map(move |line| {
        let start = next;
        next += line.len();
        let (label, rest) = of_line(line)?;
        Some(Labelled { label, start, value: next - rest.len() })
    })
}

fn of_line(line: &str) -> Option<(Label, &str)> {
    let line = line.trim_start_matches([' ', '\t', '*', '#', '[']);
    let is_name = |byte: u8| byte.is_ascii_alphanumeric() || byte == b' ' || byte == b'_';
    let (name, rest) = line.split_at(line.bytes().take(MAX_NAME).position(|byte| !is_name(byte))?);
    let rest = rest.trim_start_matches('*');
    let rest = rest.strip_prefix(':').or_else(|| rest.strip_prefix("## ]]"))?;

    let mut letters = [0; MAX_NAME];
    let mut len = 0;
    for byte in name.bytes().filter(u8::is_ascii_alphabetic) {
        letters[len] = byte.to_ascii_lowercase();
        len += 1;
    }
    let letters = &letters[..len];
    let label = match letters.strip_prefix(b"next").unwrap_or(letters) {
        b"question" | b"task" | b"newtask" | b"newinput" => Label::Question,
        b"thought" => Label::Thought,
        b"action" | b"toolname" => Label::Action,
        b"actioninput" | b"toolinput" | b"toolargs" | b"toolarguments" => Label::Input,
        b"observation" | b"toolresult" | b"toolresults" | b"tooloutput" | b"toolresponse"
        | b"functionresult" => Label::Observation,
        b"answer" | b"finalanswer" => Label::Answer,
        _ => return None,
    };
    Some((label, rest.trim_start_matches('*')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_may_be_numbered_or_decorated() {
        let text = "Thought 2: hm\n**Action:** go\nThe action: none\n[[ ## next_tool_args ## ]]\n{}\nAction";
        let found: Vec<_> = labels(text).map(|found| (found.label, &text[found.value..][..3])).collect();
        assert_eq!(found, [(Label::Thought, " hm"), (Label::Action, " go"), (Label::Input, "\n{}")]);
    }
}
