//! The streams of an HTTP/2 connection. Only those that the sink keeps take memory.

use std::collections::BTreeMap;

use overhear_model::chunk::Direction;
use overhear_model::http::{Ending, Headers, Incomplete, Part, Protocol};
use overhear_model::ignored::Ignored;
use overhear_model::time::Time;

use super::channel::{Call, Channel};
use super::hpack::Block;
use crate::context::Context;
use crate::exchange::{Exchange, Fields, Start};

/// How far above the highest known stream the next few may lie.
const NEAR: u32 = 64;

#[derive(Default)]
pub struct Streams {
    open: BTreeMap<u32, Stream>,
    /// The highest stream that the client is known to have opened.
    highest: u32,
    /// The highest stream since then that was met without its request. A false frame can name any.
    orphan: u32,
    /// Response bytes that were not read, since a stream was last kept.
    unwanted: u64,
    pub channel: Channel,
}

/// A header block, with its pseudo-headers apart.
pub struct Head<'a> {
    direction: Direction,
    time: Time,
    offset: u64,
    pseudo: Vec<(&'a str, &'a [u8])>,
    headers: Vec<(&'a str, &'a [u8])>,
    block: &'a Block,
}

struct Stream {
    exchange: Box<Exchange>,
    /// Opened by an extended CONNECT.
    websocket: bool,
}

impl Streams {
    pub fn insert(&mut self, id: u32, exchange: Box<Exchange>, websocket: bool) {
        self.highest = id;
        self.orphan = 0;
        if exchange.is_kept() {
            self.open.insert(id, Stream { exchange, websocket });
        }
    }

    pub fn head(&mut self, id: u32, part: Part, head: Head, cx: &mut Context) {
        let opens = head.client().is_some() || (head.is_partial() && self.is_new(id));
        if part == Part::Request && opens && id != self.orphan && !self.open.contains_key(&id) {
            return self.request(id, head, cx);
        }
        self.with(id, cx, |stream, cx| match part {
            Part::Request => {}
            Part::Response if stream.exchange.has_responded() => {
                stream.exchange.trailers(head.fields().headers, cx)
            }
            Part::Response => stream.respond(&head, cx),
        });
    }

    pub fn data(&mut self, id: u32, part: Part, bytes: &[u8], cx: &mut Context) {
        let mut was_read = false;
        self.with_body(id, part, cx, |exchange, cx| {
            was_read = exchange.is_read();
            exchange.data(part, bytes, cx);
        });
        if !was_read && part == Part::Response {
            self.unwanted += bytes.len() as u64;
        }
    }

    pub fn gap(&mut self, id: u32, part: Part, len: Option<u64>, cx: &mut Context) {
        self.with_body(id, part, cx, |exchange, cx| exchange.gap(part, len, cx));
    }

    pub fn end(&mut self, id: u32, part: Part, cx: &mut Context) {
        self.with_body(id, part, cx, |exchange, cx| exchange.end(part, cx));
    }

    pub fn finish(&mut self, id: u32, ending: Ending, cx: &mut Context) {
        self.with(id, cx, |stream, cx| stream.exchange.finish(ending, cx));
    }

    /// Finishes every stream above `last`.
    pub fn finish_after(&mut self, last: u32, ending: Ending, cx: &mut Context) {
        for mut stream in self.open.split_off(&last.saturating_add(1)).into_values() {
            stream.exchange.finish(ending, cx);
        }
    }

    /// Frames of this part may be missing from any stream, its last among them.
    pub fn lose(&mut self, part: Part, cx: &mut Context) {
        self.open.retain(|_, Stream { exchange, .. }| {
            exchange.gap(part, None, cx);
            exchange.is_kept()
        });
        self.doubt(cx.time);
    }

    pub fn doubt(&mut self, now: Time) {
        self.open.values_mut().for_each(|stream| stream.exchange.doubt(now));
    }

    /// Returns whether a stream is still in doubt.
    pub fn expire(&mut self, cx: &mut Context) -> bool {
        let mut doubtful = false;
        self.open.retain(|_, Stream { exchange, .. }| {
            doubtful |= exchange.expire(cx);
            exchange.is_kept()
        });
        doubtful
    }

    /// Whether the request of this stream has yet to be delivered, or its end.
    pub fn awaits_request(&self, id: u32) -> bool {
        self.open
            .get(&id)
            .map_or(self.is_new(id), |Stream { exchange, websocket }| !websocket && exchange.awaits_request())
    }

