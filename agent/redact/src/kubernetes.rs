//! The values of a Kubernetes Secret, whatever their keys are called.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::Finding;
use crate::looks::is_placeholder;
use crate::text::{QUOTES, Quote, offset, run_back, skip_space, tail};

pub fn find(text: &str, findings: &mut Vec<Finding>) {
    if !is_secret(text) {
        return;
    }
    let mut start = 0;
    for document in text.split_inclusive("\n---") {
        if is_secret(document) {
            let known = findings.len();
            yaml_values(document, findings);
            json_values(document, findings);
            for Finding { range, .. } in &mut findings[known..] {
                *range = start + range.start..start + range.end;
            }
        }
        start += document.len();
    }
}

/// Whether `text` says `kind: Secret`.
fn is_secret(text: &str) -> bool {
    static SECRET: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("Secret"));
    SECRET.find_iter(text.as_bytes()).any(|at| {
        let between = run_back(tail(&text[..at]), |byte| b" :\"'\\".contains(&byte));
        let is_whole = !text[at + "Secret".len()..].starts_with(char::is_alphanumeric);
        is_whole && text[..at - between.len()].ends_with("kind")
    })
}

/// The lines that are indented under `data:` or `stringData:`.
fn yaml_values(document: &str, findings: &mut Vec<Finding>) {
    // The indentation of `data:`, and of its keys once the first is seen.
    let mut block: Option<(usize, Option<usize>)> = None;
    let mut start = 0;
    for line in document.split_inclusive('\n') {
        let content = line.trim();
        let indentation = offset(line, line.trim_start());
        let end = start + indentation + content.len();
        start += line.len();
        match &mut block {
            _ if content.is_empty() || content.starts_with('#') => {}
            Some((outer, keys)) if indentation > *outer => {
                let is_key = indentation <= *keys.get_or_insert(indentation);
                let value = if is_key {
                    content.split_once(": ").unwrap_or_default().1.trim_start()
                } else {
                    content
                };
                if !is_placeholder(value.trim_matches(QUOTES)) {
                    findings.push(Finding::key(end - value.len()..end));
                }
            }
            _ => block = matches!(content, "data:" | "stringData:").then_some((indentation, None)),
        }
    }
}

/// The strings in an object called `data` or `stringData`. `kubectl apply` keeps such JSON in an annotation.
fn json_values(document: &str, findings: &mut Vec<Finding>) {
    let mut rest = document;
    while let Some((before, after)) = rest.split_once("ata\":") {
        rest = after;
        let Some(object) = skip_space(rest).strip_prefix('{') else { continue };
        if !before.ends_with("\"d") && !before.ends_with("\"stringD") {
            continue;
        }
        rest = object;
        let mut is_value = false;
        while let Some((quote, string)) = Quote::open(skip_space(rest)) {
            let (start, length) = (offset(document, string), quote.string_length(string));
            if is_value && !is_placeholder(&string[..length]) {
                findings.push(Finding::key(start..start + length));
            }
            rest = skip_space(string[length..].trim_start_matches('"'));
            is_value = rest.starts_with(':');
            rest = rest.trim_start_matches([':', ',']);
        }
    }
}
