//! Finds and collects the head of an HTTP/1 message.

use httparse::{EMPTY_HEADER, Error, Header, ParserConfig};
use memchr::{memchr, memchr_iter};
use overhear_model::http::Incomplete;
use overhear_model::memory::Buffer;
use overhear_model::time::Time;

use crate::context::{Context, Input};

/// The first line of HTTP/2's preface, which reads as a head.
pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\n";

/// What a search takes for the start of a message.
const STARTS: [&[u8]; 11] = [
    b"HTTP/1.",
    b"POST ",
    b"GET ",
    b"PUT ",
    b"HEAD ",
    b"PATCH ",
    b"DELETE ",
    b"OPTIONS ",
    b"CONNECT ",
    b"TRACE ",
    PREFACE,
];

/// A first line that is not over is checked again with each piece, up to this size.
const EAGER: usize = 256;

/// A head that is arriving.
#[derive(Default)]
pub struct Head {
    buffer: Buffer,
    /// The first line is complete and valid.
    checked: bool,
    /// Of the first byte.
    pub time: Time,
    pub offset: u64,
}

pub enum Progress<'a> {
    Partial,
    Whole(&'a [u8]),
    /// As much as the limits allow.
    Cut(&'a [u8], Incomplete),
    /// It is no head. Nothing was consumed.
    Invalid,
}

/// A head's first line and headers.
pub struct Parsed<'a> {
    pub line: Line<'a>,
    pub headers: Vec<(&'a str, &'a [u8])>,
    /// False if the headers are cut short or malformed.
    pub whole: bool,
}

#[derive(Clone, Copy)]
pub enum Line<'a> {
    Request { method: &'a str, target: &'a str },
    Status(u16),
}

impl Head {
    /// Consumes up to the end of the head. One that a search `guessed` must start in a known way.
    pub fn read<'a, 'b: 'a>(
        &'a mut self,
        input: &mut Input<'b>,
        guessed: bool,
        cx: &Context,
    ) -> Progress<'a> {
        if self.is_empty() {
            self.time = cx.time;
            self.offset = input.offset;
        }
        let room = cx.shared.limits.headers.saturating_sub(self.buffer.len());
        let bytes = input.bytes.get(..room).unwrap_or(input.bytes);
        if !self.checked && !self.check(bytes, guessed) {
            return Progress::Invalid;
        }
        let end = self.find_end(bytes);
        let cut = end.is_none() && bytes.len() < input.bytes.len();
        let piece = input.take(end.unwrap_or(bytes.len()));
        let head = if self.is_empty() && (end.is_some() || cut) {
            piece
        } else if let Err(cause) = self.buffer.extend(piece, &cx.shared.budget) {
            return Progress::Cut(if self.is_empty() { piece } else { &self.buffer }, cause);
        } else {
            &self.buffer
        };
        match end {
            Some(_) => Progress::Whole(head),
            None if cut => Progress::Cut(head, Incomplete::HeaderLimit),
            None => Progress::Partial,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Whether the head that `next` continues is a response's.
    pub fn is_response(&self, next: &[u8]) -> bool {
        let mut start = self.buffer.iter().chain(next);
        // A request line ends in the same word, but without the space.
        start.by_ref().take(7).eq(b"HTTP/1.") && start.nth(1) == Some(&b' ')
    }

    /// Whether the first line is valid as far as `next` continues it.
    fn check(&mut self, next: &[u8], guessed: bool) -> bool {
        let joined;
        let mut start = next;
        if !self.is_empty() {
            let newline = memchr(b'\n', next);
            if newline.is_none() && self.buffer.len() > EAGER {
                return true;
            }
            joined = [&*self.buffer, newline.map_or(next, |at| &next[..=at])].concat();
            start = &joined;
        }
        // A reason phrase may be anything, so a search would read a long one again from each byte.
        let rambles =
            start.starts_with(b"HT") && start.get(..EAGER).is_some_and(|line| !line.contains(&b'\n'));
        if guessed && (rambles || !may_start(start)) {
            return false;
        }
        let valid = agree(start, PREFACE) || !matches!(parse_with(start, &mut []).0, Err(Bad::Line));
        self.checked = valid && memchr(b'\n', start).is_some();
        valid
    }

    /// How many of `next` lie before the end of the blank line.
    fn find_end(&self, next: &[u8]) -> Option<usize> {
        let end = memchr_iter(b'\n', next).find(|&at| {
            let mut before = self.buffer.iter().chain(&next[..at]).rev();
            matches!((before.next(), before.next()), (Some(b'\n'), _) | (Some(b'\r'), Some(b'\n')))
        });
        end.map(|at| at + 1)
    }
}

/// How many of `bytes` come before the first place where a message may start.
pub fn search(bytes: &[u8]) -> usize {
    let initial = |byte| matches!(byte, b'C' | b'D' | b'G' | b'H' | b'O' | b'P' | b'T');
    (0..bytes.len()).find(|&at| initial(bytes[at]) && may_start(&bytes[at..])).unwrap_or(bytes.len())
}

/// Whether `bytes` start with the whole first line of a message.
pub fn starts_message(bytes: &[u8]) -> bool {
    may_start(bytes) && matches!(parse_with(bytes, &mut []), (Ok(()) | Err(Bad::Headers), Some(_)))
}

/// `None` if not even the first line is there.
pub fn parse(head: &[u8]) -> Option<Parsed<'_>> {
    let mut slots = vec![EMPTY_HEADER; memchr_iter(b'\n', head).count()];
    let (result, line) = parse_with(head, &mut slots);
    let headers = slots.iter().take_while(|header| !header.name.is_empty());
    let headers = headers.map(|header| (header.name, header.value)).collect();
    Some(Parsed { line: line?, headers, whole: result.is_ok() })
}

enum Bad {
    Line,
    /// Or a head that is not over.
    Headers,
}

fn parse_with<'a>(head: &'a [u8], slots: &mut [Header<'a>]) -> (Result<(), Bad>, Option<Line<'a>>) {
    let mut config = ParserConfig::default();
    config
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_requests(true)
        .ignore_invalid_headers_in_responses(true);
    let (result, line) = if head.starts_with(b"HT") {
        let mut response = httparse::Response::new(slots);
        (config.parse_response(&mut response, head), response.code.map(Line::Status))
    } else {
        let mut request = httparse::Request::new(slots);
        let result = config.parse_request(&mut request, head);
        let line = request.version.and(request.method.zip(request.path));
        (result, line.map(|(method, target)| Line::Request { method, target }))
    };
    let result = match result {
        Ok(status) if status.is_complete() => Ok(()),
        Ok(_) | Err(Error::TooManyHeaders | Error::HeaderName | Error::HeaderValue) => Err(Bad::Headers),
        Err(_) => Err(Bad::Line),
    };
    (result, line)
}

fn may_start(bytes: &[u8]) -> bool {
    STARTS.iter().any(|start| agree(bytes, start))
}

/// Whether one is a prefix of the other.
fn agree(left: &[u8], right: &[u8]) -> bool {
    left.iter().zip(right).all(|(left, right)| left == right)
}
