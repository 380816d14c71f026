//! One call seen twice.

use std::sync::Arc;

use crate::sim::*;

/// The same request as the server `process` reads it.
pub fn served(call: &Call, process: u64) -> Call {
    Call { side: Side::Server, connection: connection(process, call.connection.transport), ..call.clone() }
}

/// An inbound request as its gateway sends it on, in another API.
pub fn translated(inbound: &Call) -> Call {
    let mut call = Call { side: Side::Client, offset: 999, ..inbound.clone() };
    call.clues.request_hash = inbound.clues.request_hash.map(|request| hash(&request.to_string()));
    (call.clues.retry_count, inference(&mut call).request_model) = (None, Some("real".to_owned()));
    call
}

fn roles(sim: &Sim) -> Vec<(Role, bool)> {
    sim.model_spans().iter().map(|(span, model)| (span.role, model.duplicate)).collect()
}

pub fn on_socket(mut call: Call, local: u16, remote: u16) -> Call {
    let address = |port| ([127, 0, 0, 1], port).into();
    let connection = Arc::make_mut(&mut call.connection);
    connection.transport = Transport::Tcp;
    connection.addresses = Some(Addresses { local: address(local), remote: address(remote) });
    call
}

/// Ends the views of one call with the same response, the innermost first.
pub fn finish_all(sim: &mut Sim, views: &[Call], reply: &Reply) -> Call {
    let ended = views.iter().rev().map(|view| {
        let call = sim.answered(Call { id: views[0].id, ..view.clone() }, reply);
        sim.end(Call { id: view.id, ..call })
    });
    ended.reduce(|_, outer| outer).unwrap()
}

#[test]
fn a_gateway_with_both_neighbours_gives_one_run_and_counts_once() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("alias", "Hi"));
    for reply in [ask("x", "1"), text("Done")] {
        let client = sim.request(chat.call());
        let inbound = sim.request(served(&client, 2));
        let outbound = sim.request(translated(&inbound));
        let server = sim.request(served(&outbound, 3));
        assert_eq!(sim.runs.pending().len(), 1);
        chat.hear(&mut finish_all(&mut sim, &[client, inbound, outbound, server], &reply));
    }
    let call = "alias(alias(real(real)))";
    assert_eq!(sim.shutdown().tree(), format!("run:answered({call} x {call})"));
    let views = [(Role::Client, false), (Role::Gateway, true), (Role::Gateway, true), (Role::Server, true)];
    assert_eq!(roles(&sim), [views, views].concat());
}

