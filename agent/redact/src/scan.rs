//! The one search for triggers, which hands each to its rule.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input};

use crate::shapes::Shape;
use crate::{Finding, commands, named, personal, shapes, urls};

/// Reads around a trigger, and returns what must go.
pub type Reader = fn(&str, Range<usize>) -> Option<Finding>;

#[derive(Clone, Copy)]
enum Rule {
    Shape(&'static Shape),
    Name,
    Email,
    Other(Reader),
}

struct Triggers {
    search: AhoCorasick,
    rules: Vec<Rule>,
}

static TRIGGERS: LazyLock<Triggers> = LazyLock::new(|| {
    let others: [(&str, Reader); 9] = [
        ("-----BEGIN ", shapes::private_key),
        ("eyJ", shapes::web_token),
        (":AA", shapes::telegram_token),
        ("bearer ", shapes::bearer_token),
        (".login(", commands::login_password),
        ("://", urls::user_and_password),
        ("@tcp(", urls::go_data_source),
        (":oracle:thin:", urls::oracle_data_source),
        (":5432:", urls::pgpass_line),
    ];
    let (triggers, rules): (Vec<_>, _) = (others.into_iter().map(|(text, read)| (text, Rule::Other(read))))
        .chain(shapes::all().map(|(prefix, shape)| (prefix, Rule::Shape(shape))))
        .chain(commands::TRIGGERS.map(|flag| (flag, Rule::Other(commands::secret_argument))))
        .chain(named::TRIGGERS.map(|word| (word, Rule::Name)))
        .chain(["@", "%40"].map(|at| (at, Rule::Email)))
        .unzip();
    let mut builder = AhoCorasick::builder();
    builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::DFA));
    Triggers { search: builder.build(triggers).expect("a few short triggers fit"), rules }
});

/// Applies the rules whose triggers lie `within` the text. What they find may lie outside that range.
pub fn find(text: &str, within: Range<usize>, findings: &mut Vec<Finding>) {
    let Triggers { search, rules } = &*TRIGGERS;
    // The ends of the last secret, and of the last name. Triggers before them need no second look.
    let (mut secret_end, mut name_end) = (0, 0);
    for trigger in search.find_overlapping_iter(Input::new(text).span(within)) {
        let known = findings.len();
        match rules[trigger.pattern()] {
            _ if trigger.start() < secret_end => {}
            Rule::Name if trigger.start() < name_end => {}
            Rule::Name => name_end = named::find(text, trigger.start(), findings),
            // After a password, an `@` comes before a host.
            Rule::Email if trigger.start() == secret_end => {}
            Rule::Email => findings.extend(personal::email(text, trigger.range())),
            Rule::Shape(shape) => findings.extend(shape.read(text, trigger.range())),
            Rule::Other(read) => findings.extend(read(text, trigger.range())),
        }
        secret_end = findings[known..].last().map_or(secret_end, |finding| finding.range.end);
    }
}
