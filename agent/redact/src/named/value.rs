//! Judges the value after a secret's name.

use std::ops::Range;

use super::ends::Ends;
use super::name::{Certainty, Holds, Name, without_scheme};
use super::strings::string_start;
use crate::looks::{
    is_among, is_call, is_keyword, is_plain, is_random, is_stop_word, mentions_a_secret,
    mixes_letters_and_digits, names_a_secret, path, words,
};
use crate::text::{BLANKS, QUOTES, head, last_line, line_length, offset, run};

/// What may follow `PASSWORD=x ` in a shell, and is no part of the password.
const PROGRAMS: &str =
    "psql pg_dump pg_restore mysql python python3 node npm npx yarn make go cargo docker java ruby
    rails bundle php bash sh sudo uv pytest curl terraform kubectl";

/// What a bare word means in the syntax at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// It is the value: in env files, shells, queries and connection strings.
    Literal,
    /// The line is the value, unless it is a type or a description.
    Yaml,
    /// The line is the value, unless it is a variable.
    Ini,
    /// It is a variable, unless it cannot be one.
    Code,
}

/// A secret's name in its text. Each method takes an end of that text, and returns ranges of it.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub text: &'a str,
    pub name: Name<'a>,
    /// All of the text before the name.
    pub before: &'a str,
}

impl Place<'_> {
    pub fn at_most(self, certainty: Certainty) -> Self {
        Self { name: self.name.at_most(certainty), ..self }
    }

    /// Whether only indentation, a list's or diff's mark, a line number or `export` precedes the name.
    pub fn begins_line(self) -> bool {
        let line = last_line(self.before);
        !line
            .strip_suffix("export ")
            .unwrap_or(line)
            .contains(|c: char| c.is_alphabetic() || "\"'`({[,;?&".contains(c))
    }

    /// The secrets in whatever follows an assignment's operator.
    pub fn assigned(self, rest: &str, style: Style) -> Vec<Range<usize>> {
        let value = rest.trim_start_matches(BLANKS);
        if string_start(rest).is_some() {
            return self.strings(rest);
        }
        let found = match style {
            Style::Yaml if is_block_header(value) => self.block(value),
            Style::Yaml if value.starts_with(['\n', '\r']) => self.at_most(Certainty::Likely).block(value),
            _ => self.bare(value, style),
        };
        found.into_iter().collect()
    }

    /// The lines of a YAML block or list, which are indented further than the name.
    fn block(self, header: &str) -> Option<Range<usize>> {
        let indentation = last_line(self.before).len();
        let is_inside = |line: &&str| run(line, |byte| byte == b' ').len() > indentation;
        let lines = header.split_once('\n')?.1;
        let first = head(lines).lines().next().filter(is_inside)?;
        let start = offset(self.text, lines);
        let item = first.trim().trim_start_matches("- ");
        let is_mapping =
            header.starts_with(['\n', '\r']) && (item.contains([':', '(', '=']) || is_plain(item));
        (!is_mapping && self.name.is_secret(item)).then(|| {
            let length: usize = lines.split_inclusive('\n').take_while(is_inside).map(str::len).sum();
            start + offset(first, first.trim_start())..start + lines[..length].trim_end().len()
        })
    }

    fn bare(self, value: &str, style: Style) -> Option<Range<usize>> {
        let start = head(value);
        let ends = Ends::at(self);
        let line = &start[..ends.line(start)];
        let word = &line[..ends.word(line)];
        let is_conversion = style == Style::Code && word.ends_with(')') && is_call(start, path(word));
        if word.is_empty() || is_conversion || is_call(start, word) {
            return None;
        }
        let has_scheme = self.name.holds == Holds::Authorization && without_scheme(line) != line;
        let is_header = has_scheme || self.name.holds == Holds::Cookies && style == Style::Yaml;
        if is_header {
            return self.header(value, ends.with_parts());
        }
        // A comma or an open bracket at the end shows that the line is code.
        let is_name = is_plain(word) || names_a_secret(word.trim_end_matches([',', ';']));
        let is_code = style != Style::Literal
            && is_name
            && (line.ends_with([',', ';', '{', '(']) || line.contains(" | "));
        let is_expression = word.contains("::") && (is_plain(word) || word.ends_with([',', ';', ')']))
            || word.starts_with(['(', '[', '<']) && line != word
            || line.ends_with(" {");
        if style != Style::Literal && is_expression {
            return None;
        }
        let length = match self.judge(word, line, if is_code { Style::Code } else { style })? {
            Extent::Word => ends.word(value),
            Extent::Line => ends.line(value),
        };
        Some(offset(self.text, value)..offset(self.text, value) + length)
    }

    /// A scheme and one word, or a line of parameters or cookies.
    fn header(self, value: &str, ends: Ends) -> Option<Range<usize>> {
        let line = &value[..ends.line(head(value))];
        let credentials = &value[offset(line, without_scheme(line))..];
        let first = &credentials[..ends.word(head(credentials))];
        let is_prose = is_stop_word(first) || is_among(first, "token auth authentication scheme");
        if first.is_empty() || is_prose || !self.name.is_secret(line) {
            return None;
        }
        let has_parameters = first.trim_end_matches('=').contains('=') || self.name.holds == Holds::Cookies;
        let length = if has_parameters { ends.line(credentials) } else { ends.word(credentials) };
        Some(offset(self.text, value)..offset(self.text, credentials) + length)
    }

    /// `None` if the value is no secret. `word` is the start of `line`.
    fn judge(self, word: &str, line: &str, style: Style) -> Option<Extent> {
        let is_password = self.name.certainty == Certainty::Sure && self.name.holds == Holds::Password;
        let is_phrase = is_password && word != line && is_phrase(line);
        if matches!(style, Style::Yaml | Style::Ini) && is_phrase && is_plain(word) {
            return (!is_description(line)).then_some(Extent::Line);
        }
        let is_language = is_keyword(word) && (style != Style::Literal || word != "pass");
        if !self.name.is_secret(word) || is_language || is_small_number(word) || is_reference(word, style) {
            return None;
        }
        let is_accented = is_password && !word.is_ascii() && word.contains(|c: char| c.is_ascii_alphabetic());
        let is_no_variable = !is_plain(word) || is_accented || word.bytes().all(|byte| byte.is_ascii_digit());
        match style {
            Style::Literal => {
                let next = line[word.len()..].split_whitespace().next().unwrap_or_default();
                let is_command = is_among(next, PROGRAMS) || next.starts_with('&') || line.contains('.');
                let stands_alone = self.begins_line() || self.before.ends_with(QUOTES);
                let goes_on = is_phrase && stands_alone && !is_command && !is_stop_word(next);
                Some(if goes_on { Extent::Line } else { Extent::Word })
            }
            Style::Yaml | Style::Ini if is_no_variable && self.begins_line() => Some(Extent::Line),
            _ if is_no_variable => Some(Extent::Word),
            Style::Code => None,
            _ if word != line => None,
            Style::Yaml => {
                (!is_type(word) && !word.starts_with(['!', '*', '&', '(', '['])).then_some(Extent::Word)
            }
            Style::Ini => {
                let is_one_word = words(word).eq([word]) && word.contains(char::is_lowercase);
                (word.len() > 3 && is_one_word).then_some(Extent::Word)
            }
        }
    }
}

