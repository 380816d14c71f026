//! Follows the TCP sockets of members, in any network namespace, and copies those that are plaintext.

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{
    __sk_buff, BPF_SK_STORAGE_GET_F_CREATE, BPF_SOCK_OPS_STATE_CB, BPF_SOCK_OPS_TCP_CONNECT_CB,
    BPF_SOCK_OPS_TCP_LISTEN_CB, BPF_TCP_LISTEN, BPF_TCP_SYN_SENT, bpf_sock,
};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{cgroup_skb, sock_ops};
use aya_ebpf::programs::{SkBuffContext, SockOpsContext};
use overhear_ebpf_common::{Config, Endpoints, Handshake, Record, Socket, Span, Tally};

use crate::emit::{self, Origin};
use crate::encrypted::Step;
use crate::kernel::{Task, filled, now, random_id, socket_inode};
use crate::maps::{ADOPTED, SOCKETS, entry, flag, is_set, raw, volatile};
use crate::{claim, connect, encrypted, hello, idle, owner, scope, unread};

const PASS: i32 = 1;
/// Leaves the bytes queued and unsent, as a firewall's drop does.
const WITHHOLD: i32 = 0;

/// For a streamed event, a packet, a jumbo frame, and offloaded segments.
const SIZES: u32 = 512 | 2 << 10 | 16 << 10 | 64 << 10 | 256 << 10;

const ENDPOINTS_LEN: u64 = size_of::<Endpoints>() as u64;

pub const TCP: u8 = 6;

const FIN: u8 = 1;
const SYN: u8 = 2;
const RST: u8 = 4;
/// The last segment of a write has it.
const PSH: u8 = 8;

/// Marks a member's new sockets, and learns how their attempts to connect end.
#[sock_ops]
fn own_socket(context: SockOpsContext) -> u32 {
    // SAFETY: the context is this program's, and so is its socket.
    let Some(sk) = (unsafe { (*context.ops).__bindgen_anon_2.sk.as_mut() }) else { return 1 };
    match context.op() {
        BPF_SOCK_OPS_TCP_LISTEN_CB | BPF_SOCK_OPS_TCP_CONNECT_CB => drop(mark(&context, sk)),
        BPF_SOCK_OPS_STATE_CB if flag(Config::EFFECTS) && context.arg(0) == BPF_TCP_SYN_SENT => {
            storage(sk, 0).and_then(|socket| connect::end(sk, socket, context.arg(1)));
        }
        _ => {}
    }
    1
}

/// Both `listen` and `connect` run in the process that asked for them.
#[inline(always)]
fn mark(context: &SockOpsContext, sk: &mut bpf_sock) -> Option<()> {
    let task = Task::current();
    let member = scope::current(task.pid())?;
    let socket = storage(sk, BPF_SK_STORAGE_GET_F_CREATE)?;
    let listens = context.op() == BPF_SOCK_OPS_TCP_LISTEN_CB;
    owner::assign(sk, socket, task, member, listens);
    socket.since = now();
    if !listens && flag(Config::EFFECTS) {
        connect::begin(context, member);
    }
    Some(())
}

#[cgroup_skb(egress)]
fn egress(context: SkBuffContext) -> i32 {
    observe(Packet(context.as_ptr().cast()), Record::SENT).unwrap_or(PASS)
}

#[cgroup_skb(ingress)]
fn ingress(context: SkBuffContext) -> i32 {
    observe(Packet(context.as_ptr().cast()), Record::RECEIVED);
    PASS
}

/// Starts at its IP header.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Packet(*mut __sk_buff);

impl Packet {
    /// Zeros, if the packet is too short.
    fn bytes<const N: usize>(self, at: u32) -> [u8; N] {
        // SAFETY: the helper fills all of the bytes, with zeros if it fails.
        unsafe { filled(|to, len| self.load(at.into(), to, len)) }
    }
}

