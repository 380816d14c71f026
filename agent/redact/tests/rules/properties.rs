//! What holds for any input.

use overhear_redact::is_json;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::redact;

/// Triggers and marks, which together reach every rule.
const PIECES: &str = r#"password|DB_PASS|token|key|Cookie|Authorization|Basic |identified by |value|name|kind: Secret
|data:|"data":|curl| -u| -p|mysql|--|=|:|: | |  |
|\n|\|"|'|"""|`|“|&quot;|,|;|&|(|)|[|]|{|}|<|>|</|<![CDATA[|$|${|%|@|.|/|://|@tcp(|:5432:|eyJ|sk-|:AA|bearer |é|😀|：|a
|Xy12|4111|1111|-|-----BEGIN PRIVATE KEY-----|-----END |example.com|str|is |%40|aB3dE6gH9jK2mN5p|#"#;

fn soup() -> impl Strategy<Value = String> {
    let pieces: Vec<_> = PIECES.split('|').chain(["|", "\r\n", "\t"]).collect();
    let piece = (select(pieces), prop_oneof![30 => Just(1), 1 => 60..140usize]);
    prop::collection::vec(piece.prop_map(|(piece, times)| piece.repeat(times)), 0..24)
        .prop_map(|all| all.concat())
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn nothing_panics_and_json_stays_json(key in soup(), value in soup()) {
        for start in ["", "password=", "password: ", "a token = ", "Authorization: Basic ", "--password ", "curl -u "] {
            redact(&format!("{start}{value}"));
            redact(&format!("{key}{start}{value}"));
        }
        let redacted = redact(&json!({&key: value, "list": [key, 4111111111111111u64, value]}).to_string());
        prop_assert!(is_json(&redacted), "{}", redacted);
    }

    #[test]
    fn a_password_of_any_characters_goes_whole(
        password in r"[A-Za-zä]{1,6}[0-9][!#$%&*+,./:;=?@^_~A-Za-z0-9-]{0,12}[A-Z]",
        form in select(&[
            "DB_PASSWORD={}\nA=1", "export PASSWORD='{}'", "  password: {}\n", "password = \"{}\"", "--password {} -v",
            "<password>{}</password>", "{\"password\": \"{}\"}", "x {\\\"password\\\":\\\"{}\\\"}", "login a password {}",
            "- name: DB_PASSWORD\n  value: {}\n", "mysql -p{} db",
        ][..]),
    ) {
        prop_assert_eq!(redact(&form.replace("{}", &password)), form.replace("{}", "[REDACTED:key]"));
    }

    #[test]
    fn random_ids_stay(id in prop_oneof![
        "(chatcmpl-|call_|msg_01|toolu_01|gen-)[A-Za-z0-9]{22,29}",
        "(resp_|fc_|conv_)[0-9a-f]{48}",
        "[A-Z0-9][A-Za-z0-9_-]{21}",
        "[0-9]{8}-[0-9]{4}-4[0-9]{3}-[89][0-9]{3}-[0-9]{12}",
    ]) {
        prop_assert_eq!(redact(&id), id);
    }
}

/// A rule that read to the end from each trigger would take hours over these.
#[test]
fn a_text_of_nothing_but_triggers_is_read_in_linear_time() {
    let units = [
        "password=",
        "token=a.",
        "key:\"",
        "key",
        "password: (",
        "<password>",
        " -u",
        "a://b:",
        "@a",
        "eyJ-",
        "sk-a-",
        "4111 ",
        "\\",
        "-----BEGIN PRIVATE KEY",
        "kind: Secret \"data\":{",
        "token: |\n",
        "Cookie: ",
        "key=[\"a\",",
        "key\n",
    ];
    for unit in units {
        let text = format!("{}\nto a@example.com", unit.repeat((256 << 10) / unit.len()));
        assert!(redact(&text).ends_with("\nto [REDACTED:email]"), "{unit}");
    }
    let strings = ["password=“a", "-----BEGIN PRIVATE KEY-----Xy12Xy12"].repeat(20_000);
    assert!(!redact(&json!(strings).to_string()).contains("Xy12"));
}
