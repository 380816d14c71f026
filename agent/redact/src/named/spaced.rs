//! Values that only a space separates from their name: in flags, netrc files, SQL and prose.

use std::ops::Range;

use super::ends::argument;
use super::name::{Certainty, Holds, Name};
use super::value::Place;
use crate::looks::{is_among, is_keyword, is_plain, is_stop_word};
use crate::text::{
    QUOTES, Quote, head, skip_space, starts_with_escaped_break, strip_prefix_in_any_case, tail,
};

/// How long the part between "password for" and the password may be.
const MAX_OWNER: usize = 48;

/// `rest` begins after the space.
pub fn values(place: Place<'_>, rest: &str) -> Vec<Range<usize>> {
    if place.name.text.eq_ignore_ascii_case("identified") {
        return identified_by(place, rest);
    }
    let name = if place.name.is_flag() { place.name.as_setting() } else { place.name };
    let told = after_verb(rest);
    let continued = rest.strip_prefix('\\').filter(|line| line.starts_with(['\n', '\r'])).map(skip_space);
    let value = told.or(continued).unwrap_or(rest);
    if starts_with_escaped_break(value) || place.is_closing_quote(value) {
        return Vec::new();
    }
    let is_quoted = Quote::open(value).is_some() && !value.starts_with('`');
    let name = name.at_most(match told {
        None if takes_a_value(place, value) => Certainty::Sure,
        Some(_) if is_quoted && name.holds == Holds::Password => Certainty::Sure,
        None if name.certainty < Certainty::Sure => Certainty::Possible,
        _ => Certainty::Likely,
    });
    let is_literal = |word: &str| match is_plain(word) {
        true => name.certainty == Certainty::Sure && !is_prose(word),
        false => name.is_flag() || !word.contains(['(', '[']),
    };
    argument(place.text, value, |word| name.is_secret(word) && (is_quoted || is_literal(word)))
        .into_iter()
        .collect()
}

/// SQL's `IDENTIFIED BY 'x'`, perhaps with a method before `BY`.
fn identified_by(place: Place<'_>, rest: &str) -> Vec<Range<usize>> {
    let is_sql = place.name.text == "IDENTIFIED" || tail(place.before).trim_end().ends_with(QUOTES);
    let Some(by) = head(rest).to_ascii_lowercase().find("by ").filter(|_| is_sql) else { return Vec::new() };
    Place { name: Name { certainty: Certainty::Sure, ..place.name }, ..place }
        .strings(&rest[by + "by ".len()..])
}

/// What follows "is", "to" or "for the admin:" in a sentence.
fn after_verb(rest: &str) -> Option<&str> {
    let Some(owner) = rest.strip_prefix("for ") else {
        return ["is: ", "is ", "was ", "to "].iter().find_map(|verb| strip_prefix_in_any_case(rest, verb));
    };
    let line = head(owner).lines().next()?;
    let end = [": ", " is "].iter().find_map(|mark| Some(line.find(mark)? + mark.len()))?;
    (end < MAX_OWNER).then(|| &owner[end..])
}

/// Whether the name is a flag or a directive, so that the next word is its value.
fn takes_a_value(Place { name, before, .. }: Place<'_>, value: &str) -> bool {
    match name.text {
        "requirepass" => true,
        "PASSWORD" if value.starts_with('\'') => true,
        // An entry of a netrc file.
        "password" if matches!(tail(before).split_whitespace().nth_back(1), Some("login" | "machine")) => {
            true
        }
        _ => name.is_flag() || before.ends_with("ENV ") || before.ends_with("#define "),
    }
}

/// As in "the --password flag", or `--password PASSWORD` in a usage line.
fn is_prose(word: &str) -> bool {
    let word = word.trim_end_matches('.');
    let is_hint = word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    is_hint
        || is_stop_word(word)
        || is_keyword(word) && word != "pass"
        || is_among(word, "flag argument parameter switch")
}
