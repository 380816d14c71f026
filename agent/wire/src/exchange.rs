//! One exchange, whatever protocol carries it: yields its events in order, until the sink ignores it.

use std::time::Duration;

use overhear_model::chunk::Direction;
use overhear_model::http::{
    Ending, ExchangeId, Headers, HttpEvent, HttpEventKind, Incomplete, Interest, Part, Protocol, Remark,
    Request, Response, Side,
};
use overhear_model::memory::{Budget, Charge, allocation};
use overhear_model::time::Time;

use crate::body::Body;
use crate::context::Context;

/// How long an exchange whose end may have been lost stays open in silence.
const MAX_DOUBT: Duration = Duration::from_secs(300);
/// The same once only its end is awaited. The source tells the time of the bytes that it skips for such a one.
const MAX_SKIPPED_SILENCE: Duration = Duration::from_secs(5);

pub struct Exchange {
    outlet: Outlet,
    bodies: [Body; 2],
    /// The bytes of each body so far. `None` after a gap, and on a server's side.
    sizes: [Option<u64>; 2],
    status: Option<u16>,
    responded: bool,
    /// When a loss may have hidden its end, if nothing of the response has been seen since.
    doubted: Option<Time>,
    charge: Charge,
}

/// What starts an exchange.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub protocol: Protocol,
    pub client: Direction,
    pub time: Time,
    pub offset: u64,
    pub method: Option<&'a str>,
    pub authority: Option<&'a str>,
    /// With or without its query.
    pub target: Option<&'a str>,
    pub fields: Fields<'a>,
}

/// A head's headers, and whether they are all of them.
#[derive(Clone, Copy, Default)]
pub struct Fields<'a> {
    pub headers: Headers<'a>,
    pub partial: bool,
}

/// How a connection ended.
#[derive(Clone, Copy)]
pub struct Stop {
    /// The direction whose sender closed first, or why that was not seen.
    pub by: Result<Direction, Incomplete>,
    /// The direction whose sender closed just now.
    pub last: Option<Direction>,
}

/// Where one part's parsers put what they find.
pub struct Output<'a, 'b> {
    outlet: &'a mut Outlet,
    part: Part,
    pub cx: &'a mut Context<'b>,
}

/// Passes an exchange's events to the sink, as far as that wants them.
struct Outlet {
    id: ExchangeId,
    start: Time,
    interest: Interest,
    /// Why the response's latest message is missing. It may have been the last.
    trailing_loss: Option<Incomplete>,
}

impl Exchange {
    /// Yields `Request`.
    pub fn start(start: Start, cx: &mut Context) -> Box<Self> {
        let Start { protocol, client, time, offset, method, authority, target, fields } = start;
        let mut exchange = Self::unseen(time, cx);
        exchange.outlet.interest = Interest::Keep;
        let request = Request {
            connection: cx.connection,
            side: if client == Direction::Sent { Side::Client } else { Side::Server },
            protocol,
            offset,
            method,
            authority,
            path: target.and_then(|target| target.split(['?', '#']).next()),
            headers: fields.headers,
        };
        cx.at(time, |cx| exchange.outlet.emit(HttpEventKind::Request(&request), cx));
        if exchange.is_read() {
            exchange.bodies[0] = Body::request(fields);
        }
        if exchange.is_kept() && request.side == Side::Client {
            exchange.sizes = [Some(0); 2];
            if let Some((_, query)) = target.and_then(|target| target.split_once('?')) {
                cx.sink.remark(exchange.id(), Remark::Query(query));
            }
        }
        if exchange.is_kept()
            && let Err(cause) = exchange.charge.set(allocation(size_of::<Self>()), &cx.shared.budget)
        {
            cx.ignore(cause.into());
            exchange.finish(Ending::Unknown(cause), cx);
        }
        exchange
    }

    /// An exchange that yields nothing.
    pub fn unseen(start: Time, cx: &mut Context) -> Box<Self> {
        cx.shared.exchanges += 1;
        let id = ExchangeId(cx.shared.exchanges);
        Box::new(Self {
            outlet: Outlet { id, start, interest: Interest::Ignore, trailing_loss: None },
            sizes: [None; 2],
            bodies: Default::default(),
            status: None,
            responded: false,
            doubted: None,
            charge: Charge::default(),
        })
    }

    /// Yields `Response`.
    pub fn respond(&mut self, status: Option<u16>, fields: Fields, cx: &mut Context) {
        debug_assert!(!self.responded, "an exchange has one final response");
        self.status = status;
        self.responded = true;
        self.doubted = None;
        self.outlet.emit(HttpEventKind::Response(&Response { status, headers: fields.headers }), cx);
        if self.is_read() {
            self.bodies[1] = Body::response(status, fields, &self.bodies[0]);
        }
        self.drop_unread_bodies();
        if self.is_kept() && fields.headers.get("grpc-status").is_some() {
            self.trailers(fields.headers, cx);
        }
    }

