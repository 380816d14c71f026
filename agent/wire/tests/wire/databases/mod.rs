//! From a database's bytes to leaves.

mod mysql;
mod pairing;
mod pgvector;
mod postgres;
mod redis;

use overhear_model::chunk::Closing;

use crate::support::leaves::Finished;
use crate::support::{Script, Session};

/// The leaves of `script`, which must be the same whole and, after its first write, in small pieces.
#[track_caller]
fn leaves(script: &Script) -> Vec<Finished> {
    let run = |size| {
        let mut session = Session::with_effects();
        session
            .play(&script[..1].to_vec(), usize::MAX)
            .play(&script[1..].to_vec(), size)
            .close(Closing::Local);
        assert_eq!((session.wire.memory(), session.health.messages_skipped.get()), (0, 0));
        session.leaves()
    };
    let facts =
        |leaves: &[Finished]| leaves.iter().map(|it| (it.outline(), it.asked.clone())).collect::<Vec<_>>();
    let whole = run(usize::MAX);
    for size in [1, 7] {
        assert_eq!(facts(&run(size)), facts(&whole), "in pieces of {size}");
    }
    whole
}

#[track_caller]
fn outline(script: &Script) -> String {
    leaves(script).iter().map(Finished::outline).collect::<Vec<_>>().join(", ")
}
