//! E-mail addresses and card numbers.

use std::ops::Range;

use crate::looks::is_among;
use crate::text::{ends_a_word, head, run, tail};
use crate::{Finding, Kind};

/// What ends `icon@2x.png` or `getty@tty1.service`, and is no top-level domain.
const FILE_ENDINGS: &str = "png jpg jpeg gif svg webp js mjs css json tgz gz patch service socket timer";

pub fn email(text: &str, at: Range<usize>) -> Option<Finding> {
    // Latin, Greek and Cyrillic. Chinese and Japanese put no space before an address.
    let is_letter =
        |c: char| c.is_ascii_alphanumeric() || matches!(c, '\u{c0}'..='\u{24f}' | '\u{370}'..='\u{52f}');
    let before = tail(&text[..at.start]);
    let lead = before.trim_end_matches(|c| is_letter(c) || matches!(c, '.' | '_' | '%' | '+' | '-'));
    let mut local = &before[lead.len()..];
    if lead.ends_with('\\') {
        local = local.strip_prefix(['n', 'r', 't']).unwrap_or(local);
    }
    if local.is_empty() || local == "git" {
        return None;
    }
    let after = head(&text[at.end..]);
    let mut domain = after.split(|c| !is_letter(c) && !matches!(c, '.' | '-')).next()?;
    let ending = loop {
        let (host, last) = domain.rsplit_once('.')?;
        let ending = run(last, |byte| byte.is_ascii_alphabetic());
        if ending.len() >= 2 && !host.is_empty() {
            domain = &domain[..host.len() + 1 + ending.len()];
            break ending;
        }
        domain = host;
    };
    let range = at.start - local.len()..at.end + domain.len();
    (!is_among(ending, FILE_ENDINGS)).then_some(Finding { range, kind: Kind::Email })
}

pub fn cards(text: &str, findings: &mut Vec<Finding>) {
    let mut at = 0;
    while let Some(skipped) = text.as_bytes()[at..].iter().position(u8::is_ascii_digit) {
        at += skipped;
        let (before, rest) = text.split_at(at);
        let first = run(rest, |byte| byte.is_ascii_digit()).len();
        let is_quantity = matches!(before.as_bytes(), [.., b'0'..=b'9', b'.'] | [.., b' ' | b'\t', b'-']);
        let card = (first >= 4 && ends_a_word(before) && !is_quantity).then(|| card_length(rest)).flatten();
        findings.extend(card.map(|length| Finding { range: at..at + length, kind: Kind::Card }));
        at += card.unwrap_or(first);
    }
}

/// Of the card number that `text` begins with. A date or a code may follow it.
fn card_length(text: &str) -> Option<usize> {
    const GROUPINGS: [&[usize]; 6] =
        [&[4, 4, 4, 4, 3], &[4, 4, 4, 4], &[4, 6, 5], &[4, 6, 4], &[4, 4, 4, 3], &[4, 4, 4, 1]];
    let row = run(&text[..text.floor_char_boundary(24)], |byte| matches!(byte, b'0'..=b'9' | b' ' | b'-'));
    let groups = || row.split([' ', '-']).map(str::len);
    let whole = [groups().next()?];
    let fitting =
        GROUPINGS.into_iter().chain([&whole[..]]).filter(|it| groups().take(it.len()).eq(it.iter().copied()));
    let mut lengths = fitting.map(|grouping| grouping.iter().sum::<usize>() + grouping.len() - 1);
    lengths.find(|length| {
        !text[*length..].starts_with(|c: char| c.is_ascii_alphanumeric()) && is_card(&text[..*length])
    })
}

fn is_card(number: &str) -> bool {
    let digits: Vec<u8> = number.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0').collect();
    let is_issued = matches!(
        (&digits[..], digits.len()),
        ([2, 2..=7, ..], 16)
            | ([3, ..], 14..=16)
            | ([4, ..], 13 | 16 | 19)
            | ([5, ..], 16)
            | ([6, ..], 16..=19)
    );
    let luhn = |(place, digit): (usize, &u8)| {
        let value = u32::from(*digit) << (place % 2);
        value / 10 + value % 10
    };
    is_issued && digits.iter().rev().enumerate().map(luhn).sum::<u32>() % 10 == 0
}
