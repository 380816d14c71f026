//! Spells a GraphQL document as JSON, so that the same reader serves both.
//!
//! A selection set becomes an array, arguments become an object, and a name becomes a string:
//! `{Get{Doc(limit: 3){text}}}` gives `[["Get",["Doc",{"limit",3},["text"]]]]`. A variable keeps its `$`.

/// The result has no commas or colons, which `Tape` does not need. What is no GraphQL may give no JSON.
pub fn to_json(mut rest: &str) -> String {
    let mut json = String::from("[");
    // Inside parentheses, braces are objects.
    let mut parentheses = 0usize;
    while let Some(first) = rest.chars().next() {
        let mut len = first.len_utf8();
        match first {
            '(' => {
                parentheses += 1;
                json.push('{');
            }
            ')' => {
                parentheses = parentheses.saturating_sub(1);
                json.push('}');
            }
            '{' if parentheses == 0 => json.push('['),
            '}' if parentheses == 0 => json.push(']'),
            '{' | '}' | '[' | ']' => json.push(first),
            '#' => len = rest.find('\n').unwrap_or(rest.len()),
            '"' => len = push_string(&mut json, rest),
            '-' | '0'..='9' => {
                len = word_len(rest, "+-.");
                json.extend([&rest[..len], " "]);
            }
            '$' | '_' | 'a'..='z' | 'A'..='Z' => {
                len = word_len(rest, "$_");
                json.extend(["\"", &rest[..len], "\""]);
            }
            _ => {}
        }
        rest = &rest[len..];
    }
    json + "]"
}

fn word_len(text: &str, signs: &str) -> usize {
    text.find(|letter: char| !letter.is_ascii_alphanumeric() && !signs.contains(letter)).unwrap_or(text.len())
}

/// Copies the string that `text` starts with, and returns its length there.
fn push_string(json: &mut String, text: &str) -> usize {
    const BLOCK: &str = r#"""""#;
    if let Some((block, _)) = text.strip_prefix(BLOCK).and_then(|rest| rest.split_once(BLOCK)) {
        json.extend(["\"", &block.trim().replace('\\', r"\\").replace('"', r#"\""#), "\""]);
        return block.len() + 2 * BLOCK.len();
    }
    // Other strings have JSON's escapes.
    let mut escaped = false;
    let end = text.bytes().skip(1).position(|byte| {
        let is_end = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        is_end
    });
    let len = end.map_or(text.len(), |end| end + 2);
    json.push_str(&text[..len]);
    len
}
