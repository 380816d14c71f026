//! The protocol of MySQL and MariaDB: text and prepared statements, cursors and `LOAD DATA LOCAL`.
//!
//! The capabilities that both ends agreed on are often unseen: the greeting precedes TLS, and a connection may be
//! joined midway. So each variant of a packet is told by its length.

mod answer;
mod packet;

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use overhear_model::http::Part;
use overhear_model::memory::{Buffer, allocation, hash_entry};
use overhear_model::query::{Answer, Outcome, QueryId};
use overhear_model::time::Time;

use self::answer::{Progress, Stage};
use self::packet::{HEADER, MAX_LEN};
use super::framer::{Frame, Message};
use super::queries::{Asked, Queries, failure};
use super::{Dialect, Fault, Opening, keyword};
use crate::context::Context;

const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const REFRESH: u8 = 0x07;
const STATISTICS: u8 = 0x09;
const PROCESS_KILL: u8 = 0x0c;
const PING: u8 = 0x0e;
const CHANGE_USER: u8 = 0x11;
const BINLOG_DUMP: u8 = 0x12;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const SEND_LONG_DATA: u8 = 0x18;
const CLOSE: u8 = 0x19;
const RESET: u8 = 0x1a;
const SET_OPTION: u8 = 0x1b;
const FETCH: u8 = 0x1c;
const BINLOG_DUMP_GTID: u8 = 0x1e;
const RESET_CONNECTION: u8 = 0x1f;
const BULK_EXECUTE: u8 = 0xfa;

/// MariaDB's id for the statement that was prepared last, so that a client need not wait for the real one.
const LAST_STATEMENT: u32 = u32::MAX;

const MAX_COMMAND: usize = 16 << 10;
const MAX_STATEMENTS: usize = 1024;

#[derive(Default)]
pub struct Mysql {
    sending: Sending,
    /// Oldest first.
    awaited: VecDeque<Awaited>,
    /// The server's last packet was full, so its next is more of the same.
    is_continued: bool,
    /// The number that an EOF packet would have, if one closes the definitions of the last prepared statement.
    trailing_eof: Option<u8>,
    /// The server never gives an id twice, so they stay right across a gap.
    statements: HashMap<u32, Arc<Buffer>>,
}

/// What the client's next packet is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Sending {
    Login,
    #[default]
    Command,
    /// More of a packet that was full.
    Rest,
    /// A piece of a local file, or the empty packet that ends it.
    File,
}

/// A command whose answer has not ended.
struct Awaited {
    purpose: Purpose,
    stage: Stage,
    /// The number of the answer's next packet.
    sequence: u8,
    began: Time,
    rows: Option<u64>,
}

enum Purpose {
    Query(QueryId),
    Prepare(Arc<Buffer>),
    Login,
    Housekeeping,
}

pub fn opening(bytes: &[u8]) -> Option<Opening> {
    let (&[low, middle, high, sequence], payload) = bytes.split_first_chunk()?;
    let is_whole = packet::len([low, middle, high]) == payload.len() as u64;
    match sequence {
        1 if is_whole && payload.len() == 32 && packet::is_login(payload) => Some(Opening::TlsRequest),
        // After a request for TLS, the login is the third packet.
        1 | 2 if is_whole && packet::is_login(payload) => Some(Opening::Login),
        _ => starts_request(bytes).then_some(Opening::Request),
    }
}

fn starts_request(bytes: &[u8]) -> bool {
    let Some((&[low, middle, high, 0], rest)) = bytes.split_first_chunk() else { return false };
    let len = packet::len([low, middle, high]) as usize;
    let payload = match rest.split_at_checked(len) {
        Some((payload, [] | [_, _, _, 0, ..])) => payload,
        None if rest.len() >= 512 => rest,
        _ => return false,
    };
    match payload {
        [QUERY, sql @ ..] => keyword::of_sql(packet::without_attributes(sql)).is_some(),
        [PREPARE, sql @ ..] => keyword::of_sql(sql).is_some(),
        // An id, flags, and a count of iterations that is always one.
        [EXECUTE, _, _, _, _, 0..16, 1, 0, 0, 0, ..] | [PING] | [CLOSE | RESET, _, _, _, _] => true,
        _ => false,
    }
}

