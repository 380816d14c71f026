//! What the head of an HTTP/1 message means for its exchange and for the connection.

use overhear_model::chunk::Direction;
use overhear_model::http::{self, Headers, Incomplete, Part};
use overhear_model::ignored::Ignored;
use overhear_model::time::Time;

use super::head::{Line, Parsed};
use super::length::Length;
use super::pairing::{Kind, Pending};
use super::{Half, Http1, Position, Upload};
use crate::connection::Protocol;
use crate::context::{Context, Flow};
use crate::detect::Turns;
use crate::exchange::{Exchange, Fields, Start, has_token};
use crate::http2::Http2;

pub struct Message<'a> {
    pub direction: Direction,
    /// Of the first byte.
    pub time: Time,
    pub offset: u64,
    pub parsed: Parsed<'a>,
    /// Why the headers are not all there.
    pub fault: Option<Incomplete>,
}

impl Http1 {
    pub(super) fn begin(&mut self, message: Message, cx: &mut Context) -> Flow<Protocol> {
        let direction = message.direction;
        let is_request = matches!(message.parsed.line, Line::Request { .. });
        let client = if is_request { direction } else { direction.reverse() };
        if self.client.is_some_and(|known| known != client) {
            if self.pairing.has_paired() {
                // A body that quotes a message, met by a search.
                self.derail(direction, Incomplete::Malformed, cx);
                return Flow::Done;
            }
            // The first head was such a quotation.
            self.pairing.finish_all(http::Ending::Unknown(Incomplete::BytesLost), cx);
            self.drop_response(Incomplete::BytesLost, cx);
            *self = Self::default();
        }
        if self.client.replace(client).is_none() {
            self.review_start(client);
        }
        *self.half(direction) = Half { position: Position::Between, ..Half::default() };
        self.turns = Turns::default();
        match message.parsed.line {
            Line::Request { method, target } => {
                self.request(&message, method, target, cx);
                Flow::Done
            }
            Line::Status(100 | 102..200) if message.fault.is_none() => {
                self.upload.begin();
                Flow::Done
            }
            Line::Status(status) => self.response(&message, status, cx),
        }
    }

    fn request(&mut self, message: &Message, method: &str, target: &str, cx: &mut Context) {
        let Message { direction: client, time, offset, .. } = *message;
        let fields = message.fields();
        // A client that waits for each response has had all of this one.
        if self.resumed || self.answering.as_ref().is_some_and(|exchange| exchange.is_doubted()) {
            self.drop_response(Incomplete::BytesLost, cx);
        }
        self.pairing.before_request(cx);
        let kind = match method {
            "HEAD" => Kind::Head,
            "CONNECT" => Kind::Connect,
            _ if fields.headers.get("upgrade").is_some() => Kind::Upgrade,
            _ => Kind::Ordinary,
        };
        let (authority, target) = split_target(target);
        let start = Start {
            protocol: http::Protocol::Http1,
            client,
            time,
            offset,
            method: Some(method),
            authority: authority.or(fields.headers.get("host")),
            target: Some(target),
            fields,
        };
        let exchange =
            if kind == Kind::Connect { Exchange::unseen(time, cx) } else { Exchange::start(start, cx) };
        self.upload = match has_token(fields.headers, "expect", "100-continue") {
            true => Upload::Offered(exchange.id()),
            false => Upload::Sending(exchange.id()),
        };
        let responses_at = cx.offsets[client.reverse() as usize];
        self.pairing.push(Pending { exchange, kind, responses_at }, cx);
        match message.length() {
            // A WebSocket's request part goes on after the handshake.
            Ok(None | Some(Length::Exact(0))) if has_token(fields.headers, "upgrade", "websocket") => {
                self.upload = Upload::None;
            }
            length => self.begin_body(client, length.map(|length| length.unwrap_or(Length::Exact(0))), cx),
        }
    }

    fn response(&mut self, message: &Message, status: u16, cx: &mut Context) -> Flow<Protocol> {
        let server = message.direction;
        let client = server.reverse();
        let fields = message.fields();
        let Some(Pending { mut exchange, kind, .. }) = self.pairing.answer(message.offset, message.time, cx)
        else {
            if status == 101 {
                return self.start_over(cx);
            }
            // Without its request there is no telling whether a body follows.
            self.half(server).position = Position::Searching;
            return Flow::Done;
        };
        match (kind, status) {
            (Kind::Connect, 200..300) => return self.start_over(cx),
            (_, 101) => {
                self.pairing.finish_all(http::Ending::Unknown(Incomplete::Malformed), cx);
                return upgrade(exchange, client, fields, cx);
            }
            (Kind::Connect, _) => cx.ignore(Ignored::TunnelRefused),
            _ => {}
        }
        if !self.upload.is_of(&exchange) {
            exchange.end(Part::Request, cx);
        } else if matches!(self.upload, Upload::Offered(_)) && status >= 300 {
            // The client may now send the body, or its next request.
            *self.half(client) = Half::default();
            self.upload = Upload::None;
        }
        exchange.respond(Some(status), fields, cx);
        if let Some(mut earlier) = self.answering.replace(exchange) {
            earlier.finish(http::Ending::Unknown(Incomplete::BytesLost), cx);
        }
        let length = match message.length() {
            Ok(_) if kind == Kind::Head || matches!(status, 204 | 304) => Ok(Length::Exact(0)),
            length => length.map(|length| length.unwrap_or(Length::UntilClose)),
        };
        self.begin_body(server, length, cx);
        Flow::Done
    }

    fn begin_body(&mut self, direction: Direction, length: Result<Length, Incomplete>, cx: &mut Context) {
        match length {
            Ok(length) if length.is_done() => self.end_body(direction, cx),
            Ok(length) => self.half(direction).position = Position::Body(length),
            Err(cause) => self.derail(direction, cause, cx),
        }
    }

    /// What follows is a new stream, whose protocol has to be found.
    fn start_over(&mut self, cx: &mut Context) -> Flow<Protocol> {
        self.pairing.finish_all(http::Ending::Unknown(Incomplete::Malformed), cx);
        Flow::Switch(Protocol::Http1(Box::default()))
    }
}

impl Message<'_> {
    fn fields(&self) -> Fields<'_> {
        Fields { headers: Headers(&self.parsed.headers), partial: self.fault.is_some() }
    }

    fn length(&self) -> Result<Option<Length>, Incomplete> {
        self.fault.map_or_else(|| Length::declared(self.fields().headers), Err)
    }
}

/// Follows a 101 response into its protocol.
fn upgrade(
    mut exchange: Box<Exchange>,
    client: Direction,
    fields: Fields,
    cx: &mut Context,
) -> Flow<Protocol> {
    if has_token(fields.headers, "upgrade", "h2c") {
        return Flow::Switch(Protocol::Http2(Http2::upgraded(client, exchange)));
    }
    if !has_token(fields.headers, "upgrade", "websocket") {
        exchange.respond(Some(101), fields, cx);
        exchange.end(Part::Response, cx);
        return Flow::Abandon(Ignored::OtherUpgrade);
    }
    exchange.upgrade(fields, cx);
    if !exchange.is_kept() {
        return Flow::Abandon(Ignored::SkipConnection);
    }
    Flow::Switch(Protocol::WebSocket { client, exchange })
}

/// Splits the authority, without credentials, off a target in the form that proxies are sent.
fn split_target(target: &str) -> (Option<&str>, &str) {
    let Some((_, rest)) = target.split_once("://").filter(|_| !target.starts_with('/')) else {
        return (None, target);
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    (authority.rsplit('@').next(), if path.starts_with('/') { path } else { "/" })
}
