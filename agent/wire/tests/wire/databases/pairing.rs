//! Splits, gaps, damage and skips: a query gets its own answer, or no leaf.

use std::net::SocketAddr;
use std::sync::Arc;

use overhear_effects::Effects;
use overhear_model::chunk::Direction::Received;
use overhear_model::chunk::{
    Addresses, Chunk, ChunkKind, Closing, Connection, ConnectionId, Direction, Skip, Transport,
};
use overhear_model::http::Part::{Request, Response};
use proptest::prelude::*;

use super::{mysql, postgres, redis};
use crate::support::conversation::{config, damage, sizes, split};
use crate::support::encode::{get, ok};
use crate::support::leaves::Finished;
use crate::support::{Script, Session};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Simple,
    Extended,
    Mysql,
    Redis,
}

const KINDS: [Kind; 4] = [Kind::Simple, Kind::Extended, Kind::Mysql, Kind::Redis];
const REDIS_ERRORS: [&str; 9] =
    ["ERR", "OOM", "ASK", "BUSY", "MOVED", "NOAUTH", "NOPERM", "LOADING", "DENIED"];

impl Kind {
    fn login(self) -> Script {
        match self {
            Self::Simple | Self::Extended => postgres::login(),
            Self::Mysql => mysql::login(),
            Self::Redis => redis::login(),
        }
    }

    /// Query `n`, whose text and answer both show its number.
    fn ask(self, n: usize) -> Vec<u8> {
        let sql = format!("SELECT <{n}>");
        match self {
            Self::Simple => postgres::query(&sql),
            Self::Extended => {
                [postgres::parse("", &sql), postgres::execute("", false, &[]), postgres::bare("S")].concat()
            }
            Self::Mysql => mysql::command(3, sql),
            Self::Redis => redis::commands(&format!("EXEC <{n}>")).into(),
        }
    }

    fn answer(self, n: usize) -> Vec<u8> {
        match self {
            Self::Simple => [postgres::rows(n), postgres::bare("Z")].concat(),
            Self::Extended => [postgres::bare("12"), Self::Simple.answer(n)].concat(),
            Self::Mysql => mysql::result(n, n.is_multiple_of(2)),
            Self::Redis => format!("*2\r\n$3\r\nabc\r\n-{} x\r\n", REDIS_ERRORS[n % 9]).into(),
        }
    }

    fn outline(self, n: usize) -> String {
        if self == Self::Redis { format!("EXEC !{}", REDIS_ERRORS[n % 9]) } else { format!("SELECT {n}") }
    }

    /// The client writes `batch` queries before it reads their answers.
    fn script(self, numbers: std::ops::Range<usize>, batch: usize) -> Script {
        let turn = |batch: &[usize]| -> Script {
            let answers = batch.iter().map(|&n| (Response, self.answer(n)));
            batch.iter().map(|&n| (Request, self.ask(n))).chain(answers).collect()
        };
        Vec::from_iter(numbers).chunks(batch).flat_map(turn).collect()
    }

    /// A connection whose client has shown its habit.
    fn session(self, batch: usize) -> Session<Effects> {
        let mut session = Session::with_effects();
        session.play(&self.login(), usize::MAX).play(&self.script(0..6, batch), usize::MAX).leaves();
        session
    }

    /// The numbers of the leaves, each of which must have its own answer.
    #[track_caller]
    fn numbers(self, leaves: &[Finished]) -> Vec<usize> {
        let number = |leaf: &Finished| {
            let n = (0..99).find(|n| leaf.asked_for(&format!("<{n}>"))).unwrap();
            assert_eq!(leaf.outline(), self.outline(n));
            n
        };
        leaves.iter().map(number).collect()
    }
}

fn kind() -> impl Strategy<Value = Kind> {
    prop::sample::select(&KINDS[..])
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn any_split_gives_every_query(kind in kind(), batch in 1..4usize, sizes in sizes()) {
        let mut session = kind.session(batch);
        let leaves = session.play(&split(&kind.script(0..9, batch), &sizes), usize::MAX).leaves();
        prop_assert_eq!(kind.numbers(&leaves), Vec::from_iter(0..9));
    }

    #[test]
    fn any_gap_gives_right_leaves_or_none(kind in kind(), batch in 1..4usize, sizes in sizes(), damage in damage()) {
        let mut session = if damage.joined { Session::with_effects() } else { kind.session(batch) };
        let pieces = split(&kind.script(0..9, batch), &sizes);
        damage.play(&pieces, pieces.len(), &mut session);
        kind.numbers(&session.leaves());
        prop_assert_eq!(session.wire.memory(), 0);
    }

    #[test]
    fn any_damage_leaves_nothing_open(
        kind in kind(),
        sizes in sizes(),
        changes in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index, u8)>(), 1..5),
    ) {
        let mut script = [kind.login(), kind.script(0..6, 2)].concat();
        for (write, at, byte) in changes {
            *at.get_mut(&mut write.get_mut(&mut script).1) = byte;
        }
        let mut session = Session::with_effects();
        session.play(&script[..1].to_vec(), usize::MAX).play(&split(&script[1..].to_vec(), &sizes), usize::MAX);
        prop_assert!(session.close(Closing::Remote).leaves().len() <= 7);
        prop_assert_eq!(session.wire.memory(), 0);
    }
}

