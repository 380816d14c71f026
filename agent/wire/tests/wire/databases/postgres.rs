//! PostgreSQL's messages, and the turns that real clients take with them.

use super::{leaves, outline};
use crate::support::{Script, turns};

pub const TEXT: u32 = 25;

pub fn message(kind: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    [&[kind][..], &(payload.len() as u32 + 4).to_be_bytes(), payload].concat()
}

/// Messages without a payload, and ReadyForQuery.
pub fn bare(kinds: &str) -> Vec<u8> {
    kinds.bytes().flat_map(|kind| message(kind, if kind == b'Z' { "I" } else { "" })).collect()
}

pub fn login() -> Script {
    let startup = b"\0\0\0\x13\0\x03\0\0user\0shop\0\0";
    let accepted = [message(b'R', [0; 4]), message(b'S', "a\0b\0"), bare("Z")].concat();
    turns([startup, &message(b'R', [0, 0, 0, 3]), &message(b'p', "secret\0"), &accepted])
}

pub fn query(sql: &str) -> Vec<u8> {
    message(b'Q', format!("{sql}\0"))
}

pub fn parse(name: &str, sql: &str) -> Vec<u8> {
    message(b'P', format!("{name}\0{sql}\0\0\0"))
}

/// Binds and executes. Parameters and results are all binary or all text.
pub fn execute(name: &str, binary: bool, parameters: &[&[u8]]) -> Vec<u8> {
    let format = [0, 1, 0, binary.into()];
    let bind = [format!("\0{name}\0").as_bytes(), &format, &values(parameters), &format].concat();
    [message(b'B', bind), message(b'E', [0; 5])].concat()
}

pub fn columns(columns: &[(&str, u32)]) -> Vec<u8> {
    let column =
        |(name, kind): &(&str, u32)| [name.as_bytes(), &[0; 7], &kind.to_be_bytes(), &[0; 8]].concat();
    message(b'T', [vec![0, columns.len() as u8], columns.iter().flat_map(column).collect()].concat())
}

pub fn row(fields: &[&[u8]]) -> Vec<u8> {
    message(b'D', values(fields))
}

pub fn rows(count: usize) -> Vec<u8> {
    [row(&[b"value"]).repeat(count), done(&format!("SELECT {count}"))].concat()
}

pub fn done(tag: &str) -> Vec<u8> {
    message(b'C', format!("{tag}\0"))
}

pub fn error(code: &str) -> Vec<u8> {
    message(b'E', format!("SERROR\0C{code}\0Msomething observed\0\0"))
}

fn values(values: &[&[u8]]) -> Vec<u8> {
    let each = values.iter().flat_map(|value| [&(value.len() as u32).to_be_bytes(), *value].concat());
    [0, values.len() as u8].into_iter().chain(each).collect()
}

fn after_login(script: Script) -> Script {
    [login(), script].concat()
}

#[test]
fn an_operation_comes_from_a_closed_list() {
    let cases = [
        ("/* a */ -- b\n (select 1)", "SELECT 0", "SELECT 0"),
        ("with gone as (select 1) delete from t", "DELETE 4", "DELETE"),
        ("frobnicate secret", "FROBNICATE", "postgresql"),
    ];
    for (sql, tag, expected) in cases {
        assert_eq!(outline(&after_login(turns([&query(sql), &[done(tag), bare("Z")].concat()]))), expected);
    }
}

#[test]
fn a_prepared_statement_keeps_its_text_and_gets_its_parameters() {
    let script = turns([
        &[parse("s", "SELECT 'it''s', $1, $2"), message(b'D', "Ss\0"), bare("H")].concat(),
        &[bare("1"), message(b't', [0; 2]), columns(&[("a", TEXT)])].concat(),
        &[execute("s", true, &[b"lantern", &4711u32.to_be_bytes()]), bare("S")].concat(),
        &[bare("2"), message(b'N', "Mhello\0\0"), rows(2), bare("Z")].concat(),
    ]);
    let [leaf] = &leaves(&after_login(script))[..] else { panic!() };
    assert_eq!(leaf.outline(), "SELECT 2");
    assert!(["it's", "lantern", "4711"].iter().all(|text| leaf.asked_for(text)));
}

#[test]
fn an_error_in_a_pipeline_is_one_statements_and_the_rest_do_not_run() {
    let step = |sql| [parse("", sql), execute("", false, &[])].concat();
    let script = turns([
        &[step("INSERT"), step("UPDATE"), step("DELETE"), bare("H")].concat(),
        &[bare("12"), done("INSERT 0 1"), bare("12"), error("22012")].concat(),
        &[step("DROP"), bare("S"), step("CREATE"), bare("S")].concat(),
        &[bare("Z12"), done("CREATE TABLE"), bare("Z")].concat(),
    ]);
    assert_eq!(outline(&after_login(script)), "INSERT, UPDATE !22012, CREATE");
}

#[test]
fn a_statement_can_fail_before_and_after_it_runs() {
    let script = turns([
        &[parse("s", "SELECT nothing"), bare("H")].concat(),
        &error("42703"),
        &bare("S"),
        &bare("Z"),
        &[parse("", "INSERT"), execute("", false, &[]), bare("S")].concat(),
        &[bare("12"), done("INSERT 0 1"), error("23505"), bare("Z")].concat(),
    ]);
    assert_eq!(outline(&after_login(script)), "SELECT !42703, INSERT !23505");
}

#[test]
fn a_copy_swallows_the_sync_that_came_before_its_data() {
    let script = turns([
        &[parse("", "COPY t FROM STDIN"), execute("", false, &[]), bare("S")].concat(),
        &[bare("12"), message(b'G', [0; 3])].concat(),
        &[message(b'd', "a\n"), bare("cS")].concat(),
        &[done("COPY 1"), bare("Z")].concat(),
        &query("SELECT 1"),
        &[rows(1), bare("Z")].concat(),
    ]);
    assert_eq!(outline(&after_login(script)), "COPY, SELECT 1");
}

#[test]
fn a_password_is_not_even_evidence() {
    let script = turns([
        &query("ALTER USER ann PassWord 'secret'"),
        &[done("ALTER ROLE"), bare("Z")].concat(),
        &[parse("", "SELECT 1 WHERE password = $1"), execute("", false, &[b"secret"]), bare("S")].concat(),
        &[bare("12"), rows(1), bare("Z")].concat(),
    ]);
    let leaves = leaves(&after_login(script));
    assert!(
        leaves.len() == 2 && leaves[0].asked_for("ann") && !leaves.iter().any(|it| it.asked_for("secret"))
    );
}

#[test]
fn a_refused_login_and_a_cut_query_have_their_errors() {
    let mut refused = login();
    refused[3].1 = error("28P01");
    assert_eq!(outline(&refused), "postgresql !28P01");
    assert_eq!(outline(&after_login(turns([&query("SELECT pg_sleep(9)")]))), "SELECT !cancelled");
}