impl Origin for Packet {
    unsafe fn load(self, at: u64, to: *mut c_void, len: u32) -> bool {
        // SAFETY: the helper checks the source, and the caller the destination.
        unsafe { helpers::bpf_skb_load_bytes(self.0.cast(), at as u32, to, len) == 0 }
    }
}

struct Segment {
    sequence: u32,
    flags: u8,
    payload: u32,
    len: u32,
}

#[inline(always)]
fn observe(packet: Packet, direction: u16) -> Option<i32> {
    // SAFETY: it is the program's context, and the helper checks the socket.
    let sk = unsafe {
        helpers::bpf_sk_fullsock(ptr::from_mut((*packet.0).__bindgen_anon_2.sk.as_mut()?)).as_mut()?
    };
    let is_sent = direction == Record::SENT;
    let known = storage(sk, 0).or_else(|| adopt(sk));
    if sk.state == BPF_TCP_LISTEN {
        if !is_sent {
            claim::by_waiting(sk);
        }
        return None;
    }
    let socket = known.or_else(|| is_sent.then(|| take_up(packet, sk))?)?;
    if sk.state == BPF_TCP_SYN_SENT
        || socket.state == Socket::TLS && !is_sent && socket.handshake != Handshake::CLIENT_HELLO
    {
        return None;
    }
    let segment = segment(packet).filter(|segment| segment.flags & SYN == 0)?;
    if segment.len == 0 && segment.flags & (FIN | RST) == 0 {
        return None;
    }
    let start = packet.bytes(segment.payload);
    let member = owner::find(sk, socket, if is_sent { segment.len } else { 0 });
    let has_owner = member.is_some();
    if let Some(member) = member.filter(|_| segment.len != 0) {
        if is_sent && hello::withhold(sk, socket, start) {
            return Some(WITHHOLD);
        }
        if socket.state == Socket::NEW && hello::is_tls(start) {
            socket.state = if is_sent { Socket::TLS } else { Socket::GREETED };
            socket.is_ahead = 1;
        } else if socket.state == Socket::NEW {
            socket.state = Socket::PLAIN;
            socket.stream.source.stream = random_id();
            member.streamed = 1;
        }
        if is_sent && socket.state == Socket::TLS && socket.is_judged == 0 {
            match follow_tls(packet, sk, socket, &segment) {
                Step::ClientHello => report_hello(packet, sk, socket, &segment),
                Step::Request => drop(unread::judge(socket, member).map(|kind| report(sk, socket, kind))),
                Step::Other => {}
            }
        }
    }
    if socket.state == Socket::PLAIN && has_owner {
        copy(packet, sk, socket, direction, &segment);
    } else if socket.state == Socket::TLS && segment.flags & if is_sent { FIN | RST } else { RST } != 0 {
        hello::end(socket);
        if core::mem::replace(&mut socket.handshake, Handshake::OVER) == Handshake::CLIENT_HELLO {
            report(sk, socket, Record::HANDSHAKE_FAILED);
        }
    }
    None
}

#[inline(always)]
fn follow_tls(packet: Packet, sk: &mut bpf_sock, socket: &mut Socket, segment: &Segment) -> Step {
    let is_resent =
        socket.next_sequence != 0 && (segment.sequence.wrapping_sub(socket.next_sequence) as i32) < 0;
    if is_resent {
        return Step::Other;
    }
    socket.next_sequence = segment.sequence.wrapping_add(segment.len);
    // SAFETY: the helper checks the socket.
    let received = unsafe { helpers::bpf_tcp_sock(sk).as_ref() }.map_or(0, |tcp| tcp.bytes_received);
    encrypted::follow(socket, packet, segment.payload.into(), segment.len, received as u16)
}

/// Marks a socket that is older than its process's membership. User space could do that only through a
/// copy of its descriptor, which keeps it open if the process closes it meanwhile.
#[inline(always)]
fn adopt(sk: &mut bpf_sock) -> Option<&'static mut Socket> {
    if !is_set(Tally::Adopting) || sk.protocol != u32::from(TCP) {
        return None;
    }
    let inode = socket_inode(&ptr::from_mut(sk));
    let mark = entry(&ADOPTED, &inode)?;
    let socket = storage(sk, BPF_SK_STORAGE_GET_F_CREATE)?;
    *socket = *mark;
    socket.inode = inode;
    let _ = ADOPTED.remove(inode);
    Some(socket)
}