    /// Yields `Trailers`.
    pub fn trailers(&mut self, headers: Headers, cx: &mut Context) {
        self.with_body(Part::Response, cx, |body, out| {
            body.flush(out);
            out.trailers(headers);
        });
    }

    /// Yields a `Response` with status 101, after which both parts are WebSocket frames.
    pub fn upgrade(&mut self, fields: Fields, cx: &mut Context) {
        self.respond(Some(101), fields, cx);
        self.finish_unless_read(cx);
        for part in [Part::Request, Part::Response] {
            self.with_body(part, cx, |body, _| body.upgrade(part, fields));
        }
    }

    pub fn data(&mut self, part: Part, bytes: &[u8], cx: &mut Context) {
        if part == Part::Response {
            self.doubted = None;
        }
        if let Some(size) = &mut self.sizes[part as usize] {
            *size += bytes.len() as u64;
        }
        self.with_body(part, cx, |body, out| body.data(bytes, out));
    }

    /// `len` bytes of the part's body are missing.
    pub fn gap(&mut self, part: Part, len: Option<u64>, cx: &mut Context) {
        self.sizes[part as usize] = None;
        self.with_body(part, cx, |body, out| body.gap(len, out));
    }

    /// Nothing more of the part can be read.
    pub fn fail(&mut self, part: Part, cause: Incomplete, cx: &mut Context) {
        self.sizes[part as usize] = None;
        self.with_body(part, cx, |body, out| body.fail(cause, out));
    }

    /// Yields `End`, and after the response's, `Finish`.
    pub fn end(&mut self, part: Part, cx: &mut Context) {
        if let Some(size) = self.sizes[part as usize].take().filter(|_| self.is_kept()) {
            cx.sink.remark(self.id(), Remark::BodySize(part, size));
        }
        self.with_body(part, cx, Body::end);
        if part == Part::Response {
            // A server may refuse a request that it has not read, but not answer one.
            if self.status.is_some_and(|status| (200..300).contains(&status))
                && self.bodies[0].is_unfinished()
            {
                self.fail(Part::Request, Incomplete::BytesLost, cx);
            }
            self.doubted = None;
            self.finish(Ending::Complete, cx);
        }
    }

    /// Yields `Finish`.
    pub fn finish(&mut self, ending: Ending, cx: &mut Context) {
        self.with_body(Part::Response, cx, Body::flush);
        let hidden = self.doubted.map(|_| Incomplete::BytesLost).or(self.outlet.trailing_loss);
        let ending = match (ending, hidden) {
            (Ending::Unknown(_), _) | (Ending::Complete, Some(_)) => ending,
            (_, Some(cause)) => Ending::Unknown(cause),
            _ if self.has_said_goodbye(Part::Request) => Ending::Cancelled,
            _ if self.has_said_goodbye(Part::Response) => Ending::ConnectionClosed,
            _ => ending,
        };
        cx.at(self.doubted.unwrap_or(cx.time), |cx| self.outlet.emit(HttpEventKind::Finish(ending), cx));
        self.outlet.interest = Interest::Ignore;
        self.drop_unread_bodies();
    }

    /// For a WebSocket, which has no end that heads could show.
    pub fn finish_unless_read(&mut self, cx: &mut Context) {
        if !self.is_read() {
            self.finish(Ending::Complete, cx);
        }
    }

    /// Notes that its end may have been lost just now.
    pub fn doubt(&mut self, now: Time) {
        if self.doubted.is_none() || self.awaits_only_its_end() {
            self.doubted = Some(now);
        }
    }

    pub fn is_doubted(&self) -> bool {
        self.doubted.is_some()
    }

    /// Finishes it if it has been in doubt for too long. Returns whether it still is.
    pub fn expire(&mut self, cx: &mut Context) -> bool {
        let patience = if self.awaits_only_its_end() { MAX_SKIPPED_SILENCE } else { MAX_DOUBT };
        if self.doubted.is_some_and(|since| cx.time.since(since) >= patience) {
            self.finish(Ending::Unknown(Incomplete::BytesLost), cx);
        }
        self.is_kept() && self.doubted.is_some()
    }

    pub fn id(&self) -> ExchangeId {
        self.outlet.id
    }

    pub fn start_time(&self) -> Time {
        self.outlet.start
    }

    /// False once it is ignored or finished.
    pub fn is_kept(&self) -> bool {
        self.interest() != Interest::Ignore
    }

    /// Whether its bodies are wanted too.
    pub fn is_read(&self) -> bool {
        self.interest() == Interest::Keep
    }

