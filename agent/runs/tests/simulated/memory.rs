//! The memory that `Runs` really holds, as the allocator counts it.

use overhear_model::limits::Limits;

use crate::sim::*;

/// The bytes that `work` leaves allocated, apart from the spans that it yields.
fn growth(sim: &mut Sim, work: impl FnOnce(&mut Sim)) -> i64 {
    let counted = allocation_counter::measure(|| {
        work(sim);
        sim.spans = Vec::new();
    });
    counted.bytes_current
}

/// What each fifth of 500 turns adds, per turn.
fn growth_per_turn(turn: impl Fn(&mut Sim, &mut Chat, &str)) -> [i64; 5] {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    let mut client = Sim::new();
    let mut same_chat = chat.clone();
    [0, 1, 2, 3, 4].map(|fifth| {
        let turns = |sim: &mut Sim, chat: &mut Chat| {
            (0..100).for_each(|n| turn(sim, chat, &format!("{fifth} {n}")));
        };
        // The history that the client itself keeps is measured with a `Runs` that is dropped.
        let history = growth(&mut client, |client| {
            turns(client, &mut same_chat);
            client.runs = Sim::new().runs;
        });
        (growth(&mut sim, |sim| turns(sim, &mut chat)) - history) / 100
    })
}

#[test]
fn a_conversation_of_500_turns_keeps_a_few_hashes_a_turn() {
    let grown = growth_per_turn(|sim, chat, turn| {
        sim.step(chat, ask("x", turn));
        sim.step(chat, text(turn));
        chat.user(turn);
    });
    println!("bytes a turn: {grown:?}");
    // The first call also makes the filter of words that were heard.
    assert!(grown[1..].iter().all(|&bytes| bytes < 640), "{grown:?}");
}

#[test]
fn a_run_of_500_steps_keeps_one_hash_a_step() {
    let grown = growth_per_turn(|sim, chat, turn| drop(sim.step(chat, ask("x", turn))));
    println!("bytes a step: {grown:?}");
    assert!(grown[1..].iter().all(|&bytes| bytes < 100), "{grown:?}");
}

#[test]
fn ten_thousand_open_runs_fit_and_more_stay_within_the_limit() {
    let mut sim = Sim::new();
    let open = |sim: &mut Sim, runs: std::ops::Range<u32>| {
        growth(sim, |sim| {
            runs.for_each(|n| drop(sim.step(&mut Chat::new("a", &n.to_string()), ask("x", "q"))))
        })
    };
    let first = open(&mut sim, 0..10_000);
    assert_eq!(sim.health.runs_evicted.get(), 0);
    let all = first + open(&mut sim, 10_000..20_000);
    println!("10,000 runs: {first} bytes; 20,000: {all}, {} evicted", sim.health.runs_evicted.get());
    assert!(sim.health.runs_evicted.get() > 0);
    assert!(all < Limits::default().runs_memory() as i64, "{all}");
}

#[test]
fn ten_thousand_calls_can_be_in_flight() {
    let mut sim = Sim::new();
    let calls: Vec<_> = (0..10_000).map(|n| sim.request(Chat::new("a", &n.to_string()).call())).collect();
    assert_eq!(sim.runs.pending().len(), 10_000);
    calls.into_iter().rev().for_each(|call| drop(sim.finish(call, &text("Done"))));
    // Each is a run with one call.
    assert_eq!((sim.spans.len(), sim.health.runs_evicted.get()), (20_000, 0));
}

#[test]
fn calls_past_the_limit_are_placed_when_they_end() {
    let mut sim = Sim::new();
    let lone = |n: u32| Chat::without_tools("a", &n.to_string()).call();
    let calls: Vec<_> = (0..15_000).map(|n| sim.request(lone(n))).collect();
    let admitted = sim.runs.pending().len();
    println!("{admitted} lone calls in flight fill their share of {} bytes", Limits::default().runs_memory());
    assert!((10_000..calls.len()).contains(&admitted), "{admitted}");
    calls.into_iter().for_each(|call| drop(sim.finish(call, &text("Done"))));
    assert_eq!(sim.spans.len(), 15_000);
}
