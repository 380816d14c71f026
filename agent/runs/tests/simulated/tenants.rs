//! Which arguments are evidence, and between which processes.

use crate::sim::*;

const TOPIC: &str = "the history of Trondheim";
const JOINED: &str = "run:answered(lead research(run:answered(sub)) lead)";
const APART: &str = "run:answered(lead research lead) sub";

/// A lead whose tool is open while `inner` is called.
fn with_tool(lead: Chat, argument: &str, inner: Call) -> Sim {
    let (mut sim, mut lead) = (Sim::new(), lead);
    sim.step(&mut lead, ask("research", argument));
    let inner = sim.request(inner);
    sim.finish(inner, &text("Old"));
    sim.step(&mut lead, text("Done"));
    sim.shutdown();
    sim
}

fn sub(prompt: &str) -> Chat {
    Chat::without_tools("sub", prompt)
}

#[test]
fn a_prompt_that_contains_an_argument_is_in_the_tool_and_its_totals() {
    let sim =
        with_tool(Chat::new("lead", "Hi"), TOPIC, sub("Research this: \"The History of Trondheim\".").call());
    assert_eq!(sim.tree(), JOINED);
    let [(_, lead), (span, _)] = sim.run_spans()[..] else { panic!() };
    assert_eq!(
        (lead.total.input_tokens, lead.unplaced_calls, span.evidence),
        (Some(300), None, Some(Evidence::Argument))
    );
    assert_eq!((sim.health.joined.get(Evidence::Argument), sim.health.joined.get(Evidence::CallId)), (1, 2));
}

#[test]
fn an_embedding_of_an_argument_hangs_directly_under_the_tool() {
    let (mut sim, mut lead) = (Sim::new(), Chat::new("lead", "Hi"));
    sim.step(&mut lead, ask("search", TOPIC));
    let mut call = Chat::without_tools("embed", TOPIC).call();
    inference(&mut call).operation = Operation::Embeddings;
    let call = sim.request(call);
    let mut call = sim.answered(call, &text(""));
    inference(&mut call).usage.output = None;
    sim.end(call);
    sim.step(&mut lead, text("Done"));
    assert_eq!(sim.tree(), "run:answered(lead search(embed) lead)");
    let total = Totals { input_tokens: Some(300), output_tokens: Some(20), cost_usd: Some(0.03) };
    assert_eq!(sim.run_spans()[0].1.total, total);
}

#[test]
fn a_short_or_common_argument_is_no_evidence_but_the_totals_say_what_they_may_lack() {
    for (argument, prompt) in [
        ("hello", "hello"),
        ("Hello, how are you?", "Hello, how are you?"),
        ("San Francisco", "Is San Francisco big?"),
    ] {
        let sim = with_tool(Chat::new("lead", "Hi"), argument, sub(prompt).call());
        assert_eq!((&*sim.tree(), sim.run_spans()[0].1.unplaced_calls), (APART, Some(1)), "{argument}");
    }
    assert_eq!(
        with_tool(Chat::new("lead", "Hi"), "What changed?", sub("Task:\nWhat changed?").call()).tree(),
        JOINED
    );
}

#[test]
fn another_user_of_the_same_agent_is_not_joined_and_is_missed_only_if_the_model_made_the_words_up() {
    let other = || Chat::new("lead", &format!("Tell me {TOPIC}")).call();
    for (question, unplaced, reason) in
        [(TOPIC, None, Unjoined::CommonText), ("Hi", Some(1), Unjoined::Ambiguous)]
    {
        let sim = with_tool(Chat::new("lead", question), TOPIC, other());
        assert_eq!(sim.tree(), "run:answered(lead research lead) run:answered(lead)");
        assert_eq!((sim.run_spans()[0].1.unplaced_calls, sim.health.unjoined.get(reason)), (unplaced, 1));
    }
}

#[test]
fn a_helper_that_was_missed_once_is_still_joined_later() {
    let (mut sim, mut lead) = (Sim::new(), Chat::new("lead", "Hi"));
    for argument in ["Oslo", "quantum computing"] {
        sim.step(&mut lead, ask("research", argument));
        sim.step(&mut sub(&format!("Research {argument}")), text("Old"));
    }
    sim.step(&mut lead, text("Done"));
    assert_eq!(sim.tree(), "run:answered(lead research lead research(run:answered(sub)) lead) sub");
}

#[test]
fn a_question_that_was_passed_on_does_not_draw_in_the_next_users_first_call() {
    let mut sim = Sim::new();
    let router = || Chat::without_tools("router", &format!("Classify: {TOPIC}"));
    sim.step(&mut router(), text("History"));
    sim.step(&mut Chat::new("lead", &format!("Tell me {TOPIC}")), ask("research", TOPIC));
    sim.step(&mut router(), text("History"));
    sim.step(&mut sub(&format!("Research {TOPIC}")), text("Old"));
    assert_eq!(sim.shutdown().tree(), "router run:shutdown(lead research?(run:answered(sub))) router");
}

#[test]
fn the_longer_of_two_arguments_wins_and_a_handed_down_one_leads_to_its_last_tool() {
    let mut sim = Sim::new();
    let longer = format!("{TOPIC} cathedral");
    sim.step(&mut Chat::new("a", "One"), ask("x", TOPIC));
    sim.step(&mut Chat::new("b", "Two"), ask("y", &longer));
    sim.step(&mut Chat::new("sub", &format!("Research {longer}")), ask("z", &longer));
    sim.step(&mut Chat::without_tools("rag", &format!("Look {longer} up")), text("Old"));
    let tree = "run:shutdown(a) run:shutdown(b y?(run:shutdown(sub z?(run:answered(rag)))))";
    assert_eq!(sim.shutdown().tree(), tree);
}

#[test]
fn only_processes_of_one_tenant_are_joined() {
    // The lead is process 12 of the service `lead`.
    let cases = [
        ("lead", 3, JOINED),
        ("child", 123, JOINED),
        ("parent", 1, JOINED),
        ("sibling", 13, APART),
        ("other", 2, APART),
    ];
    for (service, process, tree) in cases {
        let lead = Chat { service: "lead", process: 12, ..Chat::new("lead", "Hi") };
        assert_eq!(
            with_tool(lead, TOPIC, Chat { service, process, ..sub(TOPIC) }.call()).tree(),
            tree,
            "{service}"
        );
    }
}

#[test]
fn containers_are_tenants_whatever_runs_in_them() {
    for (service, container, is_joined) in [("other", "one", true), ("app", "two", false)] {
        let mut sim = Sim::new();
        let inside =
            |call, id: &str| with_process(call, |process| process.container_id = Some(id.to_owned()));
        let lead = sim.request(inside(Chat::new("lead", "Hi").call(), "one"));
        sim.finish(lead, &ask("research", TOPIC));
        let inner = sim.request(inside(Chat { service, process: 11, ..sub(TOPIC) }.call(), container));
        sim.finish(inner, &text("Old"));
        assert_eq!(sim.shutdown().run_spans().len() == 2, is_joined, "{}", sim.tree());
    }
}

#[test]
fn only_ids_cross_tenants() {
    for (id, tree) in [("unique", "run:answered(a x a)"), ("call_0", "run:shutdown(a) run:answered(a)")] {
        let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
        sim.step(&mut chat, Reply::Tools(vec![tool(id, "x", "1")]));
        sim.step(&mut Chat { service: "other", process: 2, ..chat }, text("Done"));
        assert_eq!(sim.shutdown().tree(), tree);
    }
}
