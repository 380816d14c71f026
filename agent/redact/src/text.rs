//! Bounded views of the text around a place, and quotes that may themselves be escaped.

/// How many bytes a rule may read on either side in order to decide.
pub const WINDOW: usize = 256;
pub const BLANKS: [char; 2] = [' ', '\t'];
pub const QUOTES: [char; 3] = ['"', '\'', '`'];

/// The start of `text`, as far as the window reaches.
pub fn head(text: &str) -> &str {
    &text[..text.floor_char_boundary(WINDOW)]
}

/// The end of `text`, as far as the window reaches.
pub fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(WINDOW))..]
}

/// The last line of `text` within the window. An escaped line break also ends a line.
pub fn last_line(text: &str) -> &str {
    let line = tail(text).rsplit('\n').next().unwrap_or_default();
    memchr::memmem::rfind(line.as_bytes(), br"\n").map_or(line, |at| &line[at + 2..])
}

pub fn line_length(text: &str) -> usize {
    memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len())
}

/// Where `rest`, which is an end of `text`, begins.
pub fn offset(text: &str, rest: &str) -> usize {
    text.len() - rest.len()
}

/// The longest start of `text` whose bytes all pass. `test` must treat all bytes above ASCII alike.
pub fn run(text: &str, test: impl Fn(u8) -> bool) -> &str {
    &text[..text.bytes().take_while(|byte| test(*byte)).count()]
}

/// The same from the end.
pub fn run_back(text: &str, test: impl Fn(u8) -> bool) -> &str {
    &text[text.len() - text.bytes().rev().take_while(|byte| test(*byte)).count()..]
}

pub fn strip_prefix_in_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

pub fn starts_with_escaped_break(text: &str) -> bool {
    text.starts_with('\\') && head(text).trim_start_matches('\\').starts_with(['n', 'r'])
}

/// Skips white space, also where it is escaped, as far as the window reaches.
pub fn skip_space(text: &str) -> &str {
    let mut rest = head(text).trim_ascii_start();
    while starts_with_escaped_break(rest) {
        rest = rest.trim_start_matches('\\')[1..].trim_ascii_start();
    }
    &text[offset(head(text), rest)..]
}

/// Whether a word can begin after `before`: after no letter or digit, or after `\n`, `%20` or a colour code.
pub fn ends_a_word(before: &str) -> bool {
    match before.as_bytes() {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', b'0'..=b'9', _] | [] => true,
        [.., b'm'] => {
            let code =
                run_back(tail(&before[..before.len() - 1]), |byte| byte.is_ascii_digit() || byte == b';');
            before[..before.len() - 1 - code.len()].ends_with("\x1b[")
        }
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

/// An opening quote as it is spelled: `"`, `'''`, or `\"` inside another string.
#[derive(Clone, Copy)]
pub struct Quote<'a> {
    spelling: &'a str,
    backslashes: usize,
}

impl<'a> Quote<'a> {
    /// The quote that `text` begins with, and the text after it.
    pub fn open(text: &'a str) -> Option<(Self, &'a str)> {
        let backslashes = run(head(text), |byte| byte == b'\\').len();
        let spellings = ["\"\"\"", "'''", "\"", "'", "`", "&quot;", "%22", "“"];
        let spelling = spellings.iter().find(|spelling| text[backslashes..].starts_with(**spelling))?;
        let closing = if *spelling == "“" { "”" } else { spelling };
        Some((Self { spelling: closing, backslashes }, &text[backslashes + spelling.len()..]))
    }

    pub fn is_triple(self) -> bool {
        matches!(self.spelling, "\"\"\"" | "'''")
    }

    /// Whether `line` leaves a string of this quote open.
    pub fn is_open_after(self, line: &str) -> bool {
        line.matches(self.spelling).count() % 2 == 1
    }

    /// The length of the string that `text` begins with. One that is not closed ends with its line.
    pub fn string_length(self, text: &str) -> usize {
        let (bytes, quote) = (text.as_bytes(), self.spelling.as_bytes());
        let mut backslashes = 0;
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            if matches!(byte, b'\n' | b'\r') && !self.is_triple() {
                return at;
            }
            // Each level of escaping doubles the backslashes before a quote, and adds one.
            let is_unescaped = backslashes % (2 * self.backslashes + 2) == self.backslashes;
            if byte == quote[0] && is_unescaped && bytes[at..].starts_with(quote) {
                // YAML and SQL write a quote inside a string as two.
                if quote != b"'" || bytes.get(at + 1) != Some(&b'\'') {
                    return at - self.backslashes;
                }
                at += 1;
            }
            backslashes = if byte == b'\\' { backslashes + 1 } else { 0 };
            at += 1;
        }
        bytes.len()
    }
}
