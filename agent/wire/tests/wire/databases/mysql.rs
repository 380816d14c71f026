//! MySQL's packets, in each variant that the capabilities can choose.

use overhear_model::chunk::Skip;

use super::{leaves, outline};
use crate::support::{Script, Session, turns};

pub const OK: &[u8] = b"\0\0\0\x02\0\0\0";
const EOF: &[u8] = b"\xfe\0\0\x02\0";
/// What ends a result when EOF packets are left out.
const LAST_OK: &[u8] = b"\xfe\0\0\x02\0\0\0";
const DEFINITION: &[u8] = b"\x03def\0\0\0\x01a";
const ROW: &[u8] = b"\x05value";

pub fn packets(first: u8, payloads: &[&[u8]]) -> Vec<u8> {
    let packet = |(at, payload): (usize, &&[u8])| {
        [&(payload.len() as u32).to_le_bytes()[..3], &[first.wrapping_add(at as u8)], payload].concat()
    };
    payloads.iter().enumerate().flat_map(packet).collect()
}

pub fn command(kind: u8, rest: impl AsRef<[u8]>) -> Vec<u8> {
    packets(0, &[&[&[kind], rest.as_ref()].concat()])
}

/// As it is under TLS, where the greeting is not seen.
pub fn login() -> Script {
    turns([&handshake(0), &packets(3, &[b"\x01\x04"]), &packets(4, &[b"secret"]), &packets(5, &[OK])])
}

pub fn result(rows: usize, has_eof: bool) -> Vec<u8> {
    let start: &[&[u8]] = if has_eof { &[b"\x01", DEFINITION, EOF] } else { &[b"\x01", DEFINITION] };
    packets(1, &[start, &vec![ROW; rows], &[if has_eof { EOF } else { LAST_OK }]].concat())
}

pub fn error(number: u16) -> Vec<u8> {
    packets(1, &[&[&[0xff], &number.to_le_bytes()[..], b"#42000something observed"].concat()])
}

fn handshake(flags: u8) -> Vec<u8> {
    packets(2, &[&[&[flags, 0x0a, 0, 0, 0, 0, 0, 1, 45][..], &[0; 23], b"shop\0\0"].concat()])
}

#[test]
fn rows_are_counted_with_and_without_eof_packets() {
    for (rows, has_eof) in [(0, true), (0, false), (300, true), (2, false)] {
        let script =
            turns([&command(3, "\0\x01select 1"), &result(rows, has_eof), &command(3, "DO"), &error(1064)]);
        assert_eq!(outline(&[login(), script].concat()), format!("SELECT {rows}, DO !1064"));
    }
}

#[test]
fn a_prepared_statement_keeps_its_text_and_gets_its_strings() {
    let prepared: &[u8] = b"\0\x07\0\0\0\x01\0\x02\0\0\0\0";
    let with_eof = [prepared, DEFINITION, DEFINITION, EOF, DEFINITION, EOF];
    for answer in [&with_eof[..], &[prepared, DEFINITION, DEFINITION, DEFINITION]] {
        let script = turns([
            &command(0x16, "SELECT a FROM lamps WHERE n = ? AND m = ?"),
            &packets(1, answer),
            &command(0x17, b"\x07\0\0\0\0\x01\0\0\0\0\x01\x03\0\xfd\0\x09\0\0\0\x07lantern"),
            // MariaDB leaves out the definitions that the client has.
            &packets(1, &[b"\x01\0", b"\0\0\x01a", LAST_OK]),
        ]);
        let [leaf] = &leaves(&[login(), script].concat())[..] else { panic!() };
        assert_eq!(leaf.outline(), "SELECT 1");
        assert!(leaf.asked_for("lamps") && leaf.asked_for("\nlantern\n"));
    }
}

#[test]
fn a_cursors_rows_are_those_of_its_fetches() {
    let script = turns([
        &command(0x17, b"\x07\0\0\0\x01\x01\0\0\0"),
        &packets(1, &[b"\x01", DEFINITION, b"\xfe\0\0\x42\0"]),
        &command(0x1c, b"\x07\0\0\0\x09\0\0\0"),
        &packets(1, &[b"\0\0", b"\0\0", b"\xfe\0\0\x82\0"]),
    ]);
    assert_eq!(outline(&[login(), script].concat()), "mysql, FETCH 2");
}

#[test]
fn a_local_file_is_no_command_even_when_its_numbers_wrap() {
    let file = [vec![&b"\x03SELECT 1"[..]; 300], vec![b""]].concat();
    let script = turns([
        &command(3, "LOAD DATA LOCAL INFILE 'f'"),
        &packets(1, &[b"\xfbf"]),
        &packets(2, &file),
        &packets((2 + 301u16) as u8, &[b"\xff\xff\xff\x01", OK]),
    ]);
    assert_eq!(outline(&[login(), script].concat()), "LOAD");
}

#[test]
fn a_compressed_connection_is_given_up() {
    assert_eq!(Session::with_effects().request(handshake(1 << 5)).skips(), [Skip::Connection]);
}
