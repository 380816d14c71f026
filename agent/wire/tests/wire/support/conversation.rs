//! Generated conversations: the same calls over any protocol, then split and damaged at random.

use std::fmt;

use overhear_model::chunk::Closing;
use overhear_model::http::{HttpSink, Part};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::encode::{self, ENCODINGS};
use super::ws::{self, Deflate, Sender};
use super::{Script, Session, h2};

/// One call, before any protocol.
#[derive(Clone)]
pub struct Call {
    pub path: String,
    pub request: String,
    /// The pieces of the response body; for a WebSocket, its messages.
    pub response: Vec<Vec<u8>>,
    pub encoding: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub enum Carrier {
    /// This many requests are sent before the first is answered.
    Http1 {
        batch: usize,
        chunked: bool,
    },
    /// This many streams are interleaved.
    Http2 {
        batch: usize,
    },
    WebSocket {
        deflate: Deflate,
        fragment: usize,
    },
}

/// Which pieces go missing, and how the source reports it.
#[derive(Clone, Debug)]
pub struct Damage {
    /// Each is where a run of lost pieces starts, in 65,536ths, and its length.
    pub runs: Vec<(u16, usize)>,
    pub size_known: bool,
    /// A gap is reported only when its own direction goes on.
    pub late: bool,
    /// The first run is instead what came before observation began.
    pub joined: bool,
}

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` ask for others.
pub fn config(cases: u32) -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

pub fn encoding() -> impl Strategy<Value = &'static str> {
    prop_oneof![2 => Just("identity"), 1 => prop::sample::select(&ENCODINGS[..])]
}

pub fn http() -> impl Strategy<Value = Carrier> {
    prop_oneof![
        2 => any::<bool>().prop_map(|chunked| Carrier::Http1 { batch: 1, chunked }),
        1 => (2..4usize, any::<bool>()).prop_map(|(batch, chunked)| Carrier::Http1 { batch, chunked }),
        2 => (1..4usize).prop_map(|batch| Carrier::Http2 { batch }),
    ]
}

pub fn websocket() -> impl Strategy<Value = Carrier> {
    let deflate = prop::sample::select(&[Deflate::Off, Deflate::EachAlone, Deflate::Takeover][..]);
    let fragment = prop_oneof![Just(usize::MAX), 1..80usize];
    (deflate, fragment).prop_map(|(deflate, fragment)| Carrier::WebSocket { deflate, fragment })
}

/// Piece sizes, to be used in turn.
pub fn sizes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..4usize, 4..60usize, 60..2000usize], 1..8)
}

pub fn damage() -> impl Strategy<Value = Damage> {
    let runs = prop::collection::vec((any::<u16>(), prop_oneof![1..4usize, 4..30usize]), 1..4);
    (runs, prop::bool::weighted(0.7), any::<bool>(), prop::bool::weighted(0.2))
        .prop_map(|(runs, size_known, late, joined)| Damage { runs, size_known, late, joined })
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, request, response, encoding } = self;
        write!(f, "{path} ({encoding}) {request} => {}", response.concat().escape_ascii())
    }
}

impl Carrier {
    pub fn script(self, calls: &[Call]) -> Script {
        match self {
            Self::Http1 { batch, chunked } => {
                calls.chunks(batch).flat_map(|calls| http1_batch(calls, chunked)).collect()
            }
            Self::Http2 { batch } => http2(calls, batch),
            Self::WebSocket { deflate, fragment } => {
                let mut senders = [Part::Request, Part::Response].map(|part| Sender::new(part, deflate));
                let mut script = ws::handshake(&calls[0].path);
                for call in calls {
                    let answers =
                        call.response.iter().map(|text| (Part::Response, str::from_utf8(text).unwrap()));
                    for (part, text) in [(Part::Request, &*call.request)].into_iter().chain(answers) {
                        script.push((part, senders[part as usize].fragments(text, fragment).concat()));
                    }
                }
                script
            }
        }
    }

    /// Plays `calls` with `damage`, but not in the ways that no observer could notice.
    pub fn play_damaged<S: HttpSink>(
        self,
        calls: &[Call],
        sizes: &[usize],
        mut damage: Damage,
        session: &mut Session<S>,
    ) {
        if let Self::Http1 { batch, chunked } = self {
            // A stream is resumed on the word of the source that no request was lost meanwhile.
            damage.late &= !chunked || batch > 1;
            // A loss can hide the very first sign of pipelining.
            if batch > 1 {
                session.request(encode::get("/ignore").repeat(2)).response(encode::ok("").repeat(2));
                damage.joined = false;
            }
        }
        let pieces = split(&self.script(calls), sizes);
        damage.play(&pieces, pieces.len(), session);
    }
}

pub fn split(script: &Script, sizes: &[usize]) -> Script {
    let mut sizes = sizes.iter().cycle();
    let mut pieces = Script::new();
    for (part, bytes) in script {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let (piece, tail) = rest.split_at(rest.len().min(*sizes.next().unwrap()));
            pieces.push((*part, piece.to_vec()));
            rest = tail;
        }
    }
    pieces
}

impl Damage {
    /// Plays what is left of `pieces`, and closes the connection. Only the first `exposed` can be lost.
    pub fn play<S: HttpSink>(&self, pieces: &Script, exposed: usize, session: &mut Session<S>) {
        let start = |at: u16| (usize::from(at) * exposed) >> 16;
        let first = if self.joined { start(self.runs[0].0) } else { 0 };
        let mut missing = [0; 2];
        let report = |session: &mut Session<S>, missing: &mut [usize; 2], part: Part| match std::mem::take(
            &mut missing[part as usize],
        ) {
            0 => {}
            len if self.size_known => _ = session.lose(part, len),
            _ => _ = session.lose_unknown(part),
        };
        for (at, (part, bytes)) in pieces.iter().enumerate().skip(first) {
            let mut runs = self.runs.iter().skip(self.joined.into());
            if at < exposed && runs.any(|&(from, len)| (start(from)..start(from) + len).contains(&at)) {
                missing[*part as usize] += bytes.len();
                continue;
            }
            if !self.late {
                report(
                    session,
                    &mut missing,
                    if *part == Part::Request { Part::Response } else { Part::Request },
                );
            }
            report(session, &mut missing, *part);
            session.send(*part, bytes);
        }
        report(session, &mut missing, Part::Request);
        report(session, &mut missing, Part::Response);
        session.close(Closing::Local);
    }
}

fn http1_batch(calls: &[Call], chunked: bool) -> Script {
    let headers = |call: &Call| encode::encoding_header(call.encoding);
    let requests = calls.iter().map(|call| {
        let body = encode::compress(call.encoding, &[&call.request]).concat();
        (Part::Request, encode::post(&call.path, &headers(call), body))
    });
    let responses = calls.iter().map(|call| match encode::compress(call.encoding, &call.response) {
        pieces if chunked => (Part::Response, encode::stream(&headers(call), &pieces)),
        pieces => (Part::Response, encode::reply(200, &headers(call), pieces.concat())),
    });
    requests.chain(responses).collect()
}

fn http2(calls: &[Call], batch: usize) -> Script {
    let (mut client, mut server) = (h2::Encoder::default(), h2::Encoder::default());
    let mut script = vec![(Part::Request, h2::preface()), (Part::Response, h2::settings())];
    let calls: Vec<_> = calls.iter().zip((1..).step_by(2)).collect();
    for calls in calls.chunks(batch) {
        let mut frames = Vec::new();
        for &(call, stream) in calls {
            // Nothing tells bare deflate from Brotli once the header table is lost.
            let encoding = call.encoding.trim_start_matches("raw-");
            let headers = [("content-encoding", encoding)];
            let body = encode::compress(encoding, &[&call.request]).concat();
            script.push((Part::Request, client.request(stream, &call.path, &headers)));
            script.push((Part::Request, h2::last(stream, body)));
            let pieces = encode::compress(encoding, &call.response);
            let data = pieces.iter().map(|piece| h2::data(stream, piece));
            let all = [server.response(stream, "200", &headers)]
                .into_iter()
                .chain(data)
                .chain([h2::last(stream, "")]);
            frames.extend(all.enumerate());
        }
        frames.sort_by_key(|(turn, _)| *turn);
        script.extend(frames.into_iter().map(|(_, frame)| (Part::Response, frame)));
    }
    script
}
