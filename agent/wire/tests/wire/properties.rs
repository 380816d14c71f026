//! Any split of the bytes gives the same events, and any gap gives right or marked ones.

use overhear_model::chunk::Closing;
use proptest::prelude::*;

use crate::support::conversation::{Call, Carrier, config, damage, encoding, http, sizes, split, websocket};
use crate::support::encode::{get, ok};
use crate::support::{Script, Seen, Session};

/// Calls whose every message names its call, so that a wrong pairing shows.
fn calls(sockets: bool) -> impl Strategy<Value = Vec<Call>> {
    let texts = prop::collection::vec("[a-zHPT0-9 /:]{0,60}", 2..6);
    prop::collection::vec((texts, 0..4, encoding()), 1..7).prop_map(move |calls| {
        let call = |(id, (texts, framing, encoding)): (usize, (Vec<String>, i32, _))| {
            let json = |(at, text): (usize, &String)| format!(r#"{{"call":{id},"at":{at},"text":"{text}"}}"#);
            let wrap = |json: String| match framing {
                _ if sockets => json,
                0 => format!("data: {json}\n\n"),
                1 => format!("event: e\r\ndata: {json}\r\n\r\n"),
                2 => format!("{json}\n"),
                _ => format!("[{json}]"),
            };
            let response = texts.iter().enumerate().map(json).map(wrap).map(String::into_bytes).collect();
            Call { path: format!("/{}", id % 2), request: json((9, &texts[0])), response, encoding }
        };
        calls.into_iter().enumerate().map(call).collect()
    })
}

fn conversation() -> impl Strategy<Value = (Carrier, Vec<Call>)> {
    prop_oneof![3 => (http(), calls(false)), 1 => (websocket(), calls(true))]
}

fn whole(script: &Script) -> Vec<Seen> {
    let mut session = Session::new();
    session.play(script, usize::MAX).close(Closing::Local);
    session.sink.exchanges
}

fn is_subsequence(some: &[String], all: &[String]) -> bool {
    let mut all = all.iter();
    some.iter().all(|message| all.any(|other| other == message))
}

/// Whether everything in `seen` is true of `truth`, and it is all there unless it is marked.
fn agrees(seen: &Seen, truth: &Seen) -> bool {
    let parts = [(&seen.request, &truth.request), (&seen.response, &truth.response)];
    let is_true = parts.iter().all(|(seen, truth)| {
        // A stream that is cut before its second line can't be told from a document.
        let cut_line = truth.messages.first().is_some_and(|first| first.starts_with(seen.body.trim_end()));
        let cut_start = seen.body.len() < 7;
        (truth.body.starts_with(&seen.body) || cut_line || cut_start)
            && is_subsequence(&seen.messages, &truth.messages)
    });
    let is_whole = parts.iter().all(|(seen, truth)| seen == truth) && seen.ending == truth.ending;
    (seen.path.is_none() || seen.path == truth.path) && is_true && (is_whole || seen.is_marked())
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn any_split_gives_the_same_events((carrier, calls) in conversation(), sizes in sizes()) {
        let script = carrier.script(&calls);
        let expected = whole(&script);
        let sent: usize = calls.iter().map(|call| call.request.len()).sum();
        prop_assert_eq!(expected.iter().map(|seen| seen.request.size).sum::<usize>(), sent);
        prop_assert!(!expected.iter().any(Seen::is_marked));
        prop_assert_eq!(whole(&split(&script, &sizes)), expected);
    }

    #[test]
    fn any_bytes_leave_other_connections_alone(
        (carrier, calls) in conversation(),
        sizes in sizes(),
        flips in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index, u8)>(), 1..12),
    ) {
        let mut pieces = split(&carrier.script(&calls), &sizes);
        for (piece, at, byte) in flips {
            *at.get_mut(&mut piece.get_mut(&mut pieces).1) = byte;
        }
        let mut session = Session::new();
        let bystander = session.request(get("/bystander")).link;
        session.open(Default::default()).play(&pieces, usize::MAX).close(Closing::Remote).link = bystander;
        session.response(ok("fine")).close(Closing::Local);
        prop_assert_eq!(session.seen()[0].summary(), ("/bystander", 200, "fine"));
        prop_assert!(session.seen().iter().all(|seen| seen.ending.is_some()));
        prop_assert_eq!(session.wire.memory(), 0);
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn capture_recovers_by_the_second_call_after_a_gap(
        carrier in prop_oneof![
            any::<bool>().prop_map(|chunked| Carrier::Http1 { batch: 1, chunked }),
            Just(Carrier::Http2 { batch: 1 }),
        ],
        mut calls in calls(false),
        sizes in sizes(),
        damage in damage(),
    ) {
        // Without its preface, HTTP/2 is recognised by frames that start where a chunk does, as writes do.
        let early = damage.joined || damage.runs.iter().any(|&(at, _)| at < u16::MAX / 3);
        let sizes = if early && matches!(carrier, Carrier::Http2 { .. }) { vec![usize::MAX] } else { sizes };
        let exposed = split(&carrier.script(&calls), &sizes).len();
        let call = Call { path: "/last".into(), request: "?".into(), response: vec!["!".into()], encoding: "gzip" };
        calls.extend([call.clone(), call]);
        let script = split(&carrier.script(&calls), &sizes);
        let mut session = Session::new();
        damage.play(&script, exposed, &mut session);
        prop_assert_eq!(session.seen().last().map(Seen::summary), Some(("/last", 200, "!")));
    }

    #[test]
    fn any_gap_gives_right_or_marked_events(
        (carrier, calls) in conversation(),
        sizes in sizes(),
        damage in damage(),
    ) {
        let truths = whole(&carrier.script(&calls));
        let mut session = Session::new();
        carrier.play_damaged(&calls, &sizes, damage, &mut session);
        for seen in session.seen() {
            let fits = |truth: &Seen| agrees(seen, truth);
            prop_assert!(seen.ending.is_some() && truths.iter().any(fits), "{seen:?}");
        }
        prop_assert_eq!(session.wire.memory(), 0);
    }
}