impl Mysql {
    pub fn new(opening: Opening) -> Self {
        Self {
            sending: if opening == Opening::Login { Sending::Login } else { Sending::Command },
            ..Self::default()
        }
    }

    /// `None` for a command that gets no answer.
    fn command(
        &mut self,
        message: Message,
        queries: &mut Queries,
        cx: &mut Context,
    ) -> Result<Option<(Purpose, Stage)>, Fault> {
        let (&command, rest) = message.payload.split_first().ok_or(Fault::Malformed)?;
        let id = rest.first_chunk().map(|&id| u32::from_le_bytes(id)).ok_or(Fault::Malformed);
        let mut start = |operation, statement, parameters| {
            Purpose::Query(
                queries.start(Asked { began: message.began, operation, statement, parameters }, cx).id,
            )
        };
        Ok(Some(match command {
            QUERY => {
                let sql = packet::without_attributes(rest);
                (start(keyword::of_sql(sql), sql, &[]), Stage::Result)
            }
            EXECUTE | BULK_EXECUTE => {
                let sql = self.statements.get(&id?).map_or(&[][..], |sql| sql);
                let parameters = packet::text_parameters(rest.get(6..).unwrap_or_default());
                (start(keyword::of_sql(sql), sql, &parameters), Stage::Result)
            }
            FETCH => {
                (start(Some("FETCH"), self.statements.get(&id?).map_or(&[][..], |sql| sql), &[]), Stage::Rows)
            }
            PREPARE => {
                let mut sql = Buffer::default();
                // Without room it stays empty, and its executions have no name.
                _ = sql.extend(rest, &cx.shared.database_budget);
                let sql = Arc::new(sql);
                self.statements.insert(LAST_STATEMENT, sql.clone());
                (Purpose::Prepare(sql), Stage::Prepared)
            }
            CLOSE => {
                self.statements.remove(&id?);
                return Ok(None);
            }
            QUIT | SEND_LONG_DATA => return Ok(None),
            CHANGE_USER => (Purpose::Login, Stage::Login),
            FIELD_LIST => (Purpose::Housekeeping, Stage::Rows),
            INIT_DB | REFRESH | STATISTICS | PROCESS_KILL | PING | RESET | SET_OPTION | RESET_CONNECTION => {
                (Purpose::Housekeeping, Stage::Single)
            }
            BINLOG_DUMP | BINLOG_DUMP_GTID => return Err(Fault::OtherMode),
            _ => return Err(Fault::Malformed),
        }))
    }

    fn conclude(&mut self, error: Option<u16>, queries: &mut Queries, cx: &mut Context) {
        let Some(Awaited { purpose, began, rows, sequence, .. }) = self.awaited.pop_front() else { return };
        self.sending = if self.sending == Sending::File { Sending::Command } else { self.sending };
        match (purpose, error.map(|number| number.to_string())) {
            (Purpose::Query(id), None) => {
                queries.finish(id, Outcome::Answered(Answer { rows, ..Answer::default() }), cx)
            }
            (Purpose::Query(id), Some(error)) => queries.finish(id, failure(error), cx),
            (Purpose::Prepare(_), None) => self.trailing_eof = Some(sequence),
            (Purpose::Prepare(sql), Some(error)) => {
                let asked =
                    Asked { began, operation: keyword::of_sql(&sql), statement: &sql, parameters: &[] };
                queries.report_failure(asked, error, cx);
            }
            (Purpose::Login, Some(error)) => {
                queries.report_failure(Asked { began, ..Asked::default() }, error, cx)
            }
            (Purpose::Login | Purpose::Housekeeping, _) => {}
        }
    }
}