#[test]
fn a_damaged_message_costs_its_own_query_alone() {
    for (kind, part) in KINDS.into_iter().flat_map(|kind| [(kind, Request), (kind, Response)]) {
        let mut script = kind.script(0..4, 1);
        // Its type, or for MySQL its number.
        script[2 + part as usize].1[if kind == Kind::Mysql { 3 } else { 0 }] = b'?';
        let leaves = kind.session(1).play(&script, usize::MAX).wait(1).leaves();
        assert_eq!(kind.numbers(&leaves), [0, 2, 3], "{kind:?} {part:?}");
    }
}

#[test]
fn a_connection_is_read_from_the_first_write_that_is_seen() {
    for kind in KINDS {
        let mut session = Session::with_effects();
        let end = session.response(&kind.answer(5)[7..]).play(&kind.script(0..3, 1), usize::MAX).now;
        let leaves = session.wait(1).leaves();
        assert_eq!((kind.numbers(&leaves), leaves[2].call.end), (vec![0, 1, 2], end), "{kind:?}");
    }
}

#[test]
fn an_answer_to_an_unseen_query_goes_to_no_later_one() {
    for kind in KINDS {
        let mut session = kind.session(2);
        session.lose(Request, 40).request(kind.ask(1)).response(kind.answer(0));
        session.request(kind.ask(2)).response(kind.answer(1)).response(kind.answer(2));
        let leaves = session.play(&kind.script(3..5, 1), usize::MAX).wait(1).leaves();
        assert_eq!(kind.numbers(&leaves), [3, 4], "{kind:?}");
    }
}

#[test]
fn an_answer_that_overtakes_its_query_waits_for_it() {
    for kind in KINDS {
        let leaves = kind.session(1).response(kind.answer(1)).request(kind.ask(1)).leaves();
        assert_eq!(kind.numbers(&leaves), [1]);
    }
}

#[test]
fn a_busy_connection_idles_and_is_resumed() {
    for kind in KINDS {
        let mut session = kind.session(1);
        assert_eq!(session.skips(), []);
        assert_eq!(session.play(&kind.script(0..20, 1), usize::MAX).skips(), [Skip::WhileIdle]);
        session
            .request(kind.ask(7))
            .response(&kind.answer(7)[..9])
            .lose(Response, 9000)
            .lose_unknown(Request)
            .leaves();
        // Queries that never pause are trusted by their turns.
        assert_eq!(
            kind.numbers(&session.play(&kind.script(0..40, 1), usize::MAX).leaves()),
            Vec::from_iter(0..40)
        );
    }
}

#[test]
fn a_large_value_is_skipped_but_for_its_last_byte() {
    let value = vec![b'x'; 1 << 20];
    let cases = [
        (
            Kind::Simple,
            [postgres::row(&[&value]), postgres::done("SELECT 1"), postgres::bare("Z")].concat(),
            "SELECT 1",
        ),
        (Kind::Mysql, mysql::packets(1, &[b"\x01", b"\x03def", &value, b"\xfe\0\0\x02\0\0\0"]), "SELECT 1"),
        (Kind::Redis, [b"$1048576\r\n", &value[..], b"\r\n"].concat(), "EXEC"),
    ];
    for (kind, answer, expected) in cases {
        let mut session = kind.session(1);
        let start = session.link.offsets[1];
        let skips = session.request(kind.ask(1)).response(&answer[..1000]).skips();
        let [Skip::Until { direction: Received, offset }] = skips[..] else { panic!("{skips:?}") };
        let resumed = (offset - start) as usize;
        assert_eq!(session.lose(Response, resumed - 1000).response(&answer[resumed..]).outline(), expected);
    }
}

#[test]
fn a_servers_end_is_given_up() {
    for kind in KINDS {
        let mut session = Session::with_effects();
        session.link.observe_server = true;
        session.play(&kind.login(), usize::MAX).play(&kind.script(0..5, 1), usize::MAX);
        assert_eq!((session.skips(), session.outline()), (vec![Skip::Connection], String::new()));
    }
}

#[test]
fn an_upload_that_reads_as_a_query_hides_no_request() {
    let mut session = Session::with_effects();
    session.request(Kind::Redis.ask(1)).response(ok("")).request(get("/next")).response(ok(""));
    assert_eq!((session.outline(), session.skips()), ("GET 200".into(), vec![]));
}

#[test]
fn a_login_under_tls_has_the_address_that_was_asked_for_tls_if_there_was_one() {
    for (ports, expected) in [(&[5432, 5432][..], Some(5432)), (&[5432, 5433], None), (&[], None)] {
        let mut session = Session::with_effects();
        for (id, &port) in (9..).map(ConnectionId).zip(ports) {
            let remote = SocketAddr::from(([10, 0, 0, 1], port));
            let addresses = Some(Addresses { local: remote, remote });
            let socket =
                Arc::new(Connection { id, transport: Transport::Tcp, addresses, ..Connection::default() });
            let request = ChunkKind::Data {
                direction: Direction::Sent,
                offset: 0,
                bytes: b"\0\0\0\x08\x04\xd2\x16\x2f",
            };
            for kind in [ChunkKind::Open(&socket), request] {
                session.wire.chunk(Chunk { connection: id, time: session.now, kind }, &mut session.sink);
            }
        }
        let leaves =
            session.play(&[postgres::login(), Kind::Simple.script(0..1, 1)].concat(), usize::MAX).leaves();
        assert_eq!(leaves[0].call.server.as_ref().and_then(|server| server.port), expected);
    }
}
