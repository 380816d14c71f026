//! What a TCP connection carries: gets past a proxy's CONNECT and TLS, and yields chunks.

use std::net::SocketAddr;
use std::sync::Arc;

use overhear_model::chunk::{Addresses, Chunk, ChunkKind, Closing, ConnectionId, Direction, Transport};
use overhear_model::ignored::Ignored;
use overhear_model::memory::allocation;
use overhear_model::process::Process;
use overhear_model::reorder::Piece;
use overhear_model::time::Time;

use crate::Warning;
use crate::context::Context;
use crate::tcp::Ends;
use crate::tls::{Plain, Tls};

const CONNECT: &[u8] = b"CONNECT ";

pub struct Session {
    layer: Layer,
    output: Output,
}

/// What the connection's bytes are, as far as that is known.
enum Layer {
    /// The next bytes tell the protocol. `matched` bytes so far are the start of `CONNECT`.
    Unknown {
        matched: usize,
        tunnel: bool,
    },
    /// In the head of a CONNECT request, after this many line ends in a row.
    Connect {
        line_ends: u8,
    },
    Plain,
    Tls(Box<Tls>),
    Over,
}

/// The connection as the sink knows it, from the client's view. It opens with its first bytes.
struct Output {
    ends: Ends,
    client: usize,
    /// Whether `client` rests on more than port numbers.
    certain: bool,
    transport: Transport,
    /// Both are `None` until it opens.
    id: Option<ConnectionId>,
    process: Option<Arc<Process>>,
    offsets: [u64; 2],
    demand: Demand,
    clock: Time,
}

/// When the sink wants the connection's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Demand {
    Always,
    InAgent,
    /// Bytes have been dropped since, because the process is no agent.
    Paused,
}

impl Session {
    pub fn new(ends: Ends) -> Self {
        let output = Output {
            ends,
            // Ephemeral ports are high.
            client: usize::from(ends[1].port() > ends[0].port()),
            certain: false,
            transport: Transport::Tcp,
            id: None,
            process: None,
            demand: Demand::Always,
            offsets: [0; 2],
            clock: Time(0),
        };
        Self { layer: Layer::Unknown { matched: 0, tunnel: false }, output }
    }

    pub fn set_client(&mut self, side: usize) {
        if self.output.id.is_none() {
            self.output.set_client(side);
        }
    }

    pub fn piece(&mut self, side: usize, piece: Piece<'_>, context: &mut Context<'_>) {
        let (Piece::Data { time, .. } | Piece::Gap { time, .. }) = piece;
        self.output.clock = self.output.clock.max(time);
        match piece {
            _ if self.is_over() => {}
            Piece::Data { bytes, .. } => self.data(side, bytes, context),
            Piece::Gap { len, .. } => self.gap(side, len, context),
        }
    }

    pub fn finish(&mut self, side: usize, time: Time, context: &mut Context<'_>) {
        self.output.clock = self.output.clock.max(time);
        self.output.send(ChunkKind::Finish(self.output.direction(side)), context);
    }

    /// `closer` is the side that closed the connection, if one did.
    pub fn close(&mut self, closer: Option<usize>, time: Time, context: &mut Context<'_>) {
        if let Layer::Tls(tls) = &self.layer
            && let Some(warning) = tls.failure(self.server(), &context.config.keys)
        {
            context.ignore(Ignored::Undecrypted, self.output.ends);
            context.warn(warning);
        }
        self.layer = Layer::Over;
        self.output.clock = self.output.clock.max(time);
        let closing = match closer.map(|side| self.output.direction(side)) {
            Some(Direction::Sent) => Closing::Local,
            Some(Direction::Received) => Closing::Remote,
            None => Closing::Unobserved,
        };
        self.output.close(closing, context);
    }

    /// Yields its bytes only once its process is an agent.
    pub fn let_idle(&mut self) {
        if self.output.demand == Demand::Always {
            self.output.demand = Demand::InAgent;
        }
    }

    pub fn id(&self) -> Option<ConnectionId> {
        self.output.id
    }

    pub fn server(&self) -> SocketAddr {
        self.output.ends[1 - self.output.client]
    }

    pub fn is_over(&self) -> bool {
        matches!(self.layer, Layer::Over)
    }

    /// Beyond its own size.
    pub fn memory(&self) -> usize {
        match &self.layer {
            Layer::Tls(tls) => allocation(size_of::<Tls>()) + tls.memory(),
            _ => 0,
        }
    }

    fn data(&mut self, side: usize, mut bytes: &[u8], context: &mut Context<'_>) {
        if !self.output.certain {
            self.orient(side, bytes, context);
        }
        let direction = self.output.direction(side);
        while let Some((&first, rest)) = bytes.split_first() {
            match &mut self.layer {
                Layer::Plain => return self.output.data(direction, bytes, context),
                Layer::Tls(tls) => {
                    if !tls.data(direction, bytes, context, &mut |plain, context| {
                        self.output.plain(direction, plain, context)
                    }) {
                        self.close(None, self.output.clock, context);
                    }
                    return;
                }
                Layer::Over => return,
                // The proxy's answer. In the tunnel, or after a refusal, the client speaks first.
                Layer::Connect { .. } | Layer::Unknown { tunnel: true, .. }
                    if direction == Direction::Received =>
                {
                    return;
                }
                Layer::Connect { line_ends } => {
                    bytes = rest;
                    match first {
                        b'\n' if *line_ends == 1 => self.layer = Layer::Unknown { matched: 0, tunnel: true },
                        b'\n' => *line_ends = 1,
                        b'\r' => {}
                        _ => *line_ends = 0,
                    }
                }
                Layer::Unknown { matched, .. }
                    if direction == Direction::Sent && first == CONNECT[*matched] =>
                {
                    bytes = rest;
                    *matched += 1;
                    if *matched == CONNECT.len() {
                        self.layer = Layer::Connect { line_ends: 0 };
                    }
                }
                Layer::Unknown { matched: 0, .. } if Tls::starts(bytes) => {
                    self.output.transport = Transport::Tls;
                    self.layer = Layer::Tls(Box::default());
                }
                Layer::Unknown { .. } => self.become_plain(context),
            }
        }
    }

