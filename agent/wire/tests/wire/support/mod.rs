//! Drives a `Wire` with both ends of a connection, and records what it yields.

pub mod conversation;
pub mod encode;
pub mod h2;
pub mod leaves;
mod record;
pub mod ws;

use std::sync::Arc;
use std::time::Duration;

use overhear_model::chunk::{
    Chunk, ChunkKind, Closing, Connection, ConnectionId, Direction, Skip, Transport,
};
use overhear_model::health::Health;
use overhear_model::http::{HttpSink, Part};
use overhear_model::limits::Limits;
use overhear_model::time::Time;
use overhear_wire::Wire;

pub use self::record::{Recorder, Seen};

/// The writes of both ends, in order.
pub type Script = Vec<(Part, Vec<u8>)>;

/// Each chunk comes one millisecond after the last.
pub struct Session<S = Recorder> {
    pub wire: Wire,
    pub sink: S,
    pub health: Arc<Health>,
    pub now: Time,
    /// The connection that chunks go to.
    pub link: Link,
    opened: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Link {
    pub id: ConnectionId,
    /// By part.
    pub offsets: [u64; 2],
    pub observe_server: bool,
}

impl Session {
    pub fn new() -> Self {
        Self::with_limits(Limits::default())
    }

    pub fn with_limits(limits: Limits) -> Self {
        Self::with_sink(limits, Transport::Tls, |_| Recorder::default())
    }

    pub fn seen(&self) -> &[Seen] {
        &self.sink.exchanges
    }

    /// The only exchange.
    #[track_caller]
    pub fn only(&self) -> &Seen {
        assert_eq!(self.seen().len(), 1, "{:?}", self.seen());
        &self.seen()[0]
    }
}

impl<S: HttpSink> Session<S> {
    pub fn with_sink(limits: Limits, transport: Transport, sink: impl FnOnce(Arc<Health>) -> S) -> Self {
        let health = Arc::<Health>::default();
        let (wire, sink) = (Wire::new(limits, health.clone()), sink(health.clone()));
        let now = Time(1_800_000_000_000_000_000);
        let mut session = Self { wire, sink, health, now, link: Link::default(), opened: 0 };
        session.open(transport);
        session
    }

    /// Opens another connection, and makes it the current one.
    pub fn open(&mut self, transport: Transport) -> &mut Self {
        self.opened += 1;
        let observe_server = transport == Transport::Stdio;
        self.link = Link { id: ConnectionId(self.opened), offsets: [0; 2], observe_server };
        self.chunk(ChunkKind::Open(&Arc::new(Connection {
            id: self.link.id,
            transport,
            ..Connection::default()
        })))
    }

    pub fn request(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.send(Part::Request, bytes.as_ref())
    }

    pub fn response(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.send(Part::Response, bytes.as_ref())
    }

    pub fn send(&mut self, part: Part, bytes: &[u8]) -> &mut Self {
        let offset = self.link.offsets[part as usize];
        self.link.offsets[part as usize] += bytes.len() as u64;
        self.chunk(ChunkKind::Data { direction: self.direction(part), offset, bytes })
    }

    /// Sends every write in pieces of `size`.
    pub fn play(&mut self, script: &Script, size: usize) -> &mut Self {
        for (part, bytes) in script {
            bytes.chunks(size).for_each(|piece| _ = self.send(*part, piece));
        }
        self
    }

    /// A gap of known size.
    pub fn lose(&mut self, part: Part, len: usize) -> &mut Self {
        self.link.offsets[part as usize] += len as u64;
        self.chunk(ChunkKind::Gap { direction: self.direction(part), len: Some(len as u64) })
    }

    pub fn lose_unknown(&mut self, part: Part) -> &mut Self {
        self.chunk(ChunkKind::Gap { direction: self.direction(part), len: None })
    }

    pub fn finish(&mut self, part: Part) -> &mut Self {
        self.chunk(ChunkKind::Finish(self.direction(part)))
    }

    pub fn close(&mut self, closing: Closing) -> &mut Self {
        self.chunk(ChunkKind::Close(closing))
    }

    pub fn wait(&mut self, seconds: u64) -> &mut Self {
        self.now = self.now + Duration::from_secs(seconds);
        self.wire.tick(self.now, &mut self.sink);
        self
    }

    pub fn skips(&mut self) -> Vec<Skip> {
        std::iter::from_fn(|| self.wire.poll_skip()).map(|(_, skip)| skip).collect()
    }

    pub fn direction(&self, part: Part) -> Direction {
        if (part == Part::Request) != self.link.observe_server {
            Direction::Sent
        } else {
            Direction::Received
        }
    }

    fn chunk(&mut self, kind: ChunkKind) -> &mut Self {
        self.now = self.now + Duration::from_millis(1);
        self.wire.chunk(Chunk { connection: self.link.id, time: self.now, kind }, &mut self.sink);
        self
    }
}

/// The exchanges of `script`, which must be the same whole, in small pieces and from either end.
#[track_caller]
pub fn observe(script: &Script) -> Vec<Seen> {
    let run = |size, observe_server| {
        let mut session = Session::new();
        session.link.observe_server = observe_server;
        session.play(script, size).close(Closing::Unobserved);
        assert_eq!(session.wire.memory(), 0);
        session.sink.exchanges
    };
    let whole = run(usize::MAX, false);
    for (size, observe_server) in [(1, false), (2, true), (7, false), (usize::MAX, true)] {
        assert_eq!(run(size, observe_server), whole, "in pieces of {size}");
    }
    whole
}

/// A script whose writes alternate, the client's first.
pub fn turns<const N: usize>(writes: [&dyn AsRef<[u8]>; N]) -> Script {
    let parts = [Part::Request, Part::Response].into_iter().cycle();
    parts.zip(writes).map(|(part, bytes)| (part, bytes.as_ref().to_vec())).collect()
}
