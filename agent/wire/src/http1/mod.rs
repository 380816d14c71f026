//! HTTP/1.0 and 1.1, seen from either end and from any point.

mod head;
mod length;
mod message;
mod pairing;
mod recovery;

use std::mem;

use overhear_model::chunk::Direction;
use overhear_model::http::{Ending, ExchangeId, Incomplete, Interest, Part};
use overhear_model::ignored::Ignored;

pub use self::head::starts_message;
use self::head::{Head, Progress};
use self::length::Length;
use self::pairing::{Kind, Pairing};
use crate::connection::Protocol;
use crate::context::{Context, Flow, Input};
use crate::detect::{self, Turns};
use crate::exchange::{Exchange, Stop, part_of};
use crate::http2::Http2;

#[derive(Default)]
pub struct Http1 {
    /// Unknown until the first head.
    client: Option<Direction>,
    halves: [Half; 2],
    pairing: Pairing,
    upload: Upload,
    /// The exchange whose response body is arriving.
    answering: Option<Box<Exchange>>,
    /// That body's framing was found again by a search.
    resumed: bool,
    turns: Turns,
}

/// The exchange whose request body is arriving.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Upload {
    #[default]
    None,
    /// The client has asked whether to send it, with `Expect`, and sent none of it.
    Offered(ExchangeId),
    Sending(ExchangeId),
}

/// One direction.
#[derive(Default)]
struct Half {
    position: Position,
    head: Head,
    /// Bytes that nobody wanted, since the last head.
    unwanted: u64,
    /// A skip has been asked for since then.
    skipping: bool,
    /// There was a gap before the connection's first head.
    gapped: bool,
}

/// Where a direction stands among its messages.
#[derive(Default)]
enum Position {
    /// Where the next message starts is not known. A `head` that has begun is a guess.
    #[default]
    Searching,
    Between,
    Body(Length),
}

impl Upload {
    /// The body is on its way, whether or not the client waited for the server's leave.
    fn begin(&mut self) {
        if let Self::Offered(id) = *self {
            *self = Self::Sending(id);
        }
    }

    fn is_of(self, exchange: &Exchange) -> bool {
        matches!(self, Self::Offered(id) | Self::Sending(id) if id == exchange.id())
    }
}

impl Http1 {
    pub fn read(&mut self, input: &mut Input, cx: &mut Context) -> Flow<Protocol> {
        let direction = input.direction;
        if self.client.is_none()
            && let Some(flow) = detect::other_protocol(input, &self.turns, cx)
        {
            return flow;
        }
        while !input.bytes.is_empty() {
            let flow = match self.half(direction).position {
                Position::Body(_) => self.read_body(input, cx),
                Position::Searching | Position::Between => self.read_head(input, cx),
            };
            if !matches!(flow, Flow::Done) {
                return flow;
            }
        }
        let both_searching = self.halves.iter().all(|half| matches!(half.position, Position::Searching));
        if both_searching && self.turns.exhausted_by(direction) {
            self.pairing.finish_all(Ending::Unknown(Incomplete::Malformed), cx);
            return Flow::Abandon(Ignored::NotHttp);
        }
        self.consider_skip(input, cx);
        Flow::Done
    }

    pub fn stop(mut self, stop: Stop, cx: &mut Context) {
        let Some(client) = self.client else {
            if self.halves.iter().any(|half| half.unwanted > 0 || !half.head.is_empty()) {
                cx.ignore(Ignored::NotHttp);
            }
            return;
        };
        let requests = self.half(client);
        if matches!(requests.position, Position::Between) && !requests.head.is_empty() {
            cx.ignore(Ignored::HeadCut);
        }
        if let Some(mut exchange) = self.answering.take() {
            let until_close =
                matches!(self.half(client.reverse()).position, Position::Body(Length::UntilClose));
            if until_close && [stop.by.ok(), stop.last].contains(&Some(client.reverse())) {
                exchange.end(Part::Response, cx);
            }
            exchange.finish(stop.ending(client), cx);
        }
        self.pairing.finish_all(stop.ending(client), cx);
    }

    /// Returns whether an exchange is still in doubt.
    pub fn expire(&mut self, cx: &mut Context) -> bool {
        self.answering.as_mut().is_some_and(|exchange| exchange.expire(cx))
    }

    pub fn client(&self) -> Option<Direction> {
        self.client
    }

    pub fn is_busy(&self) -> bool {
        self.answering.is_some() || self.pairing.waiting() > 0
    }

