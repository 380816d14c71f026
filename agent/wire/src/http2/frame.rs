//! Splits one direction of HTTP/2 into frames, without buffering their payloads.

use memchr::memchr;

use crate::context::Input;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x01;
const ACK: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITIZED: u8 = 0x20;

const HEADER_SIZE: usize = 9;

/// Every peer accepts frames of this size.
const DEFAULT_MAX_LEN: u32 = 16_384;

#[derive(Clone, Copy)]
pub struct Header {
    pub len: u32,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

pub struct Frames {
    position: Position,
    /// The frame boundary was found by a search, so it may be false.
    wary: bool,
}

pub enum Piece<'a> {
    Begin(Header),
    /// Without padding, priority or a promised stream.
    Content(Header, &'a [u8]),
    End(Header),
    /// The frame boundary is lost, and a search has begun.
    Invalid,
}

/// Where a direction stands among its frames.
enum Position {
    /// This many bytes of the client's preface remain.
    Preface(u64),
    Header {
        bytes: [u8; HEADER_SIZE],
        filled: usize,
        searching: bool,
    },
    /// The bytes that remain of each section. `padding` is `None` until its length has been read.
    Payload {
        header: Header,
        prefix: u64,
        content: u64,
        padding: Option<u64>,
    },
}

impl Frames {
    /// At a frame's start, once `preface` bytes have passed.
    pub fn aligned(preface: u64) -> Self {
        Self { position: Position::Preface(preface), wary: false }
    }

    pub fn searching() -> Self {
        Self {
            position: Position::Header { bytes: [0; HEADER_SIZE], filled: 0, searching: true },
            wary: true,
        }
    }

    /// `None` when `input` is used up. A search favours frames of streams that are `live`.
    pub fn next<'a>(&mut self, input: &mut Input<'a>, live: &impl Fn(u32) -> bool) -> Option<Piece<'a>> {
        loop {
            match &mut self.position {
                Position::Preface(0) => self.position = Position::BETWEEN,
                Position::Payload { header, prefix: 0, content: 0, padding: Some(0) } => {
                    let header = *header;
                    self.position = Position::BETWEEN;
                    return Some(Piece::End(header));
                }
                _ if input.bytes.is_empty() => return None,
                Position::Preface(remaining) => _ = input.take_of(remaining),
                Position::Header { .. } => {
                    if let Some(piece) = self.read_header(input, live) {
                        return Some(piece);
                    }
                }
                Position::Payload { content, padding: padding @ None, .. } => {
                    let len = u64::from(*input.take(1).first()?);
                    let Some(rest) = content.checked_sub(len) else { return Some(self.invalid()) };
                    *content = rest;
                    *padding = Some(len);
                }
                Position::Payload { prefix: remaining @ 1.., .. }
                | Position::Payload { content: 0, padding: Some(remaining), .. } => {
                    _ = input.take_of(remaining)
                }
                Position::Payload { header, content, .. } => {
                    return Some(Piece::Content(*header, input.take_of(content)));
                }
            }
        }
    }

    /// Passes over a gap that lies within the content of one DATA frame, and returns its stream.
    pub fn pass(&mut self, len: Option<u64>) -> Option<u32> {
        let Position::Payload { header, content, padding: Some(_), .. } = &mut self.position else {
            return None;
        };
        *content = content.checked_sub(len.filter(|_| header.kind == DATA)?)?;
        Some(header.stream)
    }

    /// The frame whose payload is arriving.
    pub fn current(&self) -> Option<Header> {
        match self.position {
            Position::Payload { header, .. } => Some(header),
            _ => None,
        }
    }

    pub fn is_between(&self) -> bool {
        matches!(self.position, Position::Header { filled: 0, searching: false, .. })
    }

    /// Whether the bytes now passing may hold frames that go unseen.
    pub fn is_suspect(&self) -> bool {
        self.wary && !self.is_between()
    }

    pub fn is_searching(&self) -> bool {
        matches!(self.position, Position::Header { searching: true, .. })
    }

    fn read_header(&mut self, input: &mut Input, live: &impl Fn(u32) -> bool) -> Option<Piece<'static>> {
        let Position::Header { bytes, filled, searching } = &mut self.position else { return None };
        // A search looks for frames under 64 KiB, whose first byte is zero.
        if *searching && *filled == 0 {
            input.take(memchr(0, input.bytes).unwrap_or(usize::MAX));
        }
        let piece = input.take(HEADER_SIZE - *filled);
        bytes[*filled..][..piece.len()].copy_from_slice(piece);
        *filled += piece.len();
        if *filled < HEADER_SIZE {
            return None;
        }
        let header = Header::parse(bytes);
        if *searching && !header.is_found(input.bytes, live) {
            let next = memchr(0, &bytes[1..]).map_or(HEADER_SIZE, |at| at + 1);
            bytes.copy_within(next.., 0);
            *filled -= next;
            return None;
        }
        let (padded, prefix) = (header.is_padded(), header.prefix_len());
        let content = header.len.checked_sub(prefix + u32::from(padded));
        let Some(content) = content.filter(|_| header.is_valid(self.wary)) else {
            return Some(self.invalid());
        };
        let padding = if padded { None } else { Some(0) };
        self.position = Position::Payload { header, prefix: prefix.into(), content: content.into(), padding };
        Some(Piece::Begin(header))
    }

    fn invalid(&mut self) -> Piece<'static> {
        *self = Self::searching();
        Piece::Invalid
    }
}

