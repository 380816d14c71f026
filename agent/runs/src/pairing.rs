//! Finds the views of one model or MCP call that several observed processes take part in.
//!
//! Two views are one call if they are the two ends of a connection, or a gateway's inbound and outbound
//! requests. Views are paired when their requests are seen, and forgotten when they end.

use std::sync::Arc;

use foldhash::HashMap;
use overhear_model::call::{Call, CallId};
use overhear_model::chunk::{Addresses, Connection, Transport};
use overhear_model::http::Side;
use overhear_model::link::Evidence;
use overhear_model::memory::{Budget, Charge, HeapSize, allocation, hash_entry};
use overhear_model::process::Process;
use overhear_model::span::SpanContext;
use overhear_model::time::Time;

use crate::index::{Index, Key};
use crate::tenants::Owner;

/// How many equal calls are looked at for one that fits.
const MAX_TRIES: usize = 16;
/// How far up a worker's ancestors the process that listens may be.
const MAX_GENERATIONS: usize = 2;

pub struct Pairing {
    views: HashMap<CallId, Box<View>>,
    /// Those whose other end is not known, by `End`.
    clients: Index<CallId>,
    servers: Index<CallId>,
    /// Inbound ones that are not being forwarded, by their [`listener`] and essences.
    inbound: Index<CallId>,
    /// The same for inbound ones that can't be told apart, forwarded or not.
    lookalikes: Index<CallId>,
    budget: Budget,
}

/// What a request is known by.
pub struct Message {
    /// Equal at both ends of a connection.
    pub exact: Option<Key>,
    /// What is left of it after a gateway, the most telling first. An inbound request offers these, and an
    /// outbound one seeks them.
    pub essences: Vec<Key>,
}

/// The other views of a new one.
#[derive(Default)]
pub struct Paired {
    pub outer: Option<Outer>,
    /// The server's view of a client's request. A server can read one before we hear that it was written.
    pub inner: Option<CallId>,
}

/// The view that another lies within.
#[derive(Clone, Copy)]
pub struct Outer {
    pub id: CallId,
    /// False if it is one of several equal calls. Each still counts once, but no span names a guessed parent.
    pub is_certain: bool,
    pub evidence: Evidence,
}

struct View {
    side: Side,
    route: Route,
    start: Time,
    /// Its keys in `inbound`.
    offered: Box<[Key]>,
    has_outer: bool,
    /// An equal call was in flight with it, so which lies within which is a guess.
    has_lookalike: bool,
    _charge: Charge,
}

/// Who has a request, and whom it is for.
struct Route {
    connection: Arc<Connection>,
    /// Of the host that it names.
    host: Option<Key>,
}

/// What both ends of a connection see of a request.
#[derive(Hash)]
enum End {
    /// As the client has them.
    Addresses(Addresses, Key),
    /// TLS hooks give no addresses, and NAT changes them.
    Offset { is_tls: bool, offset: u64, message: Key, traceparent: Option<SpanContext> },
    /// A pipe is seen where it is read, so a relay and the server behind it are both servers.
    Pipe(Key),
}

impl Pairing {
    pub fn new(budget: &Budget) -> Self {
        Self {
            views: HashMap::default(),
            clients: Index::new(budget),
            servers: Index::new(budget),
            inbound: Index::new(budget),
            lookalikes: Index::new(budget),
            budget: budget.clone(),
        }
    }

