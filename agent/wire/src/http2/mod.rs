//! HTTP/2, seen from either end and from any point.

mod channel;
mod frame;
mod hpack;
mod streams;

use overhear_model::chunk::{Direction, Skip};
use overhear_model::http::{Ending, Incomplete, Part};
use overhear_model::ignored::Ignored;
use overhear_model::memory::{Buffer, Charge, allocation};
use overhear_model::time::Time;

use self::channel::Channel;
pub use self::frame::starts_with_frames;
use self::frame::{
    CONTINUATION, DATA, END_HEADERS, END_STREAM, Frames, GOAWAY, HEADERS, Header, PUSH_PROMISE, Piece,
    RST_STREAM,
};
use self::hpack::Table;
use self::streams::{Head, Streams};
use crate::connection::Protocol;
use crate::context::{Context, Flow, Input};
use crate::detect::Turns;
use crate::exchange::{Exchange, Stop, part_of};
use crate::http1;

/// The client's preface, and what is left of it after the part that reads as an HTTP/1 head.
const PREFACE_LEN: u64 = 24;
const PREFACE_TAIL_LEN: u64 = 6;

/// Unwanted response bytes before a skip is worth the server's header table, which it costs.
const WORTH_SKIPPING: u64 = 1 << 20;

/// What the client may write without ending a skip: three WINDOW_UPDATE frames, less than any call.
const SKIP_SLACK: u64 = 3 * 13;

/// Each malformed frame costs a pass over all streams, and the peers would have closed the connection at the first.
const MAX_FAULTS: u8 = 200;

pub struct Http2 {
    /// Unknown until the preface or a header block shows it.
    client: Option<Direction>,
    halves: [Half; 2],
    streams: Streams,
    /// The client's offset when a skip was last asked for.
    skipped_at: Option<u64>,
    turns: Turns,
    /// Malformed frames since the last gap.
    faults: u8,
    charge: Charge,
}

/// One direction.
struct Half {
    frames: Frames,
    table: Table,
    block: Option<Fragments>,
    /// When and where the current frame began.
    time: Time,
    offset: u64,
    /// The first four bytes of a GOAWAY, as far as they have come.
    last_stream: (u32, u8),
}

/// A header block that is arriving.
struct Fragments {
    first: Header,
    time: Time,
    offset: u64,
    bytes: Buffer,
    cut: Option<Incomplete>,
}

impl Http2 {
    pub fn after_preface_line(client: Direction, cx: &Context) -> Box<Self> {
        let mut http2 = Self::aligned(client, PREFACE_TAIL_LEN);
        if cx.offsets[client.reverse() as usize] > 0 {
            http2.half(client.reverse()).frames = Frames::searching();
        }
        http2
    }

    /// After `Upgrade: h2c`, whose request is stream 1.
    pub fn upgraded(client: Direction, exchange: Box<Exchange>) -> Box<Self> {
        let mut http2 = Self::aligned(client, PREFACE_LEN);
        http2.streams.insert(1, exchange, false);
        http2
    }

    pub fn joined() -> Box<Self> {
        Self::new(None, || Half::new(Frames::searching(), false))
    }

    pub fn read(&mut self, input: &mut Input, cx: &mut Context) -> Flow<Protocol> {
        let direction = input.direction;
        // What looked like frames was inside an HTTP/1 body.
        if self.client.is_none() && http1::starts_message(input.bytes) {
            return Flow::Switch(Protocol::Http1(Box::default()));
        }
        if let Err(cause) = self.charge.set(allocation(size_of::<Self>()), &cx.shared.budget) {
            self.streams.finish_after(0, Ending::Unknown(cause), cx);
            return Flow::Abandon(Ignored::ConnectionMemory);
        }
        if !self.read_frames(input, cx) {
            return Flow::Wait;
        }
        if self.faults > MAX_FAULTS {
            self.streams.finish_after(0, Ending::Unknown(Incomplete::Malformed), cx);
            return Flow::Abandon(Ignored::BrokenHttp2);
        }
        if self.client.is_none()
            && self.half(direction).frames.is_searching()
            && self.turns.exhausted_by(direction)
        {
            return Flow::Abandon(Ignored::NotHttp);
        }
        match self.streams.channel {
            Channel::Unwanted if !self.streams.is_any_read() => {
                self.streams.finish_after(0, Ending::Unknown(Incomplete::ObservationEnded), cx);
                return Flow::Abandon(Ignored::Grpc);
            }
            Channel::WantedInAgents => {
                self.streams.channel = Channel::Idle;
                cx.skip(Skip::WhileIdle, Ignored::SkipWhileIdle);
            }
            _ => {}
        }
        self.consider_skip(cx);
        Flow::Done
    }

