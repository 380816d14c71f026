//! The senders' side of a WebSocket.

use flate2::{Compress, Compression, FlushCompress};
use overhear_model::http::Part;

use super::{Script, turns};

pub const TEXT: u8 = 0x81;
pub const CLOSE: u8 = 0x88;
pub const PING: u8 = 0x89;

/// How a sender compresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deflate {
    Off,
    EachAlone,
    Takeover,
}

pub struct Sender {
    part: Part,
    deflate: Deflate,
    compress: Option<Compress>,
}

impl Sender {
    pub fn new(part: Part, deflate: Deflate) -> Self {
        Self { part, deflate, compress: None }
    }

    pub fn text(&mut self, text: &str) -> Vec<u8> {
        self.fragments(text, usize::MAX).concat()
    }

    /// One message as frames of at most `size` bytes.
    pub fn fragments(&mut self, text: &str, size: usize) -> Vec<Vec<u8>> {
        let mut payload = text.as_bytes().to_vec();
        let mut first = 0x01;
        if self.deflate != Deflate::Off {
            let compress = self.compress.get_or_insert_with(|| Compress::new(Compression::new(2), false));
            payload = Vec::with_capacity(text.len() + 64);
            compress.compress_vec(text.as_bytes(), &mut payload, FlushCompress::Sync).unwrap();
            payload.truncate(payload.len() - 4);
            if self.deflate == Deflate::EachAlone {
                compress.reset();
            }
            first |= 0x40;
        }
        let count = payload.len().div_ceil(size);
        let frames = payload.chunks(size).enumerate().map(|(at, piece)| {
            frame(self.part, if at == 0 { first } else { 0 } | if at + 1 == count { 0x80 } else { 0 }, piece)
        });
        frames.collect()
    }
}

pub fn handshake(path: &str) -> Script {
    let upgrade = "Connection: Upgrade\r\nUpgrade: WebSocket\r\n\r\n";
    turns([
        &format!("GET {path} HTTP/1.1\r\nHost: llm.test\r\n{upgrade}"),
        &format!("HTTP/1.1 101 Ok\r\n{upgrade}"),
    ])
}

/// A client's frames are masked.
pub fn frame(part: Part, first: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = match payload.len() {
        len @ 0..126 => vec![first, len as u8],
        len @ 126..0x10000 => [&[first, 126], &(len as u16).to_be_bytes()[..]].concat(),
        len => [&[first, 127], &(len as u64).to_be_bytes()[..]].concat(),
    };
    let mut mask = [0; 4];
    if part == Part::Request {
        mask = crc32fast::hash(payload).to_be_bytes();
        frame[1] |= 0x80;
        frame.extend(mask);
    }
    frame.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    frame
}
