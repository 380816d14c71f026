//! Any split gives the same call, any gap gives a right or absent figure, and no input panics.

use std::fmt::Debug;
use std::sync::LazyLock;

use overhear_model::time::Time;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::rig::*;
use crate::samples;

static SCRIPTS: LazyLock<Vec<Script>> = LazyLock::new(|| {
    let scripts = samples::all().into_iter().flat_map(|sample| [sample.whole, sample.streamed, sample.next]);
    let chunk = |reason, count| json!({"candidates": [{"finishReason": reason}], "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": count}});
    scripts
        .chain([post(GEMINI, json!({})).answer(json!([
            chunk(None, 1),
            chunk(None, 2),
            chunk(Some("STOP"), 3)
        ]))])
        .collect()
});

fn split(script: &Script, sizes: &[usize]) -> Script {
    let (mut steps, mut sizes) = (Vec::new(), sizes.iter().cycle());
    for step in &script.steps {
        let Step::Body(part, bytes) = step else {
            steps.push(step.clone());
            continue;
        };
        let mut rest = &bytes[..];
        while let Some(piece) =
            rest.split_off(..rest.len().min(*sizes.next().unwrap())).filter(|piece| !piece.is_empty())
        {
            steps.push(Step::Body(*part, piece.to_vec()));
        }
    }
    Script { steps, ..script.clone() }
}

/// The rig's clock goes by steps, of which a split makes more.
fn timeless(mut call: Call) -> Call {
    call.end = Time(0);
    if let CallKind::Model(inference) = &mut call.kind {
        (inference.time_to_first_chunk, inference.time_per_output_chunk) = (None, None);
    }
    call
}

/// Loses some events from `at` on, or the rest of a body.
fn with_gap(script: &Script, at: Index, len: usize, offset: Index) -> Script {
    let mut steps = script.steps.clone();
    let data = |step: &Step| matches!(step, Step::Body(..) | Step::Message(..));
    let at = *at.get(&(0..steps.len()).filter(|&at| data(&steps[at])).collect::<Vec<_>>());
    if let Step::Body(part, bytes) = &mut steps[at] {
        bytes.truncate(offset.index(bytes.len()));
        let lost = Step::Lost(*part);
        steps.insert(at + 1, lost);
    } else {
        let len = steps[at..].iter().take(len).take_while(|step| data(step)).count();
        steps.splice(at..at + len, [Step::Lost(Part::Response)]);
    }
    Script { steps, ..script.clone() }
}

#[track_caller]
fn right_or_absent<T: Debug + Default + PartialEq>(got: &T, truth: &T) {
    assert!(got == truth || *got == T::default(), "{got:?} is not {truth:?}");
}

macro_rules! each_right_or_absent {
    ($got:expr, $truth:expr, $($field:ident),+) => { $(right_or_absent(&$got.$field, &$truth.$field);)+ };
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_split_gives_the_same_call(script: Index, sizes in prop::collection::vec(prop_oneof![1..3usize, 1..200usize], 1..5)) {
        let script = script.get(&SCRIPTS);
        prop_assert_eq!(timeless(split(script, &sizes).call()), timeless(script.call()));
    }

    #[test]
    fn after_a_gap_each_figure_is_right_or_absent(script: Index, at: Index, len in 1..6usize, offset: Index) {
        let script = script.get(&SCRIPTS);
        let (call, truth) = (with_gap(script, at, len, offset).call(), script.call());
        prop_assert_eq!(call.incomplete, Some(Incomplete::BytesLost));
        each_right_or_absent!(call.clues, truth.clues, history, outputs, request_hash);
        let (got, truth) = (model(&call), model(&truth));
        each_right_or_absent!(got.usage, truth.usage, input, output, cache_read, cache_write, reasoning);
        each_right_or_absent!(got, truth, request_model, response_id, response_model, finish_reasons, cost, prompt_hash, system_hash, tools_hash);
        prop_assert_eq!(got.usage_missing, got.usage.output.is_none());
        for tool in &got.tool_calls {
            each_right_or_absent!(tool, truth.tool_calls[0], id, name, arguments_hash, arguments);
        }
    }

    #[test]
    fn damaged_bytes_give_at_most_one_call(script: Index, blind: bool, damage in prop::collection::vec((any::<Index>(), any::<Index>(), prop::sample::select(&b"{}[]\",:\\u0n\xff"[..])), 1..8)) {
        let mut script = script.get(&SCRIPTS).clone();
        for (step, at, byte) in damage {
            if let Step::Body(_, bytes) | Step::Message(_, _, bytes) = step.get_mut(&mut script.steps) {
                *at.get_mut(bytes) = byte;
            }
        }
        if blind {
            script.url.clear();
        }
        let calls = |script: &Script| -> Vec<_> {
            Rig::new(overhear_genai::Config { content: true, ..config() }).calls(script).into_iter().map(timeless).collect()
        };
        let whole = calls(&script);
        prop_assert!(whole.len() <= 1);
        prop_assert_eq!(whole, calls(&split(&script, &[1, 5])));
    }
}
