//! Builds captures, and records what reading them yields.

use std::cell::RefCell;
use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use etherparse::{PacketBuilder, TcpHeader, TcpOptionElement};
use overhear_model::chunk::{
    Chunk, ChunkKind, ChunkSink, Closing, Connection, ConnectionId, Direction, Skip,
};
use overhear_model::health::Health;
use overhear_model::limits::Limits;
use overhear_model::process::ProcessId;
use overhear_model::time::Time;
use overhear_tap::{Config, FileError, KeyLog, Warning};
use proptest::test_runner::{Config as Cases, RngSeed};

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;
pub const RAW_IP: u32 = 101;
pub const REQUEST: &[u8] = b"POST /v1/chat/completions HTTP/1.1\r\n\r\n";
pub const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

pub fn seeded() -> Cases {
    Cases { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 128, ..Cases::default() }
}

pub fn server() -> SocketAddr {
    "10.0.0.2:8000".parse().unwrap()
}

/// Both ends of a connection, which make IP packets.
#[derive(Clone)]
pub struct Peers {
    pub ends: [SocketAddr; 2],
    pub next: [u32; 2],
    pub timestamp: Option<u32>,
}

impl Peers {
    pub fn new(port: u16, next: [u32; 2]) -> Self {
        Self { ends: [SocketAddr::from(([10, 0, 0, 1], port)), server()], next, timestamp: None }
    }

    pub fn packet(&mut self, from: usize, payload: &[u8], flags: impl FnOnce(&mut TcpHeader)) -> Vec<u8> {
        let (source, destination) = (self.ends[from], self.ends[1 - from]);
        let mut tcp = TcpHeader::new(source.port(), destination.port(), self.next[from], u16::MAX);
        (tcp.ack, tcp.acknowledgment_number) = (true, self.next[1 - from]);
        tcp.set_options(self.timestamp.map(|value| TcpOptionElement::Timestamp(value, 0)).as_slice())
            .unwrap();
        flags(&mut tcp);
        self.next[from] = self.next[from].wrapping_add(payload.len() as u32 + u32::from(tcp.syn || tcp.fin));
        let ip = match (source.ip(), destination.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
            (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 64),
            _ => panic!("mixed families"),
        };
        let mut packet = Vec::new();
        ip.tcp_header(tcp).write(&mut packet, payload).unwrap();
        packet
    }

    pub fn data(&mut self, from: usize, payload: &[u8]) -> Vec<u8> {
        self.packet(from, payload, |_| {})
    }

    pub fn handshake(&mut self) -> Vec<Vec<u8>> {
        let syn = self.packet(CLIENT, &[], |tcp| (tcp.syn, tcp.ack) = (true, false));
        vec![syn, self.packet(SERVER, &[], |tcp| tcp.syn = true), self.data(CLIENT, &[])]
    }

    pub fn goodbye(&mut self) -> Vec<Vec<u8>> {
        let [first, second] = [CLIENT, SERVER].map(|from| self.packet(from, &[], |tcp| tcp.fin = true));
        vec![first, second, self.data(CLIENT, &[])]
    }

    /// A whole connection, in segments of at most `size` bytes.
    pub fn converse(&mut self, messages: &[(usize, impl AsRef<[u8]>)], size: usize) -> Vec<Vec<u8>> {
        let mut packets = self.handshake();
        for (from, message) in messages {
            packets.extend(message.as_ref().chunks(size).map(|payload| self.data(*from, payload)));
        }
        packets.extend(self.goodbye());
        packets
    }

    pub fn call(&mut self) -> Vec<Vec<u8>> {
        self.converse(&[(CLIENT, REQUEST), (SERVER, RESPONSE)], 1460)
    }
}

pub fn call() -> Vec<Vec<u8>> {
    Peers::new(40000, [1, 2]).call()
}

/// A pcap file with a frame each microsecond.
pub fn pcap(link_type: u32, frames: &[Vec<u8>]) -> Vec<u8> {
    timed_pcap(link_type, (0..).zip(frames))
}

/// Times are in microseconds.
pub fn timed_pcap<'a>(link_type: u32, frames: impl IntoIterator<Item = (u32, &'a Vec<u8>)>) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 262_144, link_type].map(u32::to_le_bytes).concat();
    for (micros, frame) in frames {
        let len = frame.len() as u32;
        file.extend([1000 + micros / 1_000_000, micros % 1_000_000, len, len].map(u32::to_le_bytes).concat());
        file.extend(frame);
    }
    file
}

/// One connection as the sink saw it.
pub struct Seen {
    pub connection: Arc<Connection>,
    /// In the order they came, with `?` for each byte of a gap, or one if its length is unknown.
    pub messages: Vec<(usize, Vec<u8>)>,
    pub times: Vec<Time>,
    pub closing: Option<Closing>,
    offsets: [u64; 2],
}

