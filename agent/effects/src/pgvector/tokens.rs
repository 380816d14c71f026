//! Splits PostgreSQL's SQL into tokens, so that nothing in a string or a comment is taken for a keyword.

use memchr::{memchr, memmem};

/// A longer statement is no search that a person or a framework writes. A vector is one token.
const MAX_TOKENS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: Kind,
    /// Without its quotes.
    pub text: &'a [u8],
    /// How many parentheses are open around it. A parenthesis is outside itself.
    pub depth: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, a name or a number.
    Word,
    QuotedName,
    /// A string, or a list of numbers in brackets.
    Literal,
    /// Its text is its number.
    Parameter,
    /// An operator or a punctuation mark.
    Sign,
}

impl Token<'_> {
    /// Whether it is this keyword or sign.
    pub fn is(&self, text: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Sign) && self.text.eq_ignore_ascii_case(text.as_bytes())
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::QuotedName)
    }

    pub fn names_same(&self, other: &Self) -> bool {
        self.is_name() && other.is_name() && self.text.eq_ignore_ascii_case(other.text)
    }

    pub fn number(&self) -> Option<u64> {
        str::from_utf8(self.text).ok()?.parse().ok()
    }
}

/// `None` if the statement is cut, too long, or one of several.
pub fn tokens(mut sql: &[u8]) -> Option<Vec<Token<'_>>> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut depth = 0u32;
    loop {
        sql = sql.trim_ascii_start();
        let (kind, text) = match sql {
            [] => return Some(tokens),
            [b';', rest @ ..] => return rest.trim_ascii().is_empty().then_some(tokens),
            [b'-', b'-', ..] => {
                take_while(&mut sql, |byte| byte != b'\n');
                continue;
            }
            [b'/', b'*', rest @ ..] => {
                sql = rest.get(memmem::find(rest, b"*/")? + 2..)?;
                continue;
            }
            _ => next(&mut sql)?,
        };
        let is_sign = |sign: &[u8]| kind == Kind::Sign && text == sign;
        depth = depth.checked_sub(is_sign(b")").into())?;
        tokens.push(Token { kind, text, depth });
        depth += u32::from(is_sign(b"("));
        if tokens.len() > MAX_TOKENS {
            return None;
        }
    }
}

fn next<'a>(sql: &mut &'a [u8]) -> Option<(Kind, &'a [u8])> {
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80;
    let is_operator = |byte: u8| b"<>=#+-~!@%^&|*/".contains(&byte);
    Some(match **sql {
        [b'\'', ..] => (Kind::Literal, quoted(sql, false)?),
        [b'E' | b'e', b'\'', ..] => {
            sql.split_off_first();
            (Kind::Literal, quoted(sql, true)?)
        }
        [b'"', ..] => (Kind::QuotedName, quoted(sql, false)?),
        [b'[', b'-' | b'.' | b' ' | b'0'..=b'9', ..] => {
            (Kind::Literal, sql.split_off(..=memchr(b']', sql)?)?)
        }
        [b'$', b'0'..=b'9', ..] => {
            sql.split_off_first();
            (Kind::Parameter, take_while(sql, |byte| byte.is_ascii_digit()))
        }
        [b'$', ..] => {
            let tag = sql.split_off(..memchr(b'$', &sql[1..])? + 2)?;
            let text = sql.split_off(..memmem::find(sql, tag)?)?;
            sql.split_off(..tag.len())?;
            (Kind::Literal, text)
        }
        [first, ..] if is_word(first) => (Kind::Word, take_while(sql, |byte| is_word(byte) || byte == b'$')),
        [first, ..] if is_operator(first) => (Kind::Sign, take_while(sql, is_operator)),
        _ => (Kind::Sign, sql.split_off(..1)?),
    })
}

/// Takes the text between the quote that `sql` starts with and its closing one. A doubled quote stays doubled.
fn quoted<'a>(sql: &mut &'a [u8], has_escapes: bool) -> Option<&'a [u8]> {
    let quote = *sql.split_off_first()?;
    let mut end = 0;
    loop {
        end += match *sql.get(end..)? {
            [b'\\', ..] if has_escapes => 2,
            [first, second, ..] if first == quote && second == quote => 2,
            [first, ..] if first == quote => break,
            _ => 1,
        };
    }
    let text = sql.split_off(..end);
    sql.split_off_first();
    text
}

fn take_while<'a>(sql: &mut &'a [u8], fits: impl Fn(u8) -> bool) -> &'a [u8] {
    let len = sql.iter().take_while(|&&byte| fits(byte)).count();
    sql.split_off(..len).unwrap_or_default()
}
