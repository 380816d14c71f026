//! The two file formats, whole and damaged.

use std::io::Read;

use overhear_model::limits::Limits;
use overhear_model::time::Time;
use overhear_tap::{FileError, KeyLog, Warning};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::support::*;

#[derive(Default)]
pub struct Pcapng {
    pub file: Vec<u8>,
    big_endian: bool,
}

impl Pcapng {
    pub fn section(mut self, big_endian: bool) -> Self {
        self.big_endian = big_endian;
        self.block(0x0a0d_0d0a, &[(0x1a2b_3c4d, 4), (1, 2), (0, 2), (u64::MAX, 8)], &[])
    }

    pub fn interface(self, link_type: u32) -> Self {
        self.block(1, &[(link_type.into(), 2), (0, 6)], &[])
    }

    pub fn packets(self, interface: u64, ticks: u64, packets: &[Vec<u8>]) -> Self {
        packets.iter().fold(self, |file, packet| {
            let len = packet.len() as u64;
            file.block(
                6,
                &[interface, ticks >> 32, ticks & 0xffff_ffff, len, len].map(|field| (field, 4)),
                packet,
            )
        })
    }

    /// `fields` are values and their sizes.
    pub fn block(mut self, kind: u64, fields: &[(u64, usize)], data: &[u8]) -> Self {
        let encode = |&(value, size): &(u64, usize)| match self.big_endian {
            true => value.to_be_bytes()[8 - size..].to_vec(),
            false => value.to_le_bytes()[..size].to_vec(),
        };
        let mut body = [&Vec::from_iter(fields.iter().flat_map(encode)), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let len = encode(&(body.len() as u64 + 12, 4));
        self.file.extend([encode(&(kind, 4)), len.clone(), body, len].concat());
        self
    }
}

fn two_sections() -> Vec<u8> {
    let (first, second) = (call(), Peers::new(40001, [1, 2]).call());
    let looped = Vec::from_iter(first[4..].iter().map(|packet| [&[2, 0, 0, 0], &packet[..]].concat()));
    let file = Pcapng::default().section(false).interface(RAW_IP).interface(0);
    let file =
        file.packets(0, 5_000_000, &first[..4]).packets(1, 5_000_000, &looped).block(0xbeef, &[], b"other");
    // This interface counts 1,024ths of a second, from second 7.
    let options = [(9, 2), (1, 2), (0x8a, 1), (0, 3), (14, 2), (8, 2), (7, 8), (0, 4)];
    let file = file.section(true).block(1, &[&[(RAW_IP.into(), 2), (0, 6)], &options[..]].concat(), &[]);
    file.packets(0, 1536, &second).file
}

#[test]
fn sections_and_interfaces_have_their_own_byte_order_link_and_clock() {
    let outcome = Outcome::of(&two_sections());
    outcome.assert_calls(2);
    let times = Vec::from_iter(outcome.connections.iter().map(|seen| seen.times[0]));
    assert_eq!(times, [Time(5_000_000_000), Time(8_500_000_000)]);
}

#[test]
fn big_endian_pcap_with_nanoseconds() {
    let mut file = [0xa1b2_3c4d, 0x0002_0004, 0, 0, 262_144, RAW_IP].map(u32::to_be_bytes).concat();
    for packet in call() {
        file.extend([3, 7, packet.len() as u32, packet.len() as u32].map(u32::to_be_bytes).concat());
        file.extend(packet);
    }
    let outcome = Outcome::of(&file);
    outcome.assert_calls(1);
    assert_eq!(outcome.connections[0].times[0], Time(3_000_000_007));
}

#[test]
fn a_pipe_may_give_one_byte_at_a_time() {
    struct Trickle<'a>(&'a [u8]);
    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }
    Outcome::with(Trickle(&two_sections()), Limits::default(), KeyLog::default()).assert_calls(2);
    Outcome::with(Trickle(&pcap(RAW_IP, &call())), Limits::default(), KeyLog::default()).assert_calls(1);
}

