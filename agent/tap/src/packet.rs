//! Finds the TCP segment in a frame, under its link layer, tunnels and IP fragmentation.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use etherparse::defrag::IpDefragBuf;
use etherparse::{
    EtherType, IpNumber, Ipv6ExtensionSlice, LaxIpSlice, LenSource, TcpOptionElement, TcpSlice, UdpSlice,
};
use hashlink::LruCache;
use overhear_model::time::Time;

/// A link layer that can be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Ethernet,
    /// Linux's `any` device.
    Cooked,
    Cooked2,
    /// BSD and macOS loopback.
    Loopback,
    Ip,
}

/// No `Debug`: the bytes hold credentials.
pub struct Frame<'a> {
    pub link: Link,
    pub time: Time,
    pub bytes: &'a [u8],
    /// Before the snap length cut it.
    pub length: usize,
}

pub struct Segment<'a> {
    pub source: SocketAddr,
    pub destination: SocketAddr,
    pub time: Time,
    pub tcp: TcpSlice<'a>,
    /// The end of the payload is missing.
    pub cut: bool,
}

pub struct Decoder {
    fragments: LruCache<(IpAddr, IpAddr, u32), (Time, IpDefragBuf)>,
}

impl Link {
    /// From a file's `LINKTYPE_` number or libpcap's `DLT_` number.
    pub fn new(number: i32) -> Option<Self> {
        match number {
            1 => Some(Self::Ethernet),
            113 => Some(Self::Cooked),
            276 => Some(Self::Cooked2),
            0 | 108 => Some(Self::Loopback),
            12 | 14 | 101 | 228 | 229 => Some(Self::Ip),
            _ => None,
        }
    }
}

impl Segment<'_> {
    /// The sequence number of the payload's first byte.
    pub fn start(&self) -> u32 {
        self.tcp.sequence_number().wrapping_add(self.tcp.syn().into())
    }

    pub fn ack(&self) -> Option<u32> {
        self.tcp.ack().then(|| self.tcp.acknowledgment_number())
    }

    /// The sender's clock, from the timestamp option.
    pub fn timestamp(&self) -> Option<u32> {
        self.tcp.options_iterator().map_while(Result::ok).find_map(|option| match option {
            TcpOptionElement::Timestamp(value, _) => Some(value),
            _ => None,
        })
    }
}

impl Decoder {
    /// Each holds up to 64 KiB. A datagram's fragments follow each other closely, so a few suffice.
    const DATAGRAMS: usize = 16;
    /// Short, because a busy sender reuses its 16-bit ids within seconds.
    const FRAGMENT_WAIT: Duration = Duration::from_secs(1);
    const MAX_TUNNELS: usize = 4;

    pub fn new() -> Self {
        Self { fragments: LruCache::new(Self::DATAGRAMS) }
    }

