//! Tells by their answers that two views are one call, where their requests can't.
//!
//! That is so when a gateway rewrites the prompt, and in a tap, which sees only clients. A request that may be
//! the forwarded form of an open call stays undecided. If that call then ends with the same answer, the two
//! are one. Otherwise the request is placed as a call of its own, a moment late.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use foldhash::HashMap;
use overhear_model::call::{Call, CallId};
use overhear_model::hash::Hash;
use overhear_model::http::Side;
use overhear_model::memory::Budget;
use overhear_model::process::ProcessId;
use overhear_model::time::Time;

use super::flight::Flight;
use crate::ids::Id;
use crate::index::{Index, Key};
use crate::pairing::{is_from_server_of, listener, listeners};
use crate::tenants::Owner;

/// How long a gateway may take to pass an answer on.
const WAIT: Duration = Duration::from_secs(2);
/// How many calls are looked at for one that fits.
const MAX_TRIES: usize = 32;
/// How many recent answers are remembered.
const MAX_RECENT: usize = 256;
const LAST_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V6(Ipv6Addr::from_bits(u128::MAX)), u16::MAX);

pub struct Forwarding {
    /// The views in flight with nothing known within them: by `Site` and number of results, then by where a client's request went.
    unforwarded: BTreeSet<(Key, Option<SocketAddr>, CallId)>,
    /// Undecided views that have finished, in the order of their requests.
    waiting: BTreeMap<CallId, Flight>,
    /// The same, by `Sign`.
    signs: Index<CallId>,
    deadlines: BTreeSet<(Time, CallId)>,
    /// For views that ended too far apart to be merged: when each that had tokens began and ended.
    recent: BTreeMap<CallId, (Time, Time)>,
    recent_answers: Index<CallId>,
    budget: Budget,
}

/// Where a gateway would be.
#[derive(Hash)]
enum Site {
    /// One whose inbound side is observed.
    Listener(Key),
    /// One that is known only as its clients' destination.
    Host(IpAddr),
}

#[derive(Hash)]
enum Sign {
    Answer(Key),
    /// Who sent it: the process, or else where that sends to.
    Sender(ProcessId, Option<SocketAddr>),
    /// The arguments of a tool that it asks for.
    Asks(Option<Hash>),
}

impl Forwarding {
    pub fn new(budget: &Budget) -> Self {
        Self {
            unforwarded: BTreeSet::new(),
            waiting: BTreeMap::new(),
            signs: Index::new(budget),
            deadlines: BTreeSet::new(),
            recent: BTreeMap::new(),
            recent_answers: Index::new(budget),
            budget: budget.clone(),
        }
    }

    /// Notes that a gateway may be working on a view's request.
    pub fn open(&mut self, flight: &Flight) {
        self.unforwarded.extend(entries(flight));
    }

    pub fn close(&mut self, flight: &Flight) {
        for entry in entries(flight) {
            self.unforwarded.remove(&entry);
        }
    }

