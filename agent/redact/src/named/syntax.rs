//! The ways in which a name is given a value.

use std::ops::Range;

use super::name::{Certainty, Holds, Name};
use super::value::{Place, Style};
use super::{markup, spaced};
use crate::looks::{is_among, is_plain, mentions_a_secret, path, words};
use crate::text::{BLANKS, QUOTES, Quote, head, last_line, line_length, run, run_back, skip_space, tail};

/// The secrets that the name at `range` is given: mostly one, or several in a list.
pub fn values(text: &str, range: Range<usize>, name: Name<'_>) -> Vec<Range<usize>> {
    let place = Place { text, name, before: &text[..range.start] };
    let after = &text[range.end..];
    let unquoted = Quote::open(after).map(|(_, rest)| rest);
    let closed = skip_closers(unquoted.unwrap_or(after));
    let rest = closed.trim_start_matches(BLANKS);
    let is_tight = rest.len() == closed.len();
    let after_any = |marks: &[&str]| marks.iter().find_map(|mark| rest.strip_prefix(mark));

    if let Some(value) = paired_value(unquoted.unwrap_or(after)) {
        return Place { name: name.as_setting(), ..place }.assigned(value, Style::Literal);
    }
    // An arm of a match.
    if rest.starts_with("=>") && unquoted.is_none() && name.text.starts_with(char::is_uppercase) {
        return place.at_most(Certainty::Possible).strings(&rest["=>".len()..]);
    }
    if let Some(value) = after_any(&[":=", "=>", "?=", "+=", "||=", "??=", "<-"]) {
        return place.assigned(value, Style::Code);
    }
    if let Some(value) = after_any(&["===", "==", "!==", "!="]) {
        return place.strings(value);
    }
    if let Some(value) = after_any(&["||", "??", "or "]).filter(|_| !place.before.ends_with('`')) {
        return place.at_most(Certainty::Likely).strings(value);
    }
    if let Some(value) = after_any(&["=", "%3D"]) {
        let is_tight = is_tight && !value.starts_with(BLANKS);
        let style = style_of_equals(place, is_tight);
        let name = match style {
            Style::Literal if place.before.ends_with(['?', '&']) => name.as_parameter(),
            Style::Literal if name.is_flag() || !name.text.contains(char::is_lowercase) => name.as_setting(),
            _ => name,
        };
        return Place { name, ..place }.assigned(value, style);
    }
    // The default in a shell's `${NAME:-default}`, or Spring's `${name:default}`.
    if let Some(value) = after_any(&[":-", ":"]).filter(|_| place.before.ends_with("${")) {
        return if value.starts_with(['?', '+']) {
            Vec::new()
        } else {
            place.assigned(value, Style::Literal)
        };
    }
    if let Some(value) = after_any(&[":", "："]) {
        let is_condition = !is_tight && last_line(place.before).contains("? ");
        return if is_condition { Vec::new() } else { after_colon(place, value, unquoted.is_some()) };
    }
    match rest.as_bytes().first() {
        Some(b',') if unquoted.is_some() && !after.starts_with('`') => next_argument(place, &rest[1..]),
        // An option's constant, as in `setopt(curl, CURLOPT_PASSWORD, "x")`.
        Some(b',') if !name.text.contains(char::is_lowercase) => {
            next_argument(place.at_most(Certainty::Likely), &rest[1..])
        }
        Some(b'(') if unquoted.is_none() && is_tight => {
            let method = name.text.rsplit('.').next().unwrap_or_default();
            let is_setter = words(method).next().is_some_and(|verb| is_among(verb, "set with"));
            match name.certainty {
                // A method of the secret, as in `password.encode("cp1252")`.
                _ if !mentions_a_secret(method) => Vec::new(),
                Certainty::Sure if is_setter => place.strings(&rest[1..]),
                // A lexer makes tokens too.
                Certainty::Likely if name.text.ends_with("oken") => {
                    place.at_most(Certainty::Possible).strings(rest)
                }
                _ => place.strings(rest),
            }
        }
        _ if markup::is_in_tag(place.before) => markup::element_text(place, after).into_iter().collect(),
        // A declaration in Go.
        Some(_) if path(head(rest)) == "string" => {
            after_type(rest).map_or_else(Vec::new, |value| place.strings(value))
        }
        Some(_) if !is_tight => spaced::values(place, rest),
        _ => Vec::new(),
    }
}

/// Skips the rest of `env["NAME"]`, `char name[32]`, `name?` or `**name**`.
fn skip_closers(text: &str) -> &str {
    let closers = run(head(text), |byte| b"[]*)0123456789".contains(&byte));
    let rest = &text[closers.len()..];
    rest.strip_prefix('?').filter(|rest| rest.starts_with(':')).unwrap_or(rest)
}

