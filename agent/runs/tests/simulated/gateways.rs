//! Gateways whose two sides differ in process or in prompt, and those that only a tap sees.

use crate::sim::*;
use crate::twice::{finish_all, on_socket, served, translated};

fn rewritten(inbound: &Call) -> Call {
    let mut call = translated(inbound);
    let mut turns = call.clues.history.to_vec();
    turns[0] = Turn { author: Author::User, hash: hash("masked"), text: Some(hash("masked")) };
    call.clues.history = turns.into();
    call
}

fn by(service: &str, process: u64, call: Call) -> Call {
    Call { connection: connection_of(service, process, Transport::Tls), ..call }
}

#[test]
fn a_worker_forwards_what_its_master_is_seen_to_receive() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("alias", "Hi"));
    for (worker, reply) in [(21, ask("x", "1")), (22, text("Done"))] {
        let client = sim.request(chat.call());
        let inbound = sim.request(by("nginx", 2, served(&client, 2)));
        let outbound = sim.request(by("nginx", worker, translated(&inbound)));
        chat.hear(&mut finish_all(&mut sim, &[client, inbound, outbound], &reply));
    }
    assert_eq!((&*sim.tree(), sim.tokens()), ("run:answered(alias(alias(real)) x alias(alias(real)))", 200));
}

#[test]
fn a_rewritten_prompt_is_known_by_its_answer() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("alias", "Hi"));
    for reply in [ask("x", "1"), text("Done")] {
        let client = sim.request(chat.call());
        let inbound = sim.request(by("gateway", 2, served(&client, 2)));
        let outbound = sim.request(rewritten(&inbound));
        chat.hear(&mut finish_all(&mut sim, &[client, inbound, outbound], &reply));
    }
    let tree = "run:answered(alias(alias(real)) x alias(alias(real)))";
    assert_eq!((&*sim.shutdown().tree(), sim.tokens()), (tree, 200));
    assert_eq!(sim.model_spans()[2].0.evidence, Some(Evidence::Answer));
}

#[test]
fn it_counts_once_also_if_the_gateway_is_slow_or_its_own_call_ends_last() {
    for is_slow in [true, false] {
        let mut sim = Sim::new();
        let client = sim.request(Chat::without_tools("alias", "Hi").call());
        let inbound = sim.request(by("gateway", 2, served(&client, 2)));
        let outbound = sim.request(rewritten(&inbound));
        for view in if is_slow { [outbound, inbound, client] } else { [inbound, client, outbound] } {
            sim.finish(view, &text("Hello"));
            sim.wait(if is_slow { 5 } else { 0 });
        }
        assert_eq!(sim.shutdown().tokens(), 100, "{is_slow}");
    }
}

#[test]
fn a_gateways_own_call_with_another_answer_counts_for_itself() {
    let mut sim = Sim::new();
    let client = sim.request(Chat::without_tools("alias", "Hi").call());
    let inbound = sim.request(by("gateway", 2, served(&client, 2)));
    let guard = sim.request(by("gateway", 2, Chat::without_tools("guard", "Is this safe: Hi").call()));
    sim.finish(guard, &text("Safe"));
    let outbound = sim.request(rewritten(&inbound));
    finish_all(&mut sim, &[client, inbound, outbound], &text("Hello"));
    sim.wait(2);
    assert_eq!((&*sim.tree(), sim.tokens()), ("alias(alias(real)) guard", 200));
}

#[test]
fn a_tap_on_both_sides_counts_once_while_users_overlap() {
    for knows_processes in [true, false] {
        let mut sim = Sim::new();
        let seen = |call, process, port| {
            let call = on_socket(by("any", process, call), 40_000, port);
            with_process(call, |seen| *seen = if knows_processes { seen.clone() } else { Process::default() })
        };
        let mut chats = ["One", "Two", "Three"].map(|question| Chat::new("alias", question));
        for step in 0..2 {
            let views = chats.each_ref().map(|chat| {
                let client = sim.request(seen(chat.call(), 1, 4000));
                let outbound = sim.request(seen(rewritten(&client), 2, 8080));
                [client, outbound]
            });
            for (chat, views) in chats.iter_mut().zip(views).rev() {
                let reply = if step == 0 { ask("x", "1") } else { text(&chat.texts[0]) };
                chat.hear(&mut finish_all(&mut sim, &views, &reply));
            }
        }
        let tree = ["run:answered(alias(real) x alias(real))"; 3].join(" ");
        assert_eq!((sim.shutdown().tree(), sim.tokens()), (tree, 600));
    }
}

#[test]
fn a_quick_call_through_a_tapped_gateway_is_not_taken_for_part_of_a_slow_one_with_the_same_answer() {
    let mut sim = Sim::new();
    let [slow, quick] = [11, 12].map(|process| {
        let client =
            sim.request(on_socket(by("curl", process, Chat::without_tools("a", "Hi").call()), 40_000, 4000));
        let outbound = sim.request(on_socket(by("gateway", 2, translated(&client)), 40_001, 8080));
        [client, outbound]
    });
    for views in [quick, slow] {
        finish_all(&mut sim, &views, &text("Hello"));
    }
    assert_eq!((&*sim.shutdown().tree(), sim.tokens()), ("a(real) a(real)", 200));
}

#[test]
fn two_clients_of_two_local_servers_stay_apart() {
    let mut sim = Sim::new();
    let chat = Chat::without_tools("a", "Good film?");
    let calls = [(1, 8001), (2, 8002)]
        .map(|(process, port)| sim.request(on_socket(by("any", process, chat.call()), 40_000, port)));
    for (call, input) in calls.into_iter().rev().zip([11, 14]) {
        let mut call = sim.answered(call, &text("Yes"));
        inference(&mut call).usage.input = Some(input);
        sim.end(call);
    }
    assert_eq!((&*sim.shutdown().tree(), sim.tokens()), ("a a", 25));
}

#[test]
fn a_sub_agent_is_joined_though_its_server_is_heard_first() {
    let (mut sim, mut lead) = (Sim::new(), Chat::new("lead", "Hi"));
    sim.step(&mut lead, ask("research", "the history of Trondheim"));
    let prompt = Chat::new("sub", "Research the history of Trondheim");
    let client = Call { id: CallId(1000), start: sim.now, ..prompt.call() };
    let server = sim.request(by("server", 2, served(&client, 2)));
    sim.event(CallEvent::Requested(Box::new(client.clone())));
    finish_all(&mut sim, &[client, server], &text("Old"));
    sim.step(&mut lead, text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:answered(lead research(run:answered(sub(sub))) lead)");
}
