//! Times a search, from its events to its `Call`, against serde_json's parse of the same bodies into a `Value`.
//!
//! Run it with `cargo bench --workspace --bench searches`. The two sides take turns, and each keeps its best time.

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/searches/rig.rs"]
mod rig;

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::{Exchange, Rig};

/// A TLS record.
const PIECE: usize = 16 << 10;

fn main() {
    let vector: Vec<_> = (1..=1536).map(|index| (index as f32).sin() / 40.0).collect();
    let text = "A refund takes five days after the parcel is back with us. ".repeat(25);
    let search = |documents: usize, values: &[f32]| {
        let found = json!({"id": "a", "score": 0.5, "values": values, "metadata": {"text": text}});
        let request = json!({"topK": documents, "vector": vector});
        Exchange::json("POST index/query", request, json!({"matches": vec![found; documents]}))
    };
    let mut rig = Rig::new(false);
    for (name, exchange) in [("8 documents", search(8, &[])), ("100 with vectors", search(100, &vector))] {
        let [ours, theirs] =
            best([&mut || assert!(rig.play_in_pieces(&exchange, PIECE).is_some()), &mut || {
                for body in [&exchange.request, &exchange.response] {
                    black_box(serde_json::from_slice::<Value>(body).is_ok());
                }
            }]);
        println!("{name}: {ours:.1?}, which is {:.2} of serde_json's time", ours.div_duration_f64(theirs));
    }
    let other = Exchange::json("POST shop/api/v2/orders/81723/items", Value::Null, Value::Null);
    let [thousand] = best([&mut || (0..1000).for_each(|_| _ = black_box(rig.open(&other)))]);
    println!("Letting go of another service's request: {:.0?}", thousand / 1000);
}

fn best<const N: usize>(mut sides: [&mut dyn FnMut(); N]) -> [Duration; N] {
    let mut best = [Duration::MAX; N];
    for _ in 0..40 {
        for (side, best) in sides.iter_mut().zip(&mut best) {
            let start = Instant::now();
            side();
            *best = start.elapsed().min(*best);
        }
    }
    best
}
