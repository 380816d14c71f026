//! Leaves the database connections of processes that are no agents uncopied.
//!
//! The parsing side marks such a connection as idle, and takes the mark off once its process is an agent.
//! That can be 250 ms after the first model call, and a tool may send a query sooner. So traffic that looks
//! like a call *wakes* its process and that one's descendants for a few seconds, in which their idle
//! connections are copied. An [`Allowance`] bounds the cost to a process that only seems to call a model.

use overhear_ebpf_common::{Allowance, Config, Member, Record, Span, Stream, Tally};

use crate::emit::{Origin, skip_slot, turns};
use crate::kernel::filled;
use crate::maps::{count, flag, store, tally, volatile};
use crate::scope;

/// Long enough for a parsing side that is far behind.
const AWAKE_SECONDS: u32 = 5;
/// How many ancestors can wake a process.
const ANCESTORS: u64 = 6;
/// In kibibytes, each record being at least one. The first is for each connection, so that one which
/// has been quiet is copied however busy the others are. The second fills the ring enough to wake its reader.
const STREAM_ALLOWANCE: u32 = 32;
const PROCESS_ALLOWANCE: u32 = 4096;

/// Whether to copy `span`.
#[inline(never)]
pub fn is_wanted(stream: &mut Stream, direction: u16, span: &Span, origin: impl Origin) -> bool {
    if !flag(Config::EFFECTS) {
        return true;
    }
    // Copying resumes only where a write begins.
    if stream.paused != 0 && (direction != Record::SENT || stream.in_write != 0) {
        return false;
    }
    let slot = skip_slot(stream);
    let is_idle = slot.is_some_and(|slot| volatile(&slot.idle) != 0);
    if is_idle && !may_copy_idle(stream, direction, span) {
        stream.paused = 1;
        return false;
    }
    if stream.paused != 0 {
        stream.paused = 0;
        // The reader must not take the answers that it missed for the answer to this.
        let received = usize::from(Record::RECEIVED);
        stream.lost[received] = stream.offsets[received];
    }
    // A connection that is idle, or is skipped for good, is known to carry no call.
    if !is_idle && slot.is_none_or(|slot| volatile(&slot.until[0]) != u64::MAX) {
        if stream.has_calls == 0 && starts_call(direction, span, origin) {
            stream.has_calls = 1;
        }
        if stream.has_calls != 0 {
            wake(stream, span.time);
        }
    }
    true
}

/// Wakes the stream's process. The stream must be one that may carry calls.
#[inline(never)]
pub fn wake(stream: &mut Stream, time: u64) {
    let until = seconds(time) + AWAKE_SECONDS;
    if stream.woke_until >= until {
        return;
    }
    stream.woke_until = until;
    if let Some(member) = scope::member(stream.source.pid) {
        member.awake_until = until;
        store(Tally::AwakeUntil, until.into());
        count(Tally::Wakes, 1);
    }
}

/// Whether bytes start as those of a connection with model or MCP calls do.
#[inline(never)]
fn starts_call(direction: u16, span: &Span, origin: impl Origin) -> bool {
    // SAFETY: the helper fills all of the bytes, with zeros if it fails.
    let [first, second]: [u64; 2] = unsafe { filled(|to, len| origin.load(span.at, to, len)) };
    let is = |word: u64, text: &[u8; 8], len: u32| (word ^ u64::from_le_bytes(*text)) << (64 - 8 * len) == 0;
    match direction {
        Record::SENT => is(first, b"POST    ", 5) || is(first, b"PRI * HT", 8),
        // The start of a WebSocket, and a request to an MCP server.
        _ => is(first, b"HTTP/1.1", 8) && is(second, b" 101    ", 4) || is(first, b"POST /mc", 8),
    }
}

#[inline(never)]
fn may_copy_idle(stream: &mut Stream, direction: u16, span: &Span) -> bool {
    let now = seconds(span.time);
    if tally(Tally::AwakeUntil) <= now.into() {
        return false;
    }
    let Some(member) = scope::member(stream.source.pid) else { return false };
    if direction == Record::SENT && member.awake_until <= now {
        wake_with_ancestor(member, now);
    }
    if volatile(&member.awake_until) <= now {
        return false;
    }
    let cost = (span.len >> 10) as u32 + 1;
    spend(&mut stream.allowance, now, cost, STREAM_ALLOWANCE)
        || spend(&mut member.allowance, now, cost, PROCESS_ALLOWANCE)
}

/// Wakes a member if one of its ancestors is awake.
#[inline(never)]
fn wake_with_ancestor(member: &mut Member, now: u32) {
    let wakes = tally(Tally::Wakes) as u32;
    if member.wakes_seen == wakes {
        return;
    }
    let mut pid = member.parent;
    for _ in turns(ANCESTORS) {
        let Some(ancestor) = scope::member(pid) else { break };
        if ancestor.awake_until > now {
            member.awake_until = ancestor.awake_until;
            return;
        }
        pid = ancestor.parent;
    }
    member.wakes_seen = wakes;
}

#[inline(never)]
fn spend(allowance: &mut Allowance, now: u32, cost: u32, limit: u32) -> bool {
    let period = now / Allowance::SECONDS;
    if allowance.period != period {
        *allowance = Allowance { period, spent: 0 };
    }
    let has_room = allowance.spent < limit;
    if has_room {
        allowance.spent += cost;
    }
    has_room
}

/// Near enough, and without a division.
fn seconds(nanoseconds: u64) -> u32 {
    (nanoseconds >> 30) as u32
}
