//! The client's end of a connection to PostgreSQL, MySQL or Redis, seen from any point.
//!
//! A `Framer` splits each direction into messages, and the protocol's `Dialect` makes queries of them.
//! All three pair answers by order alone, and `Queries` decides when that order can be trusted.

mod framer;
mod keyword;
mod mysql;
mod postgres;
mod queries;
mod redis;
mod starttls;

use overhear_model::chunk::{Direction, Skip};
use overhear_model::http::{Incomplete, Part};
use overhear_model::ignored::Ignored;
use overhear_model::memory::{Charge, allocation};
use overhear_model::query::System;

use self::framer::{Frame, Framer, Message};
use self::queries::Queries;
pub use self::starttls::TlsRequests;
use crate::connection::Protocol;
use crate::context::{Context, Flow, Input, WORTH_SKIPPING};
use crate::detect::Turns;
use crate::exchange::{Stop, part_of};
use crate::http1;

/// A connection that stays below both is cheaper to copy than to resume.
const QUIET_ANSWERS: u64 = 16;
const QUIET_BYTES: u64 = 64 << 10;
/// The source may forget a skip, so it is asked again after so many bytes.
const REMINDER_BYTES: u64 = 1 << 20;

/// The most that is kept of a statement, its parameters or a row. It holds a vector of pgvector's largest size.
const MAX_KEPT: usize = 256 << 10;

pub struct Database {
    dialect: Box<dyn Dialect>,
    /// By part.
    framers: [Framer; 2],
    queries: Queries,
    /// Counted until the connection has proved to be a database's.
    turns: Turns,
    copied: u64,
    /// How much had been copied when the source was last asked to copy only in an agent.
    idle_since: Option<u64>,
    charge: Charge,
}

/// What one protocol's messages mean. It keeps the requests that await an answer, in order.
trait Dialect {
    /// Whether a write of the client's starts with a request.
    fn starts_request(&self, bytes: &[u8]) -> bool;
    /// Reads the header at the start of `bytes`. `None` if it is not all there.
    fn measure(&self, part: Part, bytes: &[u8]) -> Result<Option<Frame>, Fault>;
    fn request(&mut self, message: Message, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault>;
    fn response(&mut self, message: Message, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault>;
    /// Whether every request has had its whole answer.
    fn is_idle(&self) -> bool;
    /// Whether a client that does not pipeline would now wait for the server.
    fn is_servers_turn(&self) -> bool {
        !self.is_idle()
    }
    /// Whether the server may send a message that starts with this byte without being asked.
    fn is_unprompted(&self, first: u8) -> bool;
    /// Forgets all that messages which were not followed may have changed.
    fn reset(&mut self);
    /// The memory that it takes and has not charged itself.
    fn size(&self) -> usize;
}

/// Why a connection's messages cannot be followed further.
#[derive(Clone, Copy)]
enum Fault {
    Malformed,
    /// An answer fits no request.
    Unpaired,
    NoRoom,
    /// It has entered a mode that is not read, for good.
    OtherMode,
}

/// How a write of the client's shows its protocol.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    /// It asks for TLS, whose plaintext will be another connection.
    TlsRequest,
    /// It is the first of its connection.
    Login,
    /// It may follow requests that were not seen.
    Request,
}

impl Database {
    pub const CLIENT: Direction = Direction::Sent;

    /// Starts on a connection if `input`, a whole chunk, is a database client's.
    pub fn recognise(input: &Input, cx: &mut Context) -> Option<Box<Self>> {
        if input.direction != Self::CLIENT || !cx.sink.wants_queries() {
            return None;
        }
        let (system, opening) = None
            .or_else(|| Some((System::Postgres, postgres::opening(input.bytes)?)))
            .or_else(|| Some((System::Mysql, mysql::opening(input.bytes)?)))
            .or_else(|| Some((System::Redis, redis::opening(input.bytes)?)))?;
        let requests = &mut cx.shared.tls_requests;
        let remote = cx.connection.addresses.map(|ends| ends.remote);
        let server = match opening {
            Opening::TlsRequest => {
                requests.note(cx.connection.process.id, system, remote?, cx.time);
                return None;
            }
            Opening::Login => remote.or(requests.take(cx.connection.process.id, system, cx.time)),
            Opening::Request => remote,
        };
        let dialect: Box<dyn Dialect> = match system {
            System::Postgres => Box::new(postgres::Postgres::new(opening)),
            System::Mysql => Box::new(mysql::Mysql::new(opening)),
            System::Redis => Box::<redis::Redis>::default(),
        };
        Some(Box::new(Self {
            dialect,
            framers: Default::default(),
            queries: Queries::new(system, server, opening),
            turns: Turns::default(),
            copied: 0,
            idle_since: None,
            charge: Charge::default(),
        }))
    }

    pub fn read(&mut self, input: &mut Input, cx: &mut Context) -> Flow<Protocol> {
        let part = part_of(input.direction, Self::CLIENT);
        if !self.queries.has_paired() {
            // What looked like a query was inside an HTTP body.
            if http1::starts_message(input.bytes) {
                self.queries.lose(cx);
                return Flow::Switch(Protocol::Http1(Box::default()));
            }
            if self.queries.is_lost() && self.turns.exhausted_by(input.direction) {
                return Flow::Abandon(Ignored::NotHttp);
            }
        }
        if part == Part::Request && self.framers[0].is_between() {
            self.note_write(input.bytes, cx);
        }
        let before = input.offset;
        let flow = self.read_messages(part, input, cx);
        self.copied += input.offset - before;
        if matches!(flow, Flow::Done) {
            self.consider_skips(part, input, cx);
        }
        flow
    }

