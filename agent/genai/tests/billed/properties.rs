//! Any split gives the same calls, no gap gives a wrong count, and no damage makes a call count twice.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::rig::*;
use crate::{agents, batches, calls, grpc, jobs, media, observe, providers, sockets};

/// Each is the exchanges of one piece of work.
static STORIES: LazyLock<Vec<Vec<Script>>> = LazyLock::new(|| {
    let single =
        media::all().into_iter().chain(providers::texts()).chain(grpc::all()).map(|(script, _)| script);
    let unknown = post("h/v2/infer", json!({"q": "Hi"})).answer(json!({"usage": {"total_tokens": 9}}));
    let single =
        single.chain([agents::bedrock(true), sockets::conversation(), unknown]).map(|script| vec![script]);
    single.chain([jobs::polled(), batches::openai(), agents::assistant(), agents::session()]).collect()
});

fn tokens(scripts: &[Script]) -> Vec<(Option<u64>, Option<u64>)> {
    calls(scripts)
        .iter()
        .filter_map(Call::inference)
        .map(|call| (call.usage.input, call.usage.output))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_split_gives_the_same_calls(story: Index, sizes in prop::collection::vec(prop_oneof![3..9usize, 1..200usize], 1..5)) {
        let story = story.get(&STORIES);
        let split: Vec<_> = story.iter().map(|script| script.split(&sizes)).collect();
        prop_assert_eq!(observe(&split), observe(story));
    }

    #[test]
    fn after_a_gap_each_count_is_right_or_absent(story: Index, script: Index, step: Index) {
        let mut story = story.get(&STORIES).clone();
        let truth = tokens(&story);
        let step = step.get_mut(&mut script.get_mut(&mut story).steps);
        if let Step::Body(part, _) | Step::Message(part, ..) = *step {
            *step = Step::Lost(part);
        }
        for (input, output) in tokens(&story) {
            prop_assert!(truth.iter().any(|truth| input.is_none_or(|_| input == truth.0) && output.is_none_or(|_| output == truth.1)));
        }
    }

    #[test]
    fn damaged_bytes_end_every_call(story: Index, damage in prop::collection::vec((any::<Index>(), any::<Index>(), any::<Index>(), any::<u8>()), 1..8)) {
        let mut story = story.get(&STORIES).clone();
        for (script, step, at, byte) in damage {
            if let Step::Body(_, bytes) | Step::Message(_, _, bytes) = step.get_mut(&mut script.get_mut(&mut story).steps) {
                *at.get_mut(bytes) = byte;
            }
        }
        // The rig checks that each announced call ends, and that all memory comes back.
        prop_assert!(calls(&story).iter().all(|call| call.start <= call.end));
    }

    #[test]
    fn a_leaf_shows_no_segment_that_could_be_a_secret(before in "(/[a-z]{1,8}){0,3}", secret in "[A-Za-z]{0,9}[0-9@.][A-Za-z0-9]{8,20}", after in "(/[a-z]{1,8}){0,2}") {
        let script = post(&format!("api.openai.com{before}/{secret}{after}/generate"), json!({})).answer(json!({"usage": {"total_tokens": 9}}));
        let seen = observe(&[script]);
        prop_assert!(seen.len() == 1 && !seen[0].contains(&secret[secret.len() - 8..]), "{:?}", seen);
    }
}
