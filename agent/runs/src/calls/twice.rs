//! Finds the views of one call: the two ends of a connection, and a gateway's inbound and outbound calls.

use overhear_model::call::{Author, Call, CallId, Inference, Operation};
use overhear_model::chunk::{Addresses, Transport};
use overhear_model::hash::Hash;
use overhear_model::http::Side;
use overhear_model::span::SpanContext;

use super::{Calls, Flight, inference};
use crate::index::{Index, Key};
use crate::output::Origin;

/// How many equal calls are looked at for one that fits.
const MAX_TRIES: usize = 16;

/// Calls in flight that another view may still be paired with.
#[derive(Default)]
pub struct Pairing {
    /// Those whose other end is not known, by `End`.
    clients: Index,
    servers: Index,
    /// Inbound ones that are not being forwarded, by `Gist`.
    inbound: Index,
    /// Inbound ones that can't be told apart, forwarded or not.
    crowd: Index,
}

/// The view that another lies within.
#[derive(Clone, Copy)]
pub struct Outer {
    pub id: CallId,
    /// `None` if it was one of several equal calls. Tokens still count once, but no span names a guessed parent.
    pub context: Option<SpanContext>,
    /// It, or a view around it, is a client's.
    pub has_client: bool,
}

/// What both ends of a connection see of a request.
#[derive(Hash)]
enum End {
    /// As the client has them.
    Addresses(Addresses, Hash),
    /// TLS hooks give no addresses, and NAT changes them.
    Offset(bool, u64, Hash, Option<SpanContext>),
}

/// What is left of a request after a gateway has translated it.
#[derive(Clone, Copy, Hash)]
enum Gist<'a> {
    /// The id that its last turn answers.
    Result(&'a str),
    /// The user's last text, how many tool results there are, and whether it is to be embedded or ranked.
    Text(Hash, usize, bool),
    Bytes(Hash),
}

impl Pairing {
    pub fn remove(&mut self, id: CallId) {
        for index in [&mut self.clients, &mut self.servers, &mut self.inbound, &mut self.crowd] {
            index.remove(id.0);
        }
    }
}

impl Calls {
    /// Pairs a new call with the one that it lies within.
    pub(super) fn find_outer(&mut self, call: &Call, inference: &Inference) -> Option<Outer> {
        let (id, certain) = match call.side {
            Side::Server => self.find_client(call)?,
            Side::Client => self.find_inbound(call, inference)?,
        };
        let outer = self.flights.get_mut(&id)?;
        (outer.inner, outer.named) = (Some(call.id), true);
        let has_client = outer.call.side == Side::Client || outer.is_covered();
        Some(Outer { id, context: certain.then(|| outer.context()), has_client })
    }

    /// The server's view of a client's new call, if that came first.
    pub(super) fn find_early_server(&self, call: &Call, forwarded: bool) -> Option<CallId> {
        if call.side != Side::Client || self.pairing.servers.is_empty() {
            return None;
        }
        let ids = ends(call).flat_map(|key| self.pairing.servers.all(key).rev().take(MAX_TRIES));
        ids.map(CallId)
            .find(|id| self.flights.get(id).is_some_and(|server| is_pair(call, forwarded, &server.call)))
    }

    /// Makes a new call findable, and puts its early server view under it.
    pub(super) fn register(&mut self, id: CallId, early: Option<CallId>) {
        let Some(flight) = self.flights.get(&id) else { return };
        let process = flight.call.connection.process.id;
        match (flight.call.side, early) {
            (Side::Client, None) => self.pairing.clients.set(id.0, process, ends(&flight.call)),
            (Side::Client, Some(server)) => self.put_under(id, server),
            (Side::Server, _) => {
                let client = flight.outer.and_then(|outer| self.flights.get(&outer.id));
                if client.is_none() {
                    self.pairing.servers.set(id.0, process, ends(&flight.call));
                }
                // A process that calls itself is no gateway.
                if client.is_none_or(|client| client.call.connection.process.id != process) {
                    self.pairing.inbound.set(id.0, process, flight.gist.iter().copied());
                }
            }
        }
    }

    /// Tells the view around a finished one what was billed, or that it may be forwarded again.
    pub(super) fn report_to_outer(&mut self, flight: &Flight) {
        let (Some(link), Some(inference)) = (flight.outer, inference(&flight.call)) else { return };
        let Some(outer) = self.flights.get_mut(&link.id) else { return };
        let metered = inference.usage.input.is_some() && !inference.usage_missing;
        let billed =
            flight.billed.clone().or_else(|| metered.then(|| (inference.usage, inference.cost.clone())));
        if billed.is_none() && flight.call.error.is_some() && outer.call.side == Side::Server {
            outer.inner = None;
            let process = outer.call.connection.process.id;
            self.pairing.inbound.set(link.id.0, process, outer.gist.iter().copied());
        } else if link.context.is_some() {
            outer.billed = billed;
        }
    }

