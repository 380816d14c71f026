//! Tools that only carry the answer, and tools that get nowhere.

use crate::sim::*;

fn forced(name: &str) -> Chat {
    let mut chat = Chat::new(name, "Hi");
    chat.clues.forces_tool = true;
    chat
}

#[test]
fn a_forced_or_final_tool_ends_its_run_within_the_grace_time() {
    for (mut chat, name) in [(forced("a"), "Parcel"), (Chat::new("a", "Hi"), "final_result")] {
        let mut sim = Sim::new();
        let call = sim.step(&mut chat, ask(name, "1"));
        assert_eq!(sim.runs.pending(), []);
        sim.wait(30);
        assert_eq!(sim.tree(), "run:answered(a)");
        let (span, run) = sim.run_spans()[0];
        assert_eq!(
            (span.end, run.tool_calls, run.unanswered_tool_calls, run.unanswered.len()),
            (call.end, 0, 0, 0)
        );
    }
}

#[test]
fn an_exit_after_the_final_tool_is_no_fault() {
    let mut sim = Sim::new();
    sim.step(&mut Chat::new("a", "Hi"), ask("final_answer", "1"));
    sim.exit(1);
    assert_eq!(sim.shutdown().tree(), "run:answered(a)");
}

#[test]
fn a_validation_retry_goes_on_in_the_same_run() {
    let (mut sim, mut chat) = (Sim::new(), forced("a"));
    sim.step(&mut chat, ask("Parcel", "heavy"));
    chat.results[0].outcome.failure = Some(Failure::Inferred);
    sim.step(&mut chat, ask("Parcel", "4"));
    assert_eq!(sim.shutdown().tree(), "run:answered(a Parcel a)");
    assert_eq!(sim.run_spans()[0].1.tool_errors, 1);
}

#[test]
fn a_receipt_with_the_next_question_starts_another_run() {
    for pause in [1, 60] {
        let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "One"));
        sim.step(&mut chat, ask("final_result", "1"));
        sim.wait(pause);
        sim.step(chat.user("Two"), ask("final_result", "2"));
        assert_eq!(sim.shutdown().tree(), "run:answered(a) run:answered(a)");
        let [(first, _), (second, run)] = sim.run_spans()[..] else { panic!() };
        assert_eq!((&first.session, run.joined_late), (&second.session, false));
    }
}

#[test]
fn a_forced_tool_that_is_seen_at_work_is_waited_for() {
    let (mut sim, mut chat) = (Sim::new(), forced("a"));
    sim.step(&mut chat, ask("x", "1"));
    let call = sim.request(crate::mcp::stdio("x", "1", 2));
    sim.wait(300);
    sim.end(call);
    sim.step(&mut chat, text("Done"));
    assert_eq!(sim.tree(), "run:answered(a x a)");
}

#[test]
fn equal_results_of_reworded_calls_stall_a_run() {
    for (steps, failure, stalled) in [(4, None, false), (5, None, true), (3, Some(Failure::Inferred), true)] {
        let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
        for step in 0..steps {
            sim.step(&mut chat, ask("search", &step.to_string()));
            let outcome = &mut chat.results.last_mut().unwrap().outcome;
            *outcome = ToolOutcome { failure, hash: Some(hash("No results")), ..outcome.clone() };
        }
        sim.step(&mut chat, text("Done"));
        assert_eq!(sim.tool_spans().last().unwrap().1.same_results, Some(steps));
        assert_eq!(sim.run_spans()[0].1.is_looping(), stalled);
    }
}

#[test]
fn code_that_asks_a_sub_agent_and_answers_ends_its_run() {
    let Reply::Action(action) = act("code", "Find the history of Trondheim") else { panic!() };
    let mut sim = Sim::new();
    sim.step(&mut Chat::acting("a", "Hi"), Reply::Action(Action { purpose: Purpose::MaybeFinal, ..action }));
    let call = sim.request(Chat::new("sub", "Task: Find the history of Trondheim").call());
    sim.wait(100);
    sim.finish(call, &text("Old"));
    sim.wait(30);
    assert_eq!(sim.tree(), "run:answered(a code?(run:answered(sub)))");
}