/// How much of a line is the secret.
enum Extent {
    Word,
    Line,
}

/// Words and marks, without the brackets and operators of code.
fn is_phrase(line: &str) -> bool {
    line.chars().all(|c| c.is_alphanumeric() || " !?@#&*:,.".contains(c))
}

/// Whether a phrase tells about a password, and is none.
fn is_description(phrase: &str) -> bool {
    let words = || phrase.split(' ').map(|word| word.trim_end_matches([',', '.', ':']));
    if words().count() <= 6 && !phrase.ends_with('.') && words().any(|word| !is_plain(word)) {
        return false;
    }
    words().any(|word| is_stop_word(word) || is_keyword(word))
        || mentions_a_secret(phrase)
        || phrase.starts_with(char::is_uppercase)
        || phrase.contains([',', '.', ':'])
}

fn is_block_header(value: &str) -> bool {
    matches!(value[..line_length(head(value))].trim_end(), "|" | "|-" | "|+" | ">" | ">-" | ">+")
}

/// Whether `word` is a variable or a field, such as `self.password`, `&key` or `token2`.
fn is_reference(word: &str, style: Style) -> bool {
    let word = word.trim_end_matches([',', ';', '!', '?', ':']);
    let word =
        if style == Style::Literal { word } else { word.trim_start_matches(['&', '*', '!', '@', ':']) };
    if path(word) != word || is_random(word) {
        return false;
    }
    let Some((owner, _)) = word.split_once(['.', ':', '-']) else {
        let stem = word.strip_suffix(|c: char| c.is_ascii_digit()).unwrap_or(word);
        let is_constant = word.contains('_') && !word.contains(char::is_lowercase);
        return style == Style::Code
            && (is_constant || names_a_secret(word) || mentions_a_secret(stem) && is_plain(stem));
    };
    let is_program = matches!(style, Style::Code | Style::Ini);
    is_among(owner, "self this process os env config settings args var exports")
        || mentions_a_secret(word) && (is_program || !mixes_letters_and_digits(word))
}

/// Such as `SecretStr` or `PrivateKey`.
fn is_type(word: &str) -> bool {
    let endings =
        "str string type key token secret bytes credential credentials password data value ref provider";
    let is_compound = words(word).nth(1).is_some() && word.contains(char::is_lowercase);
    word.starts_with(char::is_uppercase)
        && is_compound
        && words(word).last().is_some_and(|last| is_among(last, endings))
}

fn is_small_number(word: &str) -> bool {
    word.parse::<i32>().is_ok_and(|number| number < 1000 && word.len() < 4)
        || word.starts_with("0x") && word.len() <= 10
}
