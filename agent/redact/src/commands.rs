//! Flags that take a password only in certain commands, such as `curl -u` and `mysql -p`.

use std::ops::Range;

use crate::Finding;
use crate::looks::{is_among, is_placeholder, mixes_letters_and_digits};
use crate::named::argument;
use crate::text::{QUOTES, Quote, head, offset, skip_space, tail};

pub const TRIGGERS: [&str; 13] = [
    " -u",
    " -su",
    " -p",
    " -a",
    " -w",
    " -b",
    " -k",
    "\"-u",
    "'-u",
    "\"-p",
    "'-p",
    "--user",
    "--proxy-user",
];

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Password,
    /// Only without a space. With one, the program asks for the password.
    AttachedPassword,
    UserAndPassword,
    Cookies,
}

/// The flag, the words of which one must be in its command, and what it takes.
const FLAGS: [(&str, &str, Takes); 14] = [
    ("-u", "curl", Takes::UserAndPassword),
    ("-su", "curl", Takes::UserAndPassword),
    ("-U", "curl", Takes::UserAndPassword),
    ("--user", "curl", Takes::UserAndPassword),
    ("--proxy-user", "curl", Takes::UserAndPassword),
    ("-b", "curl", Takes::Cookies),
    ("-a", "http https xh", Takes::UserAndPassword),
    ("-a", "redis-cli valkey-cli", Takes::Password),
    ("-p", "mysql mysqldump mysqladmin mariadb mariadb-dump 7z", Takes::AttachedPassword),
    ("-p", "sshpass login mongo mongosh mongodump mongorestore cqlsh", Takes::Password),
    ("-P", "sqlcmd bcp zip unzip mosquitto_pub mosquitto_sub ipmitool", Takes::Password),
    ("-w", "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami", Takes::Password),
    ("-k", "enc", Takes::Password),
    ("-w", "add-generic-password", Takes::Password),
];

pub fn secret_argument(text: &str, trigger: Range<usize>) -> Option<Finding> {
    let flag = text[trigger.clone()].trim_start_matches([' ', '"', '\'']);
    let rest = &text[trigger.end..];
    // The next element of a list, as in `["curl", "-u", "a:b"]`.
    let listed = Quote::open(rest).and_then(|(_, rest)| rest.strip_prefix(','));
    let value = skip_space(listed.or(rest.strip_prefix('=')).unwrap_or(rest));
    let is_attached = value.len() == rest.len();
    if is_attached && flag.starts_with("--")
        || listed.is_none() && text[offset(text, rest)..offset(text, value)].contains('\n')
    {
        return None;
    }

    let command = command_before(&text[..trigger.start]);
    let words = command.split([' ', '\t', '\n', '/', ',', '(', '[']);
    // `ssh` has a `-p` of its own, and follows `sshpass`.
    let words =
        words.rev().map(|word| word.trim_matches(QUOTES)).take_while(|word| !is_among(word, "ssh sftp scp"));
    let mut uses = FLAGS.iter().filter(|(known, ..)| *known == flag);
    let is_run = |program: &str| command.contains(program) && words.clone().any(|word| word == program);
    let known = uses.find(|(_, programs, _)| programs.split(' ').any(is_run));
    let takes = known.map(|(.., takes)| *takes);

    let is_secret = |value: &str| match (takes, value.split_once(':')) {
        (Some(Takes::Password), _) => true,
        (Some(Takes::AttachedPassword), _) => is_attached && !is_port_mapping(value),
        (Some(Takes::Cookies), _) => value.contains('='),
        (Some(Takes::UserAndPassword), Some((user, password))) => {
            !is_placeholder(if password.is_empty() { user } else { password })
        }
        // The command may lie beyond the window.
        (None, Some((_, password))) => {
            matches!(flag, "-u" | "--user") && !password.contains('/') && mixes_letters_and_digits(password)
        }
        _ => false,
    };
    argument(text, value, is_secret).map(Finding::key)
}

/// The second string in `.login("user", "password")`.
pub fn login_password(text: &str, call: Range<usize>) -> Option<Finding> {
    let (user, _) = head(&text[call.end..]).split_once(',').filter(|(user, _)| !user.contains(')'))?;
    let password = skip_space(&text[call.end + user.len() + 1..]);
    Quote::open(password).and_then(|_| argument(text, password, |_| true)).map(Finding::key)
}

/// The command that `before` ends in, with its continued lines.
fn command_before(before: &str) -> &str {
    let before = tail(before);
    let is_continued = |at: usize| before[..at].trim_end_matches('\r').ends_with(['\\', ',']);
    let mut ends = before.rmatch_indices(['\n', '|', '&', ';']);
    let end = ends.find(
        |(at, mark)| if *mark == "\n" { !is_continued(*at) } else { before[at + 1..].starts_with(' ') },
    );
    end.map_or(before, |(at, _)| &before[at..])
}

/// As in `docker run --name mysql -p3306:3306`.
fn is_port_mapping(value: &str) -> bool {
    value.contains(':') && value.split(':').all(|port| port.parse::<u16>().is_ok())
}