    fn read_head(&mut self, input: &mut Input, cx: &mut Context) -> Flow<Protocol> {
        let direction = input.direction;
        let guessed = matches!(self.half(direction).position, Position::Searching);
        if self.half(direction).head.is_empty() {
            if guessed {
                let skipped = input.take(head::search(input.bytes));
                self.pass_over(direction, skipped);
            } else {
                input.take(input.bytes.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
            }
        }
        if input.bytes.is_empty() {
            return Flow::Done;
        }
        if cx.may_wait && self.must_wait(input) {
            return Flow::Wait;
        }
        let mut head = mem::take(&mut self.half(direction).head);
        let was_empty = head.is_empty();
        let (time, offset) = if was_empty { (cx.time, input.offset) } else { (head.time, head.offset) };
        let (bytes, cut) = match head.read(input, guessed, cx) {
            Progress::Whole(head::PREFACE) => {
                self.pairing.finish_all(Ending::Unknown(Incomplete::BytesLost), cx);
                self.drop_response(Incomplete::BytesLost, cx);
                return Flow::Switch(Protocol::Http2(Http2::after_preface_line(direction, cx)));
            }
            Progress::Whole(bytes) => (bytes, None),
            Progress::Cut(bytes, cause) => (bytes, Some(cause)),
            Progress::Partial => {
                self.half(direction).head = head;
                return Flow::Done;
            }
            Progress::Invalid if guessed => {
                self.pass_over(direction, input.take(was_empty.into()));
                return Flow::Done;
            }
            Progress::Invalid => {
                self.derail(direction, Incomplete::Malformed, cx);
                return Flow::Done;
            }
        };
        let Some(parsed) = head::parse(bytes) else {
            self.derail(direction, cut.unwrap_or(Incomplete::Malformed), cx);
            return Flow::Done;
        };
        let fault = cut.or((!parsed.whole).then_some(Incomplete::Malformed));
        self.begin(message::Message { direction, time, offset, parsed, fault }, cx)
    }

    /// Whether the head that `input` starts or continues has overtaken the other direction.
    fn must_wait(&mut self, input: &Input) -> bool {
        let is_response = match self.client {
            Some(client) => input.direction != client,
            None => self.half(input.direction).head.is_response(input.bytes),
        };
        if !is_response {
            // What follows a request to change protocols depends on the answer.
            return self
                .pairing
                .newest()
                .is_some_and(|last| matches!(last.kind, Kind::Connect | Kind::Upgrade));
        }
        let Some(oldest) = self.pairing.oldest() else {
            self.pairing.note_early_response();
            return true;
        };
        self.upload == Upload::Sending(oldest.exchange.id()) && oldest.exchange.wants(Part::Request)
    }

    fn read_body(&mut self, input: &mut Input, cx: &mut Context) -> Flow<Protocol> {
        let direction = input.direction;
        let part = self.part(direction);
        let Position::Body(length) = &mut self.half(direction).position else { return Flow::Done };
        let content = length.read(input);
        let done = length.is_done();
        let until_close = matches!(length, Length::UntilClose);
        let Ok(content) = content else {
            self.derail(direction, Incomplete::Malformed, cx);
            return Flow::Done;
        };
        if part == Part::Request {
            self.upload.begin();
        }
        match self.exchange(part) {
            Some(_) if content.is_empty() => {}
            Some(exchange) => {
                exchange.data(part, content, cx);
                if exchange.interest() == Interest::Heads {
                    self.half(direction).unwanted += content.len() as u64;
                }
            }
            None if until_close => {
                // No answer can follow this one.
                self.pairing.finish_all(Ending::ConnectionClosed, cx);
                return Flow::Abandon(Ignored::SkipConnection);
            }
            None => self.half(direction).unwanted += content.len() as u64,
        }
        if done {
            self.end_body(direction, cx);
        }
        Flow::Done
    }

    fn end_body(&mut self, direction: Direction, cx: &mut Context) {
        let part = self.part(direction);
        *self.half(direction) = Half { position: Position::Between, ..Half::default() };
        if let Some(exchange) = self.exchange(part) {
            exchange.end(part, cx);
        }
        match part {
            Part::Request => self.upload = Upload::None,
            Part::Response => {
                self.answering = None;
                self.resumed = false;
            }
        }
    }

    /// The exchange whose `part` is arriving, if it is kept.
    fn exchange(&mut self, part: Part) -> Option<&mut Exchange> {
        let exchange = match part {
            Part::Response => self.answering.as_mut(),
            Part::Request => {
                let newest = self.pairing.newest().map(|pending| &mut pending.exchange);
                newest.or(self.answering.as_mut()).filter(|exchange| self.upload.is_of(exchange))
            }
        };
        exchange.map(Box::as_mut).filter(|exchange| exchange.is_kept())
    }

    fn half(&mut self, direction: Direction) -> &mut Half {
        &mut self.halves[direction as usize]
    }

    fn part(&self, direction: Direction) -> Part {
        part_of(direction, self.client.unwrap_or(direction))
    }
}
