//! The one uprobe program. Its attach cookie says which `Probe` fired.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use overhear_ebpf_common::{Call, Member, Object, Probe, Record, Source, Stream, Tally};

use crate::arch::{ARGUMENTS, GO_ARGUMENTS, GOROUTINE, RESULT};
use crate::emit;
use crate::kernel::{Task, now, random_id, read_user};
use crate::maps::{CALLS, STREAMS, count, entry, entry_or_zeroed, volatile};
use crate::scope;

/// One read or write can carry 32 MiB, which is more than the ring buffer holds.
const PIECES: usize = 128;

/// The probed thread's registers.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Registers(*const u64);

impl Registers {
    #[inline(always)]
    fn get(self, index: usize) -> u64 {
        // SAFETY: the indices come from `arch`, and the verifier checks each.
        unsafe { self.0.add(index).read_volatile() }
    }
}

#[uprobe]
fn tls(context: ProbeContext) -> u32 {
    let pid = Task::current().pid();
    if let Some(member) = scope::current(pid) {
        // SAFETY: the context is this program's. For old kernels the loader makes the call a constant.
        let probe = unsafe { bpf_get_attach_cookie(context.regs.cast()) } as u8;
        if let Some(call) = step(Registers(context.regs.cast()), member.id, probe) {
            transfer(member, pid, call);
        }
    }
    0
}

/// Returns a call whose bytes are ready to be copied.
#[inline(always)]
fn step(registers: Registers, process: u64, probe: u8) -> Option<&'static mut Call> {
    let is = |other: Probe| probe == other as u8;
    if is(Probe::Exit) {
        exit(registers, process)
    } else if is(Probe::GoExitRead) {
        go_exit(registers, process)
    } else if is(Probe::GoWrite) {
        go_enter(registers, process, Record::SENT)
    } else if is(Probe::GoEnterRead) {
        go_enter(registers, process, Record::RECEIVED);
        None
    } else if is(Probe::Close) {
        close(process, registers.get(ARGUMENTS[0]))
    } else if is(Probe::GoClose) || is(Probe::GoHandshake) {
        close(process, registers.get(GO_ARGUMENTS[0]))
    } else {
        enter(registers, process, probe)
    }
}

#[inline(never)]
fn enter(registers: Registers, process: u64, probe: u8) -> Option<&'static mut Call> {
    let is = |other: Probe| probe == other as u8;
    let call = entry_or_zeroed(&CALLS, &Object { process, address: bpf_get_current_pid_tgid() })?;
    call.connection = registers.get(ARGUMENTS[0]);
    call.span.at = registers.get(ARGUMENTS[1]);
    call.span.len = registers.get(ARGUMENTS[2]);
    let (fourth, fifth) = (registers.get(ARGUMENTS[3]), registers.get(ARGUMENTS[4]));
    call.extra = if is(Probe::EnterRead) || is(Probe::EnterWrite) {
        0
    } else if is(Probe::EnterWriteEx2) {
        fifth
    } else {
        fourth
    };
    call.direction = Record::RECEIVED;
    if !is(Probe::EnterRead) && !is(Probe::EnterReadEx) {
        // A request starts with its write, which may block for long.
        (call.direction, call.span.time) = (Record::SENT, now());
    }
    None
}

/// Writes too are copied at the exit, since one may be partial, or fail and be retried.
#[inline(never)]
fn exit(registers: Registers, process: u64) -> Option<&'static mut Call> {
    let call = entry(&CALLS, &Object { process, address: bpf_get_current_pid_tgid() })?;
    let len = match registers.get(RESULT) as i32 {
        ..=0 => 0,
        result if call.extra == 0 => result as u64,
        _ => read_user(call.extra),
    };
    finish(call, len)
}

#[inline(never)]
fn go_enter(registers: Registers, process: u64, direction: u16) -> Option<&'static mut Call> {
    let goroutine = registers.get(GOROUTINE);
    let call = entry_or_zeroed(&CALLS, &Object { process, address: goroutine })?;
    call.connection = registers.get(GO_ARGUMENTS[0]);
    call.span.at = registers.get(GO_ARGUMENTS[1]);
    call.span.len = registers.get(GO_ARGUMENTS[2]);
    (call.direction, call.span.time) = (direction, now());
    let [bottom, top]: [u64; 2] = read_user(goroutine);
    call.extra = if (bottom..top).contains(&call.span.at) { top } else { 0 };
    Some(call)
}

#[inline(never)]
fn go_exit(registers: Registers, process: u64) -> Option<&'static mut Call> {
    let goroutine = registers.get(GOROUTINE);
    let call = entry(&CALLS, &Object { process, address: goroutine })?;
    if call.extra != 0 {
        // The stack may have moved, and the buffer with it.
        call.span.at += read_user::<u64>(goroutine + 8) - call.extra;
    }
    finish(call, registers.get(GO_ARGUMENTS[0]))
}

#[inline(always)]
fn finish(call: &'static mut Call, len: u64) -> Option<&'static mut Call> {
    if call.connection == 0 || len == 0 || len > call.span.len {
        call.connection = 0;
        return None;
    }
    call.span.len = len;
    if call.direction == Record::RECEIVED {
        call.span.time = now();
    }
    Some(call)
}

#[inline(never)]
fn transfer(member: &mut Member, pid: u32, call: &mut Call) {
    let stream = stream(member, pid, call.connection);
    call.connection = 0;
    if let Some(stream) = stream {
        emit::append::<PIECES>(stream, call.direction, &mut call.span);
    }
}

#[inline(never)]
fn stream(member: &mut Member, pid: u32, address: u64) -> Option<&'static mut Stream> {
    let stream = entry_or_zeroed(&STREAMS, &Object { process: member.id, address })?;
    if stream.source.stream == 0 {
        stream.source = Source { process: member.id, pid, transport: Source::TLS, stream: random_id() };
        member.decrypted = 1;
        if volatile(&member.greeted) == 0 {
            count(Tally::LateAttaches, 1);
        }
    }
    Some(stream)
}

#[inline(never)]
fn close(process: u64, address: u64) -> Option<&'static mut Call> {
    let key = Object { process, address };
    emit::close(entry(&STREAMS, &key)?, Record::SENT);
    let _ = STREAMS.remove(key);
    None
}
