//! Plays chunks into `Wire`. Its events must come in the promised order, and its memory must come back.

#![no_main]

mod chunks;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../agent/wire/tests/wire/support/record.rs"]
mod record;

use overhear_fuzz::limits;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&options, script)) = input.split_first() else { return };
    let mut sink = record::Recorder::default();
    sink.count_only = true;
    chunks::play(script, limits(options), &mut sink);
    assert!(sink.exchanges.iter().all(|seen| seen.ending.is_some()), "an exchange never finished");
});
