//! PostgreSQL's protocol 3: simple and extended queries, pipelines and `COPY`.

mod fields;
mod statements;

use std::collections::VecDeque;
use std::sync::Arc;

use overhear_model::http::Part;
use overhear_model::memory::allocation;
use overhear_model::query::{Answer, Outcome, QueryId};
use overhear_model::time::Time;

use self::fields::{Bind, string};
use self::statements::{Statement, Statements};
use super::framer::{Frame, Message};
use super::queries::{Asked, Queries, failure};
use super::{Dialect, Fault, MAX_KEPT, Opening, keyword};
use crate::context::Context;

/// A type and a length, which counts itself.
const HEADER: usize = 5;
/// The server's own limits.
const MAX_LEN: u64 = 1 << 30;
const MAX_STARTUP: usize = 10_000;

const TLS_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";

pub struct Postgres {
    phase: Phase,
    /// Oldest first.
    awaited: VecDeque<Awaited>,
    statements: Statements,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The client's next message is its first, which has no type.
    Startup,
    Ready,
    /// After an error, the server passes over all messages until the next Sync.
    Discarding,
}

/// A request whose answer has not ended.
enum Awaited {
    Login(Time),
    Parse(Arc<Statement>, Time),
    Bind,
    Describe(Option<Arc<Statement>>),
    Execute(Run),
    Simple(Run),
    /// With the statement before it, which can still fail when its transaction is committed.
    Sync(Option<Run>),
}

/// A statement that runs.
struct Run {
    id: QueryId,
    answer: Answer,
    /// Only if its rows are wanted.
    search: Option<Box<Search>>,
}

struct Search {
    statement: Arc<Statement>,
    /// For the result's columns, as Bind gives them.
    formats: Box<[u8]>,
}

pub fn opening(bytes: &[u8]) -> Option<Opening> {
    match *bytes {
        _ if bytes == TLS_REQUEST => Some(Opening::TlsRequest),
        [0, 0, high, low, 0, 3, 0, _, .., 0, 0] => {
            let len = usize::from(u16::from_be_bytes([high, low]));
            (len == bytes.len() && len <= MAX_STARTUP).then_some(Opening::Login)
        }
        _ => starts_request(bytes).then_some(Opening::Request),
    }
}

/// Whether `bytes` start with a Query, Parse or Bind, and any message after that is a client's too.
fn starts_request(bytes: &[u8]) -> bool {
    // A first byte of zero keeps the length below 16 MiB, and tells it from any text.
    let [kind @ (b'Q' | b'P' | b'B'), 0, high, middle, low, ref rest @ ..] = *bytes else { return false };
    let Some(len) = (u32::from_be_bytes([0, high, middle, low]) as usize).checked_sub(4) else {
        return false;
    };
    let Some((payload, next)) = rest.split_at_checked(len) else {
        return rest.len() >= 512 && fields::may_start(kind, rest);
    };
    fields::is_whole(kind, payload) && next.first().is_none_or(|next| b"QPBDECHSX".contains(next))
}

impl Postgres {
    pub fn new(opening: Opening) -> Self {
        let phase = if opening == Opening::Login { Phase::Startup } else { Phase::Ready };
        Self { phase, awaited: VecDeque::new(), statements: Statements::default() }
    }

    fn simple(message: Message, queries: &mut Queries, cx: &mut Context) -> Run {
        let statement = message.payload.strip_suffix(b"\0").unwrap_or(message.payload);
        let asked =
            Asked { began: message.began, operation: keyword::of_sql(statement), statement, parameters: &[] };
        let started = queries.start(asked, cx);
        let search =
            started.wants_rows.then(|| Box::new(Search { statement: Arc::default(), formats: [].into() }));
        Run { id: started.id, answer: Answer::default(), search }
    }

    fn execute(&self, portal: &[u8], began: Time, queries: &mut Queries, cx: &mut Context) -> Run {
        let (statement, bind) = self.statements.portal(portal);
        let text = statement.map_or(&[][..], |statement| statement.text());
        let Bind { parameters, result_formats } = bind;
        let asked =
            Asked { began, operation: keyword::of_sql(text), statement: text, parameters: &parameters };
        let started = queries.start(asked, cx);
        let search = statement.filter(|_| started.wants_rows).map(|statement| {
            Box::new(Search { statement: statement.clone(), formats: result_formats.into() })
        });
        Run { id: started.id, answer: Answer::default(), search }
    }

    fn run(&mut self) -> Result<&mut Run, Fault> {
        match self.awaited.front_mut() {
            Some(Awaited::Execute(run) | Awaited::Simple(run)) => Ok(run),
            _ => Err(Fault::Unpaired),
        }
    }

    /// Takes the oldest request, which must be of the kind that was answered.
    fn answered(&mut self, fits: impl FnOnce(&mut Awaited) -> bool) -> Result<Awaited, Fault> {
        self.awaited.pop_front_if(fits).ok_or(Fault::Unpaired)
    }

