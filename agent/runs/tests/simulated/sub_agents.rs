//! Sub-agents.

use crate::sim::*;

const TASK: &str = "Sum up the history of Trondheim";
const QUESTION: &str = "Will it rain in Trondheim tomorrow?";

#[test]
fn totals_stand_with_and_without_sub_agents() {
    let mut sim = Sim::new();
    let mut step = |chat: &mut Chat, reply, input: u64| {
        sim.step_with(chat, reply, |inference| {
            (inference.usage.input, inference.usage.output) = (Some(input), Some(500));
            inference.cost.as_mut().unwrap().usd = input as f64 * 2e-6 + 500.0 * 10e-6;
        });
    };
    let (mut lead, mut sub) = (Chat::new("lead", "Why?"), Chat::without_tools("sub", TASK));
    step(&mut lead, ask("search", "q"), 3200);
    step(&mut lead, ask("research", TASK), 4200);
    step(&mut sub, text("A draft"), 2000);
    step(sub.user("Check it"), text("Checked"), 3000);
    step(&mut lead, text("Because"), 5200);
    assert_eq!(sim.tree(), "run:answered(lead search lead research(run:answered(sub sub)) lead)");
    let [(lead, totals), (sub, _)] = sim.run_spans()[..] else { panic!() };
    assert_eq!((totals.own.input_tokens, &lead.session), (Some(12_600), &sub.session));
    let total = Totals { input_tokens: Some(17_600), output_tokens: Some(2500), cost_usd: Some(0.0602) };
    assert_eq!(totals.total, total);
}

#[test]
fn an_exit_inside_a_sub_agent_leaves_a_whole_tree() {
    let (mut sim, mut sub) = (Sim::new(), Chat::new("sub", TASK));
    sim.step(
        &mut Chat::new("lead", "Hi"),
        Reply::Tools(vec![tool("unique", "task", TASK), tool("unique", "y", "")]),
    );
    sim.step(&mut sub, ask("x", "1"));
    sim.step(&mut sub, Reply::Cancelled);
    sim.exit(1);
    let exit = sim.now;
    assert_eq!(sim.shutdown().tree(), "run:process_exit(lead task?(run:error(sub x sub)))");
    let (span, run) = sim.run_spans()[0];
    assert_eq!((run.unanswered_tool_calls, run.unanswered.len()), (2, 1));
    assert_eq!((span.end, sim.tool_spans()[0].0.end), (exit, exit));
}

#[test]
fn another_user_with_the_same_question_is_no_sub_agent() {
    let mut sim = Sim::new();
    sim.step(&mut Chat::new("a", QUESTION), ask("search", QUESTION));
    sim.step(&mut Chat::new("a", QUESTION), text("Sunny"));
    sim.step(&mut Chat::new("b", QUESTION), text("Sunny"));
    assert_eq!(sim.shutdown().tree(), "run:shutdown(a search?(run:answered(b))) run:answered(a)");
}

#[test]
fn an_argument_of_two_runs_joins_neither_until_one_has_its_sub_agent() {
    let mut sim = Sim::new();
    for name in ["a", "b"] {
        sim.step(&mut Chat::new(name, name), ask("task", TASK));
        sim.step(&mut Chat::new("sub", TASK), text("Done"));
    }
    for name in ["c", "d"] {
        sim.step(&mut Chat::new(name, name), ask("task", TASK));
    }
    sim.step(&mut Chat::new("sub", TASK), text("Done"));
    let with = |name| format!("run:shutdown({name} task?(run:answered(sub)))");
    let tree = format!("{} {} run:shutdown(c) run:shutdown(d) run:answered(sub)", with("a"), with("b"));
    assert_eq!(sim.shutdown().tree(), tree);
}

#[test]
fn the_sub_agents_of_parallel_tools_with_one_argument_hang_under_their_run() {
    let (mut sim, mut lead) = (Sim::new(), Chat::new("lead", "Translate"));
    sim.step(&mut lead, Reply::Tools(vec![tool("unique", "fr", TASK), tool("unique", "es", TASK)]));
    sim.step(&mut Chat::without_tools("french", TASK), text("Bonjour"));
    sim.step(&mut Chat::without_tools("spanish", TASK), text("Hola"));
    sim.step(&mut lead, text("Done"));
    assert_eq!(sim.tree(), "run:answered(lead fr es run:answered(french) run:answered(spanish) lead)");
    assert_eq!(sim.run_spans()[0].1.total.input_tokens, Some(400));
}

#[test]
fn headers_name_the_parent_which_waits_for_a_background_sub_agent() {
    let (mut sim, mut lead, mut sub) = (Sim::new(), Chat::new("lead", "Hi"), Chat::new("sub", "Reworded"));
    lead.clues.agent_id = Some(hash("lead"));
    (sub.clues.agent_id, sub.clues.parent_agent_id) = (Some(hash("sub")), Some(hash("lead")));
    sim.step(&mut lead, ask("task", TASK));
    sim.step(&mut sub, ask("x", "1"));
    let last = sim.request(lead.call());
    let mut late = Chat {
        clues: Clues { agent_id: Some(hash("late")), ..sub.clues.clone() },
        ..Chat::new("late", "Go")
    };
    sim.step(&mut late, text("Done"));
    sim.finish(last, &text("Started"));
    assert_eq!(sim.run_spans().len(), 1);
    sim.step(&mut sub, text("Done"));
    assert_eq!(sim.tree(), "run:answered(lead task(run:answered(sub x sub)) lead run:answered(late))");
    assert_eq!(sim.run_spans()[0].1.total.input_tokens, Some(500));
}

#[test]
fn a_fork_of_the_history_does_not_answer_its_parent() {
    let (mut sim, mut lead) = (Sim::new(), Chat::new("lead", "Hi"));
    lead.clues.agent_id = Some(hash("lead"));
    sim.step(&mut lead, ask("fork", TASK));
    let mut fork = Chat { name: "fork".to_owned(), ..lead.clone() };
    (fork.clues.agent_id, fork.clues.parent_agent_id) = (Some(hash("fork")), Some(hash("lead")));
    sim.step(fork.user(TASK), text("Done"));
    sim.step(&mut lead, text("Done"));
    assert_eq!(sim.tree(), "run:answered(lead fork(run:answered(fork)) lead)");
}

#[test]
fn a_run_outlives_its_process_while_its_sub_agent_works() {
    let (mut sim, mut lead) = (Sim::new(), Chat::new("lead", "Hi"));
    sim.step(&mut lead, ask("task", TASK));
    sim.exit(1);
    let call = sim.request(Chat { process: 2, ..Chat::new("sub", TASK) }.call());
    sim.wait(300);
    sim.finish(call, &text("Done"));
    sim.step(&mut Chat { process: 3, ..lead }, text("Done"));
    assert_eq!(sim.tree(), "run:answered(lead task(run:answered(sub)) lead)");
}
