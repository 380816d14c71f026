//! Passwords that are known by their place in a URL or a data source's name.

use std::ops::Range;

use crate::Finding;
use crate::looks::{is_placeholder, is_random};
use crate::text::{head, last_line, line_length, run, run_back, tail};

/// A password may be a signed token.
const MAX_USER_INFO: usize = 4096;

/// What stands between `://` and `@`. A password there often has a `/`, `#` or `@` that nobody escaped.
pub fn user_and_password(text: &str, slashes: Range<usize>) -> Option<Finding> {
    let rest = &text[slashes.end..text.floor_char_boundary(slashes.end + MAX_USER_INFO)];
    let user = run(head(rest), |byte| in_url(byte) && !matches!(byte, b'/' | b':' | b'[' | b'?'));
    let Some(rest) = rest[user.len()..].strip_prefix(':') else {
        let (token, _) = user.split_once('@')?;
        return is_random(token).then(|| Finding::key(slashes.end..slashes.end + token.len()));
    };
    let rest = run(&rest[..rest.find("://").unwrap_or(rest.len())], in_url);
    let password = &rest[..rest.rfind('@')?];

    let scheme = run_back(tail(&text[..slashes.start]), |byte| byte.is_ascii_alphabetic());
    let may_be_host = scheme.starts_with("http") || user.contains('.') || user == "localhost";
    let port = run(password, |byte| byte.is_ascii_digit());
    let is_port = may_be_host && !port.is_empty() && password[port.len()..].starts_with(['/', '?', '#', ',']);
    let is_secret = !is_port && !is_placeholder(password) || password.is_empty() && is_random(user);
    is_secret.then(|| Finding::key(slashes.end..slashes.end + user.len() + 1 + password.len()))
}

/// `user:password@tcp(host)`.
pub fn go_data_source(text: &str, at: Range<usize>) -> Option<Finding> {
    let (_, password) = run_back(tail(&text[..at.start]), in_url).split_once(':')?;
    (!is_placeholder(password)).then(|| Finding::key(at.start - password.len()..at.start))
}

/// `jdbc:oracle:thin:user/password@host`.
pub fn oracle_data_source(text: &str, driver: Range<usize>) -> Option<Finding> {
    let (user_info, _) = run(head(&text[driver.end..]), in_url).rsplit_once('@')?;
    let (_, password) = user_info.split_once('/')?;
    (!is_placeholder(password)).then(|| Finding::key(driver.end..driver.end + user_info.len()))
}

/// `host:5432:database:user:password`.
pub fn pgpass_line(text: &str, port: Range<usize>) -> Option<Finding> {
    let rest = head(&text[port.end..]);
    let line = &rest[..line_length(rest)];
    let password = line.splitn(3, ':').nth(2)?;
    let is_entry =
        !last_line(&text[..port.start]).contains(':') && !line[..line.len() - password.len()].contains(' ');
    (is_entry && !is_placeholder(password))
        .then(|| Finding::key(port.end + line.len() - password.len()..port.end + line.len()))
}

fn in_url(byte: u8) -> bool {
    !byte.is_ascii_whitespace() && !matches!(byte, b'"' | b'`')
}
