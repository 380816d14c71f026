//! Exchanges, and a `Stores` to play them into.

use std::sync::Arc;

use overhear_model::call::{Call, CallEvent, CallKind};
use overhear_model::chunk::Connection;
use overhear_model::health::Health;
use overhear_model::http::{
    Ending, ExchangeId, Headers, HttpEvent, HttpEventKind as Kind, HttpSink, Interest, Part, Protocol,
    Request, Response, Side,
};
use overhear_model::leaf::{Leaf, Trail};
use overhear_model::limits::Limits;
use overhear_model::time::Time;
use overhear_stores::Stores;
use prost::encoding::{self, WireType};
use serde_json::Value;

#[derive(Clone)]
pub struct Exchange {
    /// `METHOD host/path`.
    pub line: String,
    pub headers: Vec<(&'static str, &'static [u8])>,
    pub request: Vec<u8>,
    pub status: u16,
    pub response: Vec<u8>,
    /// Makes it a gRPC call.
    pub grpc_status: Option<&'static str>,
}

pub struct Rig {
    pub stores: Stores,
    pub health: Arc<Health>,
    pub connection: Arc<Connection>,
    pub side: Side,
    pub exchange: ExchangeId,
    pub time: Time,
}

/// A call as it was announced, and as it finished.
pub struct Seen {
    pub requested: Call,
    pub call: Call,
}

/// A Protocol Buffers message.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Exchange {
    /// A null body is an empty one.
    pub fn json(line: &str, request: Value, response: Value) -> Self {
        let bytes = |body: Value| if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let (request, response) = (bytes(request), bytes(response));
        Self { line: line.to_owned(), headers: Vec::new(), request, status: 200, response, grpc_status: None }
    }

    pub fn grpc(url: &str, request: Message, response: Message) -> Self {
        let empty = Self::json(&format!("POST {url}"), Value::Null, Value::Null);
        Self { request: request.0, response: response.0, grpc_status: Some("0"), ..empty }
    }

    pub fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value.as_bytes()));
        self
    }

    /// The bytes of a part.
    pub fn body(&self, part: Part) -> &[u8] {
        if part == Part::Request { &self.request } else { &self.response }
    }
}

impl Rig {
    pub fn new(content: bool) -> Self {
        Self::with_limits(content, Limits::default())
    }

    pub fn with_limits(content: bool, limits: Limits) -> Self {
        let health = Arc::<Health>::default();
        let stores = Stores::new(content, limits, health.clone());
        Self {
            stores,
            health,
            connection: Arc::default(),
            side: Side::Client,
            exchange: ExchangeId(0),
            time: Time(0),
        }
    }

    /// Each event comes one nanosecond after the last.
    pub fn send(&mut self, kind: Kind<'_>) -> Interest {
        self.time.0 += 1;
        self.stores.event(HttpEvent { exchange: self.exchange, time: self.time, kind })
    }

    pub fn open(&mut self, exchange: &Exchange) -> Interest {
        let (method, url) = exchange.line.split_once(' ').unwrap();
        let (authority, path) = url.split_at(url.find('/').unwrap());
        self.exchange.0 += 1;
        self.send(Kind::Request(&Request {
            connection: &self.connection.clone(),
            side: self.side,
            protocol: Protocol::Http2,
            offset: 0,
            method: Some(method),
            authority: Some(authority),
            path: Some(path),
            headers: Headers(&exchange.headers),
        }))
    }

    pub fn respond(&mut self, status: u16) -> Interest {
        self.send(Kind::Response(&Response { status: Some(status), headers: Headers::default() }))
    }

    /// Sends a part's whole body, in pieces of `size` bytes, and its end.
    pub fn body(&mut self, exchange: &Exchange, part: Part, size: usize) -> Interest {
        let data = exchange.body(part);
        match exchange.grpc_status {
            None => data.chunks(size).for_each(|bytes| _ = self.send(Kind::Body { part, bytes })),
            Some(status) => {
                if part == Part::Request || status == "0" {
                    self.send(Kind::Message { part, name: None, failed: false, data });
                }
                if part == Part::Response {
                    self.send(Kind::Trailers(Headers(&[("grpc-status", status.as_bytes())])));
                }
            }
        }
        self.send(Kind::End(part))
    }

