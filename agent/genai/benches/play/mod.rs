//! Plays whole exchanges to a `Genai`, a second apart.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use overhear_genai::{Config, Genai, Prices};
use overhear_model::call::{CallEvent, CallKind, Inference};
use overhear_model::chunk::Connection;
use overhear_model::hash::HashKey;
use overhear_model::http::*;
use overhear_model::limits::Limits;
use overhear_model::time::Time;

/// A TLS record.
const PIECE: usize = 16 << 10;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Exchange {
    /// The host and the path.
    pub url: String,
    pub request: String,
    pub events: Vec<String>,
}

pub struct Player {
    genai: Genai,
    connection: Arc<Connection>,
    now: Time,
}

impl Default for Player {
    fn default() -> Self {
        let config = Config {
            key: HashKey([1; 32]),
            content: false,
            providers: Vec::new(),
            prices: Prices::bundled(),
        };
        let genai = Genai::new(config, Limits::default(), Arc::default());
        Self { genai, connection: Arc::default(), now: SystemTime::now().into() }
    }
}

impl Player {
    pub fn play(&mut self, exchange: &Exchange) -> Option<Box<Inference>> {
        self.now = self.now + Duration::from_secs(1);
        let Self { genai, connection, now } = self;
        let mut send =
            |kind: HttpEventKind<'_>| genai.event(HttpEvent { exchange: ExchangeId(1), time: *now, kind });
        let (authority, path) = exchange.url.split_at(exchange.url.find('/')?);
        let headers = Headers::default();
        send(HttpEventKind::Request(&Request {
            connection,
            side: Side::Client,
            protocol: Protocol::Http1,
            offset: 0,
            method: Some("POST"),
            authority: Some(authority),
            path: Some(path),
            headers,
        }));
        for bytes in exchange.request.as_bytes().chunks(PIECE) {
            send(HttpEventKind::Body { part: Part::Request, bytes });
        }
        send(HttpEventKind::Response(&Response { status: Some(200), headers }));
        for event in &exchange.events {
            send(HttpEventKind::Message {
                part: Part::Response,
                name: None,
                failed: false,
                data: event.as_bytes(),
            });
        }
        send(HttpEventKind::Finish(Ending::Complete));
        let CallEvent::Finished(call) = std::iter::from_fn(|| genai.poll()).last()? else { return None };
        let CallKind::Model(inference) = call.kind else { return None };
        Some(inference)
    }
}