impl Dialect for Mysql {
    fn starts_request(&self, bytes: &[u8]) -> bool {
        starts_request(bytes)
    }

    fn measure(&self, part: Part, bytes: &[u8]) -> Result<Option<Frame>, Fault> {
        let Some(&[low, middle, high, sequence]) = bytes.first_chunk() else { return Ok(None) };
        let keep = match (part, self.sending) {
            (Part::Request, Sending::Command) if sequence == 0 => MAX_COMMAND,
            // The capabilities, and nothing of the user or the password.
            (Part::Request, Sending::Login) => 4,
            (Part::Request, _) => 0,
            // Enough for the status of an OK packet.
            (Part::Response, _) => 24,
        };
        Ok(Some(Frame { header: HEADER, len: packet::len([low, middle, high]), keep }))
    }

    fn request(&mut self, message: Message, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        let sequence = message.header[HEADER - 1];
        let is_logging_in = matches!(self.awaited.back(), Some(Awaited { purpose: Purpose::Login, .. }));
        let awaited = match self.sending {
            Sending::Login if packet::asks_for_compression(message.payload) => return Err(Fault::OtherMode),
            Sending::Login => Some((Purpose::Login, Stage::Login)),
            Sending::Command if sequence == 0 => self.command(message, queries, cx)?,
            Sending::Command if is_logging_in => None,
            Sending::Command => return Err(Fault::Malformed),
            Sending::Rest | Sending::File => {
                if let Some(awaited) = self.awaited.back_mut().filter(|awaited| awaited.sequence == sequence)
                {
                    awaited.sequence = sequence.wrapping_add(1);
                }
                None
            }
        };
        self.awaited.extend(awaited.map(|(purpose, stage)| Awaited {
            purpose,
            stage,
            sequence: 1,
            began: message.began,
            rows: None,
        }));
        self.sending = match self.sending {
            Sending::File if message.len > 0 => Sending::File,
            _ if message.len == MAX_LEN => Sending::Rest,
            _ => Sending::Command,
        };
        Ok(())
    }

    fn response(&mut self, message: Message, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        let sequence = message.header[HEADER - 1];
        if self.trailing_eof.take() == Some(sequence) && packet::is_eof(message) {
            return Ok(());
        }
        let awaited = self.awaited.front_mut().ok_or(Fault::Unpaired)?;
        if sequence != awaited.sequence && awaited.stage != Stage::Login {
            return Err(Fault::Unpaired);
        }
        awaited.sequence = sequence.wrapping_add(1);
        if std::mem::replace(&mut self.is_continued, message.len == MAX_LEN) {
            return Ok(());
        }
        if let (Stage::Prepared, Purpose::Prepare(sql), &[0, a, b, c, d, ..]) =
            (awaited.stage, &awaited.purpose, message.payload)
        {
            if self.statements.len() >= MAX_STATEMENTS {
                self.statements.clear();
            }
            self.statements.insert(u32::from_le_bytes([a, b, c, d]), sql.clone());
        }
        match awaited.stage.read(message, &mut awaited.rows).ok_or(Fault::Malformed)? {
            Progress::Next(stage) => awaited.stage = stage,
            Progress::WantsFile => self.sending = Sending::File,
            Progress::Done => self.conclude(None, queries, cx),
            Progress::Failed(number) => self.conclude(Some(number), queries, cx),
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.awaited.is_empty()
    }

    fn is_unprompted(&self, first: u8) -> bool {
        self.trailing_eof.is_some() && u64::from(first) == packet::EOF_LEN
    }

    fn reset(&mut self) {
        let mut statements = std::mem::take(&mut self.statements);
        statements.remove(&LAST_STATEMENT);
        *self = Self { statements, ..Self::default() };
    }

    fn size(&self) -> usize {
        let statement = hash_entry::<u32, Arc<Buffer>>() + allocation(size_of::<Buffer>());
        allocation(size_of::<Self>())
            + allocation(self.awaited.len() * size_of::<Awaited>())
            + self.statements.len() * statement
    }
}