    /// Whether the stream is kept or among the newest, or nothing is known yet.
    pub fn may_be_live(&self, id: u32) -> bool {
        self.highest == 0 || self.open.contains_key(&id) || id.wrapping_sub(self.highest) <= NEAR
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn is_any_read(&self) -> bool {
        self.open.values().any(|stream| stream.exchange.is_read())
    }

    pub fn unwanted(&self) -> u64 {
        self.unwanted
    }

    /// Whether the server's frames hold nothing that is wanted, but for the ends of streams.
    pub fn await_only_ends(&self) -> bool {
        self.open.values().all(|stream| stream.exchange.awaits_only_its_end())
    }

    fn is_new(&self, id: u32) -> bool {
        id % 2 == 1 && id > self.highest.max(self.orphan)
    }

    fn request(&mut self, id: u32, mut head: Head, cx: &mut Context) {
        let pseudo = Headers(&head.pseudo);
        let websocket = pseudo.get(":protocol").is_some_and(|name| name.eq_ignore_ascii_case("websocket"));
        let method = if websocket { Some("GET") } else { pseudo.get(":method") };
        if method == Some("CONNECT") {
            self.highest = id;
            return cx.ignore(Ignored::Http2Tunnel);
        }
        if websocket {
            head.headers.push(("upgrade", b"websocket"));
        }
        let fields = head.fields();
        let start = Start {
            protocol: Protocol::Http2,
            client: head.direction,
            time: head.time,
            offset: head.offset,
            method,
            authority: pseudo.get(":authority").or(fields.headers.get("host")),
            target: pseudo.get(":path"),
            fields,
        };
        let mut exchange = Exchange::start(start, cx);
        let path = start.target.unwrap_or_default();
        let call = Call { path, headers: fields.headers, is_client: head.direction == Direction::Sent };
        self.channel.note(id, call, exchange.interest());
        if let Some(cause) = head.block.fault {
            exchange.fail(Part::Request, cause, cx);
        }
        if exchange.is_kept() {
            self.unwanted = 0;
        }
        self.insert(id, exchange, websocket);
    }

    fn with(&mut self, id: u32, cx: &mut Context, act: impl FnOnce(&mut Stream, &mut Context)) {
        let Some(stream) = self.open.get_mut(&id) else {
            if self.is_new(id) {
                cx.ignore(Ignored::RequestUnseen);
                self.orphan = id;
            }
            return;
        };
        act(stream, cx);
        if !stream.exchange.is_kept() {
            self.open.remove(&id);
        }
    }

    fn with_body(
        &mut self,
        id: u32,
        part: Part,
        cx: &mut Context,
        act: impl FnOnce(&mut Exchange, &mut Context),
    ) {
        self.with(id, cx, |Stream { exchange, .. }, cx| {
            if part == Part::Response && !exchange.has_responded() {
                exchange.respond(None, Fields::default(), cx);
                exchange.fail(Part::Response, Incomplete::BytesLost, cx);
            }
            act(exchange, cx);
        });
    }
}

impl Stream {
    fn respond(&mut self, head: &Head, cx: &mut Context) {
        let status = Headers(&head.pseudo).get(":status").and_then(|digits| digits.parse().ok());
        match status {
            Some(100..200) => return,
            Some(200..300) if self.websocket => return self.exchange.upgrade(head.fields(), cx),
            _ if self.websocket => self.exchange.end(Part::Request, cx),
            _ => {}
        }
        self.exchange.respond(status, head.fields(), cx);
        // A whole block without a status is the trailers of a response that was lost.
        let lost = (status.is_none() && !head.is_partial()).then_some(Incomplete::BytesLost);
        if let Some(cause) = head.block.fault.or(lost) {
            self.exchange.fail(Part::Response, cause, cx);
        }
    }
}

impl<'a> Head<'a> {
    pub fn new(block: &'a Block, direction: Direction, time: Time, offset: u64) -> Self {
        let (pseudo, headers) = block.fields().partition(|(name, _)| name.starts_with(':'));
        Self { direction, time, offset, pseudo, headers, block }
    }

    /// The client's direction, if the pseudo-headers tell.
    pub fn client(&self) -> Option<Direction> {
        self.pseudo.iter().find_map(|(name, _)| match *name {
            ":method" | ":scheme" | ":authority" | ":path" => Some(self.direction),
            ":status" => Some(self.direction.reverse()),
            _ => None,
        })
    }

    fn is_partial(&self) -> bool {
        self.block.missed || self.block.fault.is_some()
    }

    fn fields(&self) -> Fields<'_> {
        Fields { headers: Headers(&self.headers), partial: self.is_partial() }
    }
}