    /// Sends everything up to the response's body.
    pub fn ask(&mut self, exchange: &Exchange) {
        self.open(exchange);
        self.body(exchange, Part::Request, usize::MAX);
        self.respond(exchange.status);
    }

    pub fn play_in_pieces(&mut self, exchange: &Exchange, size: usize) -> Option<Seen> {
        self.open(exchange);
        self.body(exchange, Part::Request, size);
        self.respond(exchange.status);
        self.body(exchange, Part::Response, size);
        self.finish(Ending::Complete)
    }

    pub fn play(&mut self, exchange: &Exchange) -> Option<Seen> {
        self.play_in_pieces(exchange, usize::MAX)
    }

    /// Ends the only open exchange. `None` if it gave no call, or one that was withdrawn.
    pub fn finish(&mut self, ending: Ending) -> Option<Seen> {
        assert_eq!(self.send(Kind::Finish(ending)), Interest::Ignore);
        assert_eq!(self.stores.size(), 0);
        match &self.events()[..] {
            [] => None,
            [CallEvent::Requested(requested), CallEvent::Withdrawn(id)] if requested.id == *id => None,
            [CallEvent::Requested(requested), CallEvent::Finished(call)] if requested.id == call.id => {
                assert!(leaf(requested).content.is_none());
                Some(Seen { requested: *requested.clone(), call: *call.clone() })
            }
            other => panic!("{other:?}"),
        }
    }

    pub fn events(&mut self) -> Vec<CallEvent> {
        std::iter::from_fn(|| self.stores.poll()).collect()
    }
}

impl Seen {
    pub fn leaf(&self) -> &Leaf {
        leaf(&self.call)
    }

    pub fn question(&self) -> &Trail {
        self.requested.clues.trail.as_ref().unwrap()
    }

    /// The evidence in the answer.
    pub fn found(&self) -> Vec<&str> {
        self.call.clues.trail.as_ref().unwrap().documents.iter().map(|text| &*text.0).collect()
    }

    /// The span's name, the last words of its other attributes with their values, and what went wrong.
    pub fn summary(&self) -> String {
        let leaf = self.leaf();
        let mut words = vec![leaf.name.clone()];
        for (name, value) in &leaf.attributes {
            let short = match &**name {
                "gen_ai.operation.name" | "gen_ai.data_source.id" | "server.address" | "server.port" => {
                    continue;
                }
                "db.system.name" => "system",
                "gen_ai.provider.name" => "provider",
                "gen_ai.memory.store.id" => "store",
                "gen_ai.memory.record.id" => "record",
                name => name.rsplit('.').next().unwrap(),
            };
            words.push(format!("{short}={value}"));
        }
        words.extend(self.call.error.as_ref().map(|error| format!("error={error}")));
        words.extend(self.call.incomplete.map(|cause| format!("incomplete={}", cause.as_str())));
        words.extend((!leaf.stands_alone).then(|| "in_runs".to_owned()));
        words.join(" ")
    }
}

fn leaf(call: &Call) -> &Leaf {
    let CallKind::Leaf(leaf) = &call.kind else { panic!("no leaf") };
    leaf
}

/// A message with one string, bytes or message.
pub fn field(tag: u32, value: impl AsRef<[u8]>) -> Message {
    Message::default().and(tag, value)
}

impl Message {
    pub fn and(mut self, tag: u32, value: impl AsRef<[u8]>) -> Self {
        encoding::encode_key(tag, WireType::LengthDelimited, &mut self.0);
        encoding::encode_varint(value.as_ref().len() as u64, &mut self.0);
        self.0.extend_from_slice(value.as_ref());
        self
    }

    pub fn each(self, tag: u32, values: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.and(tag, value))
    }

    pub fn integer(mut self, tag: u32, value: u64) -> Self {
        encoding::uint64::encode(tag, &value, &mut self.0);
        self
    }

    pub fn float(mut self, tag: u32, value: f32) -> Self {
        encoding::float::encode(tag, &value, &mut self.0);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
