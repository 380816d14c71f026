//! Keys and tokens that are known by their shape, wherever they stand.

use std::ops::Range;

use crate::Finding;
use crate::looks::{is_plain, is_random};
use crate::text::{ends_a_word, head, run, run_back, tail};

/// Keys that begin with one of `prefixes` and go on for at least `shortest` bytes of `alphabet`.
pub struct Shape {
    /// Separated by white space.
    prefixes: &'static str,
    alphabet: fn(u8) -> bool,
    shortest: usize,
    /// A further test of what follows the prefix, where ordinary names have that prefix too.
    is_key: fn(&str) -> bool,
}

const fn shape(prefixes: &'static str, alphabet: fn(u8) -> bool, shortest: usize) -> Shape {
    Shape { prefixes, alphabet, shortest, is_key: |_| true }
}

static SHAPES: [Shape; 12] = [
    Shape { is_key: |rest| !is_slug(rest), ..shape("sk-", word, 16) },
    shape("sk-ant- sk-proj- sk-or- sk-svcacct- sk-admin-", word, 10),
    shape(
        "sk_live_ sk_test_ rk_live_ rk_test_ github_pat_ glpat- glptt- glrt- gldt- gloas- glcbt- glsoat- glagent-
         xoxa- xoxb- xoxc- xoxe-
         xoxp- xoxr- xoxs- xapp-1- whsec_ nvapi- pplx- tvly- GOCSPX- lsv2_ pcsk_ sb_secret_ sq0atp- sq0csp-",
        word,
        10,
    ),
    shape(
        "ghp_ gho_ ghu_ ghs_ ghr_ gsk_ hf_ npm_ r8_ xai- sk_ dop_v1_ doo_v1_ dor_v1_ shpat_ shpca_ shppa_
         shpss_ lin_api_ sbp_ ntn_ rubygems_ NRAK- pul- csk- e2b_ AGE-SECRET-KEY-",
        alphanumeric,
        20,
    ),
    shape(
        "AIza ya29. pypi-AgE bedrock-api-key- ABSK ATATT3 ATCTT3 sntrys_ sntryu_ glc_ey ops_ey eyJrIjoi GR1348941",
        base64,
        30,
    ),
    Shape { is_key: is_random, ..shape("dapi key-", |byte| byte.is_ascii_hexdigit(), 32) },
    shape("AKIA ASIA ABIA ACCA", |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit(), 16),
    Shape {
        is_key: is_random,
        ..shape(
            "SG. hvs. hvb. dp.pt. dp.st. dckr_pat_ glsa_ PMAK- pscale_ tskey- xkeysib- figd_ nfp_ jina_ tgp_v1_
             AKCp cmVmdGtu atlasv1. dt0c01. sqp_ squ_ sgp_ phx_ fm2_ 1//0
             cfat_ cfut_ phs_ sbp_v0_ ghs_",
            base64,
            24,
        )
    },
    // A private key in PEM form that was encoded once more, as in a kubeconfig: RSA, EC, PKCS #8, OpenSSH.
    shape("LS0tLS1CRUdJTiBSU0EgUFJJ LS0tLS1CRUdJTiBFQyBQUklW LS0tLS1CRUdJTiBQUklW LS0tLS1CRUdJTiBPUEVO", base64, 30),
    // Password hashes.
    shape("$2a$ $2b$ $2y$ $argon2 $apr1$ $1$ $5$ $6$ $y$ pbkdf2_sha256$", crypt, 22),
    // Whoever knows such an address can post to it.
    shape("hooks.slack.com/ discord.com/api/webhooks/ discordapp.com/api/webhooks/", base64, 30),
    shape("webhook.office.com/ outlook.office.com/webhook/", |byte| base64(byte) || byte == b'@', 30),
];

pub fn all() -> impl Iterator<Item = (&'static str, &'static Shape)> {
    SHAPES.iter().flat_map(|shape| shape.prefixes.split_ascii_whitespace().map(move |prefix| (prefix, shape)))
}

