//! Reassembly, and the life of a connection.

use overhear_model::chunk::Closing;
use overhear_model::limits::Limits;
use overhear_model::time::Time;
use overhear_tap::{KeyLog, Warning};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::support::*;

/// Requests and responses in turn, all of different bytes.
fn messages() -> impl Strategy<Value = Vec<(usize, Vec<u8>)>> {
    vec("[a-z]{1,200}", 2..7).prop_map(|texts| {
        texts.into_iter().enumerate().map(|(at, text)| (at % 2, text.into_bytes())).collect()
    })
}

/// Most of these wrap during the connection.
fn first_numbers() -> impl Strategy<Value = [u32; 2]> {
    prop::array::uniform2(prop_oneof![u32::MAX - 300.., any::<u32>()])
}

/// Any order, with duplicates.
fn shuffle(packets: &mut Vec<Vec<u8>>, moves: &[(Index, Index, bool)]) {
    for (from, to, duplicate) in moves {
        let from = from.index(packets.len());
        let packet = if *duplicate { packets[from].clone() } else { packets.remove(from) };
        packets.insert(to.index(packets.len() + 1), packet);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_order_duplication_and_overlap_give_the_same_conversation(
        messages in messages(),
        first in first_numbers(),
        sizes in [1..100usize, 20..100],
        overlap: bool,
        moves in vec(any::<(Index, Index, bool)>(), 0..200),
    ) {
        let mut packets = Peers::new(40000, first).converse(&messages, sizes[0]);
        if overlap {
            packets.extend(Peers::new(40000, first).converse(&messages, sizes[1]).split_off(3));
        }
        shuffle(&mut packets, &moves);
        let outcome = Outcome::of(&timed_pcap(RAW_IP, packets.iter().map(|packet| (0, packet))));
        prop_assert_eq!(outcome.connections.len(), 1);
        prop_assert_eq!(&outcome.connections[0].messages, &messages);
        prop_assert_eq!(outcome.warnings, []);
    }

    #[test]
    fn each_lost_byte_is_a_gap_in_its_place(
        mut messages in messages(),
        first in first_numbers(),
        size in 2..100usize,
        losses in vec(prop::bool::weighted(0.2), 1..50),
        moves in vec(any::<(Index, Index, bool)>(), 0..100),
    ) {
        let (mut peers, mut losses) = (Peers::new(40000, first), losses.iter().cycle());
        let (handshake, mut packets, mut lost) = (peers.handshake(), Vec::new(), 0);
        for (from, message) in &mut messages {
            for payload in message.chunks_mut(size) {
                let packet = peers.data(*from, payload);
                // One byte too few, with nothing after it, cannot be told from a missed FIN.
                if *losses.next().unwrap() && payload.len() > 1 {
                    payload.fill(b'?');
                    lost += payload.len() as u64;
                } else {
                    packets.push(packet);
                }
                packets.push(peers.data(1 - *from, &[]));
            }
        }
        packets.extend(peers.goodbye());
        shuffle(&mut packets, &moves);
        let outcome = Outcome::of_packets(&[handshake, packets].concat());
        prop_assert_eq!(&outcome.connections[0].messages, &messages);
        prop_assert_eq!((outcome.connections.len(), outcome.health.tcp_bytes_lost.get()), (1, lost));
        prop_assert_eq!(outcome.warnings, Vec::from_iter((lost > 0).then_some(Warning::Lost(server()))));
    }

    /// The sink checks the order, offsets and times of what comes out.
    #[test]
    fn nonsense_keeps_to_the_contract(
        segments in vec((0..2usize, prop::array::uniform2(0..60u32), 0..20usize, 0..64u8, 0..3_000_000u32), 0..80),
    ) {
        let (mut peers, mut now) = (Peers::new(40000, [0; 2]), 0);
        let frames = Vec::from_iter(segments.into_iter().map(|(from, next, len, flags, wait)| {
            (peers.next, now) = (next.map(|number| number.wrapping_sub(30)), now + wait / 8);
            let set = |tcp: &mut etherparse::TcpHeader| {
                (tcp.syn, tcp.fin, tcp.rst, tcp.ack) = (flags % 8 == 1, flags % 8 == 2, flags == 3, flags < 48);
            };
            (now, peers.packet(from, &REQUEST[..len], set))
        }));
        let outcome = Outcome::of(&timed_pcap(RAW_IP, frames.iter().map(|(time, frame)| (*time, frame))));
        prop_assert!(outcome.error.is_none());
    }
}

#[test]
fn a_connection_has_the_clients_view_and_the_captures_times() {
    let outcome = Outcome::of_packets(&call());
    outcome.assert_calls(1);
    let seen = &outcome.connections[0];
    assert_eq!((seen.connection.addresses.unwrap().remote, seen.closing), (server(), Some(Closing::Local)));
    assert_eq!(seen.times[1..3], [Time(1_000_000_003_000), Time(1_000_000_004_000)]);
}

#[test]
fn ports_are_reused() {
    let again = |first| Peers::new(40000, first).call();
    Outcome::of_packets(&[call(), again([1000, 2000])].concat()).assert_calls(2);
    // With the same numbers, without the first close, and without the second handshake.
    Outcome::of_packets(&[call(), call()].concat()).assert_calls(2);
    Outcome::of_packets(&[&call()[..5], &again([1000, 2000])].concat()).assert_calls(2);
    Outcome::of_packets(&[&call()[..5], &again([1 << 30, 1 << 31])[3..]].concat()).assert_calls(2);
}

#[test]
fn a_second_interface_that_is_written_later_adds_nothing() {
    let packets = call();
    Outcome::of(&timed_pcap(RAW_IP, (0..).zip(&packets).chain((0..).zip(&packets)))).assert_calls(1);
}

#[test]
fn a_connection_seen_on_both_sides_of_a_nat_counts_once() {
    let inside = Peers { timestamp: Some(77), ..Peers::new(40000, [1, 2]) };
    let outside = Peers { ends: ["192.0.2.1:50000".parse().unwrap(), server()], ..inside.clone() };
    let both = |mut outside: Peers| {
        let pairs = inside.clone().call().into_iter().zip(outside.call());
        Outcome::of_packets(&Vec::from_iter(pairs.flat_map(<[_; 2]>::from)))
    };
    both(outside.clone()).assert_calls(1);
    both(Peers { timestamp: Some(78), ..outside }).assert_calls(2);
}

#[test]
fn a_flow_joined_midway_finds_its_client_though_the_ports_mislead() {
    let mut peers = Peers::new(2000, [1, 2]);
    let mut packets = vec![peers.data(SERVER, b"the end of an earlier answer")];
    packets.extend([peers.data(CLIENT, REQUEST), peers.data(SERVER, RESPONSE)]);
    let outcome = Outcome::of_packets(&packets);
    let seen = outcome.connections.last().unwrap();
    assert_eq!((seen.stream(CLIENT), seen.stream(SERVER)), (REQUEST.to_vec(), RESPONSE.to_vec()));
    assert_eq!(
        (seen.connection.addresses.unwrap().remote, seen.closing),
        (server(), Some(Closing::Unobserved))
    );
}

#[test]
fn a_retransmission_is_awaited_but_an_acknowledged_segment_is_not() {
    let late = |acknowledged: bool| {
        let mut peers = Peers::new(40000, [1, 2]);
        let mut packets = peers.handshake();
        let missing = peers.data(CLIENT, b"ab");
        packets.push(peers.data(CLIENT, b"cd"));
        packets.extend(acknowledged.then(|| peers.data(SERVER, &[])));
        let frames = (0..).zip(&packets).chain([(30_000_000, &missing)]);
        Outcome::of(&timed_pcap(RAW_IP, frames)).connections[0].stream(CLIENT)
    };
    assert_eq!((late(false), late(true)), (b"abcd".to_vec(), b"??cd".to_vec()));
}

#[test]
fn a_reset_takes_effect_after_the_bytes_before_it() {
    let mut peers = Peers::new(40000, [1, 2]);
    let mut packets = peers.handshake();
    packets.extend([peers.data(CLIENT, REQUEST), peers.data(SERVER, RESPONSE)]);
    packets.insert(4, peers.packet(SERVER, &[], |tcp| tcp.rst = true));
    packets.push(peers.data(CLIENT, b"too late"));
    let outcome = Outcome::of_packets(&packets);
    outcome.assert_calls(1);
    assert_eq!(outcome.connections[0].closing, Some(Closing::Remote));
}

#[test]
fn an_ignored_connection_yields_no_more_but_its_ports_do() {
    let ssh = Peers::new(40000, [500, 600]).converse(&[(SERVER, &b"SSH-2.0"[..]), (CLIENT, REQUEST)], 1460);
    let outcome = Outcome::of_packets(&[ssh, call()].concat());
    let streams = Vec::from_iter(outcome.connections.iter().map(|seen| seen.stream(CLIENT)));
    assert_eq!(streams, [&[], REQUEST]);
}

#[test]
fn one_direction_alone_is_named() {
    let packets = call();
    let outcome = Outcome::of_packets(&[0, 2, 3, 5, 7].map(|at| packets[at].clone()));
    assert!(outcome.warnings.contains(&Warning::OneWay(server())));
    assert_eq!(outcome.connections[0].stream(CLIENT), REQUEST);
}

#[test]
fn the_idlest_connection_makes_room() {
    let packets = Vec::from_iter((0..10).flat_map(|at| Peers::new(40000 + at, [1, 2]).call()[..5].to_vec()));
    let limits = Limits { connections: 4, ..Limits::default() };
    let outcome = Outcome::with(&pcap(RAW_IP, &packets)[..], limits, KeyLog::default());
    assert_eq!((outcome.connections.len(), outcome.peak), (10, 4));
    assert_eq!((outcome.health.connections_dropped.get(), outcome.warnings), (6, vec![Warning::Full]));
}

#[test]
fn when_memory_is_short_only_the_largest_hole_is_given_up() {
    let small = Peers::new(40000, [1, 2]).converse(&[(CLIENT, REQUEST)], 20);
    let bulk = Peers::new(40001, [1, 2]).converse(&[(CLIENT, vec![b'x'; 200_000])], 10_000);
    // Each connection's first segment comes last.
    let packets = [&small[..3], &small[4..5], &bulk[..3], &bulk[4..23], &bulk[3..4], &small[3..4]].concat();
    let limits = Limits { memory: 1 << 20, ..Limits::default() };
    let outcome = Outcome::with(&pcap(RAW_IP, &packets)[..], limits, KeyLog::default());
    assert_eq!(outcome.connections[0].stream(CLIENT), [vec![b'?'; 10_000], vec![b'x'; 190_000]].concat());
    assert_eq!(outcome.connections[1].stream(CLIENT), REQUEST);
}

#[test]
fn an_idle_connection_is_resumed_at_the_clients_first_bytes_in_an_agent() {
    let mut database = Peers::new(40000, [1, 2]);
    let mut packets = database.handshake();
    packets.extend([
        database.data(CLIENT, b"idle"),
        database.data(SERVER, b"a"),
        database.data(CLIENT, b"b"),
    ]);
    packets.extend(Peers::new(40001, [1, 2]).converse(&[(CLIENT, b"agent")], 1460));
    packets.extend([database.data(SERVER, b"c"), database.data(CLIENT, b"d"), database.data(SERVER, b"e")]);
    let seen = &Outcome::of_packets(&packets).connections[0];
    assert_eq!((seen.stream(CLIENT), seen.stream(SERVER)), (b"idle?d".to_vec(), b"?e".to_vec()));
}
