//! What holds for every sample, however it is split or damaged.

use std::sync::LazyLock;

use overhear_model::http::{Ending, HttpEventKind as Kind, Incomplete, Part};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::rig::{Exchange, Rig};
use crate::samples::{self, Sample};

static SAMPLES: LazyLock<Vec<Sample>> =
    LazyLock::new(|| samples::searches().into_iter().chain(samples::memory_writes()).collect());

fn any_part() -> impl Strategy<Value = Part> {
    prop_oneof![Just(Part::Request), Just(Part::Response)]
}

/// Whether each word of `part` is one of `whole`, or says what went wrong.
fn is_right_or_absent(part: &str, whole: &str) -> bool {
    part.split(' ').all(|word| word.starts_with("incomplete=") || whole.split(' ').any(|right| right == word))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_split_gives_the_same_call(sample: Index, size in 1..80usize) {
        let exchange = &sample.get(&SAMPLES).exchange;
        let (whole, split) = (Rig::new(true).play(exchange).unwrap(), Rig::new(true).play_in_pieces(exchange, size).unwrap());
        prop_assert_eq!(split.leaf(), whole.leaf());
        prop_assert_eq!(split.question(), whole.question());
        prop_assert_eq!(split.found(), whole.found());
    }

    #[test]
    fn after_a_gap_each_number_is_right_or_absent(sample: Index, lossy in any_part(), at: Index) {
        let Sample { exchange, summary, .. } = sample.get(&SAMPLES);
        let mut rig = Rig::new(true);
        rig.open(exchange);
        for part in [Part::Request, Part::Response] {
            if part == Part::Response {
                rig.respond(200);
            }
            if part != lossy {
                rig.body(exchange, part, 64);
                continue;
            }
            let body = exchange.body(part);
            if exchange.grpc_status.is_none() {
                rig.send(Kind::Body { part, bytes: &body[..at.index(body.len() + 1)] });
            }
            rig.send(Kind::Lost { part, cause: Incomplete::BytesLost });
            rig.send(Kind::End(part));
        }
        if let Some(seen) = rig.finish(Ending::Complete) {
            let got = seen.summary();
            prop_assert!(is_right_or_absent(&got, summary), "{} against {}", got, summary);
            prop_assert!(got == *summary || got.contains("incomplete=bytes_lost"), "{}", got);
        }
    }

    #[test]
    fn a_body_that_is_cut_short_gives_no_wrong_number(sample: Index, at: Index) {
        let Sample { exchange, summary, .. } = sample.get(&SAMPLES);
        // A gRPC message comes whole or not at all.
        if exchange.grpc_status.is_none() {
            let response = exchange.response[..at.index(exchange.response.len())].to_vec();
            let got = Rig::new(true).play(&Exchange { response, ..exchange.clone() }).map(|seen| seen.summary());
            prop_assert!(got.as_ref().is_none_or(|got| is_right_or_absent(got, summary)), "{:?}", got);
        }
    }

    #[test]
    fn damage_costs_that_span_alone(sample: Index, part in any_part(), edits in prop::collection::vec(any::<(Index, u8)>(), 1..6)) {
        let Sample { exchange, summary, .. } = sample.get(&SAMPLES);
        let mut damaged = exchange.clone();
        let body = if part == Part::Request { &mut damaged.request } else { &mut damaged.response };
        for (at, byte) in edits {
            let at = at.index(body.len() + 1);
            body.splice(at..body.len().min(at + usize::from(byte % 3)), [byte]);
        }
        let mut rig = Rig::new(true);
        rig.play_in_pieces(&damaged, 37);
        prop_assert_eq!(&rig.play(exchange).unwrap().summary(), summary);
    }
}
