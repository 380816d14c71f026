//! The address of a database that is reached over TLS.
//!
//! A TLS connection has no addresses. But PostgreSQL's and MySQL's clients ask for TLS on the plain socket, and
//! log in right after. If all of a process's recent requests went to one server, so does its next login.

use std::collections::hash_map::Entry;
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::HashMap;
use overhear_model::process::ProcessId;
use overhear_model::query::System;
use overhear_model::time::Time;

/// How long after the request its login may come.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_PROCESSES: usize = 256;

#[derive(Default)]
pub struct TlsRequests(HashMap<(ProcessId, System), Requests>);

struct Requests {
    /// `None` if they went to several.
    server: Option<SocketAddr>,
    /// Those whose login has not come.
    count: u32,
    latest: Time,
}

impl TlsRequests {
    pub fn note(&mut self, process: ProcessId, system: System, server: SocketAddr, now: Time) {
        self.0.retain(|_, requests| now.since(requests.latest) < PATIENCE);
        let has_room = self.0.len() < MAX_PROCESSES;
        match self.0.entry((process, system)) {
            Entry::Occupied(entry) => {
                let requests = entry.into_mut();
                requests.server.take_if(|known| *known != server);
                requests.count = requests.count.saturating_add(1);
                requests.latest = now;
            }
            Entry::Vacant(entry) if has_room => {
                entry.insert(Requests { server: Some(server), count: 1, latest: now });
            }
            Entry::Vacant(_) => {}
        }
    }

    /// Call for each login.
    pub fn take(&mut self, process: ProcessId, system: System, now: Time) -> Option<SocketAddr> {
        let requests = self.0.get_mut(&(process, system))?;
        let server = requests.server.filter(|_| now.since(requests.latest) < PATIENCE);
        requests.count -= 1;
        if requests.count == 0 {
            self.0.remove(&(process, system));
        }
        server
    }
}
