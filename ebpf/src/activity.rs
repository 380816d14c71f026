//! Reports the starts and ends of programs to the parsing side. See [`ActivityHead`].

use core::ptr;

use aya_ebpf::bindings::BPF_RB_PROD_POS;
use aya_ebpf::helpers::generated as helpers;
use overhear_ebpf_common::{ActivityHead, ExecEvent, ExitEvent, GENERATIONS, Lineage, Tally};

use crate::emit::{self, opaque, turns};
use crate::kernel::{Task, now};
use crate::maps::{ACTIVITY, RECORDS, count, raw, zeroed};

const LONGEST_COMMAND_LINE: u64 = 4096;

/// The current process has become a new program.
#[inline(always)]
pub fn exec(task: Task) {
    // Before the two ways part, or the verifier would go through its loop twice.
    let mut births = zeroed();
    lineage(task, &mut births);
    let line = task.command_line();
    // Most command lines are short, and a reservation's size must be a constant.
    match line.end - line.start {
        len @ ..=512 => send_exec::<512>(task, &births, line.start, len),
        len => send_exec::<LONGEST_COMMAND_LINE>(task, &births, line.start, len),
    }
}

/// The last thread of the current process is leaving.
#[inline(never)]
pub fn exit(task: Task, peak_pages: u64) {
    let Some(event) = reserve::<ExitEvent>(ActivityHead::EXIT, 0) else { return };
    event.process = task.birth(task.namespace_level());
    event.status = task.exit_status().into();
    event.peak_pages = peak_pages;
    event.cpu_ns = task.cpu_time();
    submit(event, 0);
}

#[inline(never)]
pub fn lineage(mut task: Task, lineage: &mut Lineage) {
    let level = task.namespace_level();
    for index in turns(GENERATIONS as u64) {
        let Some(birth) = lineage.get_mut(index as usize) else { return };
        *birth = task.birth(level);
        if birth.pid <= 1 {
            birth.pid = 0;
            return;
        }
        task = task.parent();
    }
}

/// Reserves an event that starts with an [`ActivityHead`] and has `room` bytes after it. It must be submitted.
#[inline(always)]
pub fn reserve<T>(kind: u64, room: u64) -> Option<&'static mut T> {
    // SAFETY: it is a ring buffer.
    let entry = unsafe { helpers::bpf_ringbuf_reserve(raw(&ACTIVITY), size_of::<T>() as u64 + room, 0) };
    if entry.is_null() {
        count(Tally::ActivityLost, 1);
        return None;
    }
    // SAFETY: so is this. The reservation is aligned, large enough, and ours until it is submitted.
    unsafe {
        let position = helpers::bpf_ringbuf_query(raw(&RECORDS), BPF_RB_PROD_POS.into());
        entry.cast::<ActivityHead>().write(ActivityHead { time: now(), position, kind });
        Some(&mut *entry.cast())
    }
}

#[inline(always)]
pub fn submit<T>(event: &'static mut T, room: u64) {
    // SAFETY: only `reserve` makes such a reference.
    unsafe { emit::publish(raw(&ACTIVITY), ptr::from_mut(event).cast(), size_of::<T>() as u64 + room) };
}

/// Of a command line that is longer than `ROOM`, it takes both ends, since wrappers put the real command last.
#[inline(never)]
fn send_exec<const ROOM: u64>(task: Task, lineage: &Lineage, line: u64, len: u64) {
    let Some(event) = reserve::<ExecEvent>(ActivityHead::EXEC, ROOM) else { return };
    event.lineage = *lineage;
    task.executable_name(&mut event.executable);
    // The verifier must see the bounds on the very register that the helper gets.
    let kept = (opaque(len.clamp(1, ROOM) - 1) & (ROOM - 1)) + 1;
    let after = ptr::from_mut(event).wrapping_add(1).cast::<u8>();
    // SAFETY: the helper checks the source, and the reservation has `ROOM` bytes after the event.
    let copy = |to: u64, from: u64, count: u64| unsafe {
        helpers::bpf_probe_read_user(after.add(to as usize).cast(), count as u32, from as _) == 0
    };
    let half = ROOM / 2;
    let is_read = copy(0, line, kept) && (len <= ROOM || copy(half, line + len - half, half));
    event.command_line_len = if is_read { kept } else { 0 };
    submit(event, ROOM);
}