    pub fn gap(&mut self, direction: Direction, len: Option<u64>, cx: &mut Context) {
        let part = part_of(direction, Self::CLIENT);
        if !self.framers[part as usize].pass(len) {
            return self.lose(cx);
        }
        // The gap may have been the last of its message.
        let mut nothing = Input { direction, offset: 0, bytes: &[] };
        if self.read_message(part, &mut nothing, cx).is_err() {
            self.lose(cx);
        }
    }

    pub fn stop(mut self, stop: Stop, cx: &mut Context) {
        self.queries.stop(self.is_balanced(), stop.ending(Self::CLIENT), cx);
    }

    /// Returns whether answers still wait to be trusted.
    pub fn expire(&mut self, cx: &mut Context) -> bool {
        self.queries.settle(self.is_balanced(), cx);
        self.queries.holds_answers()
    }

    pub fn holds_answers(&self) -> bool {
        self.queries.holds_answers()
    }

    /// Whether each request has had an answer, and no further one has begun.
    fn is_balanced(&self) -> bool {
        self.dialect.is_idle() && self.framers[1].is_between()
    }

    /// Looks at a write of the client's that starts between messages.
    fn note_write(&mut self, bytes: &[u8], cx: &mut Context) {
        let is_balanced = self.is_balanced();
        self.queries.settle(is_balanced, cx);
        if self.dialect.is_servers_turn() && self.dialect.starts_request(bytes) {
            self.queries.note_overlap();
            if self.queries.lacks_an_answer(cx.time) {
                self.lose(cx);
            }
        }
        if self.queries.is_lost() && self.dialect.starts_request(bytes) {
            self.queries.resume();
        }
    }

    fn read_messages(&mut self, part: Part, input: &mut Input, cx: &mut Context) -> Flow<Protocol> {
        while let Some(&first) = input.bytes.first().filter(|_| !self.queries.is_lost()) {
            if part == Part::Response
                && cx.may_wait
                && self.queries.is_in_step()
                && self.is_balanced()
                && !self.dialect.is_unprompted(first)
            {
                return Flow::Wait;
            }
            let Err(fault) = self.read_message(part, input, cx) else { continue };
            match fault {
                // Bytes after a resumption may begin anywhere, and are no loss of their own.
                Fault::Malformed if self.queries.is_in_step() => cx.ignore(Ignored::QueryMalformed),
                Fault::Malformed | Fault::Unpaired => {}
                Fault::NoRoom => cx.ignore(Ignored::EffectLimit),
                Fault::OtherMode => {
                    self.lose(cx);
                    return Flow::Abandon(Ignored::DatabaseMode);
                }
            }
            self.lose(cx);
        }
        input.take(usize::MAX);
        Flow::Done
    }

    /// Reads up to the end of one message.
    fn read_message(&mut self, part: Part, input: &mut Input, cx: &mut Context) -> Result<(), Fault> {
        let Self { dialect, framers, queries, charge, .. } = self;
        let was_idle = dialect.is_idle();
        let framer = &mut framers[part as usize];
        if let Some(message) = framer.read(input, |bytes| dialect.measure(part, bytes), cx)? {
            match part {
                Part::Request => dialect.request(message, queries, cx)?,
                Part::Response => dialect.response(message, queries, cx)?,
            }
            framer.next_message();
        }
        if part == Part::Response {
            queries.note_response(!was_idle && dialect.is_idle(), cx);
        }
        let size = allocation(size_of::<Self>()) + dialect.size() + queries.size();
        Ok(charge.set(size, &cx.shared.database_budget)?)
    }

    /// Gives up on all that is in flight, until a write of the client's starts with a request.
    fn lose(&mut self, cx: &mut Context) {
        self.queries.lose(cx);
        self.dialect.reset();
        self.framers = Default::default();
        self.charge = Charge::default();
    }

    fn consider_skips(&mut self, part: Part, input: &Input, cx: &mut Context) {
        // After a resumption, a length may have been read from the middle of a message.
        if self.queries.is_in_step()
            && let Some(len) = self.framers[part as usize].take_unwanted(WORTH_SKIPPING)
        {
            // The last byte tells when the message ended.
            let offset = input.offset.saturating_add(len - 1);
            cx.skip(Skip::Until { direction: input.direction, offset }, Ignored::SkipBody);
        }
        let is_due = match self.idle_since {
            Some(since) => self.copied - since >= REMINDER_BYTES,
            None => self.queries.answers() >= QUIET_ANSWERS || self.copied >= QUIET_BYTES,
        };
        if is_due && self.queries.has_paired() && !self.queries.has_searched() {
            self.idle_since = Some(self.copied);
            cx.skip(Skip::WhileIdle, Ignored::SkipWhileIdle);
        }
    }
}

/// Only a buffer or a charge fails so.
impl From<Incomplete> for Fault {
    fn from(_: Incomplete) -> Self {
        Self::NoRoom
    }
}
