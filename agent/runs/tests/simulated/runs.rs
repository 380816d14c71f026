//! Runs and their tools.

use overhear_model::limits::Limits;
use overhear_runs::Settings;

use crate::sim::*;

#[test]
fn a_tool_lasts_from_the_response_to_the_next_request() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    let first = sim.step(&mut chat, Reply::Tools(vec![tool("unique", "x", "1"), tool("unique", "y", "2")]));
    assert_eq!(sim.model_spans().len(), 1, "a model span does not wait for its run");
    assert_eq!(sim.runs.pending().iter().map(|open| &open.name).collect::<Vec<_>>(), ["x", "y"]);
    chat.results[1].outcome.failure = Some(Failure::Stated);
    let second = sim.step(&mut chat, text("Done"));
    assert_eq!(sim.tree(), "run:answered(a x y a)");

    let (tools, models) = (sim.tool_spans(), sim.model_spans());
    assert_eq!((tools[0].0.start, tools[0].0.end), (first.end, second.start));
    assert_eq!(tools[0].0.links, [models[0].0.context]);
    assert!(tools[0].1.inferred);
    assert_eq!((tools[0].0.error.as_deref(), tools[1].0.error.as_deref()), (None, Some("tool_error")));
    assert_eq!((models[0].1.step, models[1].1.step), (Some(1), Some(2)));
    let (span, run) = sim.run_spans()[0];
    assert_eq!((span.start, span.end), (first.start, second.end));
    assert_eq!((run.model_calls, run.tool_calls, run.tool_errors), (2, 2, 1));
    assert_eq!(run.own, Totals { input_tokens: Some(200), output_tokens: Some(20), cost_usd: Some(0.02) });
}

#[test]
fn a_call_without_tools_is_a_trace_of_its_own_unless_it_asks_for_one() {
    let mut sim = Sim::new();
    sim.step(&mut Chat::without_tools("a", "Hi"), text("Hello"));
    let mut chat = Chat::without_tools("b", "Use your stored tools");
    sim.step(&mut chat, ask("x", "1"));
    sim.step(&mut chat, text("Done"));
    assert_eq!(sim.shutdown().tree(), "a run:answered(b x b)");
}

#[test]
fn old_and_unseen_results_get_no_span() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    chat.result(&tool("call_from_before_we_came", "old", "0"));
    for _ in 0..3 {
        sim.step(&mut chat, Reply::Tools(vec![tool("call_0", "x", "same")]));
    }
    sim.step(&mut chat, text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:answered(a x a x a x a)");
    assert_eq!(sim.run_spans()[0].1.max_repeats, 3);
}

#[test]
fn calls_without_ids_pair_by_name_and_order() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    sim.step(&mut chat, Reply::Tools(vec![tool("", "x", "1"), tool("", "y", "2"), tool("", "x", "3")]));
    chat.drop_results()
        .result(&tool("made up", "y", ""))
        .result(&tool("", "x", ""))
        .result(&tool("", "x", ""));
    chat.results[2].outcome.failure = Some(Failure::Stated);
    chat.results[2].name = None;
    sim.step(&mut chat, text("Done"));
    let failed: Vec<_> = sim.tool_spans().into_iter().filter(|(span, _)| span.error.is_some()).collect();
    assert_eq!(sim.tool_spans().len(), 3);
    assert_eq!(failed[0].1.call.arguments_hash, tool("", "x", "3").arguments_hash);
}

