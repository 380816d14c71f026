//! The HTTP and gRPC requests that a process makes, known from their heads and the start of their bodies.

use foldhash::HashMap;
use overhear_model::call::{Call, CallEvent, CallId};
use overhear_model::chunk::Transport;
use overhear_model::http::{
    Ending, ExchangeId, Headers, HttpEvent, HttpEventKind as Kind, Interest, Part, Remark, Request,
};
use overhear_model::ignored::Ignored;
use overhear_model::leaf::{Leaf, LeafKind, names};
use overhear_model::memory::{Budget, Charge, HeapSize, allocation, hash_entry};
use overhear_model::time::Time;

use crate::evidence::{self, MAX_PART};
use crate::noise;
use crate::output::{Origin, Output};

/// The conventions' methods. A method is any word that a client likes, so others are not exported.
const METHODS: [&str; 10] =
    ["GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "OPTIONS", "CONNECT", "TRACE", "QUERY"];
const OTHER_METHOD: &str = "_OTHER";
/// A body of this size fits one TLS record.
const SHORT_BODY: u64 = 16 << 10;

pub struct Requests {
    open: HashMap<ExchangeId, Box<Open>>,
    /// The part of the budget for those that another stage has claimed, which seldom come back.
    claimed_budget: Budget,
}

struct Open {
    origin: Origin,
    phase: Phase,
    method: Option<&'static str>,
    has_mcp_header: bool,
    /// The starts of both, until the call is announced.
    url: Vec<u8>,
    body: Vec<u8>,
    response: Option<Responded>,
    /// By part: as `content-length` states it, and as far as the body has ended.
    stated_sizes: [Option<u64>; 2],
    sizes: [Option<u64>; 2],
    charge: Charge,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The evidence is arriving.
    Asking,
    Announced(CallId),
    Claimed,
}

#[derive(Clone, Copy)]
struct Responded {
    status: Option<u16>,
    grpc_error: Option<&'static str>,
}

impl Requests {
    pub fn new(budget: &Budget) -> Self {
        Self { open: HashMap::default(), claimed_budget: budget.part(budget.limit() / 4) }
    }

    pub fn open(
        &mut self,
        exchange: ExchangeId,
        request: &Request,
        start: Time,
        output: &Output,
    ) -> Interest {
        // A WebSocket is a connection that outlives tools, and its handshake says nothing of its work.
        if request.headers.get("upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket")) {
            return Interest::Ignore;
        }
        let server = request.server();
        if let Some(reason) = noise::of_head(request, server.as_ref().map_or("", |server| &server.address)) {
            output.health.ignore(reason, request.connection);
            return Interest::Ignore;
        }
        let mut url = Vec::new();
        let scheme = if request.connection.transport == Transport::Tls { "https://" } else { "http://" };
        let host = request.authority.and_then(|authority| authority.rsplit('@').next());
        for piece in [host.map(|_| scheme), host, request.path].into_iter().flatten() {
            append(&mut url, piece.as_bytes());
        }
        let open = Open {
            origin: Origin { connection: request.connection.clone(), server, offset: request.offset, start },
            phase: Phase::Asking,
            method: request
                .method
                .map(|method| METHODS.into_iter().find(|&known| known == method).unwrap_or(OTHER_METHOD)),
            has_mcp_header: noise::is_mcp(request.headers),
            url,
            body: Vec::new(),
            response: None,
            stated_sizes: [stated_size(request.headers), None],
            sizes: [None; 2],
            charge: Charge::default(),
        };
        self.open.insert(exchange, Box::new(open));
        self.recharge(exchange, output)
    }

    pub fn event(&mut self, event: HttpEvent, output: &mut Output) -> Interest {
        let HttpEvent { exchange, time, kind } = event;
        let Some(open) = self.open.get_mut(&exchange) else { return Interest::Ignore };
        let has_evidence = open.read(kind);
        if open.phase == Phase::Asking && has_evidence {
            if noise::is_mcp_housekeeping(&open.body, open.has_mcp_header) {
                output.health.ignore(Ignored::Housekeeping, &open.origin.connection);
                self.open.remove(&exchange);
                return Interest::Ignore;
            }
            let trail = evidence::of_request(&std::mem::take(&mut open.url), &std::mem::take(&mut open.body));
            open.phase = Phase::Announced(output.announce(&open.origin, open.leaf(), trail, time));
        }
        if let (Kind::Response(_), Phase::Announced(id)) = (kind, open.phase) {
            output.events.push_back(CallEvent::Responded(open.outcome(id, time)));
        }
        if let Kind::Finish(ending) = kind {
            open.finish(ending, time, output);
            self.open.remove(&exchange);
            return Interest::Ignore;
        }
        if open.phase == Phase::Claimed { Interest::Heads } else { self.recharge(exchange, output) }
    }

    pub fn remark(&mut self, exchange: ExchangeId, remark: Remark) {
        let Some(open) = self.open.get_mut(&exchange) else { return };
        match remark {
            Remark::Query(query) => {
                ["?", query].iter().for_each(|piece| append(&mut open.url, piece.as_bytes()))
            }
            Remark::BodySize(part, size) => open.sizes[part as usize] = Some(size),
        }
    }

    pub fn set_claimed(&mut self, exchange: ExchangeId, claimed: bool, output: &mut Output) {
        let Some(open) = self.open.get_mut(&exchange) else { return };
        if claimed == (open.phase == Phase::Claimed) {
            return;
        }
        if let Phase::Announced(id) = open.phase {
            output.events.push_back(CallEvent::Withdrawn(id));
        }
        open.phase = if claimed { Phase::Claimed } else { Phase::Asking };
        open.charge = Charge::default();
        if claimed && open.charge.set(open.size(), &self.claimed_budget).is_err() {
            self.open.remove(&exchange);
        }
    }

    /// Counts an unclaimed request's size anew. Without room, it gives no span.
    fn recharge(&mut self, exchange: ExchangeId, output: &Output) -> Interest {
        let Some(open) = self.open.get_mut(&exchange) else { return Interest::Ignore };
        if open.charge.set(open.size(), &output.budget).is_err() {
            debug_assert!(open.phase == Phase::Asking, "a request only shrinks once it is announced");
            output.health.ignore(Ignored::EffectLimit, &open.origin.connection);
            self.open.remove(&exchange);
            return Interest::Ignore;
        }
        if open.phase == Phase::Asking && open.body.len() < MAX_PART {
            Interest::Keep
        } else {
            Interest::Heads
        }
    }
}

