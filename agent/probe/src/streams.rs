//! Turns the kernel's records into chunks: opens connections, orders their bytes and states each gap.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use overhear_ebpf_common::{Endpoints, Record, Source};
use overhear_model::chunk::{
    Addresses, Chunk, ChunkKind, ChunkSink, Closing, Connection, ConnectionId, Direction, Transport,
};
use overhear_model::health::Health;
use overhear_model::ignored::Ignored;
use overhear_model::limits::Limits;
use overhear_model::process::{Process, ProcessId};
use overhear_model::reorder::{Piece, Reorder};
use overhear_model::time::Time;

use crate::agents::Agents;

/// How long a hole may wait for its retransmission when no later packet says that it was lost.
const HOLE_PATIENCE: Duration = Duration::from_secs(30);

pub struct Streams {
    open: HashMap<u64, Open>,
    processes: HashMap<u64, Owner>,
    /// The streams that hold bytes behind a hole, and how much that is in all.
    waiting: HashSet<u64>,
    buffered: usize,
    /// When the kernel was last known to have lost something.
    last_loss: Time,
    agents: Agents,
    limits: Limits,
    health: Arc<Health>,
}

struct Owner {
    process: Arc<Process>,
    streams: HashSet<u64>,
}

struct Open {
    process: u64,
    halves: [Half; 2],
    /// The direction whose sender finished first.
    finisher: Option<Direction>,
    last: Time,
}

#[derive(Default)]
struct Half {
    bytes: Reorder,
    /// Where it ends, if its sender has finished.
    end: Option<u64>,
    finished: bool,
}

impl Streams {
    pub fn new(limits: Limits, health: Arc<Health>) -> Self {
        let (open, processes, waiting) = Default::default();
        Self {
            open,
            processes,
            waiting,
            buffered: 0,
            last_loss: Time(0),
            agents: Agents::default(),
            limits,
            health,
        }
    }

    /// `describe` is asked once for each process.
    pub fn record(
        &mut self,
        record: &Record,
        time: Time,
        bytes: &[u8],
        describe: impl FnOnce(&Source) -> Process,
        sink: &mut impl ChunkSink,
    ) {
        let (source, id) = (&record.source, record.source.stream);
        let direction = if record.direction == Record::SENT { Direction::Sent } else { Direction::Received };
        match record.kind {
            Record::EXIT => return self.exit(source.process, time, sink),
            Record::ENDPOINTS => return self.open(source, addresses(bytes), time, describe, sink),
            Record::DATA if source.transport != Source::TCP && !self.open.contains_key(&id) => {
                self.open(source, None, time, describe, sink);
            }
            _ => {}
        }
        let Some(open) = self.open.get_mut(&id) else { return };
        open.last = time;
        let before = open.buffered();
        let other = direction.reverse();
        open.halves[other as usize].bytes.give_up_before(record.other_lost, time, forward(id, other, sink));
        let half = &mut open.halves[direction as usize];
        let mut closing = None;
        if record.kind == Record::CLOSE {
            for (direction, end) in Direction::BOTH.into_iter().zip([record.offset, record.floor]) {
                open.halves[direction as usize].bytes.give_up_before(end, time, forward(id, direction, sink));
            }
            closing = Some(closed_by(open.finisher.unwrap_or(direction)));
        } else {
            half.bytes.give_up_before(record.floor, time, forward(id, direction, sink));
            half.bytes.push(record.offset, time, bytes, forward(id, direction, sink));
            if record.kind == Record::FINISH {
                half.end = Some(record.offset);
            }
            if !half.finished && half.end.is_some_and(|end| half.bytes.position() >= end) {
                half.finished = true;
                sink.chunk(Chunk { connection: ConnectionId(id), time, kind: ChunkKind::Finish(direction) });
                closing = open.finisher.map(closed_by);
                open.finisher.get_or_insert(direction);
            }
        }
        let after = open.buffered();
        if before != after {
            self.buffered = self.buffered + after - before;
            if after == 0 {
                self.waiting.remove(&id)
            } else {
                self.waiting.insert(id)
            };
        }
        if let Some(closing) = closing {
            self.close(id, closing, time, record.kind == Record::CLOSE, sink);
        } else if self.buffered > self.limits.source_memory() / 2 {
            self.stop_waiting(Time(u64::MAX), sink);
        }
    }

    /// The kernel lost bytes or records, and no later record may come to say whose.
    pub fn note_loss(&mut self, now: Time) {
        self.last_loss = now;
    }

