//! What the opening of a tool's result says of it. Most APIs have no flag for a failure.

/// How many bytes of a result are looked at: of a JSON object, and of anything else.
pub const OPENING: usize = 1024;
const TEXT_OPENING: usize = 128;

/// How frameworks and runtimes start to report a tool that raised an error. In lower case.
const WRAPPERS: [&str; 19] = [
    "traceback (most recent call last)",
    "failed to ",
    "an error occurred",
    "an error has occurred",
    "an exception occurred",
    "an unexpected error",
    "encountered error",
    "encountered an error",
    "i encountered an error",
    "validation error",
    "validation failed",
    "execution error",
    "execution failed",
    "unknown tool",
    "mcp error",
    "[error]",
    "<error>",
    "<tool_use_error>",
    "<tool_error>",
];
/// `Error executing tool` reports an error, and `Error handling in Rust` does not.
const AFTER_ERROR: [&str; 12] = [
    "executing",
    "invoking",
    "calling",
    "running",
    "parsing",
    "processing",
    "occurred",
    "raised",
    "while",
    "when",
    "during",
    "in",
];
const RECEIPTS: [&str; 16] = [
    "ok",
    "okay",
    "done",
    "true",
    "none",
    "null",
    "success",
    "successful",
    "successfully",
    "saved",
    "created",
    "updated",
    "written",
    "sent",
    "deleted",
    "added",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A traceback, a JSON object with an `error`, or a framework's wrapper such as `Error:`.
    Error,
    /// It is empty or only says that the work was done, so that equal results are no sign of a loop.
    Receipt,
    Data,
}

impl Verdict {
    pub fn of(result: &str) -> Self {
        let result = result.trim_start().trim_start_matches(['"', '\'']);
        let opening = |len| &result[..result.floor_char_boundary(len)];
        let lower = opening(TEXT_OPENING).to_ascii_lowercase();
        let failed = match result.starts_with('{') {
            true => has_error_member(opening(OPENING)),
            false => is_wrapper(lower.lines().next().unwrap_or_default()),
        };
        if failed {
            Self::Error
        } else if lower.is_empty() || words(&lower).any(|word| RECEIPTS.contains(&word)) {
            Self::Receipt
        } else {
            Self::Data
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

fn is_wrapper(line: &str) -> bool {
    let name_end = line.find(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '_');
    let (name, rest) = line.split_at(name_end.unwrap_or(line.len()));
    // `Error: ...`, `KeyError('x')`, `java.io.IOException: ...`
    let raised = (name.ends_with("error") || name.ends_with("exception"))
        && (rest.starts_with([':', '(', '!'])
            || rest.starts_with(" - ")
            || matches!(name, "error" | "exception")
                && words(rest)
                    .next()
                    .is_none_or(|word| AFTER_ERROR.contains(&word) || word.parse::<u16>().is_ok()));
    // `Tool 'search' failed`, `Code execution failed`
    let clause = line.trim_start_matches("the ").split([':', ',']).next().unwrap_or_default();
    let reported =
        ["tool ", "function ", "code execution "].iter().any(|subject| clause.starts_with(subject))
            && [" failed", " raised ", " not found"].iter().any(|verb| clause.contains(verb));
    let invalid = name.parse::<u16>().is_ok_and(|count| count > 0) && rest.starts_with(" validation error");
    raised
        || reported
        || invalid
        || rest.starts_with(" is not a valid tool")
        || WRAPPERS.iter().any(|wrapper| line.starts_with(wrapper))
}

/// Also reads Python's spelling, and an object whose end is cut off.
fn has_error_member(object: &str) -> bool {
    let mut depth = 0u32;
    let mut rest = object;
    while let Some(at) = rest.find(['{', '[', '}', ']', '"', '\'']) {
        let mark = rest.as_bytes()[at];
        rest = &rest[at + 1..];
        match mark {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth <= 1 => return false,
            b'}' | b']' => depth -= 1,
            quote => {
                let Some((key, after)) = split_string(rest, quote) else { return false };
                rest = after;
                let value = rest.trim_start().strip_prefix(':').filter(|_| depth == 1);
                if value.is_some_and(|value| states_error(key, value.trim_start())) {
                    return true;
                }
            }
        }
    }
    false
}

/// The text before a closing quote, and that after it.
fn split_string(text: &str, quote: u8) -> Option<(&str, &str)> {
    let mut escaped = false;
    let end = text.bytes().position(|byte| {
        let closes = byte == quote && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    })?;
    Some((&text[..end], &text[end + 1..]))
}

/// A number is a measurement, and null or an empty value says that all went well.
fn states_error(key: &str, value: &str) -> bool {
    let starts = |openings: &[&str]| openings.iter().any(|opening| value.starts_with(opening));
    matches!(key, "error" | "Error" | "isError" | "is_error")
        && starts(&["\"", "'", "{", "[", "true", "True"])
        && !starts(&["\"\"", "''", "{}", "[]"])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_an_objects_own_error_member_counts(key in "[a-d{}\\[\\]'é:]{0,8}", text in "[a-z{}\\[\\]'é:\"\\\\ ]{0,40}") {
            let escaped = text.replace('\\', r"\\").replace('"', r#"\""#);
            let member = format!(r#""{key}": "{escaped}""#);
            let own = Verdict::of(&format!(r#"{{{member}, "error": "no"}}"#));
            let nested = Verdict::of(&format!(r#"{{{member}, "job": {{"error": "no"}}}}"#));
            prop_assert_eq!((own, nested == Verdict::Error), (Verdict::Error, false));
        }
    }

    #[test]
    fn these_open_as_errors() {
        for result in [
            "Traceback (most recent call last):\n  File \"x.py\"",
            "\n Error: HTTPError - 503",
            "Error:\nIt broke",
            "Error executing tool: no such folder",
            "error 404 from the server",
            "Failed to invoke Tool `stock`",
            "An error occurred while running the tool. Please try again.",
            "KeyError('city')",
            "\"java.io.IOException: closed\"",
            "Validation Error found:\n1 validation error",
            "2 validation errors for Parcel",
            "Tool 'search' failed: timeout",
            "The tool execution failed with the following error:",
            "serch is not a valid tool, try one of [search].",
            r#"{"error": "no such city"}"#,
            r#"{"city": "a \" {", "items": [{}], "error": {"code": 5"#,
            "{'error': 'denied'}",
        ] {
            assert_eq!(Verdict::of(result), Verdict::Error, "{result}");
        }
    }

    #[test]
    fn these_only_mention_one() {
        for result in [
            "Error handling in Rust is explicit.",
            "Errors: 0",
            "Error rate: 2%",
            "No error found.",
            "0 validation errors",
            "12 passed, 1 failed",
            "line 1\nError: in the log that was read",
            "Terror in the night",
            "Tool steel is hard, and none has failed",
            r#"{"error": null, "rows": 3}"#,
            r#"{"error": "", "rows": 3}"#,
            r#"{"error": 0.03}"#,
            r#"{"job": {"error": "old"}}"#,
            r#"{"kind": "error"}"#,
        ] {
            assert_ne!(Verdict::of(result), Verdict::Error, "{result}");
        }
    }

    #[test]
    fn a_receipt_has_no_data() {
        let verdicts = ["", "OK", "The file was updated.", "No results found.", "[]"].map(Verdict::of);
        assert_eq!(
            verdicts,
            [Verdict::Receipt, Verdict::Receipt, Verdict::Receipt, Verdict::Data, Verdict::Data]
        );
    }
}
