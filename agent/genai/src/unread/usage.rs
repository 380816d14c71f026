//! Finds token counts in the answer of an API that is not known.

use overhear_json::Json;

/// In lower case, and without `_`.
const INPUT: [&str; 4] = ["inputtokens", "prompttokens", "prompttokencount", "inputtokencount"];
const OUTPUT: [&str; 5] =
    ["outputtokens", "completiontokens", "candidatestokencount", "responsetokencount", "outputtokencount"];
const TOTAL: [&str; 2] = ["totaltokens", "totaltokencount"];

/// How many objects may lie around a usage object. Deeper ones, and those in lists, are records of other calls.
const MAX_DEPTH: usize = 3;

/// Whether text is worth parsing. `message` is common, so the letter before matters.
pub fn is_mentioned(text: &[u8]) -> bool {
    let follows_u = |at: usize| text[..at].last().is_some_and(|letter| letter.eq_ignore_ascii_case(&b'u'));
    memchr::memmem::find_iter(text, b"sage").any(follows_u)
        || memchr::memmem::find(text, b"billed_units").is_some()
}

/// The input and output tokens together, if the answer has a usage object that counts some.
pub fn tokens(answer: Json<'_>) -> Option<u64> {
    answer.each().filter_map(|document| within(document, 1)).last()
}

fn within(object: Json<'_>, depth: usize) -> Option<u64> {
    object.fields().filter(|(_, value)| value.is_object()).find_map(|(key, value)| {
        let own = is_mentioned(key).then(|| counted(value)).flatten();
        own.or_else(|| (depth < MAX_DEPTH).then(|| within(value, depth + 1))?)
    })
}

fn counted(usage: Json<'_>) -> Option<u64> {
    let count = |keys: &[&str]| keys.iter().find_map(|key| usage.either_case(key).count()).unwrap_or(0);
    [count(&INPUT) + count(&OUTPUT), count(&TOTAL)].into_iter().find(|&tokens| tokens > 0)
}
