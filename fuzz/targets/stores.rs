//! Plays exchanges into `Stores`. Each call that it announces must end, its memory must come back, and the
//! pieces in which a body comes must not matter.

#![no_main]

use std::collections::BTreeSet;
use std::sync::Arc;

use overhear_fuzz::{limits, steps};
use overhear_model::call::{CallEvent, CallKind};
use overhear_model::http::HttpEventKind::{self, Body, End, Finish, Lost, Message, Trailers};
use overhear_model::http::{
    Ending, ExchangeId, Headers, HttpEvent, HttpSink, Incomplete, Part, Protocol, Request, Response, Side,
};
use overhear_model::time::Time;
use overhear_stores::Stores;

/// The bit of an input's first byte that turns content capture on. The others make limits small.
const CONTENT: u8 = 0x80;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&options, script)) = input.split_first() else { return };
    let events = play(options, script, usize::MAX);
    let mut open = BTreeSet::new();
    for event in &events {
        assert!(match event {
            CallEvent::Requested(call) => open.insert(call.id),
            CallEvent::Withdrawn(id) => open.remove(id),
            CallEvent::Finished(call) => {
                let CallKind::Leaf(leaf) = &call.kind else { panic!("a call is no leaf") };
                open.remove(&call.id) && (options & CONTENT != 0 || leaf.content.is_none())
            }
            CallEvent::Responded(_) | CallEvent::Serving(_) => false,
        });
    }
    assert!(open.is_empty(), "a call never ended");
    // Where a limit is met depends on the pieces.
    if options & !CONTENT == 0 {
        assert_eq!(play(options, script, 7), events);
    }
});

/// A step in lower case is of the request, and one in upper case of the response.
fn play(options: u8, script: &[u8], piece: usize) -> Vec<CallEvent> {
    let limits = limits(options);
    let mut stores = Stores::new(options & CONTENT != 0, limits, Arc::default());
    let mut last = 0;
    let mut send = |exchange, kind: HttpEventKind<'_>| {
        stores.event(HttpEvent { exchange: ExchangeId(exchange), time: Time(1), kind });
        assert!(stores.size() <= limits.stores_memory());
    };
    for (action, data) in steps(script) {
        let part = if action.is_ascii_lowercase() { Part::Request } else { Part::Response };
        let text = str::from_utf8(data).unwrap_or_default();
        match action {
            // `METHOD HOST PATH`
            b'h' => {
                last += 1;
                let mut words = text.split(' ');
                let request = Request {
                    method: words.next(),
                    authority: words.next(),
                    path: words.next(),
                    connection: &Arc::default(),
                    side: Side::Client,
                    protocol: Protocol::Http2,
                    offset: 0,
                    headers: Headers::default(),
                };
                send(last, HttpEventKind::Request(&request));
            }
            b'H' => {
                let response = Response { status: text.parse().ok(), headers: Headers::default() };
                send(last, HttpEventKind::Response(&response));
            }
            b'T' => send(last, Trailers(Headers(&[("grpc-status", data)]))),
            b'm' | b'M' => send(last, Message { part, name: None, failed: false, data }),
            b'l' | b'L' => send(last, Lost { part, cause: Incomplete::BytesLost }),
            b'e' | b'E' => send(last, End(part)),
            b'f' => send(last, Finish(Ending::Cancelled)),
            b'F' => send(last, Finish(Ending::Complete)),
            _ => data.chunks(piece).for_each(|bytes| send(last, Body { part, bytes })),
        }
    }
    (1..=last).for_each(|id| send(id, Finish(Ending::Unknown(Incomplete::ObservationEnded))));
    assert_eq!(stores.size(), 0);
    std::iter::from_fn(|| stores.poll()).collect()
}