#[test]
fn a_gateway_alone_counts_on_its_outbound_call() {
    let mut sim = Sim::new();
    let inbound = sim.request(served(&Chat::new("alias", "Hi").call(), 2));
    let outbound = sim.request(translated(&inbound));
    finish_all(&mut sim, &[inbound, outbound], &text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:answered(alias(real))");
    assert_eq!(roles(&sim), [(Role::Gateway, true), (Role::Gateway, false)]);
    assert_eq!(
        (sim.run_spans()[0].0.role, sim.run_spans()[0].1.own.input_tokens),
        (Role::Gateway, Some(100))
    );
}

#[test]
fn the_client_gets_the_usage_that_its_gateway_dropped() {
    let mut sim = Sim::new();
    let client = sim.request(Chat::without_tools("alias", "Hi").call());
    let inbound = sim.request(served(&client, 2));
    let outbound = sim.request(translated(&inbound));
    sim.finish(outbound, &text("Hello"));
    for view in [inbound, client] {
        let mut call = sim.answered(view, &text("Hello"));
        let inference = inference(&mut call);
        (inference.usage, inference.cost, inference.usage_missing) = (Usage::default(), None, true);
        sim.end(call);
    }
    let client = &sim.model_spans()[0].1.inference;
    assert_eq!((sim.tokens(), client.usage_missing, client.cost.is_some()), (100, false, true));
}

#[test]
fn a_gateway_retries_and_falls_back_within_its_inbound_call() {
    let mut sim = Sim::new();
    let client = sim.request(Chat::without_tools("alias", "Hi").call());
    let inbound = sim.request(served(&client, 2));
    for _ in 0..2 {
        let outbound = sim.request(translated(&inbound));
        sim.finish(outbound, &Reply::Status(429));
    }
    let fallback = sim.request(translated(&translated(&inbound)));
    finish_all(&mut sim, &[client, inbound, fallback], &text("Hello"));
    assert_eq!((&*sim.tree(), sim.tokens()), ("alias(alias(real real))", 100));
    assert_eq!(sim.model_spans()[2].1.failed_attempts.len(), 1);
}

#[test]
fn a_servers_attempts_hang_under_the_clients_one_span() {
    let mut sim = Sim::new();
    for reply in [Reply::Status(429), text("Hello")] {
        let client = sim.request(Chat::without_tools("a", "Hi").call());
        let server = sim.request(served(&client, 2));
        finish_all(&mut sim, &[client, server], &reply);
    }
    assert_eq!(sim.shutdown().tree(), "a(a a)");
}

#[test]
fn the_server_may_be_heard_first() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    for reply in [ask("x", "1"), text("Done")] {
        let client = Call { id: CallId(sim.now.0 + 1000), start: sim.now, ..chat.call() };
        let server = sim.request(served(&client, 2));
        sim.event(CallEvent::Requested(Box::new(client.clone())));
        chat.hear(&mut finish_all(&mut sim, &[client, server], &reply));
    }
    assert_eq!((sim.shutdown().tokens(), sim.run_spans().len(), sim.tool_spans().len()), (200, 1, 1));
    assert_eq!((sim.run_spans()[0].0.process.id, sim.run_spans()[0].0.role), (ProcessId(1), Role::Client));
}

#[test]
fn addresses_tell_equal_calls_apart() {
    let mut sim = Sim::new();
    let call = Chat::without_tools("a", "Hi").call();
    let clients = [1001, 1002].map(|port| sim.request(on_socket(call.clone(), port, 80)));
    let servers = [1002, 1001].map(|port| sim.request(on_socket(served(&call, 1), 80, port)));
    for call in servers.into_iter().chain(clients) {
        sim.finish(call, &text("Hello"));
    }
    let models = sim.shutdown().model_spans();
    assert_eq!(
        (models[2].0.parent, models[3].0.parent),
        (Some(models[1].0.context.span), Some(models[0].0.context.span))
    );
}

#[test]
fn equal_calls_without_addresses_count_once_but_get_no_guessed_parent() {
    let mut sim = Sim::new();
    let clients = [0; 3].map(|_| sim.request(Chat::without_tools("a", "Hi").call()));
    let inbound = clients.clone().map(|client| sim.request(served(&client, 2)));
    // The gateway forwards the last one first, and the others only when that is over.
    for (client, inbound) in clients.into_iter().zip(inbound).rev() {
        let outbound = sim.request(translated(&inbound));
        finish_all(&mut sim, &[client, inbound, outbound], &text("Hello"));
    }
    assert_eq!(sim.shutdown().tokens(), 300);
    assert!(sim.spans.iter().all(|span| span.parent.is_none()));
}

#[test]
fn the_same_body_or_response_alone_merges_nothing() {
    let mut sim = Sim::new();
    let call = Chat::without_tools("a", "Hi").call();
    let before = sim.request(served(&call, 2));
    let client = sim.request(call.clone());
    let elsewhere = sim.request(Call { offset: 500, ..served(&call, 3) });
    finish_all(&mut sim, &[before, client, elsewhere], &text("Cached"));
    assert_eq!(roles(&sim), [(Role::Server, false), (Role::Client, false), (Role::Server, false)]);
}

#[test]
fn an_agent_behind_a_model_api_is_no_gateway() {
    let mut sim = Sim::new();
    sim.request(served(&Chat::without_tools("service", "Hi").call(), 1));
    let mut agent = Chat::new("a", "Hi");
    sim.step(&mut agent, ask("x", "1"));
    sim.step(&mut agent, text("Done"));
    assert_eq!(sim.shutdown().tree(), "service run:answered(a x a)");
}