    fn describe(&mut self, columns: &[u8], cx: &Context) -> Result<(), Fault> {
        if let Some(Awaited::Simple(run)) = self.awaited.front_mut() {
            run.answer.rows.get_or_insert(0);
            // Each statement of a simple query has its own columns.
            if let Some(search) = &mut run.search {
                search.statement = Arc::default();
                search.statement.describe(columns, cx);
            }
        } else if let Awaited::Describe(Some(statement)) =
            self.answered(|it| matches!(it, Awaited::Describe(_)))?
        {
            statement.describe(columns, cx);
        }
        Ok(())
    }

    fn row(&mut self, row: &[u8], queries: &Queries, cx: &mut Context) -> Result<(), Fault> {
        let run = self.run()?;
        *run.answer.rows.get_or_insert(0) += 1;
        if let Some(search) = &run.search {
            queries.row(run.id, &fields::of_row(row, search.statement.columns(), &search.formats), cx);
        }
        Ok(())
    }

    /// One statement has completed, or has given as many rows as were asked for.
    fn complete(&mut self, tag: &[u8], queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        let answer = &mut self.run()?.answer;
        answer.operation = answer.operation.or(keyword::of_sql(tag));
        if matches!(tag, b"SELECT 0\0" | b"FETCH 0\0") {
            answer.rows.get_or_insert(0);
        }
        if let Some(Awaited::Execute(run)) = self.awaited.pop_front_if(|it| matches!(it, Awaited::Execute(_)))
        {
            match self.awaited.front_mut() {
                Some(Awaited::Sync(last)) => *last = Some(run),
                _ => queries.finish(run.id, Outcome::Answered(run.answer), cx),
            }
        }
        Ok(())
    }

    fn pass_over_empty(&mut self, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        queries.finish(self.run()?.id, Outcome::NotRun, cx);
        if let Some(Awaited::Simple(_)) = self.awaited.pop_front() {
            self.awaited.push_front(Awaited::Sync(None));
        }
        Ok(())
    }

    fn fail(&mut self, code: String, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        match self.awaited.front_mut().ok_or(Fault::Unpaired)? {
            &mut Awaited::Login(began) => {
                self.awaited.clear();
                queries.report_failure(Asked { began, ..Asked::default() }, code, cx);
            }
            oldest @ (Awaited::Simple(_) | Awaited::Sync(_)) => {
                if let Awaited::Simple(run) | Awaited::Sync(Some(run)) =
                    std::mem::replace(oldest, Awaited::Sync(None))
                {
                    queries.finish(run.id, failure(code), cx);
                }
            }
            _ => self.fail_until_sync(code, queries, cx),
        }
        Ok(())
    }

    /// The error is that of the first statement that was to run, or else of the one being prepared.
    fn fail_until_sync(&mut self, code: String, queries: &mut Queries, cx: &mut Context) {
        let unprepared = self.awaited.pop_front_if(|it| matches!(it, Awaited::Parse(..)));
        let mut code = Some(code);
        while let Some(skipped) = self.awaited.pop_front_if(|it| !matches!(it, Awaited::Sync(_))) {
            match skipped {
                Awaited::Execute(run) | Awaited::Simple(run) => {
                    queries.finish(run.id, code.take().map_or(Outcome::NotRun, failure), cx);
                }
                Awaited::Parse(statement, _) => self.statements.remove(&statement),
                _ => {}
            }
        }
        if let Some(Awaited::Parse(statement, began)) = unprepared {
            self.statements.remove(&statement);
            if let Some(code) = code {
                let text = statement.text();
                let asked =
                    Asked { began, operation: keyword::of_sql(text), statement: text, parameters: &[] };
                queries.report_failure(asked, code, cx);
            }
        }
        if self.awaited.is_empty() {
            self.phase = Phase::Discarding;
        }
    }

    /// While it takes in a copy, the server ignores the Sync that the client sent before it knew of that.
    fn begin_copy(&mut self) -> Result<(), Fault> {
        self.run()?;
        if let (Some(Awaited::Execute(_)), Some(Awaited::Sync(_))) =
            (self.awaited.front(), self.awaited.get(1))
        {
            self.awaited.remove(1);
        }
        Ok(())
    }
}

impl Dialect for Postgres {
    fn starts_request(&self, bytes: &[u8]) -> bool {
        starts_request(bytes)
    }