/// Whether `bytes` are one frame, or start with two.
pub fn starts_with_frames(bytes: &[u8]) -> bool {
    let Some((header, rest)) = bytes.split_first_chunk() else { return false };
    let header = Header::parse(header);
    let after = rest.len().checked_sub(header.len as usize);
    matches!(after, Some(0 | HEADER_SIZE..)) && header.is_found(rest, &|_| true)
}

impl Position {
    const BETWEEN: Self = Self::Header { bytes: [0; HEADER_SIZE], filled: 0, searching: false };
}

impl Header {
    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    fn parse(bytes: &[u8; HEADER_SIZE]) -> Self {
        let [high, middle, low, kind, flags, stream @ ..] = *bytes;
        let stream = u32::from_be_bytes(stream) & (u32::MAX >> 1);
        Self { len: u32::from_be_bytes([0, high, middle, low]), kind, flags, stream }
    }

    fn is_padded(self) -> bool {
        matches!(self.kind, DATA | HEADERS | PUSH_PROMISE) && self.has(PADDED)
    }

    fn prefix_len(self) -> u32 {
        match self.kind {
            HEADERS if self.has(PRIORITIZED) => 5,
            PUSH_PROMISE => 4,
            _ => 0,
        }
    }

    /// Peers must ignore flags that mean nothing, but none sends them: `strict` refuses them.
    fn is_valid(self, strict: bool) -> bool {
        let Self { len, stream, .. } = self;
        let (shaped, flags) = match self.kind {
            DATA => (stream != 0, END_STREAM | PADDED),
            HEADERS => (stream != 0, END_STREAM | END_HEADERS | PADDED | PRIORITIZED),
            PRIORITY => (stream != 0 && len == 5, 0),
            RST_STREAM => (stream != 0 && len == 4, 0),
            SETTINGS => (stream == 0 && len % 6 == 0 && len <= DEFAULT_MAX_LEN, ACK),
            PUSH_PROMISE => (stream != 0, END_HEADERS | PADDED),
            PING => (stream == 0 && len == 8, ACK),
            GOAWAY => (stream == 0 && len >= 8, 0),
            WINDOW_UPDATE => (len == 4, 0),
            CONTINUATION => (stream != 0, END_HEADERS),
            _ => (len <= DEFAULT_MAX_LEN, 0),
        };
        shaped && !(strict && self.flags & !flags != 0)
    }

    /// Whether a search should take this, followed by `rest`, for a frame.
    fn is_found(self, rest: &[u8], live: &impl Fn(u32) -> bool) -> bool {
        let ordinary = match self.kind {
            // Binary data is full of small integers, which read as empty frames.
            DATA | SETTINGS => self.len > 0 || self.flags == END_STREAM,
            HEADERS => self.len > 0 && (self.has(END_HEADERS) || self.len == DEFAULT_MAX_LEN),
            RST_STREAM | PING | GOAWAY | WINDOW_UPDATE => true,
            _ => false,
        };
        let next = rest.get(self.len as usize..).and_then(<[u8]>::first_chunk).map(Self::parse);
        ordinary
            && self.len < 1 << 16
            && self.is_valid(true)
            && (self.stream == 0 || (self.stream % 2 == 1 && self.stream < 1 << 24))
            // A real header read from the wrong byte often passes for DATA of some other stream.
            && next.map_or(self.kind != DATA || live(self.stream), |next| next.is_valid(true))
    }
}
