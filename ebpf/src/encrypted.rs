//! Notices when a member first sends application data over TLS, which some probe should then have read.
//!
//! TLS 1.3 gives its later handshake messages the type of application data too: certificates, the last
//! message and session tickets. No probe reads those, so they are told apart by their place.

use aya_ebpf::bindings::bpf_sock;
use aya_ebpf::helpers::generated as helpers;
use overhear_ebpf_common::{Handshake, Member, Notice, Socket};

use crate::tls::{APPLICATION_DATA, HANDSHAKE};
use crate::{emit, hello};

/// Longer than a last handshake message or an alert, and shorter than a request.
const SHORTEST_REQUEST: u32 = 150;
/// The record of a last handshake message, with SHA-384.
const LONGEST_FINISHED: u8 = 69;
const CLIENT_HELLO: u8 = 1;

/// A segment that is being sent.
pub struct Sent {
    /// The header of a TLS record, and the byte after it.
    pub start: [u8; 6],
    pub segment_len: u32,
}

#[inline(never)]
pub fn note(sk: *mut bpf_sock, socket: &mut Socket, member: &mut Member, sent: &Sent) {
    if follow_handshake(sk, socket, sent)
        && sent.segment_len >= SHORTEST_REQUEST
        && matches!(sent.start, [APPLICATION_DATA, 3, 3, ..])
    {
        member.encrypted = 1;
        emit::notice(Notice::ENCRYPTED, socket.stream.source.pid, member.id, 0, 0);
    }
}

/// Returns whether the segment can hold more than the handshake.
#[inline(always)]
fn follow_handshake(sk: *mut bpf_sock, socket: &mut Socket, sent: &Sent) -> bool {
    // SAFETY: the helper checks the socket.
    let received = unsafe { helpers::bpf_tcp_sock(sk).as_ref() }.map_or(0, |tcp| tcp.bytes_received as u16);
    let peer_spoke = core::mem::replace(&mut socket.received, received) != received;
    if hello::is_hello(sent.start) {
        let is_client = sent.start[5] == CLIENT_HELLO;
        socket.handshake = if is_client { Handshake::CLIENT_HELLO } else { Handshake::SERVER_HELLO };
        return false;
    }
    match (socket.handshake, sent.start) {
        // Only TLS 1.2 goes on in the clear, and there the type of a record is true.
        (_, [HANDSHAKE, 3, 3, ..]) => socket.handshake = Handshake::OVER,
        (Handshake::CLIENT_HELLO, [APPLICATION_DATA, 3, 3, len_high, len_low, _]) => {
            socket.handshake = Handshake::OVER;
            // A request may follow the last message at once. A longer record holds a certificate.
            return len_high == 0 && len_low <= LONGEST_FINISHED;
        }
        (Handshake::SERVER_HELLO, _) if peer_spoke => socket.handshake = Handshake::SERVER_TICKETS,
        (Handshake::SERVER_TICKETS, _) if peer_spoke => socket.handshake = Handshake::OVER,
        _ => {}
    }
    socket.handshake == Handshake::OVER
}