impl Seen {
    pub fn stream(&self, from: usize) -> Vec<u8> {
        self.messages
            .iter()
            .filter(|message| message.0 == from)
            .flat_map(|message| message.1.clone())
            .collect()
    }

    fn add(&mut self, direction: Direction, bytes: &[u8]) {
        match self.messages.last_mut() {
            Some((from, message)) if *from == direction as usize => message.extend(bytes),
            _ => self.messages.push((direction as usize, bytes.to_vec())),
        }
    }
}

/// A sink that checks the contract of chunks, and asks to ignore connections that speak SSH.
/// The word `idle` lets a connection idle, and `agent` makes its process one.
#[derive(Default)]
pub struct Outcome {
    pub connections: Vec<Seen>,
    pub warnings: Vec<Warning>,
    pub error: Option<FileError>,
    pub health: Arc<Health>,
    /// The most that were open at once.
    pub peak: usize,
    skips: Vec<(ConnectionId, Skip)>,
    agent: Option<ProcessId>,
}

impl Outcome {
    pub fn of(file: &[u8]) -> Self {
        Self::with(file, Limits::default(), KeyLog::default())
    }

    pub fn of_packets(packets: &[Vec<u8>]) -> Self {
        Self::of(&pcap(RAW_IP, packets))
    }

    pub fn with(input: impl Read, limits: Limits, keys: KeyLog) -> Self {
        let (mut outcome, warnings) = (Self::default(), Rc::new(RefCell::new(Vec::new())));
        let shared = warnings.clone();
        let warn = Box::new(move |warning| shared.borrow_mut().push(warning));
        let config =
            Config { limits, health: outcome.health.clone(), keys, describe: Box::new(|_| None), warn };
        outcome.error = overhear_tap::read(input, config, &mut outcome).err();
        outcome.warnings = warnings.take();
        assert!(outcome.connections.iter().all(|seen| seen.closing.is_some()));
        outcome
    }

    /// Asserts that there are this many connections, each with one whole call, and no complaint.
    #[track_caller]
    pub fn assert_calls(&self, count: usize) {
        assert_eq!((self.connections.len(), &self.warnings[..]), (count, &[][..]), "{:?}", self.error);
        for seen in &self.connections {
            assert_eq!(seen.messages, [(CLIENT, REQUEST.to_vec()), (SERVER, RESPONSE.to_vec())]);
        }
    }
}

impl ChunkSink for Outcome {
    fn chunk(&mut self, chunk: Chunk<'_>) {
        if let ChunkKind::Open(connection) = chunk.kind {
            assert!(self.connections.iter().all(|seen| seen.connection.id != connection.id));
            let (connection, messages, times) = (connection.clone(), Vec::new(), Vec::new());
            self.connections.push(Seen { connection, messages, times, closing: None, offsets: [0; 2] });
            self.peak = self.peak.max(self.connections.iter().filter(|seen| seen.closing.is_none()).count());
        }
        let seen = self.connections.iter_mut().find(|seen| seen.connection.id == chunk.connection).unwrap();
        assert!(seen.closing.is_none() && seen.times.last().is_none_or(|&last| last <= chunk.time));
        seen.times.push(chunk.time);
        match chunk.kind {
            ChunkKind::Data { direction, offset, bytes } => {
                assert_eq!(offset, seen.offsets[direction as usize]);
                seen.offsets[direction as usize] += bytes.len() as u64;
                seen.add(direction, bytes);
                self.skips.extend(bytes.starts_with(b"SSH-").then_some((chunk.connection, Skip::Connection)));
                self.skips.extend((bytes == b"idle").then_some((chunk.connection, Skip::WhileIdle)));
                self.agent = (bytes == b"agent").then_some(seen.connection.process.id);
            }
            ChunkKind::Gap { direction, len } => {
                seen.offsets[direction as usize] += len.unwrap_or(0);
                seen.add(direction, &vec![b'?'; len.unwrap_or(1).min(1 << 20) as usize]);
            }
            ChunkKind::Close(closing) => seen.closing = Some(closing),
            ChunkKind::Open(_) | ChunkKind::Finish(_) => {}
        }
    }

    fn poll_skip(&mut self) -> Option<(ConnectionId, Skip)> {
        self.skips.pop()
    }

    fn poll_agent(&mut self) -> Option<ProcessId> {
        self.agent.take()
    }

    fn process_exit(&mut self, _: ProcessId, _: Time) {
        panic!("packets show no exit");
    }

    fn tick(&mut self, _: Time) {}
}
