//! Tells how a response body is framed.
//!
//! Its first bytes decide, and `content-type` only settles what they leave open: servers omit
//! and mislabel it, and answer a request for a stream with a JSON or HTML error.

use memchr::memchr;
use overhear_model::http::Headers;
use overhear_model::memory::Buffer;
use overhear_model::time::Time;

use super::{BOM, aws, without_bom};
use crate::exchange::Output;

/// The decision rests on this many bytes at most, however they are split.
const WINDOW: usize = 4 << 10;

const SSE_STARTS: [&[u8]; 5] = [b"data:", b"event:", b"id:", b"retry:", b":"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Plain,
    Events,
    Lines,
    Aws,
}

pub struct Sniffer {
    label: Format,
    failed: bool,
    buffer: Buffer,
    /// When the first line was complete, or else the last byte came.
    time: Time,
}

impl Sniffer {
    pub fn new(status: Option<u16>, headers: Headers) -> Self {
        let failed = status.is_some_and(|status| status >= 400);
        let media = headers.get("content-type").unwrap_or_default().to_ascii_lowercase();
        let label = match media.split(';').next().unwrap_or_default().trim() {
            _ if failed => Format::Plain,
            "text/event-stream" => Format::Events,
            "application/vnd.amazon.eventstream" => Format::Aws,
            media
                if ["ndjson", "jsonl", "jsonlines", "stream+json"].iter().any(|end| media.ends_with(end)) =>
            {
                Format::Lines
            }
            _ => Format::Plain,
        };
        Self { label, failed, buffer: Buffer::default(), time: Time::default() }
    }

    /// Returns the format if `bytes` settle it, and buffers them if not.
    pub fn data(&mut self, bytes: &[u8], out: &mut Output) -> Option<Format> {
        let fresh = bytes.get(..WINDOW - self.buffer.len()).unwrap_or(bytes);
        let joined;
        let start = if self.buffer.is_empty() {
            fresh
        } else {
            joined = [&*self.buffer, fresh].concat();
            &joined
        };
        if let Some(format) = self.judge(start) {
            return Some(format);
        }
        if start.len() == WINDOW {
            return Some(self.fallback(start));
        }
        if memchr(b'\n', text(&self.buffer)).is_none() {
            self.time = out.cx.time;
        }
        self.buffer.extend(bytes, out.budget()).err().map(|_| self.fallback(start))
    }

    pub fn at_end(&self) -> Format {
        self.fallback(&self.buffer)
    }

    /// The format to assume if the bytes that would have told are lost.
    pub fn before_gap(&self) -> Format {
        if self.buffer.is_empty() { self.label } else { self.at_end() }
    }

    pub fn buffered(&self) -> (Time, &[u8]) {
        (self.time, &self.buffer)
    }

    /// The format of a body that begins with `start`, if no further byte can change it.
    fn judge(&self, start: &[u8]) -> Option<Format> {
        if matches!(start, [0 | 1, ..]) {
            let framed = aws::lengths(start.first_chunk()?).is_some() || self.label == Format::Aws;
            return Some(if framed { Format::Aws } else { Format::Plain });
        }
        let text = text(start);
        if SSE_STARTS.iter().any(|field| text.starts_with(field)) {
            return Some(Format::Events);
        }
        if BOM.starts_with(start) || SSE_STARTS.iter().any(|field| field.starts_with(text)) {
            return None;
        }
        match text {
            [b'{', ..] if !self.failed => self.judge_object(text),
            [b'{' | b'[' | b'<', ..] => Some(Format::Plain),
            _ if self.label == Format::Events => Some(Format::Events),
            _ => Some(Format::Plain),
        }
    }

    /// One JSON document, or the first of many lines?
    fn judge_object(&self, text: &[u8]) -> Option<Format> {
        let (line, rest) = text.split_at(memchr(b'\n', text)?);
        if !line.trim_ascii_end().ends_with(b"}") {
            return Some(Format::Plain);
        }
        // Inside one document, no `{` can follow a `}`.
        let lines = self.label == Format::Lines || *rest.trim_ascii_start().first()? == b'{';
        Some(if lines { Format::Lines } else { Format::Plain })
    }

    fn fallback(&self, start: &[u8]) -> Format {
        match (self.label, text(start)) {
            (Format::Lines, _) | (Format::Events, []) => self.label,
            _ => Format::Plain,
        }
    }
}

fn text(start: &[u8]) -> &[u8] {
    without_bom(start).trim_ascii_start()
}