impl Open {
    /// Returns whether all the evidence is in.
    fn read(&mut self, kind: Kind) -> bool {
        match kind {
            Kind::Body { part: Part::Request, bytes }
            | Kind::Message { part: Part::Request, data: bytes, .. } => {
                if self.phase == Phase::Asking {
                    append(&mut self.body, bytes);
                }
                // Another stage may yet claim a JSON body, at its end.
                return self.body.len() == MAX_PART && !self.body.trim_ascii_start().starts_with(b"{");
            }
            Kind::Response(response) => {
                self.response = Some(Responded { status: response.status, grpc_error: None });
                self.stated_sizes[Part::Response as usize] = stated_size(response.headers);
            }
            Kind::Trailers(trailers) => {
                if let Some(response) = &mut self.response {
                    response.grpc_error = trailers.grpc_error();
                }
            }
            // A body whose bytes were skipped is as long as its head said.
            Kind::End(part) => {
                self.sizes[part as usize] = self.sizes[part as usize].or(self.stated_sizes[part as usize])
            }
            _ => {}
        }
        true
    }

    fn leaf(&self) -> Leaf {
        let name = self.method.filter(|&method| method != OTHER_METHOD).unwrap_or("HTTP");
        let mut leaf = Leaf::new(LeafKind::Request, name);
        leaf.set(names::METHOD, self.method);
        self.origin.name_server(&mut leaf);
        leaf
    }

    /// The call, as far as it has come.
    fn outcome(&self, id: CallId, now: Time) -> Box<Call> {
        let status = self.response.and_then(|response| response.status);
        let mut leaf = self.leaf();
        leaf.set(names::STATUS, status);
        leaf.set(names::REQUEST_SIZE, self.sizes[Part::Request as usize]);
        leaf.set(names::RESPONSE_SIZE, self.sizes[Part::Response as usize]);
        let mut call = self.origin.call(id, leaf, now);
        call.status = status;
        let grpc_error = self.response.and_then(|response| response.grpc_error).map(str::to_owned);
        call.error = grpc_error.or(status.filter(|&status| status >= 400).map(|status| status.to_string()));
        call
    }

    fn finish(&self, ending: Ending, now: Time, output: &mut Output) {
        let Phase::Announced(id) = self.phase else { return };
        let mut call = self.outcome(id, now);
        // Under TLS, the client's close is all that shows of a body that ends with its connection.
        // A stream is read for only as long as the client likes, and many want only the status of a short answer.
        let may_be_left = self.response.is_some()
            && self.stated_sizes[Part::Response as usize].is_none_or(|size| size <= SHORT_BODY);
        if !(ending == Ending::Cancelled && may_be_left) {
            call.cut_short(ending);
        }
        output.events.push_back(CallEvent::Finished(call));
    }

    fn size(&self) -> usize {
        hash_entry::<ExchangeId, Box<Self>>()
            + allocation(size_of::<Self>())
            + self.origin.server.heap_size()
            + allocation(self.url.capacity())
            + allocation(self.body.capacity())
    }
}

fn append(start: &mut Vec<u8>, bytes: &[u8]) {
    start.extend_from_slice(&bytes[..bytes.len().min(MAX_PART - start.len())]);
}

fn stated_size(headers: Headers) -> Option<u64> {
    headers.get("content-length").filter(|_| headers.get("transfer-encoding").is_none())?.trim().parse().ok()
}
