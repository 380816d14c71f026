//! What a value looks like: words, random text, a placeholder or code.

use crate::text::{QUOTES, head, run};

/// Words with digits that programmers write.
const TECHNICAL: &str = "base64 b64 base32 sha1 sha256 sha384 sha512 md5 utf8 utf16 oauth1 oauth2 auth0 s3 ec2 k8s
    x509 pkcs8 pkcs12 ed25519 aes128 aes256 hs256 rs256 u8 u16 u32 u64 i32 i64 int32 int64 uint8 uint16 b64encode b64decode latin1 uint32 uint64 v1
    v2 v3 v4 h1 h2 p12 boto3 urllib3 win32 ipv4 ipv6 i18n";
/// Values and types of many languages, and words that stand where a value is missing.
const KEYWORDS: &str = "none null nil true false undefined yes no on off str string bytes int integer bool boolean
    any object optional required text char void unknown never self this await new not return raise throw yield
    lambda function async typeof if match pass continue break value data empty redacted hidden masked list dict
    number varchar option union callable";
const STOP_WORDS: &str =
    "a an the to of for in is are be or and if as with that this it not no your you from by on
    must should will can cannot when use used was has too";
const SECRET_WORDS: [&str; 8] = ["pass", "pw", "secret", "key", "token", "auth", "cred", "cookie"];

/// Whether `word` is one of `words`, which white space separates, in any case.
pub fn is_among(word: &str, words: &str) -> bool {
    !word.is_empty() && words.split_ascii_whitespace().any(|known| known.eq_ignore_ascii_case(word))
}

/// The words of `snake_case`, `kebab-case`, `camelCase` or `APIKey`. Digits stay with the letters before them.
pub fn words(mut text: &str) -> impl Iterator<Item = &str> + Clone {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
        let bytes = text.as_bytes();
        let begins_word = |at: &usize| {
            let is_before_lower = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            !bytes[*at].is_ascii_alphanumeric()
                || bytes[*at].is_ascii_uppercase() && (bytes[at - 1].is_ascii_lowercase() || is_before_lower)
        };
        let (word, rest) = text.split_at((1..bytes.len()).find(begins_word).unwrap_or(bytes.len()));
        text = rest;
        (!word.is_empty()).then_some(word)
    })
}

pub fn is_keyword(word: &str) -> bool {
    is_among(word, KEYWORDS)
}

pub fn is_stop_word(word: &str) -> bool {
    is_among(word, STOP_WORDS)
}

/// Whether it speaks of a secret, as a variable or a description does.
pub fn mentions_a_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| text.contains(word))
}

/// Whether it is a long name in code for a secret or its type, such as `Ed25519PrivateKey`.
pub fn names_a_secret(text: &str) -> bool {
    let is_noun = |word: &str| {
        ["Key", "key", "Token", "token", "Secret", "secret", "Password", "password"].contains(&word)
    };
    path(text) == text
        && words(text).count() >= 3
        && words(text).any(is_noun)
        && !text.ends_with(|c: char| c.is_ascii_digit())
}

/// As `hunter2` does, and `sha256` or `arg[1]` do not.
pub fn mixes_letters_and_digits(text: &str) -> bool {
    let is_mixed = |word: &str| {
        word.contains(|c: char| c.is_ascii_digit()) && word.contains(|c: char| c.is_ascii_alphabetic())
    };
    words(text).any(|word| is_mixed(word) && !is_among(word, TECHNICAL))
}

/// Whether a person would write it as a name, a word or a number.
pub fn is_plain(text: &str) -> bool {
    let has_number =
        || words(text).any(|word| word.len() >= 3 && word.bytes().all(|byte| byte.is_ascii_digit()));
    let has_inner_symbol =
        || text.trim_start_matches(['@', '#', '$', '%', '&', '*', '!']).contains(['@', '#', '$', '^', '!']);
    let is_odd = text.contains(char::is_alphabetic) && (has_number() || has_inner_symbol());
    !(mixes_letters_and_digits(text) || is_random(text) || is_odd)
}