    fn gap(&mut self, side: usize, len: u64, context: &mut Context<'_>) {
        context.config.health.tcp_bytes_lost.add(len);
        context.warn(Warning::Lost(self.server()));
        let direction = self.output.direction(side);
        match &mut self.layer {
            Layer::Tls(tls) => {
                tls.gap(direction, len);
                self.output.plain(direction, Plain::Gap, context);
            }
            Layer::Connect { .. } | Layer::Unknown { tunnel: true, .. } => {
                self.layer = Layer::Unknown { matched: 0, tunnel: true };
            }
            _ => {
                self.become_plain(context);
                self.output.gap(direction, Some(len), context);
            }
        }
    }

    fn become_plain(&mut self, context: &mut Context<'_>) {
        if let Layer::Unknown { matched: matched @ 1.., .. } = self.layer {
            self.output.data(Direction::Sent, &CONNECT[..matched], context);
        }
        self.layer = Layer::Plain;
    }

    /// Without a handshake, the first message that starts a segment shows who the client is.
    fn orient(&mut self, side: usize, bytes: &[u8], context: &mut Context<'_>) {
        let requests: [&[u8]; 4] = [b"POST /", b"GET /", b"PRI * HTTP/2", CONNECT];
        let client = match bytes {
            [0x16, 3, _, _, _, 1, ..] => side,
            _ if requests.iter().any(|start| bytes.starts_with(start)) => side,
            _ if bytes.starts_with(b"HTTP/1.") => 1 - side,
            _ => return,
        };
        if client != self.output.client {
            self.output.close(Closing::Unobserved, context);
        }
        self.output.set_client(client);
    }
}

impl Output {
    fn set_client(&mut self, side: usize) {
        self.client = side;
        self.certain = true;
    }

    fn direction(&self, side: usize) -> Direction {
        if side == self.client { Direction::Sent } else { Direction::Received }
    }

    fn plain(&mut self, direction: Direction, plain: Plain<'_>, context: &mut Context<'_>) {
        match plain {
            Plain::Data(bytes) => self.data(direction, bytes, context),
            // What cannot be decrypted at all never opens.
            Plain::Gap if self.id.is_none() => {}
            Plain::Gap => self.gap(direction, None, context),
        }
    }

    fn data(&mut self, direction: Direction, bytes: &[u8], context: &mut Context<'_>) {
        self.open(context);
        if !self.is_wanted(direction, context) {
            return;
        }
        self.send(ChunkKind::Data { direction, offset: self.offsets[direction as usize], bytes }, context);
        self.offsets[direction as usize] += bytes.len() as u64;
    }

    /// A pause ends with bytes of the client's, and leaves a gap in both directions.
    fn is_wanted(&mut self, direction: Direction, context: &mut Context<'_>) -> bool {
        let is_agent = || self.process.as_ref().is_some_and(|process| context.agents.include(process));
        match self.demand {
            Demand::Always => {}
            Demand::InAgent if is_agent() => {}
            Demand::Paused if direction == Direction::Sent && is_agent() => {
                self.demand = Demand::InAgent;
                Direction::BOTH.into_iter().for_each(|direction| self.gap(direction, None, context));
            }
            Demand::InAgent | Demand::Paused => self.demand = Demand::Paused,
        }
        self.demand != Demand::Paused
    }

    fn gap(&mut self, direction: Direction, len: Option<u64>, context: &mut Context<'_>) {
        self.open(context);
        self.send(ChunkKind::Gap { direction, len }, context);
        self.offsets[direction as usize] += len.unwrap_or(0);
    }

    fn open(&mut self, context: &mut Context<'_>) {
        if self.id.is_none() {
            let addresses = Addresses { local: self.ends[self.client], remote: self.ends[1 - self.client] };
            let connection = context.connection(self.transport, addresses);
            self.id = Some(connection.id);
            self.process = Some(connection.process.clone());
            self.offsets = [0; 2];
            self.demand = Demand::Always;
            self.send(ChunkKind::Open(&connection), context);
        }
    }

    fn close(&mut self, closing: Closing, context: &mut Context<'_>) {
        self.send(ChunkKind::Close(closing), context);
        self.id = None;
    }

    fn send(&self, kind: ChunkKind<'_>, context: &mut Context<'_>) {
        let (Some(connection), Some(process)) = (self.id, &self.process) else { return };
        context.sink.chunk(Chunk { connection, time: self.clock, kind });
        while let Some(agent) = context.sink.poll_agent() {
            context.agents.add(agent, process);
        }
    }
}
