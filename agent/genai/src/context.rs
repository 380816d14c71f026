//! What all exchanges share, and what all calls of one exchange share.

use std::collections::VecDeque;
use std::sync::Arc;

use overhear_model::call::{Call, CallEvent, CallId, CallKind, Clues, Maker, Server};
use overhear_model::chunk::Connection;
use overhear_model::clock::Shift;
use overhear_model::health::Health;
use overhear_model::heap_size;
use overhear_model::http::{Interest, Request, Side};
use overhear_model::ignored::Ignored;
use overhear_model::limits::Limits;
use overhear_model::memory::Budget;
use overhear_model::time::Time;

use crate::Config;
use crate::agent::Agents;
use crate::digest::Digest;
use crate::estimate::Estimator;
use crate::fault::Codes;
use crate::headers::{self, Identity};
use crate::later::Later;
use crate::mcp::Mcp;
use crate::unread::{self, Unread};

pub struct Context {
    pub config: Config,
    pub limits: Limits,
    pub health: Arc<Health>,
    pub budget: Budget,
    pub digest: Arc<Digest>,
    pub codes: Codes,
    pub agents: Agents,
    pub estimator: Estimator,
    pub mcp: Mcp,
    pub later: Later,
    pub unread: Unread,
    /// For prices and headers that go by the date.
    pub clock_shift: Shift,
    pub events: VecDeque<CallEvent>,
    last_id: u64,
}

/// What the head of a request says.
#[derive(Clone)]
pub struct Origin {
    pub connection: Arc<Connection>,
    pub side: Side,
    pub offset: u64,
    pub start: Time,
    pub server: Option<Server>,
    /// Percent-decoded. Empty if unknown.
    pub path: String,
    pub clues: Clues,
    pub identity: Identity,
    /// Whether content is captured for this process.
    pub content: bool,
    /// A provider's own SDK sent it.
    pub is_from_sdk: bool,
    /// The path names a gRPC method that is not read.
    pub is_grpc: bool,
}

heap_size!(Origin { server, path });

impl Context {
    pub fn new(config: Config, limits: Limits, health: Arc<Health>) -> Self {
        let budget = Budget::new(limits.genai_memory());
        Self {
            digest: Arc::new(Digest::new(config.key)),
            config,
            limits,
            health,
            codes: Codes::default(),
            agents: Agents::default(),
            estimator: Estimator::new(&budget),
            mcp: Mcp::new(&budget),
            later: Later::new(&budget),
            unread: Unread::default(),
            budget,
            clock_shift: Shift::default(),
            events: VecDeque::new(),
            last_id: 0,
        }
    }

    pub fn origin(&self, request: &Request<'_>, path: String, start: Time) -> Origin {
        Origin {
            connection: request.connection.clone(),
            side: request.side,
            offset: request.offset,
            start,
            server: request.server(),
            path,
            clues: headers::clues(request.headers, &self.digest),
            identity: Identity::read(request.headers),
            content: self.config.content && !request.connection.process.content_denied,
            is_from_sdk: request.side == Side::Client && unread::is_from_sdk(request.headers),
            is_grpc: false,
        }
    }

    /// Lets go of an exchange that gives no call.
    pub fn ignore(&self, reason: Ignored, connection: &Connection) -> Interest {
        self.health.ignore(reason, connection);
        Interest::Ignore
    }

    /// A call that ends `now`, and of whose answer nothing is known yet.
    pub fn call(&mut self, origin: &Origin, clues: Clues, kind: CallKind, now: Time) -> Box<Call> {
        self.last_id += 1;
        Box::new(Call {
            id: CallId::new(Maker::Genai, self.last_id),
            connection: origin.connection.clone(),
            side: origin.side,
            offset: origin.offset,
            start: origin.start,
            end: now,
            server: origin.server.clone(),
            status: None,
            error: None,
            incomplete: None,
            clues,
            kind,
        })
    }
}

impl Origin {
    /// For the next of many calls on a WebSocket or pipe. Both ends count them alike.
    pub fn next(&mut self, start: Time) -> Self {
        self.offset = self.offset.wrapping_add(1);
        Self { start, ..self.clone() }
    }
}