    pub fn add(&mut self, call: &Call, message: &Message) -> Paired {
        let (id, process) = (call.id, &call.connection.process);
        let ends = ends(call, message);
        let offered = message.essences.iter().filter(|_| call.side == Side::Server);
        let offered: Box<[Key]> = offered.map(|essence| Key::of((listener(process), essence))).collect();
        let bytes = hash_entry::<CallId, Box<View>>() + allocation(size_of::<View>()) + offered.heap_size();
        let mut view = View {
            side: call.side,
            route: Route::of(call),
            start: call.start,
            offered,
            has_outer: false,
            has_lookalike: false,
            _charge: Charge::forced(bytes, &self.budget),
        };
        let outer = match (call.side, call.connection.transport) {
            (Side::Server, Transport::Stdio) => self.take_relay(&view, &ends),
            (Side::Server, _) => self.take_client(&view, &ends),
            (Side::Client, _) => self.take_inbound(&view, message),
        };
        view.has_outer = outer.is_some();
        let inner = if call.side == Side::Client { self.take_server(&view, &ends) } else { None };
        match call.side {
            Side::Client if inner.is_none() => self.clients.set(id, Owner::default(), ends),
            Side::Client => {}
            Side::Server => {
                if outer.is_none() || call.connection.transport == Transport::Stdio {
                    self.servers.set(id, Owner::default(), ends);
                }
                // A process that calls itself is no gateway.
                let client = outer.and_then(|outer| self.views.get(&outer.id));
                if client.is_none_or(|client| client.process().id != process.id) {
                    self.inbound.set(id, Owner::default(), view.offered.iter().copied());
                }
            }
        }
        self.views.insert(id, Box::new(view));
        Paired { outer, inner }
    }

    /// Lets an inbound request be forwarded again, after an attempt has failed.
    pub fn reopen(&mut self, id: CallId) {
        if let Some(view) = self.views.get(&id) {
            self.inbound.set(id, Owner::default(), view.offered.iter().copied());
        }
    }

    pub fn has_lookalike(&self, id: CallId) -> bool {
        self.views.get(&id).is_some_and(|view| view.has_lookalike)
    }

    pub fn remove(&mut self, id: CallId) {
        self.views.remove(&id);
        for index in [&mut self.clients, &mut self.servers, &mut self.inbound, &mut self.lookalikes] {
            index.remove(id);
        }
    }

    fn take_client(&mut self, server: &View, ends: &[Key]) -> Option<Outer> {
        let (id, rival) = ends.iter().find_map(|&key| {
            let ids = self.clients.anywhere(key).take(MAX_TRIES);
            let mut ids = ids.filter(|id| self.views.get(id).is_some_and(|client| are_ends(client, server)));
            Some((ids.next()?, ids.next()))
        })?;
        self.clients.remove(id);
        // If this guess is wrong, so is the pairing of the rival, even when it is the last one left.
        if let Some(rival) = rival.and_then(|rival| self.views.get_mut(&rival)) {
            rival.has_lookalike = true;
        }
        let client = self.views.get(&id)?;
        let is_certain = rival.is_none() && (share_a_socket(client, server) || !client.has_lookalike);
        Some(Outer { id, is_certain, evidence: Evidence::Connection })
    }

    fn take_server(&mut self, client: &View, ends: &[Key]) -> Option<CallId> {
        let mut ids = ends.iter().flat_map(|&key| self.servers.anywhere(key).rev().take(MAX_TRIES));
        let id = ids.find(|id| self.views.get(id).is_some_and(|server| are_ends(client, server)))?;
        drop(ids);
        self.servers.remove(id);
        if self.views.get(&id)?.process().id == client.process().id {
            self.inbound.remove(id);
        }
        Some(id)
    }

    fn take_relay(&mut self, server: &View, ends: &[Key]) -> Option<Outer> {
        let is_relay = |first: &View| {
            let (a, b) = (first.process(), server.process());
            // Two copies of one server may well get the same message at once. Two different programs don't.
            let is_other_program = (&a.executable, &a.service.name) != (&b.executable, &b.service.name);
            a.pid.is_some() && b.parent_pid == a.pid || is_other_program && !first.has_outer
        };
        let mut ids = self.servers.anywhere(*ends.first()?).take(MAX_TRIES);
        let id = ids.find(|id| self.views.get(id).is_some_and(|first| is_relay(first)))?;
        drop(ids);
        self.servers.remove(id);
        self.inbound.remove(id);
        Some(Outer { id, is_certain: true, evidence: Evidence::Request })
    }

