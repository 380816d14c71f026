//! Retries.

use std::time::Duration;

use crate::sim::*;

fn attempts(sim: &Sim) -> Vec<usize> {
    sim.model_spans().iter().map(|(_, model)| model.failed_attempts.len() + 1).collect()
}

#[test]
fn attempts_make_one_span() {
    type Mark = fn(&mut Clues, u32);
    let marks: [Mark; 3] = [
        |clues, attempt| clues.retry_count = Some(attempt),
        |clues, _| clues.invocation = Some(hash("id")),
        |_, _| {},
    ];
    for mark in marks {
        let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
        sim.step(&mut chat, ask("x", "1"));
        let calls =
            [(0, Reply::Status(429)), (1, Reply::Status(503)), (2, text("Done"))].map(|(attempt, reply)| {
                mark(&mut chat.clues, attempt);
                sim.wait(1);
                sim.step(&mut chat, reply)
            });
        assert_eq!(sim.shutdown().tree(), "run:answered(a x a)");
        let (span, model) = sim.model_spans()[1];
        assert_eq!((span.start, span.end, &span.error), (calls[0].start, calls[2].end, &None));
        let failed: Vec<_> =
            model.failed_attempts.iter().map(|attempt| (attempt.end, attempt.status)).collect();
        assert_eq!(failed, [(calls[0].end, Some(429)), (calls[1].end, Some(503))]);
    }
}

#[test]
fn these_are_no_retries() {
    type Change = fn(&mut Chat);
    let changes: [Change; 4] = [
        |chat| chat.clues.retry_count = Some(0),
        |chat| chat.clues.invocation = Some(hash("new")),
        |chat| chat.process = 2,
        |chat| chat.name = "b".to_owned(),
    ];
    for change in changes {
        let (mut sim, mut chat) = (Sim::new(), Chat::without_tools("a", "Hi"));
        sim.step(&mut chat, Reply::Status(500));
        change(&mut chat);
        sim.step(&mut chat, text("Hello"));
        assert_eq!(attempts(sim.shutdown()), [1, 1]);
    }
}

#[test]
fn only_a_failure_that_may_be_retried_is_held_and_only_so_long() {
    for (status, retry_after, held) in [(400, 0, 0), (429, 0, 30), (429, 10, 40), (429, 3600, 120)] {
        let (mut sim, mut chat) = (Sim::new(), Chat::without_tools("a", "Hi"));
        chat.clues.retry_after = Some(Duration::from_secs(retry_after));
        sim.step(&mut chat, Reply::Status(status));
        let waited = (0..).find(|_| {
            let emitted = !sim.spans.is_empty();
            sim.wait(1);
            emitted
        });
        assert_eq!(waited, Some(held));
    }
}

#[test]
fn an_sdks_timeout_is_retried() {
    let (mut sim, mut chat) = (Sim::new(), Chat::without_tools("a", "Hi"));
    for (count, reply) in [(0, Reply::Cancelled), (1, text("Hello"))] {
        chat.clues.retry_count = Some(count);
        sim.step(&mut chat, reply);
    }
    assert_eq!(attempts(&sim), [2]);
}

#[test]
fn a_step_that_the_program_sends_again_stays_in_its_run() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    chat.clues.retry_count = Some(0);
    for reply in [ask("x", "1"), Reply::Status(529), text("Done")] {
        sim.step(&mut chat, reply);
    }
    assert_eq!(sim.shutdown().tree(), "run:answered(a x a a)");
    assert_eq!(sim.run_spans()[0].1.own.input_tokens, Some(200));
}

#[test]
fn polling_a_broken_server_still_gives_spans() {
    let (mut sim, mut chat) = (Sim::new(), Chat::without_tools("a", "Hi"));
    for _ in 0..70 {
        sim.step(&mut chat, Reply::Status(503));
    }
    assert_eq!(attempts(sim.shutdown()), [32, 32, 6]);
}
