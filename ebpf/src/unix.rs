//! Copies HTTP that members send and receive on Unix stream sockets, and notices TLS there.
//!
//! Each program runs in the process that makes the system call, and reads that one's own memory, so the other
//! end need not be in scope. There are two sets, and a kernel gets one:
//!
//! - Programs on kernel functions, which only Unix sockets pass. Those functions do not wait for the peer, since a
//!   thread that is inside a function misses its exit program whenever another tool attaches there.
//! - Where a kernel has no such programs, one on the tracepoints that all sockets pass. No tracepoint tells of a
//!   `close`, so that is noticed when the socket's memory is used again, or when the prober asks.

use core::ffi::c_void;

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use overhear_ebpf_common::{
    Member, Record, Socket, Source, Span, Tally, starts_http, starts_http2_frame, starts_websocket_text,
};

use crate::arch::{SYSCALL_ARGUMENTS, SYSCALL_NUMBER, transfer};
use crate::emit::{self, Memory};
use crate::encrypted::{self, Step};
use crate::kernel::{Task, inode_of, now, random_id, read, read_user, user_registers};
use crate::maps::{UNIX_SOCKETS, count, entry, entry_or_zeroed};
use crate::vectors::Passed;
use crate::{config, hello, idle, owner, scope, unix_use, unread};

const AF_UNIX: u16 = 1;
pub const SOCK_STREAM: u16 = 1;
const MSG_PEEK: u32 = 2;
/// In `sk_shutdown`.
const RCV_SHUTDOWN: u8 = 1;

/// At the exit of `skb_copy_datagram_from_iter(buffer, offset, iterator, len)`, which returns zero.
#[unsafe(no_mangle)]
#[unsafe(link_section = "fexit")]
fn unix_sent(arguments: *mut c_void) -> i32 {
    let pid = Task::current().pid();
    let Some(member) = scope::member(pid) else { return 0 };
    let [buffer, _, iterator, len, result]: [u64; 5] = read(arguments as u64, 0);
    let sock = read(buffer, config!(unix.buffer_sock));
    if result as i32 == 0 && is_unix(sock) && is_stream(sock) {
        Passed::last_of(iterator)
            .and_then(|passed| observe(pid, member, sock, Record::SENT, &passed, len as i32));
    }
    0
}

/// At the exit of `unix_stream_read_actor(buffer, skip, len, state)`, which returns the length.
#[unsafe(no_mangle)]
#[unsafe(link_section = "fexit")]
fn unix_received(arguments: *mut c_void) -> i32 {
    let pid = Task::current().pid();
    let Some(member) = scope::member(pid) else { return 0 };
    let [state, len]: [u64; 2] = read(arguments as u64, 24);
    let sock = read(read(state, config!(unix.read_state_socket)), config!(unix.socket_sock));
    if read::<u32>(state, config!(unix.read_state_flags)) & MSG_PEEK == 0 && is_stream(sock) {
        let message: u64 = read(state, config!(unix.read_state_msg));
        let passed = Passed::last_of(message + u64::from(config!(unix.msghdr_iter)));
        passed.and_then(|passed| observe(pid, member, sock, Record::RECEIVED, &passed, len as i32));
    }
    0
}

/// At the entry of `unix_release(socket)`.
#[unsafe(no_mangle)]
#[unsafe(link_section = "fentry")]
fn unix_closed(arguments: *mut c_void) -> i32 {
    let sock = read(read(arguments as u64, 0), config!(unix.socket_sock));
    let Some(socket) = entry(&UNIX_SOCKETS, &sock) else { return 0 };
    if socket.state == Socket::PLAIN {
        emit::close(&socket.stream, if peer_has_finished(sock) { Record::RECEIVED } else { Record::SENT });
    }
    forget(sock, socket);
    0
}

/// For both `sock_send_length` and `sock_recv_length`, whose arguments are `(sock, result, flags)`.
#[raw_tracepoint]
fn unix_transfer(context: RawTracePointContext) -> i32 {
    unix_use::count_call();
    let sock = context.arg(0);
    if is_unix(sock) && context.arg::<u32>(2) & MSG_PEEK == 0 {
        observe_call(sock, context.arg(1));
    }
    0
}

/// The prober runs it for each key of `UNIX_SOCKETS`; it is attached to nothing.
#[raw_tracepoint]
fn unix_check(context: RawTracePointContext) -> i32 {
    followed(context.arg(0));
    0
}

#[inline(always)]
fn observe_call(sock: u64, len: i32) -> Option<()> {
    let pid = Task::current().pid();
    let member = scope::member(pid).filter(|_| len >= 0 && is_stream(sock))?;
    let registers = user_registers();
    let register = |index: usize| read::<u64>(registers, index as u32 * 8);
    let Some((direction, argument)) = transfer(register(SYSCALL_NUMBER) as u32) else {
        // As by `sendfile` or io_uring.
        followed(sock).filter(|socket| socket.state == Socket::PLAIN)?;
        count(Tally::UnreadableBytesLost, len as u64);
        return None;
    };
    if len == 0 && direction == Record::RECEIVED && peer_has_finished(sock) {
        let stream = &followed(sock).filter(|socket| socket.state == Socket::PLAIN)?.stream;
        let end = stream.offsets[usize::from(direction)];
        emit::mark(&stream.source, Record::FINISH, direction, end, end);
    }
    let passed = Passed::last_of_call(argument, register(SYSCALL_ARGUMENTS[1]), len as u64);
    observe(pid, member, sock, direction, &passed, len)
}

