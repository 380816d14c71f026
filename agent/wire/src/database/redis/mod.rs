//! Redis's protocol, RESP 2 and 3: pipelines, transactions and subscriptions.
//!
//! Each value is a message of its own: a line, and for a string its bytes. An aggregate only adds to the count
//! of values that its reply still has, so nesting takes no memory.

mod names;

use std::collections::VecDeque;

use memchr::memchr;
use overhear_model::http::Part;
use overhear_model::memory::allocation;
use overhear_model::query::{Answer, Outcome, Parameter, QueryId};
use overhear_model::time::Time;

use super::framer::{Frame, Message};
use super::queries::{Asked, Queries};
use super::{Dialect, Fault, Opening, keyword};
use crate::context::Context;

/// What is kept of a command's arguments: of each, and of all.
const MAX_ARGUMENT: usize = 2 << 10;
const MAX_ARGUMENTS: usize = 8 << 10;
const MAX_COUNT: usize = 64;
/// Enough for a command's name, an error's prefix or the kind of a push.
const MAX_WORD: usize = 32;
/// The server's default limit for a string.
const MAX_LEN: u64 = 512 << 20;
const CRLF: u64 = 2;

#[derive(Default)]
pub struct Redis {
    command: Command,
    /// Oldest first.
    awaited: VecDeque<Awaited>,
    reply: Reply,
    /// In RESP 2, a subscriber's messages are arrays that answer nothing.
    has_array_pushes: bool,
}

/// The command that is arriving.
#[derive(Default)]
struct Command {
    began: Time,
    /// How many of its strings are still to come.
    left: u64,
    count: u64,
    name: Option<&'static str>,
    /// The starts of its arguments, end to end, and the length of each.
    text: Vec<u8>,
    lengths: Vec<usize>,
}

struct Awaited {
    name: Option<&'static str>,
    /// `None` for a command that only sets up the connection.
    id: Option<QueryId>,
    began: Time,
    /// A subscription is confirmed once for each channel.
    replies: u64,
}

/// The reply or push that is arriving.
#[derive(Default)]
struct Reply {
    /// How many of its values are still to come, and have come.
    left: u64,
    seen: u64,
    kind: u8,
    /// Its first element, if that is one of [`names::PUSHES`].
    push: Option<&'static str>,
    /// Its last value so far is the number zero, as when no subscription is left.
    ends_in_zero: bool,
    error: Option<&'static str>,
}

pub fn opening(bytes: &[u8]) -> Option<Opening> {
    let (name, rest) = first_command(bytes)?;
    let names_library = rest.get(..13).is_some_and(|next| next.eq_ignore_ascii_case(b"$7\r\nSETINFO\r\n"));
    let is_login = matches!(name?, "HELLO" | "AUTH") || names_library;
    Some(if is_login { Opening::Login } else { Opening::Request })
}

/// The name, if it is known, of the command that `bytes` start with, and what follows the name.
fn first_command(mut bytes: &[u8]) -> Option<(Option<&'static str>, &[u8])> {
    let mut length = |kind| {
        let line = bytes.split_off(..=memchr(b'\n', bytes.get(..16).unwrap_or(bytes))?)?;
        number(line).filter(|&number| line[0] == kind && number > 0)
    };
    let len = usize::try_from(length(b'*').and(length(b'$'))?).ok()?;
    let name = bytes.split_off(..len)?;
    let rest = bytes.strip_prefix(b"\r\n")?;
    (len <= MAX_WORD && name.first()?.is_ascii_alphabetic()).then(|| (names::command(name), rest))
}

/// The number between a line's type and its CRLF. Null, which is -1, counts as zero.
fn number(line: &[u8]) -> Option<u64> {
    match line.get(1..)?.strip_suffix(b"\r\n")? {
        b"-1" => Some(0),
        digits => str::from_utf8(digits).ok()?.parse().ok(),
    }
}

fn without_crlf<'a>(message: Message<'a>) -> &'a [u8] {
    let len = usize::try_from(message.len.saturating_sub(CRLF)).unwrap_or(usize::MAX);
    message.payload.get(..len).unwrap_or(message.payload)
}

impl Redis {
    fn ask(&mut self, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        let Command { began, count, name, ref text, ref lengths, .. } = self.command;
        let mut rest = &text[..];
        let parameters: Vec<_> = lengths
            .iter()
            .filter_map(|&len| Some(Parameter { binary: false, bytes: rest.split_off(..len)? }))
            .collect();
        let is_about_replies =
            parameters.first().is_some_and(|first| first.bytes.eq_ignore_ascii_case(b"REPLY"));
        let id = match name {
            Some("MONITOR" | "SYNC" | "PSYNC") => return Err(Fault::OtherMode),
            Some("CLIENT") if is_about_replies => return Err(Fault::OtherMode),
            Some("HELLO" | "CLIENT" | "QUIT") => None,
            _ => Some(
                queries
                    .start(Asked { began, operation: name, statement: &[], parameters: &parameters }, cx)
                    .id,
            ),
        };
        let is_subscription = name.is_some_and(|name| name.ends_with("SUBSCRIBE"));
        let replies = if is_subscription { (count - 1).max(1) } else { 1 };
        self.awaited.push_back(Awaited { name, id, began, replies });
        self.command = Command::default();
        Ok(())
    }