/// Whether it looks like hex or base64 of random bytes: long, and often changing between kinds of characters.
pub fn is_random(text: &str) -> bool {
    let is_change = |pair: &&[u8]| {
        let changes_kind = pair[0].is_ascii_digit() != pair[1].is_ascii_digit();
        let is_inside_word = pair.iter().all(u8::is_ascii_alphanumeric);
        is_inside_word && (changes_kind || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let bytes = text.as_bytes();
    let is_encoded = || bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-.%~".contains(byte));
    let is_hex = bytes.len() >= 32 && bytes.iter().all(u8::is_ascii_hexdigit);
    // Names in camel case change about once in five letters.
    let spacing = if bytes.iter().any(u8::is_ascii_digit) { 6 } else { 4 };
    is_hex
        || bytes.len() >= 16
            && is_encoded()
            && !names_a_secret(text)
            && bytes.windows(2).filter(is_change).count() * spacing >= bytes.len().max(24)
}

/// Whether it stands for a secret that is elsewhere: `$NAME`, `{{ name }}`, `<name>`, `%s` or `***`.
pub fn is_placeholder(value: &str) -> bool {
    let value = head(value);
    let is_name = |name: &str| {
        let is_capitals =
            name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_')) && name.contains('_');
        let is_path = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_:.->['\"]".contains(&byte));
        is_capitals || is_path && (name.len() < 3 || !mixes_letters_and_digits(name))
    };
    let is_closed = |marks: &[char]| {
        (value.ends_with(marks) || !value.contains(marks)) && !mixes_letters_and_digits(value)
    };
    match value.as_bytes() {
        [b'$', b'{' | b'(', ..]
        | [b'{', b'{' | b'%', ..]
        | [b'#', b'{', ..]
        | [b'<', b'%', ..]
        | [b'%', b'(' | b'{', ..] => true,
        [b'$', ..] => is_name(&value[1..]),
        [b'%', b's' | b'v' | b'q' | b'r' | b'd'] | [b'%', b's' | b'v' | b'q' | b'r', b'\\' | b' ', ..] => {
            true
        }
        [b'%', .., b'%'] => is_name(&value[1..value.len() - 1]),
        [b'<', ..] => is_closed(&['>']),
        [b'{', ..] => is_closed(&['}']) && !value.contains(';') || is_call(&value[1..], ""),
        [b'[', ..] => value.starts_with("[REDACTED") || is_closed(&[']']),
        // The end of a string to which a variable is joined.
        [b'"' | b'\'', b' ' | b'+' | b'.', ..] => true,
        _ => {
            let has_only_marks = !value.contains(char::is_alphanumeric)
                && (value.len() < 6 || value.bytes().all(|byte| byte == value.as_bytes()[0]));
            has_only_marks
                || value.starts_with("***")
                || value.len() > 2 && value.bytes().all(|byte| matches!(byte, b'x' | b'X'))
        }
    }
}

/// Whether it says where a secret is kept: a file or a web address.
pub fn is_location(value: &str) -> bool {
    let is_file = || {
        let ending = value.rsplit_once('.').unwrap_or_default().1;
        is_among(ending, "pem key crt json txt p12 pfx jks yaml yml env")
    };
    let is_path =
        || ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start)) && value[1..].contains('/');
    ["http://", "https://", "file:", "arn:"].iter().any(|start| value.starts_with(start))
        || (is_file() || is_path()) && !is_random(value)
}

/// The variable or function that `text` begins with, such as `os.environ`, `Vec::new` or `$this->key`.
pub fn path(text: &str) -> &str {
    let is_inside = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$');
    let mut length = 0;
    let mut joint = 0;
    while let Some(part) = Some(run(&text[length + joint..], is_inside))
        .filter(|part| part.starts_with(|c: char| !c.is_ascii_digit()))
    {
        length += joint + part.len();
        match [".", "::", "->", "?.", "!."].iter().find(|joint| text[length..].starts_with(**joint)) {
            Some(found) => joint = found.len(),
            None => break,
        }
    }
    &text[..length]
}

/// Whether `text` begins with a call, an index or a generic type. `word` is its start, up to white space.
pub fn is_call(text: &str, word: &str) -> bool {
    let callee = path(text);
    let rest = &text[callee.len()..];
    let rest = rest.strip_prefix('!').unwrap_or(rest);
    let Some(kind) = rest.chars().next().and_then(|opener| "([{<".find(opener)) else { return false };
    let inside = &rest[1..];
    let is_closed = inside.contains(&")]}>"[kind..=kind]) || inside.starts_with(['\n', '\r']);
    let is_compound = callee.contains(['.', '_', ':']) && !is_random(callee) || names_a_secret(callee);
    let is_readable =
        !mixes_letters_and_digits(word) || inside.starts_with(QUOTES) || inside.starts_with(')');
    !callee.is_empty() && !inside.starts_with('/') && is_closed && (is_compound || is_readable)
}