    fn find_client(&mut self, server: &Call) -> Option<(CallId, bool)> {
        let fits = |id: &CallId| {
            self.flights.get(id).is_some_and(|client| is_pair(&client.call, client.outer.is_some(), server))
        };
        let (exact, id, rival) = ends(server).enumerate().find_map(|(rank, key)| {
            let mut ids = self.pairing.clients.all(key).take(MAX_TRIES).map(CallId).filter(fits);
            Some((rank == 0 && server.connection.addresses.is_some(), ids.next()?, ids.next()))
        })?;
        self.pairing.clients.remove(id.0);
        // If this guess is wrong, so is the pairing of the rival, even when it is the last one left.
        if let Some(rival) = rival.and_then(|rival| self.flights.get_mut(&rival)) {
            rival.crowded = true;
        }
        Some((id, rival.is_none() && (exact || !self.flights.get(&id)?.crowded)))
    }

    fn find_inbound(&mut self, call: &Call, inference: &Inference) -> Option<(CallId, bool)> {
        let Pairing { inbound, crowd, .. } = &mut self.pairing;
        if inbound.is_empty() && crowd.is_empty() {
            return None;
        }
        let process = call.connection.process.id;
        // What adds tools to a request is an agent behind a model API, and its calls are its own.
        let offers: &[bool] = if call.clues.offers_tools { &[true] } else { &[false, true] };
        let gists = gists(call, inference);
        let keys = || gists.iter().flat_map(|gist| offers.iter().map(move |offers| Key::of((gist, offers))));
        let Some((key, id)) = keys().find_map(|key| Some((key, inbound.within(key, process).next()?))) else {
            return keys().find_map(|key| crowd.within(key, process).next()).map(|id| (CallId(id), false));
        };
        if self.flights.get(&CallId(id))?.start > call.start {
            return None;
        }
        if inbound.within(key, process).nth(1).is_some() {
            for rival in inbound.within(key, process).rev() {
                let Some(flight) = self.flights.get_mut(&CallId(rival)).filter(|flight| !flight.crowded)
                else {
                    break;
                };
                flight.crowded = true;
                crowd.set(rival, process, flight.gist.iter().copied());
            }
        }
        inbound.remove(id);
        Some((CallId(id), !self.flights.get(&CallId(id))?.crowded))
    }

    /// Moves a server's view under its client's, which has taken its place.
    fn put_under(&mut self, client: CallId, server: CallId) {
        self.pairing.servers.remove(server.0);
        let [Some(outer), Some(inner)] = self.flights.get_disjoint_mut([&client, &server]) else { return };
        (outer.inner, outer.named) = (Some(server), true);
        // Once other spans name it, it must stay in their trace.
        let trace = inner.origin.trace;
        let context = Some(outer.context()).filter(|context| !inner.named || context.trace == trace);
        inner.outer = Some(Outer { id: client, context, has_client: true });
        inner.origin = context.map_or(Origin::root(trace), |parent| Origin::under(parent, None));
        let outbound = inner.inner.and_then(|id| self.flights.get_mut(&id));
        if let Some(link) = outbound.and_then(|outbound| outbound.outer.as_mut()) {
            link.has_client = true;
        }
    }
}

/// What the outbound form of an inbound call can be known by.
pub fn gist_offered(call: &Call, inference: &Inference) -> Vec<Key> {
    match call.side {
        Side::Server => {
            gists(call, inference).iter().map(|gist| Key::of((gist, call.clues.offers_tools))).collect()
        }
        Side::Client => Vec::new(),
    }
}

/// The most telling first.
fn gists<'a>(call: &'a Call, inference: &Inference) -> Vec<Gist<'a>> {
    let clues = &call.clues;
    let result = clues.results.last().filter(|result| result.turn + 1 == clues.history.len());
    let mut said = clues.history.iter().rev().filter(|turn| turn.author == Author::User);
    let vector = matches!(inference.operation, Operation::Embeddings | Operation::Rerank);
    let text = said.find_map(|turn| turn.texts.last().copied()).or(inference.prompt_hash);
    let gists = [
        clues.request_hash.map(Gist::Bytes),
        result.and_then(|result| result.call_id.as_deref()).map(Gist::Result),
        text.map(|text| Gist::Text(text, clues.results.len(), vector)),
    ];
    gists.into_iter().flatten().collect()
}

/// The most telling first.
fn ends(call: &Call) -> impl Iterator<Item = Key> + use<> {
    let tls = call.connection.transport == Transport::Tls;
    let ends = call.clues.request_hash.map(|hash| {
        let addresses = client_addresses(call).map(|addresses| End::Addresses(addresses, hash));
        addresses.into_iter().chain([End::Offset(tls, call.offset, hash, call.clues.traceparent)])
    });
    ends.into_iter().flatten().map(Key::of)
}

fn client_addresses(call: &Call) -> Option<Addresses> {
    let Addresses { local, remote } = call.connection.addresses?;
    Some(if call.side == Side::Client {
        Addresses { local, remote }
    } else {
        Addresses { local: remote, remote: local }
    })
}

/// Whether two calls with the same `End` are the two ends of one.
fn is_pair(client: &Call, forwarded: bool, server: &Call) -> bool {
    // What a proxy sends on looks just like the next request that it receives.
    let own = forwarded && client.connection.process.id == server.connection.process.id;
    let same_socket =
        client_addresses(client).is_some_and(|addresses| Some(addresses) == client_addresses(server));
    same_socket || (!own && client.start <= server.start)
}
