//! The one uprobe program. Its attach cookie says which `Probe` fired.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use overhear_ebpf_common::{Call, Found, Member, Object, Probe, Record, Source, Stream, Tally};

use crate::emit;
use crate::kernel::{Task, now, random_id, read_user};
use crate::maps::{CALLS, STREAMS, count, entry, entry_or_zeroed, volatile};
use crate::site::Site;
use crate::{aead, scope};

/// Types of TLS records.
pub const HANDSHAKE: u8 = 22;
pub const APPLICATION_DATA: u8 = 23;

const SIZES: u32 = 256 | 512 | 1 << 10 | 4 << 10 | 16 << 10 | 64 << 10 | 256 << 10 | 512 << 10;

#[uprobe]
fn tls(context: ProbeContext) -> u32 {
    if let Some(member) = scope::current(Task::current().pid())
        && let Some(call) = call(member)
    {
        if member.probe_fired == 0 {
            member.probe_fired = 1;
        }
        (call.found.span.len, call.found.span.time) = (0, 0);
        dispatch(Site::new(&context), member, call);
        if volatile(&call.found.span.len) != 0 {
            transfer(member, &mut call.found);
        }
    }
    0
}

/// The current thread's key. The top bit keeps it apart from addresses.
#[inline(always)]
pub fn thread(member: &Member) -> Object {
    Object { process: member.id, address: bpf_get_current_pid_tgid() | 1 << 63 }
}

/// The current thread's entry in `CALLS`.
#[inline(never)]
pub fn call(member: &Member) -> Option<&'static mut Call> {
    entry_or_zeroed(&CALLS, &thread(member))
}

#[inline(never)]
pub fn close(member: &Member, connection: u64) -> Option<()> {
    let key = Object { process: member.id, address: connection };
    emit::close(entry(&STREAMS, &key)?, Record::SENT);
    STREAMS.remove(key).ok()
}

#[inline(never)]
fn dispatch(site: Site, member: &Member, call: &mut Call) {
    let is = |probe| site.cookie.is(probe);
    if is(Probe::Received) || is(Probe::Sent) {
        plaintext(site, &mut call.found);
    } else if is(Probe::EnterRead) || is(Probe::EnterWrite) {
        enter(site, call);
    } else if is(Probe::Exit) {
        exit(site, call);
    } else if is(Probe::Close) {
        let object = site.operand(0);
        close(member, object);
        aead::free(member, object);
    } else if is(Probe::AeadInit) {
        aead::init(member, site.operand(0));
    } else if is(Probe::AeadExitOpen) {
        aead::finish(member, call);
        if site.has(0) && site.operand(0) as u32 == 0 {
            call.found.span.len = 0;
        }
    } else if aead::begin(site, member, call).is_some() && is(Probe::AeadSeal) {
        aead::finish(member, call);
    }
}

#[inline(never)]
fn plaintext(site: Site, found: &mut Found) {
    let len = site.operand(2) as i32;
    if len > 0 && (!site.has(3) || site.operand(3) as u8 == APPLICATION_DATA) && site.operand(4) as u32 == 0 {
        let direction = if site.cookie.is(Probe::Sent) { Record::SENT } else { Record::RECEIVED };
        found.set(site.operand(0), direction, site.operand(1), len as u64);
    }
}

#[inline(never)]
fn enter(site: Site, call: &mut Call) {
    call.connection = site.operand(0);
    call.buffer = site.operand(1);
    call.count = site.operand(2);
    // A request starts with its write, which may block for long.
    call.began = if site.cookie.is(Probe::EnterWrite) { now() } else { 0 };
}

#[inline(never)]
fn exit(site: Site, call: &mut Call) {
    let result = site.operand(0) as i32;
    if call.connection != 0 && result > 0 {
        let len = if call.count == 0 { result as u64 } else { read_user(call.count) };
        let direction = if call.began == 0 { Record::RECEIVED } else { Record::SENT };
        call.found.set(call.connection, direction, call.buffer, len);
        call.found.span.time = call.began;
    }
    call.connection = 0;
}

#[inline(never)]
fn transfer(member: &mut Member, found: &mut Found) {
    if found.span.time == 0 {
        found.span.time = now();
    }
    if let Some(stream) = stream(member, found.connection) {
        emit::append::<SIZES, true>(stream, found.direction as u16, &mut found.span);
    }
}

#[inline(never)]
fn stream(member: &mut Member, address: u64) -> Option<&'static mut Stream> {
    let stream = entry_or_zeroed(&STREAMS, &Object { process: member.id, address })?;
    if stream.source.stream == 0 {
        (stream.source.process, stream.source.transport) = (member.id, Source::TLS);
        stream.source.pid = Task::current().pid();
        stream.source.stream = random_id();
        member.decrypted = 1;
        member.streamed = 1;
        if volatile(&member.greeted) == 0 {
            count(Tally::LateAttaches, 1);
        }
    }
    Some(stream)
}