#[test]
fn counted_ids_are_told_apart_by_history() {
    let mut sim = Sim::new();
    let mut chats = [Chat::new("a", "One"), Chat::new("b", "Two")];
    for chat in &mut chats {
        sim.step(chat, Reply::Tools(vec![tool("functions.search:0", "search", "q")]));
    }
    sim.step(&mut chats[0], text("Done"));
    // Its old result must not answer the other conversation's call.
    sim.step(chats[0].user("More"), text("Done"));
    sim.step(&mut chats[1], text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:answered(a search a) run:answered(b search b) run:answered(a)");
}

#[test]
fn evidence_that_fits_two_runs_joins_neither() {
    for id in ["", "call_1", "call_that_is_long_but_constant"] {
        let mut sim = Sim::new();
        let mut chats = [Chat::new("a", "Hi"), Chat::new("a", "Hi")];
        for chat in &mut chats {
            sim.step(chat, Reply::Tools(vec![tool(id, "x", "1")]));
        }
        sim.step(&mut chats[0], text("Done"));
        assert_eq!(sim.shutdown().tree(), "run:shutdown(a) run:shutdown(a) run:answered(a)");
    }
}

#[test]
fn equal_runs_are_told_apart_by_process() {
    let mut sim = Sim::new();
    let mut chats = [1, 2].map(|process| Chat { process, ..Chat::new("a", "Hi") });
    for chat in &mut chats {
        sim.step(chat, Reply::Tools(vec![tool("", "x", "1")]));
    }
    sim.step(&mut chats[0], text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:answered(a x a) run:shutdown(a)");
}

#[test]
fn each_user_of_a_cached_response_gets_a_whole_run() {
    let mut sim = Sim::new();
    let mut chats = [Chat::new("a", "Hi"), Chat::new("a", "Hi")];
    for chat in &mut chats {
        let reply = Reply::Tools(vec![tool("call_out_of_the_cache", "x", "1")]);
        sim.step_with(chat, reply, |inference| inference.response_id = Some("cached".to_owned()));
    }
    for chat in &mut chats {
        sim.step(chat, text("Done"));
    }
    assert_eq!(sim.shutdown().tree(), "run:answered(a x a) run:answered(a x a)");
}

#[test]
fn a_named_response_continues_its_run() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    let mut first = sim.step(&mut chat, Reply::Tools(vec![tool("c1", "x", "1")]));
    let first = inference(&mut first);
    let mut next = Chat { turns: vec![], results: vec![], ..Chat::without_tools("a", "") };
    next.result(&first.tool_calls[0]).clues.previous_response = first.response_id.clone();
    let mut call = next.call();
    inference(&mut call).system_hash = None;
    let call = sim.request(call);
    sim.finish(call, &text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:answered(a x a)");
}

#[test]
fn an_unanswered_tool_is_only_an_event() {
    let mut sim = Sim::new();
    let call = sim.step(&mut Chat::new("a", "Hi"), ask("x", "1"));
    sim.wait(24 * 3600 - 1);
    assert!(sim.run_spans().is_empty());
    sim.wait(1);
    assert_eq!(sim.tree(), "run:timeout(a)");
    let (span, run) = sim.run_spans()[0];
    assert_eq!((span.end, run.unanswered_tool_calls, &*run.unanswered[0].1.name), (call.end, 1, "x"));
}

#[test]
fn another_process_may_answer_within_thirty_seconds() {
    for (pause, tree) in [(29, "run:answered(a x a)"), (31, "run:process_exit(a) run:answered(a)")] {
        let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
        sim.step(&mut chat, ask("x", "1"));
        sim.exit(1);
        sim.wait(pause);
        chat.process = 2;
        sim.step(&mut chat, text("Done"));
        assert_eq!(sim.shutdown().tree(), tree);
    }
}

#[test]
fn a_run_follows_the_process_that_answered_it() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    sim.step(&mut chat, ask("x", "1"));
    chat.process = 2;
    let call = sim.request(chat.call());
    sim.exit(1);
    sim.finish(call, &ask("y", "2"));
    sim.wait(60);
    assert!(sim.run_spans().is_empty());
}

#[test]
fn a_new_message_interrupts_a_run_but_a_side_call_does_not() {
    for answered in [false, true] {
        let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
        sim.step(&mut chat, ask("x", "1"));
        sim.step(chat.clone().drop_results().user("Stop"), text("Stopped"));
        if answered {
            sim.step(&mut chat, text("Done"));
        }
        sim.wait(31);
        let first = if answered { "run:answered(a x a)" } else { "run:interrupted(a)" };
        assert_eq!(sim.tree(), format!("{first} run:answered(a)"));
    }
}

#[test]
fn a_conversation_that_only_began_alike_neither_answers_nor_interrupts() {
    let (mut sim, mut unseen) = (Sim::new(), Chat::new("b", "Hi"));
    Sim::new().step(&mut unseen, Reply::Tools(vec![tool("", "x", "2")]));
    sim.step(&mut Chat::new("a", "Hi"), Reply::Tools(vec![tool("", "x", "1")]));
    sim.step(&mut unseen, text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:shutdown(a) run:answered(b)");
}

#[test]
fn a_client_may_rewrite_the_call_that_it_answers() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    sim.step(&mut chat, Reply::Tools(vec![tool("", "x", "1")]));
    chat.turns[1].hash = hash("with default arguments filled in");
    sim.step(&mut chat, text("Done"));
    assert_eq!(sim.tree(), "run:answered(a x a)");
}

#[test]
fn a_total_is_absent_when_an_answered_call_lacks_its_figure() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    sim.step_with(&mut chat, ask("x", "1"), |inference| inference.cost = None);
    sim.step_with(&mut chat, ask("x", "2"), |inference| {
        inference.usage.output = None;
        inference.cost = None;
    });
    sim.step(&mut chat, Reply::Status(400));
    let (span, run) = sim.run_spans()[0];
    assert_eq!(run.own, Totals { input_tokens: Some(200), output_tokens: None, cost_usd: None });
    assert_eq!((run.unmetered_calls, run.unpriced_calls, run.model_calls), (1, 1, 3));
    assert_eq!((run.end, span.error.as_deref()), (RunEnd::Error, Some("400")));
}