impl Shape {
    pub fn read(&self, text: &str, prefix: Range<usize>) -> Option<Finding> {
        let rest = &text[prefix.end..];
        if !ends_a_word(&text[..prefix.start]) {
            return None;
        }
        let start = run(head(rest), self.alphabet);
        // The search ignores case.
        let is_spelled_so = || self.prefixes.split_ascii_whitespace().any(|it| it == &text[prefix.clone()]);
        // A newer kind of the same key may go on with further parts.
        let goes_on = |byte| (self.alphabet)(byte) || word(byte) || matches!(byte, b'.' | b'%' | b'=');
        (start.len() >= self.shortest && is_spelled_so() && (self.is_key)(start))
            .then(|| Finding::key(prefix.start..prefix.end + run(rest, goes_on).trim_end_matches('.').len()))
    }
}

/// A PEM block. Without its last line, all the rest goes. A first line alone is only a mention.
pub fn private_key(text: &str, begin: Range<usize>) -> Option<Finding> {
    let (label, body) = head(&text[begin.end..]).split_once("-----")?;
    let body = body.split_once("-----END").map_or(body, |(body, _)| body);
    let has_body = body
        .split(|c: char| !c.is_ascii() || !base64(c as u8))
        .any(|line| line.len() >= 8 && !is_plain(line));
    let is_mention = ["`", "\")", "')"].iter().any(|end| body.starts_with(end));
    if !label.contains("PRIVATE KEY") || !has_body || is_mention {
        return None;
    }
    let end = text[begin.end..].find("-----END ").map_or(text.len(), |at| {
        let label = begin.end + at + "-----END ".len();
        head(&text[label..]).find("-----").map_or(label, |dashes| label + dashes + "-----".len())
    });
    Some(Finding::key(begin.start..end))
}

/// A JSON Web Token: three parts, or five if it is encrypted.
pub fn web_token(text: &str, start: Range<usize>) -> Option<Finding> {
    // Only the first `eyJ` of a run is followed, however long its header is.
    let before = run_back(tail(&text[..start.start]), word);
    if &text[start.clone()] != "eyJ" || before.contains("eyJ") || !ends_a_word(&text[..start.start]) {
        return None;
    }
    let header = run(&text[start.start..text.floor_char_boundary(start.start + MAX_TOKEN_HEADER)], word);
    let rest = text[start.start + header.len()..].strip_prefix('.')?;
    let start_of_rest = run(head(rest), |byte| word(byte) || byte == b'.');
    let is_token = header.len() > 10
        && (start_of_rest.len() > 100 || start_of_rest.len() > 8 && start_of_rest.contains('.'));
    let length = || run(rest, |byte| word(byte) || byte == b'.').trim_end_matches('.').len();
    (is_token && length() > 0).then(|| Finding::key(start.start..text.len() - rest.len() + length()))
}

/// A header may hold a chain of certificates.
const MAX_TOKEN_HEADER: usize = 16 << 10;

/// A bot's number, a colon, and 35 characters that begin with `AA`.
pub fn telegram_token(text: &str, middle: Range<usize>) -> Option<Finding> {
    let bot = run_back(tail(&text[..middle.start]), |byte| byte.is_ascii_digit());
    let rest = run(head(&text[middle.end..]), word);
    (bot.len() >= 8 && (32..=34).contains(&rest.len()))
        .then(|| Finding::key(middle.start - bot.len()..middle.end + rest.len()))
}

pub fn bearer_token(text: &str, scheme: Range<usize>) -> Option<Finding> {
    let alphabet = |byte| base64(byte) || matches!(byte, b'~' | b'%');
    let rest = &text[scheme.end..];
    let start = run(head(rest), alphabet);
    (start.len() >= 8 && !is_plain(start))
        .then(|| Finding::key(scheme.end..scheme.end + run(rest, alphabet).len()))
}

/// Short lower-case parts, as in the pod name `sk-learn-7d9f8b6c5-x2x9z`.
fn is_slug(text: &str) -> bool {
    let is_part = |part: &str| part.len() < 12 && !matches!(part, "key" | "secret" | "test");
    !text.contains(char::is_uppercase) && text.split(['-', '_']).all(is_part)
}

fn alphanumeric(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
}

fn word(byte: u8) -> bool {
    alphanumeric(byte) || matches!(byte, b'_' | b'-')
}

/// Both alphabets of base64, and the dots between parts.
fn base64(byte: u8) -> bool {
    word(byte) || matches!(byte, b'+' | b'/' | b'=' | b'.')
}

fn crypt(byte: u8) -> bool {
    base64(byte) || matches!(byte, b'$' | b',')
}
