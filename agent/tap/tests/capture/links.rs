//! Link layers, tunnels and fragments.

use etherparse::{IpFragOffset, IpNumber, Ipv4Header, PacketBuilder};

use crate::support::*;

const IPV4: &[u8] = &[0x08, 0x00];

fn ethernet(packet: &[u8]) -> Vec<u8> {
    [&[2; 12], IPV4, packet].concat()
}

fn udp(port: u16, parts: &[&[u8]]) -> Vec<u8> {
    let mut packet = Vec::new();
    PacketBuilder::ipv4([1; 4], [2; 4], 64).udp(5, port).write(&mut packet, &parts.concat()).unwrap();
    packet
}

fn ip(protocol: IpNumber, parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [&Ipv4Header::new(payload.len() as u16, 64, protocol, [1; 4], [2; 4]).unwrap().to_bytes(), &payload[..]]
        .concat()
}

#[track_caller]
fn assert_read(link_type: u32, wrap: impl Fn(&[u8]) -> Vec<u8>) {
    Outcome::of(&pcap(link_type, &Vec::from_iter(call().iter().map(|packet| wrap(packet))))).assert_calls(1);
}

#[test]
fn link_layers() {
    assert_read(1, ethernet);
    // Padding or a checksum follows the packet.
    assert_read(1, |packet| [&ethernet(packet)[..], &[7; 6]].concat());
    assert_read(1, |packet| [&[2; 12][..], &[0x88, 0xa8, 0, 9, 0x81, 0, 0, 5], IPV4, packet].concat());
    assert_read(113, |packet| [&[0; 14], IPV4, packet].concat());
    assert_read(276, |packet| [IPV4, &[0; 18], packet].concat());
    assert_read(0, |packet| [&[2, 0, 0, 0], packet].concat());
}

#[test]
fn ipv6() {
    let ends = ["[2001:db8::1]:40000", "[2001:db8::2]:8000"].map(|end| end.parse().unwrap());
    let outcome = Outcome::of_packets(&Peers { ends, ..Peers::new(0, [1, 2]) }.call());
    outcome.assert_calls(1);
    assert_eq!(outcome.connections[0].connection.addresses.unwrap().remote, ends[1]);
}

#[test]
fn tunnels() {
    for port in [4789, 8472] {
        assert_read(RAW_IP, |packet| udp(port, &[&[8, 0, 0, 0, 0, 0, 1, 0], &ethernet(packet)]));
    }
    // Geneve with options around a frame, and without around a packet.
    assert_read(RAW_IP, |packet| udp(6081, &[&[2, 0, 0x65, 0x58], &[0; 12], &ethernet(packet)]));
    assert_read(RAW_IP, |packet| udp(6081, &[&[0, 0], IPV4, &[0; 4], packet]));
    assert_read(RAW_IP, |packet| ip(IpNumber::IPV4, &[packet]));
    // GRE with a key, and ERSPAN types II and III.
    assert_read(RAW_IP, |packet| ip(IpNumber::GRE, &[&[0x20, 0], IPV4, &[0; 4], packet]));
    assert_read(RAW_IP, |packet| ip(IpNumber::GRE, &[&[0x10, 0, 0x88, 0xbe], &[0; 12], &ethernet(packet)]));
    assert_read(RAW_IP, |packet| ip(IpNumber::GRE, &[&[0x10, 0, 0x22, 0xeb], &[0; 16], &ethernet(packet)]));
}

#[test]
fn fragments_in_reverse_order() {
    let fragments = call().into_iter().zip(0..).flat_map(|(packet, identification)| {
        let (header, payload) = Ipv4Header::from_slice(&packet).unwrap();
        let count = payload.chunks(16).len();
        Vec::from_iter(payload.chunks(16).enumerate().rev().map(|(at, part)| {
            let fragment_offset = IpFragOffset::try_new(2 * at as u16).unwrap();
            let mut header = Ipv4Header { identification, fragment_offset, ..header.clone() };
            (header.more_fragments, header.total_len) = (at + 1 < count, 20 + part.len() as u16);
            [&header.to_bytes(), part].concat()
        }))
    });
    Outcome::of_packets(&Vec::from_iter(fragments)).assert_calls(1);
}

#[test]
fn an_offloaded_segment_too_large_to_state_its_length() {
    let mut peers = Peers::new(40000, [1, 2]);
    let mut packets = peers.handshake();
    let mut large = [peers.data(CLIENT, &[]), vec![b'x'; 300_000]].concat();
    large[2..4].fill(0);
    packets.push(large);
    assert_eq!(Outcome::of_packets(&packets).connections[0].stream(CLIENT), [b'x'; 300_000]);
}
