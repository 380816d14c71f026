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
use overhear_ebpf_common::{Config, Endpoints, Member, Notice, Record, Socket, Source, Span, Tally};

use crate::emit::{self, Origin};
use crate::kernel::{Task, filled, now, random_id, socket_inode};
use crate::maps::{ADOPTED, SOCKETS, entry, flag, is_set, raw, zeroed};
use crate::{connect, encrypted, hello, idle, scope};

const PASS: i32 = 1;
/// Leaves the bytes queued and unsent, as a firewall's drop does.
const WITHHOLD: i32 = 0;

/// For a streamed event, a packet, a jumbo frame, and offloaded segments.
const SIZES: u32 = 512 | 2 << 10 | 16 << 10 | 64 << 10 | 256 << 10;

const TCP: u8 = 6;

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
    let pid = task.pid();
    let member = scope::current(pid)?;
    let socket = storage(sk, BPF_SK_STORAGE_GET_F_CREATE)?;
    let listens = context.op() == BPF_SOCK_OPS_TCP_LISTEN_CB;
    *socket = zeroed();
    socket.stream.source = Source { stream: 0, process: member.id, pid, transport: Source::TCP };
    socket.accepted = listens.into();
    if member.networked == 0 {
        member.networked = 1;
        member.parent = task.parent().pid();
        emit::notice(Notice::SOCKET, pid, member.id, 0, 0);
    }
    if !listens && flag(Config::EFFECTS) {
        connect::begin(context, socket, member);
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

    /// The segment's first TLS record that says more than that the keys change.
    #[inline(always)]
    fn first_record(self, segment: &Segment, start: [u8; 6]) -> encrypted::Sent {
        let is_filler = start[0] == hello::CHANGE_CIPHER_SPEC;
        let start = if is_filler { self.bytes(segment.payload + 6) } else { start };
        encrypted::Sent { start, segment_len: segment.len }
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
    let socket = storage(sk, 0).or_else(|| adopt(sk))?;
    if matches!(sk.state, BPF_TCP_LISTEN | BPF_TCP_SYN_SENT)
        || socket.state == Socket::TLS && direction != Record::SENT
    {
        return None;
    }
    let segment = segment(packet).filter(|segment| segment.flags & SYN == 0)?;
    if segment.len == 0 && segment.flags & (FIN | RST) == 0 {
        return None;
    }
    let start = packet.bytes(segment.payload);
    let member = match owner(socket) {
        Some(owner) => owner,
        // Its maker has gone, as a daemon's parent has. Whoever goes on with it needs probes all the same.
        None if direction == Record::SENT && socket.state == Socket::NEW && hello::is_hello(start) => {
            scope::member(Task::current().pid())?
        }
        None => return None,
    };
    if segment.len != 0 {
        if direction == Record::SENT && hello::withhold(sk, socket, start) {
            return Some(WITHHOLD);
        }
        if direction == Record::SENT && socket.state == Socket::TLS && member.encrypted == 0 {
            encrypted::note(sk, socket, member, &packet.first_record(&segment, start));
        }
        if socket.state == Socket::NEW && hello::is_tls(start) {
            socket.state = if direction == Record::SENT { Socket::TLS } else { Socket::GREETED };
        } else if socket.state == Socket::NEW {
            socket.state = Socket::PLAIN;
            socket.stream.source.stream = random_id();
            member.streamed = 1;
        }
    }
    if socket.state == Socket::PLAIN {
        copy(packet, sk, socket, direction, &segment);
    }
    None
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
    let _ = ADOPTED.remove(inode);
    Some(socket)
}

/// The member that the socket belongs to, which may have become another program since.
fn owner(socket: &mut Socket) -> Option<&'static mut Member> {
    let source = &mut socket.stream.source;
    let member = scope::member(source.pid)?;
    if source.process != member.id {
        if socket.state != Socket::NEW {
            return None;
        }
        source.process = member.id;
    }
    Some(member)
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
        announce(sk, socket);
    }
    // Packets leave in order, but arrive in any. What TCP has taken in will not come again.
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
        socket.stream.offsets[this] = if offset <= floor { end.max(floor) } else { floor };
        let mut span = Span { at: segment.payload.into(), len: segment.len.into(), offset, time: now() };
        if idle::is_wanted(&mut socket.stream, direction, &span, packet) {
            // With nothing missing before it, the reader must not wait for a part that is skipped.
            let floor = if offset <= floor { u64::MAX } else { floor };
            // The largest offloaded segment is 512 KiB, so one piece holds it.
            emit::copy::<1, SIZES>(&mut socket.stream, direction, &mut span, floor, packet);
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

#[inline(always)]
fn announce(sk: &bpf_sock, socket: &mut Socket) {
    let Some(record) = emit::reserve(&socket.stream.source, Record::ENDPOINTS, size_of::<Endpoints>() as u64)
    else {
        return;
    };
    (record.time, record.len) = (now(), size_of::<Endpoints>() as u32);
    // SAFETY: the reservation has room for it after the record.
    endpoints(sk, unsafe { &mut *ptr::from_mut(record).add(1).cast::<Endpoints>() });
    emit::submit(record, size_of::<Endpoints>() as u64);
    socket.announced = 1;
}

#[inline(always)]
pub fn endpoints(sk: &bpf_sock, endpoints: &mut Endpoints) {
    const AF_INET: u32 = 2;
    const MAPPED: u32 = 0xffff_u32.to_be();
    let word = crate::maps::volatile::<u32>;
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
fn storage(sk: *mut bpf_sock, flags: u32) -> Option<&'static mut Socket> {
    let map = raw(&SOCKETS);
    // SAFETY: the helper checks the socket, and the storage lives as long as that does.
    unsafe {
        helpers::bpf_sk_storage_get(map, sk.cast(), ptr::null_mut(), flags.into()).cast::<Socket>().as_mut()
    }
}
