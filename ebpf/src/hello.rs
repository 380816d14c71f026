//! Notices TLS handshakes, and for `run` withholds the hello until the process has its probes.
//!
//! No request can be sent before the handshake ends, so none is missed, and no process is stopped.
//! TCP offers the hello again on its own timer, so a hold ends even if user space is gone.

use overhear_ebpf_common::{Config, Member, Notice, Record, Socket, Tally};

use crate::kernel::{Task, now};
use crate::maps::{COUNTERS, SCANS, entry, flag, volatile};
use crate::socket::Packet;
use crate::tls::{APPLICATION_DATA, HANDSHAKE};
use crate::{emit, scope};

/// TCP's attempts come 0.2, 0.6, 1.4 and 3 s after the first.
const LONGEST_HOLD: u64 = 2_000_000_000;
/// How far into a connection TLS may start, as after a proxy's handshake.
const LONGEST_PREAMBLE: u64 = 16 << 10;
/// Longer than a last handshake message or an alert, and shorter than a request.
const SHORTEST_REQUEST: u32 = 150;

const CHANGE_CIPHER_SPEC: u8 = 20;

/// Whether a payload starts as a TLS record does.
pub fn is_tls(start: [u8; 6]) -> bool {
    matches!(start, [CHANGE_CIPHER_SPEC..=APPLICATION_DATA, 3, 0..=4, ..])
}

/// Looks at the `start` of `len` bytes that are being sent, and says whether to keep them back.
#[inline(always)]
pub fn withhold(packet: Packet, socket: &mut Socket, member: &mut Member, start: [u8; 6], len: u32) -> bool {
    let is_hello = matches!(start, [HANDSHAKE, 3, 0..=4, _, _, 1 | 2]);
    if socket.state < Socket::HELD && is_hello && socket.stream.offsets[0] <= LONGEST_PREAMBLE {
        greet(packet, socket, member);
    } else if socket.state == Socket::GREETED {
        socket.state = Socket::TLS;
    } else if socket.state == Socket::TLS
        && member.encrypted == 0
        && len >= SHORTEST_REQUEST
        && matches!(start, [CHANGE_CIPHER_SPEC | APPLICATION_DATA, 3, 3, ..])
    {
        member.encrypted = 1;
        emit::notice(Notice::ENCRYPTED, socket.stream.source.pid, member.id, 0, 0);
    }
    if socket.state == Socket::HELD && !still_waiting(socket) {
        socket.state = Socket::TLS;
    }
    socket.state == Socket::HELD
}

#[inline(never)]
fn greet(packet: Packet, socket: &mut Socket, mut member: &mut Member) {
    if socket.state == Socket::PLAIN {
        emit::close(&socket.stream, Record::SENT);
    }
    socket.state = Socket::TLS;
    // A packet nearly always leaves in its sender's context. If not, the process is scanned again.
    let task = Task::current();
    let sender = task.pid();
    let source = &mut socket.stream.source;
    if socket.accepted != 0
        && let Some(worker) = scope::member(sender)
    {
        // The listener may be its parent's.
        member = worker;
        (source.pid, source.process) = (sender, member.id);
    }
    member.greeted = 1;
    let code_pages = if sender == source.pid { task.code_pages() } else { 0 };
    if code_pages == 0 || entry(&SCANS, &member.id).is_none_or(|scan| scan.code_pages != code_pages) {
        socket.hello_time =
            emit::notice(Notice::HELLO, source.pid, member.id, packet.socket_cookie(), code_pages);
        if flag(Config::HOLD) && socket.hello_time != 0 {
            socket.state = Socket::HELD;
        }
    }
}

#[inline(never)]
fn still_waiting(socket: &Socket) -> bool {
    // SAFETY: it points into the array.
    let Some(stalled) = COUNTERS.get_ptr_mut(Tally::Stalled as u32).map(|flag| unsafe { &mut *flag }) else {
        return false;
    };
    if entry(&SCANS, &socket.stream.source.process).is_some_and(|scan| scan.time >= socket.hello_time) {
        return false;
    }
    if now() - socket.hello_time > LONGEST_HOLD {
        *stalled = 1;
    }
    volatile(stalled) == 0
}