#[test]
fn a_truncated_file_gives_what_precedes_the_cut() {
    let (whole, before) = (pcap(RAW_IP, &call()), pcap(RAW_IP, &call()[..5]).len());
    let outcome = Outcome::of(&whole[..before + 20]);
    assert_eq!(outcome.connections[0].stream(SERVER), RESPONSE);
    assert_eq!(outcome.warnings, [Warning::Truncated { offset: before as u64 }]);
    assert!(outcome.error.is_none());
}

#[test]
fn damage_is_an_error_after_what_precedes_it() {
    let file = Pcapng::default().section(false).interface(RAW_IP).packets(0, 0, &call());
    let offset = file.file.len() as u64;
    let outcome = Outcome::of(&file.packets(9, 0, &call()).file);
    outcome.assert_calls(1);
    assert!(matches!(outcome.error, Some(FileError::Damaged(at)) if at == offset));
}

#[test]
fn a_block_that_is_shorter_than_its_frame_is_damage() {
    let file = Pcapng::default().section(false).interface(RAW_IP).packets(0, 0, &call()).file;
    let process_block = [0x8000_0001_u32, 7, 6].map(u32::to_le_bytes).concat();
    let outcome = Outcome::of(&[&file[..], &process_block].concat());
    outcome.assert_calls(1);
    assert!(matches!(outcome.error, Some(FileError::Damaged(at)) if at == file.len() as u64));
}

#[test]
fn what_is_no_capture_is_named() {
    assert!(matches!(Outcome::of(b"").error, Some(FileError::Empty)));
    assert!(matches!(Outcome::of(b"hi").error, Some(FileError::NotACapture)));
    assert!(matches!(Outcome::of(REQUEST).error, Some(FileError::NotACapture)));
    assert!(matches!(Outcome::of(b"\x1f\x8b\x08\0\0").error, Some(FileError::Compressed("gzip"))));
}

#[test]
fn an_unknown_link_type_is_an_error_unless_another_interface_is_known() {
    assert!(matches!(Outcome::of(&pcap(127, &call())).error, Some(FileError::LinkType(127))));
    let file = Pcapng::default().section(false).interface(127).packets(0, 0, &call());
    assert!(matches!(Outcome::of(&file.file).error, Some(FileError::LinkType(127))));
    let outcome = Outcome::of(&file.interface(RAW_IP).packets(1, 0, &call()).file);
    assert!(outcome.error.is_none());
    assert_eq!((outcome.connections.len(), outcome.warnings), (1, vec![Warning::LinkType(127)]));
}

#[test]
fn a_short_snap_length_is_named_and_leaves_gaps() {
    let file = call().iter().fold(Pcapng::default().section(false).interface(RAW_IP), |file, packet| {
        let kept = &packet[..packet.len().min(70)];
        file.block(6, &[(0, 4), (0, 8), (kept.len() as u64, 4), (packet.len() as u64, 4)], kept)
    });
    let outcome = Outcome::of(&file.file);
    assert_eq!(outcome.warnings[0], Warning::SnapLength { captured: 70, length: 78 });
    assert_eq!(outcome.connections[0].stream(CLIENT), [&REQUEST[..30], &[b'?'; 8]].concat());
}

#[test]
fn recorded_drops_are_running_totals() {
    let drops =
        |file: Pcapng, total| file.block(5, &[(0, 4), (0, 8), (5, 2), (8, 2), (total, 8), (0, 4)], &[]);
    let outcome = Outcome::of(&drops(drops(Pcapng::default().section(false).interface(1), 3), 10).file);
    assert_eq!((outcome.health.packets_dropped.get(), outcome.warnings), (10, vec![Warning::Dropped]));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1024, ..seeded() })]

    /// The sink checks the order, offsets and times of what comes out.
    #[test]
    fn damage_anywhere_keeps_to_the_contract(pcapng: bool, changes in vec(any::<(Index, u8)>(), 1..8)) {
        let mut file = if pcapng { two_sections() } else { pcap(RAW_IP, &call()) };
        for (at, byte) in changes {
            *at.get_mut(&mut file) = byte;
        }
        prop_assert!(!matches!(Outcome::of(&file).error, Some(FileError::Io(_) | FileError::Empty)));
    }
}