#[inline(always)]
pub fn is_unix(sock: u64) -> bool {
    read::<u16>(sock, config!(unix.sock_family)) == AF_UNIX
}

#[inline(always)]
pub fn is_stream(sock: u64) -> bool {
    read::<u16>(sock, config!(unix.sock_type)) == SOCK_STREAM
}

/// Whether it or its peer has a name, as the two ends of a `socketpair` have not.
#[inline(never)]
pub fn is_named(sock: u64) -> bool {
    let has_name = |sock| read::<u64>(sock, config!(unix.unix_sock_addr)) != 0;
    has_name(sock) || has_name(read(sock, config!(unix.unix_sock_peer)))
}

#[inline(always)]
fn peer_has_finished(sock: u64) -> bool {
    read::<u8>(sock, config!(unix.sock_shutdown)) & RCV_SHUTDOWN != 0
}

#[inline(always)]
fn inode(sock: u64) -> u64 {
    match read(sock, config!(offsets.sock_socket)) {
        0 => 0,
        socket => inode_of(socket),
    }
}

/// The entry for the socket at this address. One for an earlier socket there is removed.
#[inline(never)]
fn followed(sock: u64) -> Option<&'static mut Socket> {
    // An entry without an inode is being filled in.
    let socket = entry(&UNIX_SOCKETS, &sock).filter(|socket| socket.inode != 0)?;
    if socket.inode == inode(sock) {
        return Some(socket);
    }
    if socket.state == Socket::PLAIN {
        emit::mark(&socket.stream.source, Record::GONE, Record::SENT, 0, 0);
    }
    forget(sock, socket);
    None
}

#[inline(always)]
fn forget(sock: u64, socket: &mut Socket) {
    hello::end(socket);
    let _ = UNIX_SOCKETS.remove(sock);
}

#[inline(always)]
fn observe<const WHOLE: bool>(
    pid: u32,
    member: &mut Member,
    sock: u64,
    direction: u16,
    passed: &Passed<WHOLE>,
    len: i32,
) -> Option<()> {
    if len <= 0 {
        return None;
    }
    let mut span = Span { at: passed.first_of(len as u64), len: len as u64, offset: 0, time: 0 };
    let socket = match followed(sock) {
        Some(socket) if socket.stream.source.process == member.id => socket,
        known => take_up(pid, member, sock, known, direction, &span)?,
    };
    let end = &mut socket.stream.offsets[usize::from(direction)];
    span.offset = *end;
    *end += span.len;
    if socket.state == Socket::PLAIN {
        span.time = now();
        if idle::is_wanted(&mut socket.stream, direction, &span, Memory) {
            passed.copy(&mut socket.stream, direction, &mut span);
        }
    } else if direction == Record::SENT && socket.is_judged == 0 {
        let received = socket.stream.offsets[usize::from(Record::RECEIVED)] as u16;
        if let Step::Request = encrypted::follow(socket, Memory, span.at, len as u32, received) {
            let kind = unread::judge(socket, member)?;
            emit::mark(&socket.stream.source, kind, Record::SENT, 0, 0);
        }
    }
    Some(())
}

/// Makes the member the owner of a socket that is `known` as another's, or that turns out to carry HTTP or TLS.
#[inline(always)]
fn take_up(
    pid: u32,
    member: &mut Member,
    sock: u64,
    known: Option<&'static mut Socket>,
    direction: u16,
    span: &Span,
) -> Option<&'static mut Socket> {
    if let Some(socket) = known {
        owner::hand_over(socket, pid, member);
        if socket.state == Socket::PLAIN {
            emit::hand_over(&socket.stream);
        }
        return Some(socket);
    }
    // A buffer may hold the rest of an earlier message after these bytes.
    let start: u64 = if span.len >= 8 { read_user(span.at) } else { return None };
    // Frames and records give away a connection whose start was not seen.
    let is_http =
        starts_http(start) || starts_http2_frame(start, span.len) || starts_websocket_text(start, span.len);
    let [record @ .., _, _] = start.to_le_bytes();
    let is_sent = direction == Record::SENT;
    // A `socketpair` mostly carries a child's output, which can look like anything. Only a hello counts there.
    if !(is_sent && hello::is_hello(record)
        || (is_http || is_sent && hello::starts_with_data(record, span.len)) && is_named(sock))
    {
        return None;
    }
    unix_use::mark_user(pid, member);
    let socket = entry_or_zeroed(&UNIX_SOCKETS, &sock)?;
    socket.inode = inode(sock);
    socket.stream.source.stream = random_id();
    socket.stream.source.transport = Source::UNIX;
    socket.state = if is_http { Socket::PLAIN } else { Socket::NEW };
    owner::hand_over(socket, pid, member);
    if !is_http {
        hello::greet_unheld(member, socket);
    }
    Some(socket)
}