    pub fn gap(&mut self, direction: Direction, len: Option<u64>, cx: &mut Context) {
        self.faults = 0;
        let Some(stream) = self.half(direction).frames.pass(len) else {
            // Only the client's frames can start a call. The calls that are open report their own loss.
            if self.client != Some(direction.reverse()) && self.streams.channel != Channel::Idle {
                cx.ignore(Ignored::BytesLost);
            }
            self.half(direction).frames = Frames::searching();
            return self.lose(direction, cx);
        };
        if let Some(client) = self.client {
            self.streams.gap(stream, part_of(direction, client), len, cx);
        }
        // The gap may have been the last of its frame.
        self.read_frames(&mut Input { direction, offset: cx.offsets[direction as usize], bytes: &[] }, cx);
    }

    pub fn stop(mut self, stop: Stop, cx: &mut Context) {
        let Some(client) = self.client else { return cx.ignore(Ignored::NotHttp) };
        if self.half(client.reverse()).frames.is_suspect() {
            self.streams.doubt(cx.time);
        }
        self.streams.finish_after(0, stop.ending(client), cx);
    }

    /// Returns whether a stream is still in doubt.
    pub fn expire(&mut self, cx: &mut Context) -> bool {
        self.streams.expire(cx)
    }

    pub fn client(&self) -> Option<Direction> {
        self.client
    }

    pub fn is_busy(&self) -> bool {
        !self.streams.is_empty()
    }

    fn new(client: Option<Direction>, half: impl Fn() -> Half) -> Box<Self> {
        Box::new(Self {
            client,
            halves: [half(), half()],
            streams: Streams::default(),
            skipped_at: None,
            turns: Turns::default(),
            faults: 0,
            charge: Charge::default(),
        })
    }

    fn aligned(client: Direction, preface: u64) -> Box<Self> {
        let mut http2 = Self::new(Some(client), || Half::new(Frames::aligned(0), true));
        http2.half(client).frames = Frames::aligned(preface);
        http2
    }

    /// Returns false if the rest of `input` has to wait.
    fn read_frames(&mut self, input: &mut Input, cx: &mut Context) -> bool {
        let direction = input.direction;
        while self.faults <= MAX_FAULTS {
            if cx.may_wait && !input.bytes.is_empty() && self.must_wait(direction) {
                return false;
            }
            let half = &mut self.halves[direction as usize];
            if half.frames.is_between() || half.frames.is_searching() {
                half.time = cx.time;
            }
            match half.frames.next(input, &|stream| self.streams.may_be_live(stream)) {
                None => break,
                Some(Piece::Begin(header)) => {
                    half.offset = input.offset.saturating_sub(9);
                    self.begin(direction, header, cx);
                }
                Some(Piece::Content(header, bytes)) => self.content(direction, header, bytes, cx),
                Some(Piece::End(header)) => self.end(direction, header, cx),
                Some(Piece::Invalid) => self.malformed(direction, cx),
            }
        }
        true
    }

    /// Whether the frame that has begun starts a response that has overtaken its request.
    fn must_wait(&self, direction: Direction) -> bool {
        let frame = self.halves[direction as usize].frames.current();
        self.client == Some(direction.reverse())
            && frame.is_some_and(|frame| frame.kind == HEADERS && self.streams.awaits_request(frame.stream))
    }

    fn begin(&mut self, direction: Direction, header: Header, cx: &mut Context) {
        let continued = self.half(direction).block.as_ref().map(|block| block.first.stream);
        if continued != (header.kind == CONTINUATION).then_some(header.stream) {
            self.malformed(direction, cx);
        }
        let half = self.half(direction);
        half.last_stream = (0, 0);
        if matches!(header.kind, HEADERS | PUSH_PROMISE) {
            let (time, offset) = (half.time, half.offset);
            half.block = Some(Fragments { first: header, time, offset, bytes: Buffer::default(), cut: None });
        }
    }