    /// The open view that a client's request with so many tool `results` may be the forwarded form of.
    pub fn possible_outer<'a>(
        &self,
        call: &Call,
        results: usize,
        flights: &'a HashMap<CallId, Box<Flight>>,
    ) -> Option<&'a Flight> {
        if call.side != Side::Client || self.unforwarded.is_empty() {
            return None;
        }
        let entries = sites(call).map(|site| Key::of((site, results))).flat_map(|site| {
            // Calls to the same destination are its neighbours, of which there may be thousands.
            let own = destination(call).unwrap_or(LAST_ADDRESS);
            let before = (site, None, CallId::FIRST)..(site, Some(own), CallId::FIRST);
            let after = (site, Some(own), CallId::LAST)..(site, Some(LAST_ADDRESS), CallId::LAST);
            [before, after].into_iter().flat_map(|range| self.unforwarded.range(range).take(MAX_TRIES))
        });
        let mut outers = entries.filter_map(|(_, _, id)| flights.get(id)).map(|outer| &**outer);
        outers.find(|outer| may_enclose(&outer.call, call))
    }

    /// Keeps a finished, undecided view until its answer is passed on.
    pub fn hold(&mut self, mut flight: Flight) {
        let call = &flight.call;
        let asked = call.inference().into_iter().flat_map(|inference| &inference.tool_calls);
        let signs = answers(call).map(Sign::Answer).chain(asked.map(|tool| Sign::Asks(tool.arguments_hash)));
        self.signs.set(call.id, Owner::default(), signs.chain([sender(call)]).map(Key::of));
        self.deadlines.insert((call.end + WAIT, call.id));
        flight.charge_to(&self.budget);
        self.waiting.insert(flight.call.id, flight);
    }

    /// The waiting view whose answer a finished one passes on.
    pub fn take_inner(&mut self, outer: &Flight) -> Option<Flight> {
        let fits = |inner: &Flight| {
            // A gateway's own request is not around that of its next client, however alike their answers are.
            let innermost = inner.below.finished.as_ref();
            innermost.is_none_or(|innermost| destination(&innermost.call) != destination(&outer.call))
                && inner.results == outer.results
                && may_enclose(&outer.call, &inner.call)
                && agree(&outer.call, &inner.call)
        };
        let keys = answers(&outer.call).filter(|_| !self.waiting.is_empty()).map(Sign::Answer).map(Key::of);
        let mut ids = keys.flat_map(|key| self.signs.anywhere(key).take(MAX_TRIES));
        let id = ids.find(|id| self.waiting.get(id).is_some_and(fits));
        drop(ids);
        self.take(id?)
    }

    /// The oldest waiting view that a new call's program has seen the answer of, and may go on from.
    pub fn take_before(&mut self, call: &Call) -> Option<Flight> {
        let sign = call.mcp().map_or_else(|| sender(call), |mcp| Sign::Asks(mcp.tool.arguments_hash));
        let mut ids = self.signs.anywhere(Key::of(sign)).take(MAX_TRIES);
        let id = ids.find(|id| self.waiting.get(id).is_some_and(|earlier| earlier.call.end <= call.start));
        drop(ids);
        self.take(id?)
    }

    pub fn take_of_process(&mut self, process: ProcessId) -> Option<Flight> {
        let id = self.signs.anywhere(Key::of(Sign::Sender(process, None))).next();
        self.take(id?)
    }

    pub fn take_due(&mut self, now: Time) -> Option<Flight> {
        let &(deadline, id) = self.deadlines.first()?;
        (deadline <= now || self.budget.is_exceeded()).then(|| self.take(id))?
    }

    /// Whether a gateway's finished view has the answer of one on its other side that was counted already.
    /// If not, it is remembered for that one.
    pub fn is_counted(&mut self, flight: &Flight) -> bool {
        let call = &flight.call;
        let is_serving = |&server: &Key| {
            let site = Key::of(Site::Listener(server));
            self.unforwarded.range((site, None, CallId::FIRST)..=(site, None, CallId::LAST)).next().is_some()
        };
        let servers: Vec<_> = match call.side {
            Side::Server => vec![listener(&call.connection.process)],
            Side::Client => listeners(&call.connection.process)
                .filter(|at| flight.is_undecided() || is_serving(at))
                .collect(),
        };
        // A parent that is another program is no master.
        let program = (&call.connection.process.executable, &call.connection.process.service.name);
        let keys = |is_server: bool| {
            servers.iter().flat_map(move |at| {
                answers(call).map(move |answer| Key::of((at, program, is_server, answer)))
            })
        };
        let is_nested = |&(start, end): &(Time, Time)| match call.side {
            Side::Server => call.start <= start,
            Side::Client => flight.is_undecided() && (start..=end).contains(&call.start),
        };
        let mut ids = keys(call.side != Side::Server)
            .flat_map(|key| self.recent_answers.anywhere(key).rev().take(MAX_TRIES));
        let found = ids.find(|id| self.recent.get(id).is_some_and(is_nested));
        drop(ids);
        if found.is_none() && !servers.is_empty() && flight.bill().is_some() && !flight.is_undecided() {
            self.recent.insert(call.id, (call.start, call.end));
            self.recent_answers.set(call.id, Owner::default(), keys(call.side == Side::Server));
        }
        let oldest = self.recent.keys().next().copied().filter(|_| self.recent.len() > MAX_RECENT);
        if let Some(id) = found.or(oldest) {
            self.recent.remove(&id);
            self.recent_answers.remove(id);
        }
        found.is_some()
    }

    fn take(&mut self, id: CallId) -> Option<Flight> {
        let flight = self.waiting.remove(&id)?;
        self.signs.remove(id);
        self.deadlines.remove(&(flight.call.end + WAIT, id));
        Some(flight)
    }
}