    fn take_inbound(&mut self, outbound: &View, message: &Message) -> Option<Outer> {
        if self.inbound.is_empty() && self.lookalikes.is_empty() {
            return None;
        }
        let listeners = listeners(outbound.process());
        let keys =
            listeners.flat_map(|at| message.essences.iter().map(move |essence| Key::of((at, essence))));
        let first_in = |index: &Index<CallId>, key| {
            let id = index.anywhere(key).next()?;
            let inbound = self.views.get(&id)?;
            (inbound.start <= outbound.start && inbound.route.may_lead_to(&outbound.route))
                .then_some((key, id))
        };
        let outer = |id, is_certain| Outer { id, is_certain, evidence: Evidence::Request };
        let Some((key, id)) = keys.clone().find_map(|key| first_in(&self.inbound, key)) else {
            return keys
                .clone()
                .find_map(|key| first_in(&self.lookalikes, key))
                .map(|(_, id)| outer(id, false));
        };
        if self.inbound.anywhere(key).nth(1).is_some() {
            // Those before the newest one that is marked were marked with it.
            for rival in self.inbound.anywhere(key).rev() {
                let Some(view) = self.views.get_mut(&rival).filter(|view| !view.has_lookalike) else { break };
                view.has_lookalike = true;
                self.lookalikes.set(rival, Owner::default(), view.offered.iter().copied());
            }
        }
        self.inbound.remove(id);
        Some(outer(id, !self.has_lookalike(id)))
    }
}

impl View {
    fn process(&self) -> &Process {
        &self.route.connection.process
    }
}

/// Stands for the process that an inbound request is put down to. In a pre-fork server that is the master.
pub fn listener(process: &Process) -> Key {
    process.lineage.first().map_or(Key::of(process.id), Key::of)
}

/// Those whose inbound requests a process may be working on: itself, and then its possible masters.
pub fn listeners(process: &Process) -> impl Iterator<Item = Key> + Clone {
    [listener(process)].into_iter().chain(process.lineage.iter().skip(1).take(MAX_GENERATIONS).map(Key::of))
}

/// Whether an outbound request is made by the server that got an inbound one, or by a worker of that server.
pub fn is_from_server_of(inbound: &Call, outbound: &Call) -> bool {
    Route::of(inbound).may_lead_to(&Route::of(outbound))
}

impl Route {
    fn of(call: &Call) -> Self {
        Self { connection: call.connection.clone(), host: call.server.as_ref().map(Key::of) }
    }

    /// `self` is an inbound request's.
    fn may_lead_to(&self, outbound: &Self) -> bool {
        let (server, sender) = (&self.connection.process, &outbound.connection.process);
        // A child that calls the same server is another client.
        let has_same_server = match (self.connection.addresses, outbound.connection.addresses) {
            (Some(inbound), Some(outbound)) => inbound.local == outbound.remote,
            _ => self.host.is_some() && self.host == outbound.host,
        };
        server.id == sender.id || is_worker_of(server, sender) && !has_same_server
    }
}

fn is_worker_of(master: &Process, worker: &Process) -> bool {
    master.executable == worker.executable
        && master.service.name == worker.service.name
        && listeners(worker).any(|other| other == listener(master))
}

/// The most telling first.
fn ends(call: &Call, message: &Message) -> Vec<Key> {
    let Some(message) = message.exact else { return Vec::new() };
    if call.connection.transport == Transport::Stdio {
        return vec![Key::of(End::Pipe(message))];
    }
    let is_tls = call.connection.transport == Transport::Tls;
    let by_offset = End::Offset { is_tls, offset: call.offset, message, traceparent: call.clues.traceparent };
    let by_addresses =
        client_addresses(call.side, &call.connection).map(|found| End::Addresses(found, message));
    by_addresses.into_iter().chain([by_offset]).map(Key::of).collect()
}

fn client_addresses(side: Side, connection: &Connection) -> Option<Addresses> {
    let Addresses { local, remote } = connection.addresses?;
    Some(match side {
        Side::Client => Addresses { local, remote },
        Side::Server => Addresses { local: remote, remote: local },
    })
}

fn share_a_socket(a: &View, b: &View) -> bool {
    let addresses = |view: &View| client_addresses(view.side, &view.route.connection);
    addresses(a).is_some() && addresses(a) == addresses(b)
}

/// Whether two views with the same `End` are the two ends of one request.
fn are_ends(client: &View, server: &View) -> bool {
    // What a proxy sends on looks just like the next request that it receives.
    let is_own = client.has_outer && is_worker_of(server.process(), client.process());
    share_a_socket(client, server) || !is_own && client.start <= server.start
}