/// Follows a connection on which a member turns out to speak. No byte of another process's packet is looked at.
#[inline(always)]
fn take_up(packet: Packet, sk: &mut bpf_sock) -> Option<&'static mut Socket> {
    if sk.protocol != u32::from(TCP) {
        return None;
    }
    scope::member(Task::current().pid())?;
    let segment = segment(packet)?;
    claim::by_speaking(sk, u64::from_le_bytes(packet.bytes(segment.payload)), segment.len.into())?;
    storage(sk, 0)
}

#[inline(always)]
fn segment(packet: Packet) -> Option<Segment> {
    let ip: [u8; 10] = packet.bytes(0);
    let (protocol, start) = match ip[0] >> 4 {
        4 => (ip[9], u32::from(ip[0] & 15) * 4),
        _ => (ip[6], 40),
    };
    let tcp: [u8; 14] = packet.bytes(start);
    let payload = start + u32::from(tcp[12] >> 4) * 4;
    // SAFETY: it is the program's context.
    let len = unsafe { (*packet.0).len }.checked_sub(payload)?;
    let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]);
    (protocol == TCP).then_some(Segment { sequence, flags: tcp[13], payload, len })
}

#[inline(always)]
fn copy(
    packet: Packet,
    sk: &mut bpf_sock,
    socket: &mut Socket,
    direction: u16,
    segment: &Segment,
) -> Option<()> {
    if socket.announced == 0 {
        socket.announced = describe(sk, socket, Record::ENDPOINTS).into();
    }
    // Packets leave in order, but arrive in any, and before the socket is locked. What TCP has taken in
    // will not come again.
    let settled = match direction {
        Record::SENT => segment.sequence,
        // SAFETY: the helper checks the socket.
        _ => unsafe { helpers::bpf_tcp_sock(sk).as_ref()?.rcv_nxt },
    };
    let this = usize::from(direction);
    if socket.started[this] == 0 {
        (socket.started[this], socket.first_sequence[this]) = (1, settled);
    }
    let next = socket.stream.offsets[this];
    let expected = socket.first_sequence[this].wrapping_add(next as u32);
    let locate = |sequence: u32| next.checked_add_signed((sequence.wrapping_sub(expected) as i32).into());
    let offset = locate(segment.sequence)?;
    let end = offset + u64::from(segment.len);
    let floor = next.max(locate(settled).unwrap_or(0));
    if segment.len != 0 && end > next {
        let mut span = Span { at: segment.payload.into(), len: segment.len.into(), offset, time: now() };
        if idle::is_wanted(&mut socket.stream, direction, &span, packet) {
            // With nothing missing before it, the reader must not wait for a part that is skipped.
            let floor = if offset <= floor { u64::MAX } else { floor };
            // The largest offloaded segment is 512 KiB, so one piece holds it.
            emit::copy::<1, SIZES>(&mut socket.stream, direction, &mut span, floor, packet);
        }
        // Another processor may be handling the next packet. If it saw this offset before the copy is in the ring,
        // it would tell the reader not to wait for the copy.
        let reached = if offset <= floor { end.max(floor) } else { floor };
        if reached > volatile(&socket.stream.offsets[this]) {
            socket.stream.offsets[this] = reached;
        }
        socket.stream.in_write = (direction == Record::SENT && segment.flags & PSH == 0).into();
    }
    if segment.flags & RST != 0 {
        emit::close(&socket.stream, direction);
    } else if segment.flags & FIN != 0 && end >= next {
        emit::mark(
            &socket.stream.source,
            Record::FINISH,
            direction,
            end,
            socket.stream.offsets[this].max(floor),
        );
    }
    Some(())
}