/// A gateway keeps the number of tool results. A server is also filed without it, to show that it is serving.
fn entries(flight: &Flight) -> impl Iterator<Item = (Key, Option<SocketAddr>, CallId)> {
    let call = &flight.call;
    let (site, is_server) = (site_of(call), call.side == Side::Server);
    let keys = site.map(|site| Key::of((site, flight.results))).into_iter().chain(site.filter(|_| is_server));
    keys.map(move |key| (key, destination(call).filter(|_| !is_server), call.id))
}

/// Where a request has gone.
fn site_of(call: &Call) -> Option<Key> {
    Some(Key::of(match call.side {
        Side::Server => Site::Listener(listener(&call.connection.process)),
        Side::Client => Site::Host(host(destination(call)?.ip())),
    }))
}

/// Where a client's request may come from. A gateway that is reached on loopback sends from any address.
fn sites(call: &Call) -> impl Iterator<Item = Key> {
    let local = call.connection.addresses.map(|addresses| host(addresses.local.ip()));
    let loopback = local.filter(|local| !local.is_loopback()).map(|_| Ipv4Addr::LOCALHOST.into());
    listeners(&call.connection.process)
        .map(Site::Listener)
        .chain(local.into_iter().chain(loopback).map(Site::Host))
        .map(Key::of)
}

fn destination(call: &Call) -> Option<SocketAddr> {
    call.connection.addresses.map(|addresses| addresses.remote)
}

fn host(address: IpAddr) -> IpAddr {
    if address.to_canonical().is_loopback() { Ipv4Addr::LOCALHOST.into() } else { address.to_canonical() }
}

fn sender(call: &Call) -> Sign {
    let process = &call.connection.process;
    Sign::Sender(process.id, destination(call).filter(|_| process.pid.is_none()))
}

fn may_enclose(outer: &Call, inner: &Call) -> bool {
    let generates = |call: &Call| call.inference().map(|inference| inference.operation.generates());
    let (asker, sender) = (&outer.connection.process, &inner.connection.process);
    let is_further = || match outer.side {
        Side::Server => is_from_server_of(outer, inner),
        Side::Client => {
            (asker.pid.is_none() || asker.id != sender.id) && destination(outer) != destination(inner)
        }
    };
    outer.start <= inner.start
        && generates(outer) == generates(inner)
        && outer.clues.teaches_actions == inner.clues.teaches_actions
        && is_further()
        && site_of(outer).is_some_and(|site| sites(inner).any(|own| own == site))
}

/// What a response is known by after a gateway. Vectors are not read, so their input stands for them.
fn answers(call: &Call) -> impl Iterator<Item = Key> {
    let inference = call.inference().filter(|_| call.error.is_none());
    let output = inference.and_then(|inference| match inference.operation.generates() {
        true => call.clues.outputs.first().copied(),
        false => inference.prompt_hash,
    });
    inference
        .and_then(|inference| inference.response_id.as_ref())
        .map(Key::of)
        .into_iter()
        .chain(output.map(Key::of))
}

/// Two clients on one host may well get the same short answer from two servers, but not with the same id or counts.
fn agree(outer: &Call, inner: &Call) -> bool {
    let (Some(a), Some(b)) = (outer.inference(), inner.inference()) else { return false };
    outer.side == Side::Server
        || a.response_id.is_some() && a.response_id == b.response_id
        || a.usage.input.is_none()
        || (a.usage.input, a.usage.output) == (b.usage.input, b.usage.output)
}