    pub fn interest(&self) -> Interest {
        self.outlet.interest
    }

    /// Whether the sink has had all that it wants of it, but for its end.
    pub fn awaits_only_its_end(&self) -> bool {
        self.interest() == Interest::Heads && self.responded
    }

    /// Whether a response would have overtaken a part of the request that is read.
    pub fn awaits_request(&self) -> bool {
        !self.responded && self.bodies[0].is_unfinished()
    }

    pub fn has_responded(&self) -> bool {
        self.responded
    }

    /// Whether more bytes of the part would be read.
    pub fn wants(&self, part: Part) -> bool {
        self.is_kept() && self.bodies[part as usize].is_open()
    }

    /// Whether the part's sender has sent a WebSocket close frame.
    pub fn has_said_goodbye(&self, part: Part) -> bool {
        self.bodies[part as usize].has_said_goodbye()
    }

    /// For protocols that find their messages themselves.
    pub fn output<'a, 'b>(&'a mut self, part: Part, cx: &'a mut Context<'b>) -> Output<'a, 'b> {
        Output { outlet: &mut self.outlet, part, cx }
    }

    fn with_body(&mut self, part: Part, cx: &mut Context, act: impl FnOnce(&mut Body, &mut Output)) {
        if !self.is_kept() {
            return;
        }
        act(&mut self.bodies[part as usize], &mut Output { outlet: &mut self.outlet, part, cx });
        self.drop_unread_bodies();
    }

    fn drop_unread_bodies(&mut self) {
        if !self.is_read() {
            self.bodies.iter_mut().for_each(Body::close);
        }
    }
}

impl Stop {
    pub fn ending(self, client: Direction) -> Ending {
        match self.by {
            Ok(closer) if closer == client => Ending::Cancelled,
            Ok(_) => Ending::ConnectionClosed,
            Err(cause) => Ending::Unknown(cause),
        }
    }
}

impl Output<'_, '_> {
    pub fn body(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.outlet.emit(HttpEventKind::Body { part: self.part, bytes }, self.cx);
        }
    }

    pub fn message(&mut self, name: Option<&str>, failed: bool, data: &[u8]) {
        self.outlet.emit(HttpEventKind::Message { part: self.part, name, failed, data }, self.cx);
    }

    pub fn lost(&mut self, cause: Incomplete) {
        if self.is_read() {
            self.cx.ignore(cause.into());
        }
        self.outlet.emit(HttpEventKind::Lost { part: self.part, cause }, self.cx);
    }

    pub fn trailers(&mut self, headers: Headers) {
        self.outlet.emit(HttpEventKind::Trailers(headers), self.cx);
    }

    pub fn end(&mut self) {
        self.outlet.emit(HttpEventKind::End(self.part), self.cx);
    }

    /// Runs `read` as of an earlier time.
    pub fn at<T>(&mut self, time: Time, read: impl FnOnce(&mut Output) -> T) -> T {
        let Self { outlet, part, cx } = self;
        cx.at(time, |cx| read(&mut Output { outlet, part: *part, cx }))
    }

    pub fn is_read(&self) -> bool {
        self.outlet.interest == Interest::Keep
    }

    pub fn part(&self) -> Part {
        self.part
    }

    pub fn budget(&self) -> &Budget {
        &self.cx.shared.budget
    }

    pub fn message_limit(&self) -> usize {
        self.cx.shared.limits.message
    }
}

impl Outlet {
    fn emit(&mut self, kind: HttpEventKind, cx: &mut Context) {
        let needed = match kind {
            HttpEventKind::Body { .. } | HttpEventKind::Message { .. } | HttpEventKind::Lost { .. } => {
                Interest::Keep
            }
            _ => Interest::Heads,
        };
        if self.interest < needed {
            return;
        }
        match kind {
            HttpEventKind::Lost { part: Part::Response, cause } => self.trailing_loss = Some(cause),
            HttpEventKind::Message { part: Part::Response, .. } => self.trailing_loss = None,
            _ => {}
        }
        let event = HttpEvent { exchange: self.id, time: cx.time.max(self.start), kind };
        self.interest = self.interest.min(cx.sink.event(event));
    }
}

/// The part that travels in `direction`.
pub fn part_of(direction: Direction, client: Direction) -> Part {
    if direction == client { Part::Request } else { Part::Response }
}

/// The comma-separated items of every header called `name`.
pub fn tokens<'a>(headers: Headers<'a>, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let values = headers.0.iter().filter(move |(key, _)| key.eq_ignore_ascii_case(name));
    let items = values.flat_map(|(_, value)| value.split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

pub fn has_token(headers: Headers, name: &str, token: &str) -> bool {
    tokens(headers, name).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
}