    /// A whole reply or push has come.
    fn conclude(&mut self, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        let Reply { kind, push, ends_in_zero, error, .. } = self.reply;
        let oldest = self.awaited.front().and_then(|awaited| awaited.name);
        let confirms = push.is_some() && push == oldest;
        let is_push = kind == b'>' || (push.is_some() && self.has_array_pushes);
        if kind == b'*' && (confirms || is_push) && push.is_some_and(|push| push.ends_with("SUBSCRIBE")) {
            self.has_array_pushes = !ends_in_zero;
        }
        if is_push && !confirms {
            return Ok(());
        }
        let awaited = self.awaited.front_mut().ok_or(Fault::Unpaired)?;
        awaited.replies = if confirms { awaited.replies - 1 } else { 0 };
        let Some(Awaited { name, id, began, .. }) = self.awaited.pop_front_if(|awaited| awaited.replies == 0)
        else {
            return Ok(());
        };
        self.has_array_pushes &= name != Some("RESET");
        match (id, error) {
            (Some(id), _) => {
                let answer = Answer { error: error.map(str::to_owned), ..Answer::default() };
                queries.finish(id, Outcome::Answered(answer), cx);
            }
            // Any other error only makes the client go on without the feature.
            (None, Some(error @ "WRONGPASS")) => {
                queries.report_failure(
                    Asked { began, operation: name, ..Asked::default() },
                    error.to_owned(),
                    cx,
                );
            }
            (None, _) => {}
        }
        Ok(())
    }
}

impl Command {
    /// How much of its next string is wanted.
    fn room(&self) -> usize {
        match self.name {
            _ if self.left == self.count => MAX_WORD,
            Some(name) if names::may_hold_password(name) => 0,
            _ if self.lengths.len() == MAX_COUNT => 0,
            _ => MAX_ARGUMENT.min(MAX_ARGUMENTS - self.text.len()),
        }
    }
}

impl Dialect for Redis {
    fn starts_request(&self, bytes: &[u8]) -> bool {
        first_command(bytes).is_some()
    }

    fn measure(&self, part: Part, bytes: &[u8]) -> Result<Option<Frame>, Fault> {
        let (kinds, keep): (&[u8], _) = match part {
            Part::Request if self.command.left == 0 => (b"*", 0),
            Part::Request => (b"$", self.command.room()),
            Part::Response => (b"$=!*%~>|+-:_,#(", MAX_WORD),
        };
        let kind = *bytes.first().filter(|kind| kinds.contains(kind)).ok_or(Fault::Malformed)?;
        let Some(line) = memchr(b'\n', bytes).map(|end| &bytes[..=end]) else { return Ok(None) };
        let len = match kind {
            _ if !line.ends_with(b"\r\n") => return Err(Fault::Malformed),
            b'$' if line == b"$-1\r\n" => 0,
            b'$' | b'=' | b'!' => number(line).filter(|&len| len <= MAX_LEN).ok_or(Fault::Malformed)? + CRLF,
            _ => 0,
        };
        Ok(Some(Frame { header: line.len(), len, keep }))
    }

    fn request(&mut self, message: Message, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        let command = &mut self.command;
        if command.left == 0 {
            let count = number(message.header).ok_or(Fault::Malformed)?;
            *command = Command { began: message.began, left: count, count, ..Command::default() };
            return Ok(());
        }
        let string = without_crlf(message);
        if command.left == command.count {
            command.name = names::command(string);
        } else if command.room() > 0 {
            command.text.extend(string);
            command.lengths.push(string.len());
        }
        command.left -= 1;
        if command.left == 0 { self.ask(queries, cx) } else { Ok(()) }
    }

    fn response(&mut self, message: Message, queries: &mut Queries, cx: &mut Context) -> Result<(), Fault> {
        let (&kind, line) = message.header.split_first().ok_or(Fault::Malformed)?;
        let reply = &mut self.reply;
        if reply.left == 0 {
            *reply = Reply { left: 1, kind, ..Reply::default() };
        }
        let count =
            || number(message.header).filter(|&count| count <= u32::MAX.into()).ok_or(Fault::Malformed);
        let children = match kind {
            b'*' | b'~' | b'>' => count()?,
            b'%' => 2 * count()?,
            // Attributes are pairs that come before the value that they describe.
            b'|' => 2 * count()? + 1,
            _ => 0,
        };
        // A transaction's commands are only queued, and fail in its reply.
        let is_transaction = self.awaited.front().is_some_and(|awaited| awaited.name == Some("EXEC"));
        if matches!(kind, b'-' | b'!') && (reply.seen == 0 || is_transaction) {
            reply.error.get_or_insert(names::error(if kind == b'-' { line } else { message.payload }));
        }
        if reply.seen == 1 && kind == b'$' && matches!(reply.kind, b'*' | b'>') {
            reply.push = keyword::find(names::PUSHES, without_crlf(message));
        }
        reply.ends_in_zero = message.header == b":0\r\n";
        reply.seen += 1;
        reply.left = (reply.left - 1).saturating_add(children);
        if reply.left == 0 { self.conclude(queries, cx) } else { Ok(()) }
    }

    fn is_idle(&self) -> bool {
        self.awaited.is_empty() && self.reply.left == 0
    }

    fn is_unprompted(&self, first: u8) -> bool {
        first == b'>' || (first == b'*' && self.has_array_pushes)
    }

    fn reset(&mut self) {
        *self = Self { has_array_pushes: self.has_array_pushes, ..Self::default() };
    }

    fn size(&self) -> usize {
        allocation(size_of::<Self>())
            + allocation(self.awaited.len() * size_of::<Awaited>())
            + allocation(self.command.text.capacity())
            + allocation(self.command.lengths.capacity() * size_of::<usize>())
    }
}