/// Sends a record of this kind, which names the server unless the socket was accepted.
#[inline(always)]
fn report(sk: &bpf_sock, socket: &Socket, kind: u16) {
    if socket.accepted == 0 {
        describe(sk, socket, kind);
    } else {
        emit::mark(&socket.stream.source, kind, Record::SENT, 0, 0);
    }
}

/// Sends a record with the socket's endpoints, and says whether there was room.
#[inline(always)]
fn describe(sk: &bpf_sock, socket: &Socket, kind: u16) -> bool {
    let Some(record) = emit::reserve(&socket.stream.source, kind, ENDPOINTS_LEN) else { return false };
    fill(record, sk, socket);
    emit::submit(record, ENDPOINTS_LEN);
    true
}

/// The parsing side takes the server's name from it, in case the connection is not read.
#[inline(always)]
fn report_hello(packet: Packet, sk: &bpf_sock, socket: &mut Socket, segment: &Segment) {
    /// Enough for a hello with a post-quantum key before the name.
    const ROOM: u64 = 2048;
    socket.stream.source.stream = random_id();
    let Some(record) = emit::try_reserve(&socket.stream.source, Record::HELLO, ENDPOINTS_LEN + ROOM) else {
        return;
    };
    fill(record, sk, socket);
    // The verifier must see the bounds on the very register that the helper gets.
    let len = ((emit::opaque(u64::from(segment.len).min(ROOM) - 1) & (ROOM - 1)) + 1) as u32;
    record.len += len;
    let after = ptr::from_mut(record).wrapping_add(1).wrapping_byte_add(ENDPOINTS_LEN as usize);
    // SAFETY: the reservation has `ROOM` bytes after the endpoints.
    unsafe { packet.load(segment.payload.into(), after.cast(), len) };
    emit::submit(record, ENDPOINTS_LEN + ROOM);
}

/// The reservation must have room for the endpoints after the record.
#[inline(always)]
fn fill(record: &mut Record, sk: &bpf_sock, socket: &Socket) {
    record.time = now();
    record.offset = socket.stream.offsets[0];
    record.floor = socket.stream.offsets[1];
    record.len = ENDPOINTS_LEN as u32;
    // SAFETY: each caller has reserved the room.
    endpoints(sk, unsafe { &mut *ptr::from_mut(record).add(1).cast::<Endpoints>() });
}

#[inline(always)]
pub fn endpoints(sk: &bpf_sock, endpoints: &mut Endpoints) {
    const AF_INET: u32 = 2;
    const MAPPED: u32 = 0xffff_u32.to_be();
    let word = volatile::<u32>;
    let words = |[a, b, c, d]: &[u32; 4]| [word(a), word(b), word(c), word(d)];
    (endpoints.local, endpoints.remote) = (words(&sk.src_ip6), words(&sk.dst_ip6));
    let (local, remote) = (word(&sk.src_ip4), word(&sk.dst_ip4));
    if sk.family == AF_INET {
        (endpoints.local, endpoints.remote) = ([0, 0, MAPPED, local], [0, 0, MAPPED, remote]);
    }
    endpoints.local_port = sk.src_port;
    endpoints.remote_port = remote_port(sk).into();
}

#[inline(always)]
pub fn remote_port(sk: &bpf_sock) -> u16 {
    // Before Linux 5.18 this field is 32 bits wide, and must be read so.
    // SAFETY: it is aligned, and padding follows it.
    u16::from_be(unsafe { (&raw const sk.dst_port).cast::<u32>().read_volatile() } as u16)
}

#[inline(always)]
pub fn storage(sk: *mut bpf_sock, flags: u32) -> Option<&'static mut Socket> {
    let map = raw(&SOCKETS);
    // SAFETY: the helper checks the socket, and the storage lives as long as that does.
    unsafe {
        helpers::bpf_sk_storage_get(map, sk.cast(), ptr::null_mut(), flags.into()).cast::<Socket>().as_mut()
    }
}
