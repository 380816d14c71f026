//! What all connections of a capture share.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use overhear_model::chunk::{Addresses, ChunkSink, Connection, ConnectionId, Transport};
use overhear_model::health::Health;
use overhear_model::ignored::Ignored;
use overhear_model::limits::Limits;
use overhear_model::process::Process;

use crate::agents::Agents;
use crate::tcp::Ends;
use crate::{KeyLog, Warning};

pub struct Config {
    pub limits: Limits,
    pub health: Arc<Health>,
    pub keys: KeyLog,
    pub describe: Describe,
    pub warn: Box<dyn FnMut(Warning)>,
}

/// Names the process at the local end of a connection, if it runs on this machine.
pub type Describe = Box<dyn FnMut(Addresses) -> Option<Arc<Process>>>;

pub(crate) struct Context<'a> {
    pub config: Config,
    pub sink: &'a mut dyn ChunkSink,
    pub agents: Agents,
    warned: Vec<Discriminant<Warning>>,
    unknown: Arc<Process>,
    last_id: u64,
}

impl<'a> Context<'a> {
    pub fn new(config: Config, sink: &'a mut dyn ChunkSink) -> Self {
        Self {
            config,
            sink,
            agents: Agents::default(),
            warned: Vec::new(),
            unknown: Arc::default(),
            last_id: 0,
        }
    }

    pub fn warn(&mut self, warning: Warning) {
        if !self.warned.contains(&discriminant(&warning)) {
            self.warned.push(discriminant(&warning));
            (self.config.warn)(warning);
        }
    }

    /// Says why a connection is not read.
    pub fn ignore(&self, reason: Ignored, [one, other]: Ends) {
        self.config.health.ignore(reason, format_args!("on the connection between {one} and {other}"));
    }

    pub fn count_drops(&mut self, packets: u64) {
        if packets > 0 {
            self.config.health.packets_dropped.add(packets);
            self.warn(Warning::Dropped);
        }
    }

    pub fn connection(&mut self, transport: Transport, addresses: Addresses) -> Arc<Connection> {
        self.last_id += 1;
        let process = (self.config.describe)(addresses).unwrap_or_else(|| self.unknown.clone());
        Arc::new(Connection {
            id: ConnectionId(self.last_id),
            transport,
            process,
            addresses: Some(addresses),
        })
    }
}
