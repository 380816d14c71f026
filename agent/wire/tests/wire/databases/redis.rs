//! Redis's commands and replies, in both versions of its protocol.

use overhear_model::chunk::Skip;

use super::{leaves, outline};
use crate::support::{Script, Session, turns};

/// Several commands are divided by `;`.
pub fn commands(text: &str) -> String {
    text.split("; ").map(|command| aggregate('*', command)).collect()
}

pub fn login() -> Script {
    turns([&commands("HELLO 3 AUTH default secret"), &"%1\r\n+proto\r\n:3\r\n"])
}

/// A word that starts with `:` is a number.
fn aggregate(kind: char, words: &str) -> String {
    let value = |word: &str| match word.starts_with(':') {
        true => format!("{word}\r\n"),
        false => format!("${}\r\n{word}\r\n", word.len()),
    };
    format!("{kind}{}\r\n{}", words.split(' ').count(), words.split(' ').map(value).collect::<String>())
}

#[test]
fn each_kind_of_reply_answers_one_command() {
    let replies = [
        "$-1\r\n",
        "*-1\r\n",
        "$6\r\n\r\n*1\r\n\r\n",
        "*2\r\n*1\r\n-ERR nested\r\n%1\r\n_\r\n~0\r\n",
        "|1\r\n+ttl\r\n,1.5\r\n#t\r\n",
        ">2\r\n$10\r\ninvalidate\r\n*0\r\n(123\r\n",
        "=7\r\ntxt:abc\r\n",
    ];
    for reply in replies {
        let script = turns([
            &commands("get k; nonsense; LPUSH k v"),
            &format!("{reply}-Observed text\r\n!9\r\nWRONGTYPE\r\n"),
        ]);
        assert_eq!(outline(&[login(), script].concat()), "GET, redis !ERR, LPUSH !WRONGTYPE", "{reply}");
    }
}

#[test]
fn a_transaction_fails_with_its_first_failed_command() {
    let script = turns([&commands("MULTI; INCR k; EXEC"), &"+OK\r\n+QUEUED\r\n*1\r\n-WRONGTYPE no\r\n"]);
    assert_eq!(outline(&[login(), script].concat()), "MULTI, INCR, EXEC !WRONGTYPE");
}

#[test]
fn what_a_subscriber_is_sent_answers_nothing() {
    for kind in ['*', '>'] {
        let pushes = |all: &[&str]| all.iter().map(|words| aggregate(kind, words)).collect::<String>();
        let script = turns([
            &commands("SUBSCRIBE a b"),
            &pushes(&["subscribe a :1", "message a hi", "subscribe b :2"]),
            &commands("PING; UNSUBSCRIBE"),
            &(pushes(&["message b hi"]) + "-BUSY\r\n" + &pushes(&["unsubscribe a :1", "unsubscribe b :0"])),
            &commands("LRANGE l 0 2"),
            &aggregate('*', "message is data"),
        ]);
        assert_eq!(outline(&[login(), script].concat()), "SUBSCRIBE, PING !BUSY, UNSUBSCRIBE, LRANGE");
    }
}

#[test]
fn keys_and_values_are_evidence_and_passwords_are_not() {
    let asked =
        commands("SET lamp lantern; AUTH secret; CONFIG SET requirepass secret; ACL SETUSER a >secret");
    let leaves = leaves(&[login(), turns([&asked, &"+OK\r\n".repeat(4)])].concat());
    assert!(leaves.len() == 4 && leaves[0].asked_for("lamp\nlantern"));
    assert!(!leaves.iter().any(|leaf| leaf.asked_for("secret")));
}

#[test]
fn a_connection_whose_replies_answer_no_commands_is_given_up() {
    for command in ["MONITOR", "CLIENT REPLY OFF"] {
        assert_eq!(Session::with_effects().request(commands(command)).skips(), [Skip::Connection]);
    }
}
