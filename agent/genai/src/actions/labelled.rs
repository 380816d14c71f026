//! ReAct and its kin: `Action: search`, then `Action Input: ...`; or `Action: search[...]`.

use overhear_model::label::{Label, labels};

use super::{Lessons, Written};

pub fn read(answer: &str, lessons: &Lessons) -> Option<Written> {
    let all: Vec<_> = labels(answer).filter(|_| lessons.teaches_labels()).collect();
    let value = |at: usize| &answer[all[at].value..all.get(at + 1).map_or(answer.len(), |next| next.start)];
    let at = all.iter().position(|found| found.label == Label::Action)?;
    let line = value(at).trim().lines().next()?;
    let written = match all.get(at + 1) {
        Some(next) if next.label == Label::Input => Written::new(line, unfenced(value(at + 1)))?,
        _ => inline(line)?,
    };
    // A model that is not stopped goes on to invent the result and an answer. Clients differ in which they take.
    let has_answer = all.iter().any(|found| found.label == Label::Answer);
    Some(written.doubted_if(has_answer))
}

/// `search[Oslo]`, `search(Oslo)`, `search: Oslo`, or a name alone.
fn inline(line: &str) -> Option<Written> {
    let (name, rest) = line.split_at(line.find(['[', '(', ':']).unwrap_or(line.len()));
    let input = rest.get(1..).unwrap_or_default().trim_end();
    let input = if rest.starts_with(':') { input } else { input.strip_suffix([']', ')']).unwrap_or(input) };
    let written = Written::new(name, input).filter(|written| !written.name.contains(' '))?;
    Some(written.doubted_if(rest.is_empty()))
}

/// Without a fence around it, the end of one around the whole response, or a closing marker.
fn unfenced(input: &str) -> &str {
    let input = input.trim();
    let input = input.strip_prefix("```").map_or(input, |rest| rest.trim_start_matches(char::is_alphabetic));
    ["```", "\n[[ ##"]
        .iter()
        .fold(input, |input, end| input.split_once(end).map_or(input, |(before, _)| before))
}