    fn content(&mut self, direction: Direction, header: Header, bytes: &[u8], cx: &mut Context) {
        let half = &mut self.halves[direction as usize];
        match (header.kind, &mut half.block, self.client) {
            (DATA, _, Some(client)) => {
                self.streams.data(header.stream, part_of(direction, client), bytes, cx)
            }
            (GOAWAY, ..) => {
                let (stream, seen) = &mut half.last_stream;
                for &byte in bytes.iter().take(usize::from(4 - *seen)) {
                    *stream = *stream << 8 | u32::from(byte);
                    *seen += 1;
                }
            }
            (_, Some(block), _) => block.extend(bytes, cx),
            _ => {}
        }
    }

    fn end(&mut self, direction: Direction, header: Header, cx: &mut Context) {
        if let Some(block) = self.half(direction).block.take_if(|_| header.has(END_HEADERS)) {
            return self.end_block(direction, block, cx);
        }
        let Some(client) = self.client else { return };
        let part = part_of(direction, client);
        match (header.kind, part) {
            (DATA, _) if header.has(END_STREAM) => self.streams.end(header.stream, part, cx),
            (RST_STREAM, Part::Request) => self.streams.finish(header.stream, Ending::Cancelled, cx),
            (RST_STREAM, Part::Response) => self.streams.finish(header.stream, Ending::ConnectionClosed, cx),
            (GOAWAY, Part::Response) => {
                let last = self.half(direction).last_stream.0 & (u32::MAX >> 1);
                self.streams.finish_after(last, Ending::ConnectionClosed, cx);
            }
            _ => {}
        }
    }

    fn end_block(&mut self, direction: Direction, fragments: Fragments, cx: &mut Context) {
        let Fragments { first, time, offset, bytes, cut } = fragments;
        // Every block is decoded, whoever wants it, to keep the table in step.
        let table = &mut self.half(direction).table;
        let mut block = table.decode(&bytes, cx);
        if cut.is_some() {
            block.fault = cut;
            table.forget();
        }
        if first.kind == PUSH_PROMISE {
            return cx.ignore(Ignored::Http2Push);
        }
        let head = Head::new(&block, direction, time, offset);
        self.client = self.client.or(head.client());
        let Some(client) = self.client else { return };
        let part = part_of(direction, client);
        self.streams.head(first.stream, part, head, cx);
        if first.has(END_STREAM) {
            self.streams.end(first.stream, part, cx);
        }
    }

    fn malformed(&mut self, direction: Direction, cx: &mut Context) {
        if self.client.is_some() {
            self.faults += 1;
            cx.ignore(Ignored::Malformed);
        }
        self.lose(direction, cx);
    }

    /// Any frames at all may have been missed in `direction`.
    fn lose(&mut self, direction: Direction, cx: &mut Context) {
        let half = self.half(direction);
        half.block = None;
        half.table.forget();
        if let Some(client) = self.client {
            self.streams.lose(part_of(direction, client), cx);
        }
    }

    /// Drops the server's direction while no stream is read, until the client writes a request.
    /// The client's own direction is always copied, so no call can go unseen.
    fn consider_skip(&mut self, cx: &mut Context) {
        let Some(client) = self.client else { return };
        let (half, offset) = (&self.halves[client as usize], cx.offsets[client as usize]);
        if self.streams.unwanted() >= WORTH_SKIPPING
            && self.streams.await_only_ends()
            && half.frames.is_between()
            && half.block.is_none()
            && self.skipped_at.replace(offset) != Some(offset)
        {
            let other_offset = offset.saturating_add(SKIP_SLACK);
            cx.skip(Skip::UntilReply { direction: client.reverse(), other_offset }, Ignored::SkipUntilReply);
        }
    }

    fn half(&mut self, direction: Direction) -> &mut Half {
        &mut self.halves[direction as usize]
    }
}

impl Half {
    fn new(frames: Frames, whole: bool) -> Self {
        Self {
            frames,
            table: Table::new(whole),
            block: None,
            time: Time::default(),
            offset: 0,
            last_stream: (0, 0),
        }
    }
}

impl Fragments {
    fn extend(&mut self, bytes: &[u8], cx: &Context) {
        if self.cut.is_some() {
            return;
        }
        let room = cx.shared.limits.headers.saturating_sub(self.bytes.len());
        let stored = self.bytes.extend(bytes.get(..room).unwrap_or(bytes), &cx.shared.budget);
        self.cut = stored.err().or((bytes.len() > room).then_some(Incomplete::HeaderLimit));
    }
}