/// Where the name is itself a value, and the next field holds the secret: `name: X` and `value: Y` in
/// Kubernetes, `key="X" value="Y"` and `<key>X</key><string>Y</string>` in XML, a default in Terraform.
fn paired_value(after_name: &str) -> Option<&str> {
    let mut rest = skip_space(after_name);
    if let Some(tag) = rest.strip_prefix("</") {
        rest = &tag[head(tag).find('>')? + 1..];
    }
    rest = rest.strip_prefix(':').map(skip_space).filter(|it| it.starts_with('{')).unwrap_or(rest);
    let has_break = rest.len() < after_name.len() || rest.starts_with(',');
    rest = skip_space(rest.strip_prefix([',', '{']).unwrap_or(rest));
    let is_element = rest.starts_with('<');
    let rest = Quote::open(rest).map_or(rest.strip_prefix('<').unwrap_or(rest), |(_, rest)| rest);
    let field = run(head(rest), |byte| byte.is_ascii_alphabetic());
    let rest = &rest[field.len()..];
    let rest = Quote::open(rest).map_or(rest, |(_, rest)| rest).trim_start_matches(BLANKS);
    let fields = if is_element { "value string" } else { "value ParameterValue default" };
    let value = rest.strip_prefix("=>").or(rest.strip_prefix([':', '=', '>']))?;
    (has_break && is_among(field, fields)).then_some(value)
}

fn style_of_equals(place: Place<'_>, is_tight: bool) -> Style {
    let name = place.name.text;
    let is_field =
        name.starts_with("self.") || name.starts_with("this.") || place.before.ends_with(['$', '>']);
    let previous = tail(place.before).trim_end();
    let is_spaced = previous.len() < tail(place.before).len();
    let is_in_call = previous.ends_with('(') || previous.ends_with(',') && is_spaced;
    let is_keyword_argument = is_in_call && name.contains(char::is_lowercase);
    let is_statement =
        name.contains('.') && !is_spaced && !previous.is_empty() && !previous.ends_with(QUOTES);
    match is_tight {
        _ if is_field => Style::Code,
        true if is_keyword_argument || is_statement => Style::Code,
        true => Style::Literal,
        false if last_line(place.before).is_empty() => Style::Ini,
        false => Style::Code,
    }
}

fn after_colon(place: Place<'_>, value: &str, is_name_quoted: bool) -> Vec<Range<usize>> {
    // A test's result.
    if value.starts_with(':') || place.name.text == "PASS" {
        return Vec::new();
    }
    if let Some(value) = after_type(value) {
        return place.assigned(value, Style::Code);
    }
    let value = value.strip_prefix("** ").map_or(value, |_| &value[2..]);
    let is_header = place.name.holds == Holds::Cookies || place.name.text.ends_with("rization");
    if is_header
        || value.starts_with([' ', '\t', '\n', '\r'])
        || Quote::open(value).is_some()
        || is_name_quoted
    {
        let line = value[..line_length(head(value))].trim();
        let ends_line = !line.contains(' ') && line.ends_with(char::is_alphanumeric);
        let is_setting = place.begins_line() || ends_line || place.name.text.contains('-') || is_header;
        return place.assigned(value, if is_setting && !is_name_quoted { Style::Yaml } else { Style::Code });
    }
    // A part of a longer id, such as an ARN, or a model's name before its tag.
    if place.before.ends_with(':') || place.before.ends_with('/') && place.name.holds != Holds::Password {
        return Vec::new();
    }
    place.at_most(Certainty::Likely).assigned(value, Style::Code)
}

/// What follows the `=` in `: str = "x"`, `: &'static str = "x"` or ` string = "x"`.
fn after_type(text: &str) -> Option<&str> {
    let annotation = run(head(text), |byte| byte.is_ascii_alphanumeric() || b" _&'[]<>|.?".contains(&byte));
    let value = text[annotation.len()..].strip_prefix('=')?;
    words(annotation).any(|word| is_among(word, "str string bytes byte any final")).then_some(value)
}

/// `setenv("NAME", "x")`, `["--password", "x"]` or `("Authorization", "x")`.
fn next_argument(place: Place<'_>, rest: &str) -> Vec<Range<usize>> {
    let Some((quote, next)) = Quote::open(skip_space(rest)) else { return Vec::new() };
    let next = &next[..quote.string_length(head(next))];
    // A list of names or flags.
    let is_name = next.starts_with('-')
        || is_plain(next)
            && (next.contains(['_', '-']) || !next.contains(char::is_lowercase))
            && !next.contains(' ');
    let call = tail(place.before).trim_end_matches(['"', '\'', '\\']).strip_suffix('(');
    let is_setter = |call| {
        words(run_back(call, |byte| byte.is_ascii_alphabetic())).any(|verb| is_among(verb, "put set add"))
    };
    let is_call =
        call.is_some_and(|call| !place.name.text.starts_with(char::is_lowercase) || is_setter(call));
    let place = if is_call || place.name.is_flag() {
        Place { name: place.name.as_setting(), ..place }
    } else {
        place
    };
    let is_value = place.name.is_flag() || is_call;
    match is_name || !is_value && is_plain(next) {
        true => Vec::new(),
        false => place.at_most(if is_value { Certainty::Sure } else { Certainty::Likely }).strings(rest),
    }
}
