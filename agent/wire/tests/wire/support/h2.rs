//! The senders' side of HTTP/2.

use std::collections::VecDeque;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;

/// One end's HPACK state. It indexes every field and Huffman-codes every string, as Go does.
#[derive(Default)]
pub struct Encoder {
    table: VecDeque<(String, String)>,
}

impl Encoder {
    pub fn request(&mut self, stream: u32, path: &str, more: &[(&str, &str)]) -> Vec<u8> {
        let pseudo = [(":method", "POST"), (":scheme", "https"), (":authority", "llm.test"), (":path", path)];
        frame(HEADERS, END_HEADERS, stream, self.block(&[&pseudo, more].concat()))
    }

    pub fn post(&mut self, stream: u32, path: &str, body: &str) -> Vec<u8> {
        [self.request(stream, path, &[]), last(stream, body)].concat()
    }

    pub fn response(&mut self, stream: u32, status: &str, more: &[(&str, &str)]) -> Vec<u8> {
        frame(HEADERS, END_HEADERS, stream, self.block(&[&[(":status", status)], more].concat()))
    }

    pub fn ok(&mut self, stream: u32, body: &str) -> Vec<u8> {
        [self.response(stream, "200", &[]), last(stream, body)].concat()
    }

    pub fn block(&mut self, fields: &[(&str, &str)]) -> Vec<u8> {
        let mut block = Vec::new();
        for &(name, value) in fields {
            let fixed = [(3, ":method", "POST"), (7, ":scheme", "https"), (8, ":status", "200")];
            let names = [(1, ":authority", ""), (4, ":path", "/"), (26, "content-encoding", "")];
            let dynamic = self.table.iter().zip(62..).map(|((name, value), at)| (at, &**name, &**value));
            let known: Vec<_> = fixed.into_iter().chain(names).chain(dynamic).collect();
            if let Some(&(index, ..)) = known.iter().find(|known| (known.1, known.2) == (name, value)) {
                block.extend(integer(0x80, 7, index));
                continue;
            }
            let index = known.iter().find(|known| known.1 == name).map_or(0, |known| known.0);
            block.extend(integer(0x40, 6, index));
            for text in [name, value].into_iter().skip(usize::from(index > 0)) {
                let mut coded = Vec::new();
                httlib_huffman::encode(text.as_bytes(), &mut coded).unwrap();
                block.extend([integer(0x80, 7, coded.len()), coded].concat());
            }
            self.table.push_front((name.into(), value.into()));
            while self.table.iter().map(|(name, value)| name.len() + value.len() + 32).sum::<usize>() > 4096 {
                self.table.pop_back();
            }
        }
        block
    }
}

pub fn preface() -> Vec<u8> {
    [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), settings()].concat()
}

pub fn settings() -> Vec<u8> {
    frame(4, 0, 0, [0, 3, 0, 0, 0, 100])
}

pub fn window_update() -> Vec<u8> {
    frame(8, 0, 0, [0, 1, 0, 0])
}

pub fn reset(stream: u32) -> Vec<u8> {
    frame(3, 0, stream, [0, 0, 0, 8])
}

pub fn data(stream: u32, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    frame(DATA, 0, stream, bytes)
}

pub fn last(stream: u32, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    frame(DATA, END_STREAM, stream, bytes)
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub fn integer(pattern: u8, bits: u8, value: usize) -> Vec<u8> {
    let max = (1 << bits) - 1;
    let Some(mut rest) = value.checked_sub(max) else { return vec![pattern | value as u8] };
    let mut bytes = vec![pattern | max as u8];
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}
