//! Plays chunks through `Wire` into `Effects`. Each leaf that is announced must end, and memory must come back.

#![no_main]

mod chunks;

use std::collections::HashSet;
use std::sync::Arc;

use overhear_effects::Effects;
use overhear_fuzz::limits;
use overhear_model::call::CallEvent;
use overhear_model::leaf::Trail;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&options, script)) = input.split_first() else { return };
    let limits = limits(options);
    let mut effects = Effects::new(options >> 7 == 1, limits, Arc::default());
    chunks::play(script, limits, &mut effects);
    let mut open = HashSet::new();
    let mut served = 0;
    while let Some(event) = effects.poll() {
        match event {
            CallEvent::Requested(call) => {
                assert!(call.clues.trail.is_some_and(|trail| trail.text.0.len() <= Trail::MAX_TEXT));
                assert!(open.insert(call.id));
            }
            CallEvent::Finished(call) => assert!(open.remove(&call.id) && call.end >= call.start),
            CallEvent::Responded(call) => assert!(open.contains(&call.id)),
            CallEvent::Withdrawn(id) => assert!(open.remove(&id)),
            CallEvent::Serving(serving) => served = serving.open,
        }
    }
    assert_eq!((open.len(), served, effects.size()), (0, 0, 0));
});
