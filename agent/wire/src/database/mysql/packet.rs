//! What is inside MySQL's packets.

use overhear_model::query::Parameter;

use crate::database::framer::Message;

/// Three bytes of length, and a number that counts from each command.
pub const HEADER: usize = 4;
/// A packet of this length is continued by the next.
pub const MAX_LEN: u64 = 0xff_ffff;
/// The OK packet that may stand in for an EOF packet is longer.
pub const EOF_LEN: u64 = 5;

const COMPRESS: u32 = 1 << 5;
const PROTOCOL_41: u32 = 1 << 9;
const ZSTD_COMPRESSION: u32 = 1 << 26;

const MAX_PARAMETERS: usize = 64;

pub fn len([low, middle, high]: [u8; 3]) -> u64 {
    u32::from_le_bytes([low, middle, high, 0]).into()
}

pub fn is_eof(message: Message) -> bool {
    message.len == EOF_LEN && message.payload.first() == Some(&0xfe)
}

/// Capabilities, the largest packet, a character set, and 23 reserved bytes, of which MariaDB uses the last four.
pub fn is_login(payload: &[u8]) -> bool {
    payload.len() >= 32 && capabilities(payload) & PROTOCOL_41 != 0 && payload[9..28] == [0; 19]
}

pub fn asks_for_compression(login: &[u8]) -> bool {
    capabilities(login) & (COMPRESS | ZSTD_COMPRESSION) != 0
}

/// MySQL 8 puts a count of attributes before a statement, nearly always zero, and a count of sets, always one.
pub fn without_attributes(query: &[u8]) -> &[u8] {
    query.strip_prefix(b"\0\x01").unwrap_or(query)
}

/// Takes an integer whose first byte gives its size.
pub fn integer(bytes: &mut &[u8]) -> Option<u64> {
    let size = match *bytes.split_off_first()? {
        small @ ..=0xfa => return Some(small.into()),
        0xfc => 2,
        0xfd => 3,
        0xfe => 8,
        _ => return None,
    };
    Some(bytes.split_off(..size)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The strings among an execution's parameters. Their layout depends on capabilities and on earlier packets,
/// so each is found by its form: a length, and so much text.
pub fn text_parameters(mut bytes: &[u8]) -> Vec<Parameter<'_>> {
    let is_text = |byte: &u8| (!byte.is_ascii_control() || byte.is_ascii_whitespace()) && *byte < 0xf8;
    let mut parameters = Vec::new();
    while !bytes.is_empty() && parameters.len() < MAX_PARAMETERS {
        let mut rest = bytes;
        let text = integer(&mut rest).and_then(|len| rest.split_off(..usize::try_from(len).ok()?));
        match text.filter(|text| text.len() > 1 && text.iter().all(is_text)) {
            Some(text) => {
                parameters.push(Parameter { binary: false, bytes: text });
                bytes = rest;
            }
            None => bytes = &bytes[1..],
        }
    }
    parameters
}

fn capabilities(login: &[u8]) -> u32 {
    login.first_chunk().map_or(0, |&word| u32::from_le_bytes(word))
}
