//! Tells the prober when it may take the programs for Unix sockets off their tracepoints, and when it needs them back.
//!
//! Every send and receive on the machine passes those tracepoints, so a busy machine pays for them.

use aya_ebpf::macros::cgroup_sock_addr;
use aya_ebpf::programs::SockAddrContext;
use overhear_ebpf_common::{Member, Notice, Tally};

use crate::arch::SYSCALL_ARGUMENTS;
use crate::kernel::{Task, read, read_user, user_registers};
use crate::maps::{count, is_set, store, tally};
use crate::unix::{self, SOCK_STREAM};
use crate::{config, emit, scope};

/// Counts a send or receive of any process. Two CPUs can undo each other's counts, which does no harm.
#[inline(always)]
pub fn count_call() {
    if !is_set(Tally::CountingSocketCalls) {
        return;
    }
    let calls = tally(Tally::SocketCalls) + 1;
    store(Tally::SocketCalls, calls);
    if calls.is_multiple_of(Notice::SOCKET_CALLS_APART) {
        emit::notice(Notice::SOCKET_CALLS, 0, 0, 0, 0);
    }
}

#[inline(never)]
pub fn mark_user(pid: u32, member: &mut Member) {
    if member.uses_unix == 0 {
        member.uses_unix = 1;
        emit::notice(Notice::USES_UNIX, pid, member.id, 0, 0);
    }
}

// aya knows no hooks for Unix sockets, so the loader replaces the ones that are named here.

#[cgroup_sock_addr(connect4)]
fn unix_connecting(context: SockAddrContext) -> i32 {
    if !is_stream(&context) {
        return 1;
    }
    let pid = Task::current().pid();
    if let Some(member) = scope::member(pid) {
        if asks_the_system() {
            return 1;
        }
        mark_user(pid, member);
        // After the mark: the prober sets this flag first, and then looks for marks.
        if is_set(Tally::UnixPaused) {
            count(Tally::LateAttaches, 1);
        }
    } else if is_set(Tally::UnixPaused) && !is_set(Tally::OutsiderConnected) {
        // The server may be a member that has not shown itself.
        store(Tally::OutsiderConnected, 1);
        emit::notice(Notice::OUTSIDER_CONNECTS, 0, 0, 0, 0);
    }
    1
}

/// It runs only for a socket that has a name, which is a server's. Runtimes ask for that as they listen or accept.
#[cgroup_sock_addr(getsockname4)]
fn unix_naming(context: SockAddrContext) -> i32 {
    let pid = Task::current().pid();
    if let Some(member) = scope::member(pid).filter(|_| is_stream(&context)) {
        mark_user(pid, member);
    }
    1
}

#[inline(always)]
fn is_stream(context: &SockAddrContext) -> bool {
    // SAFETY: the context is this program's.
    unsafe { (*context.sock_addr).type_ == u32::from(SOCK_STREAM) }
}

/// Whether a socket is a server's, or a client's whose server is not the system's.
#[inline(never)]
pub fn may_carry_calls(sock: u64) -> bool {
    if !(unix::is_unix(sock) && unix::is_stream(sock) && unix::is_named(sock)) {
        return false;
    }
    if read::<u64>(sock, config!(unix.unix_sock_addr)) != 0 {
        return true;
    }
    let name: u64 = read(read(sock, config!(unix.unix_sock_peer)), config!(unix.unix_sock_addr));
    !is_of_the_system(name + u64::from(config!(unix.unix_address_name)), |at| read(at, 0))
}

/// Whether the current `connect` is to one of the system's services.
#[inline(never)]
fn asks_the_system() -> bool {
    is_of_the_system(read(user_registers(), SYSCALL_ARGUMENTS[1] as u32 * 8), read_user)
}

/// Whether a `sockaddr_un` is of systemd, or of a service that the C library asks for names for nearly every program.
#[inline(always)]
fn is_of_the_system(address: u64, load: impl Fn(u64) -> u64) -> bool {
    const PATH: u64 = 2;
    let first = load(address + PATH);
    let second = load(address + PATH + 5);
    let is = |start: &[u8; 8], end: &[u8; 8]| {
        first == u64::from_le_bytes(*start) && second == u64::from_le_bytes(*end)
    };
    // The two words overlap, and make 13 bytes.
    is(b"/var/run", b"run/nscd") || is(b"/run/sys", b"systemd/") || is(b"/var/lib", b"lib/sss/")
}