    fn measure(&self, part: Part, bytes: &[u8]) -> Result<Option<Frame>, Fault> {
        let length =
            |word: [u8; 4]| u64::from(u32::from_be_bytes(word)).checked_sub(4).ok_or(Fault::Malformed);
        if part == Part::Request && self.phase == Phase::Startup {
            let frame = |&word| Ok(Frame { header: 4, len: length(word)?, keep: 0 });
            return bytes.first_chunk().map(frame).transpose();
        }
        let Some(&[kind, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
        let wants_rows = matches!(
            self.awaited.front(),
            Some(Awaited::Execute(run) | Awaited::Simple(run)) if run.search.is_some()
        );
        // The lengths that each type can have, and how much of it is read. A password, `p`, is never kept.
        let (lengths, keep) = match (part, kind) {
            (Part::Request, b'Q' | b'P' | b'B') => (1..=MAX_LEN, MAX_KEPT),
            (Part::Request, b'D' | b'E' | b'C') => (2..=1024, 1024),
            (Part::Request, b'S' | b'H' | b'X' | b'c') => (0..=0, 0),
            (Part::Request, b'd' | b'f' | b'p' | b'F') => (0..=MAX_LEN, 0),
            (Part::Response, b'1' | b'2' | b'3' | b'n' | b's' | b'I' | b'c') => (0..=0, 0),
            (Part::Response, b'Z') => (1..=1, 0),
            (Part::Response, b'C') => (1..=128, 128),
            (Part::Response, b'E') => (1..=MAX_LEN, 256),
            (Part::Response, b'T') => (2..=1 << 20, 16 << 10),
            (Part::Response, b'D') => (2..=MAX_LEN, if wants_rows { MAX_KEPT } else { 0 }),
            (Part::Response, b'd' | b'N' | b'V') => (0..=MAX_LEN, 0),
            (Part::Response, b'R' | b'K' | b'S' | b'A' | b't' | b'G' | b'H' | b'W' | b'v') => {
                (2..=1 << 20, 0)
            }
            _ => return Err(Fault::Malformed),
        };
        let len = length([a, b, c, d])?;
        if lengths.contains(&len) {
            Ok(Some(Frame { header: HEADER, len, keep }))
        } else {
            Err(Fault::Malformed)
        }
    }

    fn request(&mut self, message: Message, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        let Message { header, mut payload, began, .. } = message;
        let awaited = match (self.phase, header[0]) {
            (Phase::Startup, _) => Awaited::Login(began),
            (_, b'S') | (Phase::Ready, b'F') => Awaited::Sync(None),
            (Phase::Discarding, _) => return Ok(()),
            (_, b'Q') => Awaited::Simple(Self::simple(message, queries, cx)),
            (_, b'P') => Awaited::Parse(self.statements.prepare(payload, cx)?, began),
            (_, b'B') => {
                self.statements.bind(payload, cx)?;
                Awaited::Bind
            }
            (_, b'D') => Awaited::Describe(self.statements.named(payload)?.cloned()),
            (_, b'E') => {
                let portal = string(&mut payload).ok_or(Fault::Malformed)?;
                Awaited::Execute(self.execute(portal, began, queries, cx))
            }
            (_, b'C') => return self.statements.close(payload),
            _ => return Ok(()),
        };
        self.phase = Phase::Ready;
        self.awaited.push_back(awaited);
        Ok(())
    }

    fn response(&mut self, message: Message, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        let payload = message.payload;
        match message.header[0] {
            b'1' => self.answered(|it| matches!(it, Awaited::Parse(..))).map(drop),
            b'2' => self.answered(|it| matches!(it, Awaited::Bind)).map(drop),
            b'T' | b'n' => self.describe(payload, cx),
            b'D' => self.row(payload, queries, cx),
            b'C' | b's' => self.complete(payload, queries, cx),
            b'I' => self.pass_over_empty(queries, cx),
            b'E' => self.fail(fields::sqlstate(payload).ok_or(Fault::Malformed)?, queries, cx),
            b'G' => self.begin_copy(),
            b'W' => Err(Fault::OtherMode),
            b'Z' => {
                // A simple query has at least one statement that completes.
                let ended = self.answered(|it| match it {
                    Awaited::Simple(run) => run.answer.operation.is_some() || queries.is_in_step(),
                    other => matches!(other, Awaited::Login(_) | Awaited::Sync(_)),
                })?;
                if let Awaited::Simple(run) | Awaited::Sync(Some(run)) = ended {
                    queries.finish(run.id, Outcome::Answered(run.answer), cx);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn is_idle(&self) -> bool {
        self.awaited.is_empty()
    }

    fn is_servers_turn(&self) -> bool {
        matches!(self.awaited.back(), Some(Awaited::Simple(_) | Awaited::Sync(_)))
    }

    /// A notice, a changed setting, a notification, and the answer to a Close, which is not followed.
    fn is_unprompted(&self, first: u8) -> bool {
        matches!(first, b'N' | b'S' | b'A' | b'3')
    }

    fn reset(&mut self) {
        *self = Self::new(Opening::Request);
    }

    fn size(&self) -> usize {
        allocation(size_of::<Self>()) + allocation(self.awaited.len() * size_of::<Awaited>())
    }
}
