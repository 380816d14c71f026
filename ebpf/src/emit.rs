//! Writes to the ring buffers, straight into reservations.

use core::arch::asm;
use core::ffi::c_void;
use core::ptr;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helpers;
use overhear_ebpf_common::{Notice, Record, SkipSlot, Source, Span, Stream, Tally};

use crate::config;
use crate::kernel::now;
use crate::maps::{NOTICES, RECORDS, SKIPS, count, volatile};

/// A reservation's size must be constant, so it is a power of two between these.
const SMALLEST_PIECE: u64 = 256;
const LARGEST_PIECE: u64 = 1 << 20;

/// Where bytes come from.
pub trait Origin: Copy {
    /// How many pieces one copy may take. The verifier's work grows with it.
    const PIECES: usize;

    /// # Safety
    /// `to` has room for `len` bytes.
    unsafe fn load(self, at: u64, to: *mut c_void, len: u32) -> bool;
}

/// The current process's memory.
#[derive(Clone, Copy)]
pub struct Memory<const PIECES: usize>;

impl<const PIECES: usize> Origin for Memory<PIECES> {
    const PIECES: usize = PIECES;

    unsafe fn load(self, at: u64, to: *mut c_void, len: u32) -> bool {
        // SAFETY: the helper checks the source, and the caller the destination.
        unsafe { helpers::bpf_probe_read_user(to, len, at as _) == 0 }
    }
}

/// Copies a stream's next bytes from the process's memory.
pub fn append<const PIECES: usize>(stream: &mut Stream, direction: u16, span: &mut Span) {
    let end = &mut stream.offsets[usize::from(direction & 1)];
    span.offset = *end;
    *end += span.len;
    copy(stream, direction, span, u64::MAX, Memory::<PIECES>);
}

/// Copies what is not skipped, and counts what is lost. Bytes from `floor` on may still come.
#[inline(never)]
pub fn copy<O: Origin>(stream: &mut Stream, direction: u16, span: &mut Span, floor: u64, origin: O) {
    let skipped = skipped(stream, direction, span);
    advance(span, skipped);
    for _ in 1..O::PIECES {
        if volatile(&span.len) <= LARGEST_PIECE {
            break;
        }
        piece::<O, LARGEST_PIECE>(stream, direction, span, floor, origin);
    }
    if volatile(&span.len) != 0 {
        piece::<O, SMALLEST_PIECE>(stream, direction, span, floor, origin);
    }
    if volatile(&span.len) != 0 {
        lose(stream, direction, span, span.len);
    }
}

/// Sends a record without bytes.
#[inline(never)]
pub fn mark(source: &Source, kind: u16, direction: u16, offset: u64, floor: u64) {
    if let Some(record) = reserve(source, kind, 0) {
        (record.time, record.offset, record.floor) = (now(), offset, floor);
        (record.len, record.direction) = (0, direction);
        submit(record);
    }
}

/// Says that the end that sends in `direction` closed the stream.
pub fn close(stream: &Stream, direction: u16) {
    mark(&stream.source, Record::CLOSE, direction, stream.offsets[0], stream.offsets[1]);
}

/// Tells the privileged side. Returns the notice's time, or zero if it was lost.
#[inline(never)]
pub fn notice(kind: u32, pid: u32, process: u64, value: u64, code_pages: u64) -> u64 {
    let Some(mut entry) = NOTICES.reserve(0) else {
        count(Tally::TableEventsLost, 1);
        return 0;
    };
    let time = now();
    entry.write(Notice { kind, pid, process, time, value, code_pages });
    entry.submit(0);
    time
}

/// Reserves a record with `room` bytes after it, which must then be submitted.
#[inline(always)]
pub fn reserve(source: &Source, kind: u16, room: u64) -> Option<&'static mut Record> {
    let ring = ptr::from_ref(&RECORDS).cast_mut().cast();
    // SAFETY: the reservation is aligned, large enough, and ours until it is submitted.
    let record = unsafe {
        helpers::bpf_ringbuf_reserve(ring, size_of::<Record>() as u64 + room, 0).cast::<Record>().as_mut()
    };
    let Some(record) = record else {
        count(Tally::RingEventsLost, 1);
        return None;
    };
    (record.source, record.kind, record.other_lost) = (*source, kind, 0);
    Some(record)
}

/// The reader comes by on a timer. Waking it costs the program more than a probe does, so that is
/// only for a ring that is filling.
#[inline(always)]
pub fn submit(record: &'static mut Record) {
    let ring = ptr::from_ref(&RECORDS).cast_mut().cast();
    // SAFETY: it is a ring buffer.
    let waiting = unsafe { helpers::bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) };
    let flags = if waiting >= config!(wake_at).into() { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    // SAFETY: only `reserve` makes such a reference.
    unsafe { helpers::bpf_ringbuf_submit(ptr::from_mut(record).cast(), flags.into()) };
}

/// Copies the start of `span` into a reservation of at least `MIN` bytes.
#[inline(never)]
fn piece<O: Origin, const MIN: u64>(
    stream: &mut Stream,
    direction: u16,
    span: &mut Span,
    floor: u64,
    origin: O,
) {
    let len = opaque(span.len.min(LARGEST_PIECE));
    let mut room = MIN;
    while room < LARGEST_PIECE && room < len {
        room *= 2;
    }
    let Some(record) = reserve(&stream.source, Record::DATA, room) else {
        return lose(stream, direction, span, len);
    };
    record.other_lost = stream.lost[usize::from(direction & 1 ^ 1)];
    (record.time, record.offset, record.floor) = (span.time, span.offset, floor.min(span.offset));
    (record.len, record.direction) = (len as u32, direction);
    // The verifier must see the bounds on the very register that the helper gets.
    let last = opaque(len.wrapping_sub(1));
    // SAFETY: the reservation has `room` bytes after the record.
    if last >= room || !unsafe { origin.load(span.at, ptr::from_mut(record).add(1).cast(), last as u32 + 1) }
    {
        // The empty record still tells the reader how far the stream has come.
        count(Tally::UnreadableBytesLost, record.len.into());
        record.offset += u64::from(record.len);
        (record.floor, record.len) = (record.offset, 0);
    }
    submit(record);
    advance(span, len);
}

/// How many of the span's first bytes the parsing side does not want.
#[inline(never)]
fn skipped(stream: &Stream, direction: u16, span: &Span) -> u64 {
    let this = usize::from(direction & 1);
    let id = stream.source.stream;
    let Some(slot) = SKIPS.get(SkipSlot::index(id) as u32).filter(|slot| volatile(&slot.stream) == id) else {
        return 0;
    };
    let len = match stream.offsets[this ^ 1] < volatile(&slot.until_reply[this]) {
        true => span.len,
        false => volatile(&slot.until[this]).saturating_sub(span.offset).min(span.len),
    };
    // The slot may have changed hands meanwhile.
    if volatile(&slot.stream) == id { len } else { 0 }
}

#[inline(never)]
fn lose(stream: &mut Stream, direction: u16, span: &mut Span, len: u64) {
    advance(span, len);
    stream.lost[usize::from(direction & 1)] = span.offset;
    count(Tally::RingBytesLost, len);
}

fn advance(span: &mut Span, len: u64) {
    span.at += len;
    span.offset += len;
    span.len -= len;
}

/// Hides a value's history from the optimiser.
#[inline(always)]
fn opaque(mut value: u64) -> u64 {
    // SAFETY: it has no instructions.
    unsafe { asm!("/* {0} */", inout(reg) value, options(nomem, nostack)) };
    value
}