#[test]
fn a_handoff_is_a_linked_sibling() {
    for answers_the_transfer in [true, false] {
        let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
        sim.step(&mut chat, ask("transfer_to_b", ""));
        if !answers_the_transfer {
            chat.turns.truncate(1);
            chat.results.clear();
            chat.user("For context: a called transfer_to_b");
        }
        chat.name = "b".to_owned();
        sim.step(&mut chat, text("Done"));
        let first = if answers_the_transfer { "a transfer_to_b" } else { "a" };
        assert_eq!(sim.shutdown().tree(), format!("run:handoff({first}) run:answered(b)"));
        let [(a, _), (b, _)] = sim.run_spans()[..] else { panic!() };
        assert_eq!(
            (b.context.trace, &b.links[..], &b.session),
            (a.context.trace, &[a.context][..], &a.session)
        );
    }
}

#[test]
fn a_last_step_without_tools_is_no_handoff() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    sim.step(&mut chat, ask("x", "1"));
    chat.offers_tools = false;
    sim.step(&mut chat, text("Done"));
    assert_eq!(sim.tree(), "run:answered(a x a)");
}

#[test]
fn traceparent_joins_the_programs_trace() {
    let (mut sim, mut chat, mut lone) = (Sim::new(), Chat::new("a", "Hi"), Chat::without_tools("b", "Yo"));
    chat.clues.traceparent = theirs(1);
    sim.step(&mut chat, ask("x", "1"));
    chat.clues.traceparent = theirs(2);
    sim.step(&mut chat, text("Done"));
    lone.clues.traceparent = theirs(3);
    sim.step(&mut lone, text("Hello"));
    assert!(sim.shutdown().spans.iter().all(|span| span.context.trace == THEIRS));
    let models = sim.model_spans();
    assert_eq!((sim.run_spans()[0].0.parent, models[2].0.parent), (Some(SpanId(1)), Some(SpanId(3))));
    assert_eq!((&models[0].0.links[..], &models[1].0.links[..]), (&[][..], theirs(2).as_slice()));
}

#[test]
fn one_trace_covers_everything_and_flags_name_the_agent() {
    let settings = Settings { agent_name: Some("flag".to_owned()), ..Settings::default() };
    let (mut sim, mut chat) = (Sim::with(Some("job"), settings, Limits::default()), Chat::new("a", "Hi"));
    (chat.clues.traceparent, chat.clues.agent.name) = (theirs(1), Some("wire".to_owned()));
    let first = sim.step(&mut chat, text("Done"));
    let last = sim.step(&mut Chat::without_tools("b", "Yo"), text("Hello"));
    assert_eq!(sim.shutdown().tree(), "job(run:answered(a) b)");
    let names: Vec<_> = sim.spans.iter().map(|span| span.agent.name.as_deref().unwrap()).collect();
    assert_eq!(names, ["wire", "wire", "flag", "flag"]);
    assert_eq!((sim.spans[3].start, sim.spans[3].end), (first.start, last.end));
    assert_eq!(sim.run_spans()[0].0.links, theirs(1).as_slice());
}

#[test]
fn a_withdrawn_call_leaves_nothing_and_an_open_one_is_flushed() {
    let mut sim = Sim::new();
    let call = sim.request(Chat::new("a", "Hi").call());
    sim.request(Chat::new("b", "Yo").call());
    sim.event(CallEvent::Withdrawn(call.id));
    assert_eq!(sim.runs.pending().len(), 1);
    assert_eq!(sim.shutdown().tree(), "run:incomplete(b)");
}

#[test]
fn the_oldest_runs_go_when_memory_is_short() {
    let mut sim = Sim::with(None, Settings::default(), Limits { memory: 1 << 20, ..Limits::default() });
    let mut chats: Vec<_> = (0..200).map(|n| Chat::new("a", &n.to_string())).collect();
    for chat in &mut chats {
        sim.step(chat, ask("x", "q"));
    }
    let evicted = sim.run_spans();
    assert!((100..200).contains(&evicted.len()), "{}", evicted.len());
    assert_eq!(sim.health.runs_evicted.get(), evicted.len() as u64);
    assert!(evicted.iter().zip(sim.model_spans()).all(|((span, run), (first, _))| {
        run.end == RunEnd::Evicted && first.parent == Some(span.context.span)
    }));
    sim.step(&mut chats[199], text("Done"));
    assert_eq!(sim.shutdown().tool_spans().len(), 1);
}