    /// Yields the frame's segment, if it has one.
    pub fn decode(&mut self, frame: &Frame<'_>, out: &mut impl FnMut(Segment<'_>)) -> Option<()> {
        let bytes = frame.bytes;
        let packet = match frame.link {
            Link::Ethernet => ip_packet(ETHERNET, bytes)?,
            Link::Cooked => ip_packet(be16(bytes, 14)?, bytes.get(16..)?)?,
            Link::Cooked2 => ip_packet(be16(bytes, 0)?, bytes.get(20..)?)?,
            Link::Loopback => bytes.get(4..)?,
            Link::Ip => bytes,
        };
        self.ip(frame, packet, 0, out)
    }

    fn ip(
        &mut self,
        frame: &Frame<'_>,
        packet: &[u8],
        depth: usize,
        out: &mut impl FnMut(Segment<'_>),
    ) -> Option<()> {
        // Lax, because an offloaded segment may state a length of zero.
        let (ip, None) = LaxIpSlice::from_slice(packet).ok()? else { return None };
        let whole;
        let payload = if ip.is_fragmenting_payload() {
            whole = self.defragment(frame.time, &ip)?;
            whole.data()
        } else {
            ip.payload().payload
        };
        let inner = match ip.payload_ip_number() {
            IpNumber::TCP => {
                let tcp = TcpSlice::from_slice(payload).ok()?;
                let unstated = ip.payload().len_source == LenSource::Slice;
                out(Segment {
                    source: SocketAddr::new(ip.source_addr(), tcp.source_port()),
                    destination: SocketAddr::new(ip.destination_addr(), tcp.destination_port()),
                    time: frame.time,
                    cut: ip.payload().incomplete || unstated && frame.bytes.len() < frame.length,
                    tcp,
                });
                return Some(());
            }
            _ if depth == Self::MAX_TUNNELS => return None,
            IpNumber::UDP => udp_tunnel(payload)?,
            IpNumber::GRE => gre_tunnel(payload)?,
            IpNumber::IPV4 | IpNumber::IPV6 => payload,
            _ => return None,
        };
        self.ip(frame, inner, depth + 1, out)
    }

    /// The whole payload, once this fragment completes it.
    fn defragment(&mut self, time: Time, ip: &LaxIpSlice<'_>) -> Option<IpDefragBuf> {
        let (id, offset, more) = match ip {
            LaxIpSlice::Ipv4(ip) => {
                let header = ip.header();
                (header.identification().into(), header.fragments_offset(), header.more_fragments())
            }
            LaxIpSlice::Ipv6(ip) => ip.extensions().clone().into_iter().find_map(|header| match header {
                Ipv6ExtensionSlice::Fragment(header) => {
                    Some((header.identification(), header.fragment_offset(), header.more_fragments()))
                }
                _ => None,
            })?,
        };
        let key = (ip.source_addr(), ip.destination_addr(), id);
        let (since, mut buffer) = self
            .fragments
            .remove(&key)
            .filter(|(since, _)| time.since(*since) < Self::FRAGMENT_WAIT)
            .unwrap_or_else(|| (time, IpDefragBuf::new(ip.payload_ip_number(), Vec::new(), Vec::new())));
        if !ip.payload().incomplete {
            buffer.add(offset, more, ip.payload().payload).ok()?;
        }
        if buffer.is_complete() {
            return Some(buffer);
        }
        self.fragments.insert(key, (since, buffer));
        None
    }
}

/// The EtherType by which tunnels announce an Ethernet frame.
const ETHERNET: u16 = 0x6558;

/// Skips Ethernet headers and VLAN tags.
fn ip_packet(mut ether_type: u16, mut bytes: &[u8]) -> Option<&[u8]> {
    loop {
        let type_at = match EtherType(ether_type) {
            EtherType::IPV4 | EtherType::IPV6 => return Some(bytes),
            EtherType(ETHERNET) => 12,
            EtherType::VLAN_TAGGED_FRAME
            | EtherType::PROVIDER_BRIDGING
            | EtherType::VLAN_DOUBLE_TAGGED_FRAME => 2,
            _ => return None,
        };
        ether_type = be16(bytes, type_at)?;
        bytes = bytes.get(type_at + 2..)?;
    }
}

fn udp_tunnel(datagram: &[u8]) -> Option<&[u8]> {
    let udp = UdpSlice::from_slice_lax(datagram).ok()?;
    let bytes = udp.payload();
    match udp.destination_port() {
        // VXLAN, on its own port and on the one that Linux, Flannel and Cilium use.
        4789 | 8472 => ip_packet(ETHERNET, bytes.get(8..)?),
        // Geneve.
        6081 => ip_packet(be16(bytes, 2)?, bytes.get(8 + 4 * usize::from(bytes.first()? & 0x3f)..)?),
        _ => None,
    }
}

fn gre_tunnel(bytes: &[u8]) -> Option<&[u8]> {
    const CHECKSUM: u8 = 0x80;
    const KEY: u8 = 0x20;
    const SEQUENCE: u8 = 0x10;
    let fields = bytes.first()? & (CHECKSUM | KEY | SEQUENCE);
    let payload = bytes.get(4 + 4 * fields.count_ones() as usize..)?;
    match be16(bytes, 2)? {
        // ERSPAN types I, II and III. The last bit of type III's header announces eight more bytes.
        0x88be if fields & SEQUENCE == 0 => ip_packet(ETHERNET, payload),
        0x88be => ip_packet(ETHERNET, payload.get(8..)?),
        0x22eb => ip_packet(ETHERNET, payload.get(12 + 8 * usize::from(payload.get(11)? & 1)..)?),
        ether_type => ip_packet(ether_type, payload),
    }
}

pub fn be16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}