    /// The processes that have had a connection and have not been seen to exit.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values().map(|owner| &*owner.process)
    }

    pub fn exit(&mut self, process: u64, time: Time, sink: &mut impl ChunkSink) {
        if let Some(owner) = self.processes.remove(&process) {
            owner.streams.into_iter().for_each(|id| self.close(id, Closing::Local, time, false, sink));
            self.agents.process_ended(ProcessId(process));
            sink.process_exit(ProcessId(process), time);
        }
    }

    /// Whether the connection may go uncopied until [`Self::note_agent`] resumes it.
    pub fn let_idle(&mut self, connection: ConnectionId) -> bool {
        let owner = self.open.get(&connection.0).and_then(|open| self.processes.get(&open.process));
        owner.is_some_and(|owner| self.agents.let_idle(connection, &owner.process))
    }

    /// The process has made a call. `resume` gets the idle connections of it and its descendants.
    pub fn note_agent(&mut self, process: ProcessId, resume: impl FnMut(ConnectionId)) {
        if let Some(owner) = self.processes.get(&process.0) {
            self.agents.add(&owner.process, resume);
        }
    }

    pub fn tick(&mut self, now: Time, sink: &mut impl ChunkSink) {
        self.stop_waiting(Time(now.0.saturating_sub(HOLE_PATIENCE.as_nanos() as u64)), sink);
    }

    pub fn finish(&mut self, now: Time, sink: &mut impl ChunkSink) {
        for id in self.open.keys().copied().collect::<Vec<_>>() {
            self.close(id, Closing::Unobserved, now, false, sink);
        }
    }

    fn open(
        &mut self,
        source: &Source,
        addresses: Option<Addresses>,
        time: Time,
        describe: impl FnOnce(&Source) -> Process,
        sink: &mut impl ChunkSink,
    ) {
        if self.open.contains_key(&source.stream) {
            return;
        }
        if self.open.len() >= self.limits.connections {
            self.evict(time, sink);
        }
        let owner = self.processes.entry(source.process).or_insert_with(|| {
            self.health.processes_observed.add(1);
            Owner { process: Arc::new(describe(source)), streams: HashSet::default() }
        });
        owner.streams.insert(source.stream);
        let transport = match source.transport {
            Source::TLS => Transport::Tls,
            Source::TCP => Transport::Tcp,
            _ => Transport::Stdio,
        };
        let id = ConnectionId(source.stream);
        let connection = Arc::new(Connection { id, transport, process: owner.process.clone(), addresses });
        sink.chunk(Chunk { connection: id, time, kind: ChunkKind::Open(&connection) });
        self.open.insert(
            id.0,
            Open { process: source.process, halves: Default::default(), finisher: None, last: time },
        );
    }

    /// `whole` says that the kernel gave its final offsets.
    fn close(&mut self, id: u64, closing: Closing, time: Time, whole: bool, sink: &mut impl ChunkSink) {
        let Some(mut open) = self.open.remove(&id) else { return };
        self.buffered -= open.buffered();
        self.waiting.remove(&id);
        if let Some(owner) = self.processes.get_mut(&open.process) {
            owner.streams.remove(&id);
        }
        let connection = ConnectionId(id);
        self.agents.connection_closed(connection);
        for (direction, half) in Direction::BOTH.into_iter().zip(&mut open.halves) {
            half.bytes.give_up(forward(id, direction, sink));
            if !whole && !half.finished && self.last_loss >= open.last {
                sink.chunk(Chunk { connection, time, kind: ChunkKind::Gap { direction, len: None } });
            }
        }
        sink.chunk(Chunk { connection, time, kind: ChunkKind::Close(closing) });
    }

    /// Drops the idlest sixteenth. Those are mostly dead: a socket that times out says nothing.
    fn evict(&mut self, time: Time, sink: &mut impl ChunkSink) {
        let mut ages: Vec<_> = self.open.iter().map(|(id, open)| (open.last, *id)).collect();
        ages.sort_unstable();
        ages.truncate(ages.len().div_ceil(16));
        for (_, id) in ages {
            self.health.ignore(Ignored::ConnectionLimit, format_args!("connection {id}"));
            self.close(id, Closing::Unobserved, time, false, sink);
        }
    }

    /// Gives up on the holes that are older than `before`.
    fn stop_waiting(&mut self, before: Time, sink: &mut impl ChunkSink) {
        self.waiting.retain(|id| {
            let Some(open) = self.open.get_mut(id) else { return false };
            self.buffered -= open.buffered();
            for (direction, half) in Direction::BOTH.into_iter().zip(&mut open.halves) {
                if half.bytes.waiting_since().is_some_and(|since| since < before) {
                    half.bytes.give_up(|piece| {
                        if let Piece::Gap { len, .. } = piece {
                            self.health.tcp_bytes_lost.add(len);
                        }
                        forward(*id, direction, sink)(piece);
                    });
                }
            }
            self.buffered += open.buffered();
            open.buffered() != 0
        });
    }
}

impl Open {
    fn buffered(&self) -> usize {
        self.halves.iter().map(|half| half.bytes.buffered()).sum()
    }
}

fn forward(id: u64, direction: Direction, sink: &mut impl ChunkSink) -> impl FnMut(Piece<'_>) {
    move |piece| {
        let (time, kind) = match piece {
            Piece::Data { offset, time, bytes } => (time, ChunkKind::Data { direction, offset, bytes }),
            Piece::Gap { time, len, .. } => (time, ChunkKind::Gap { direction, len: Some(len) }),
        };
        sink.chunk(Chunk { connection: ConnectionId(id), time, kind });
    }
}

fn closed_by(sender: Direction) -> Closing {
    match sender {
        Direction::Sent => Closing::Local,
        Direction::Received => Closing::Remote,
    }
}

fn addresses(bytes: &[u8]) -> Option<Addresses> {
    let ends: Endpoints = bytemuck::try_pod_read_unaligned(bytes).ok()?;
    Some(Addresses {
        local: socket_address(ends.local, ends.local_port),
        remote: socket_address(ends.remote, ends.remote_port),
    })
}

/// From the fields of [`Endpoints`].
pub fn socket_address(words: [u32; 4], port: u32) -> SocketAddr {
    SocketAddr::new(Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(words)).to_canonical(), port as u16)
}

#[cfg(test)]
mod tests;
