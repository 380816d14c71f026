//! MCP calls.

use crate::sim::*;
use crate::twice::served;

/// As the server's process reads it from its standard input.
pub fn stdio(name: &str, argument: &str, process: u64) -> Call {
    let mcp = McpCall { tool: tool("", name, argument), request_id: "2".to_owned(), ..McpCall::default() };
    let kind = CallKind::Mcp(mcp);
    Call { side: Side::Server, ..call(connection(process, Transport::Stdio), Clues::default(), kind) }
}

fn https(name: &str, argument: &str) -> Call {
    Call { side: Side::Client, connection: connection(1, Transport::Tls), ..stdio(name, argument, 1) }
}

#[test]
fn an_mcp_call_gives_the_tool_its_times() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    sim.step(&mut chat, ask("mcp__files__read_file", "x"));
    let call = sim.request(stdio("read-file", "x", 2));
    assert_eq!(sim.runs.pending().len(), 1);
    let call = sim.end(Call { error: Some("tool_error".to_owned()), ..call });
    assert_eq!(sim.runs.pending(), []);
    sim.step(&mut chat, text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:answered(a mcp__files__read_file a)");
    let (span, tool) = sim.tool_spans()[0];
    assert_eq!((span.start, span.end, span.error.as_deref()), (call.start, call.end, Some("tool_error")));
    let mcp = Mcp { request_id: "2".to_owned(), transport: Transport::Stdio, standalone: false };
    assert_eq!((tool.inferred, tool.mcp.as_ref()), (false, Some(&mcp)));
}

#[test]
fn one_that_no_model_asked_for_stands_alone() {
    let mut sim = Sim::new();
    sim.step(&mut Chat::new("a", "Hi"), ask("research", "x"));
    for call in [https("search", "x"), https("research", "y")] {
        let call = sim.request(call);
        sim.end(call);
    }
    assert!(sim.tool_spans().iter().all(|(_, tool)| tool.mcp.as_ref().unwrap().standalone));
    assert_eq!(sim.shutdown().tree(), "run:shutdown(a) search research");
}

#[test]
fn a_tool_may_start_and_end_before_the_response_that_asks_for_it_ends() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    let model = sim.request(chat.call());
    let [quick, slow] = ["1", "2"].map(|argument| sim.request(stdio("x", argument, 2)));
    sim.end(quick);
    sim.wait(5);
    chat.hear(
        &mut sim.finish(model, &Reply::Tools(vec![tool("unique", "x", "1"), tool("unique", "x", "2")])),
    );
    sim.end(slow);
    sim.step(&mut chat, text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:answered(a x x a)");
    assert!(sim.tool_spans().iter().all(|(_, tool)| !tool.inferred));
}

#[test]
fn a_started_tool_gets_a_span_though_it_is_never_answered() {
    let mut sim = Sim::new();
    sim.step(&mut Chat::new("a", "Hi"), ask("x", "1"));
    sim.request(stdio("x", "1", 2));
    assert_eq!(sim.shutdown().tree(), "run:shutdown(a x?)");
}

#[test]
fn a_round_that_asks_for_input_is_part_of_the_same_tool() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    sim.step(&mut chat, ask("x", "1"));
    let first = sim.request(https("x", "1"));
    sim.event(CallEvent::Withdrawn(first.id));
    let last = sim.request(https("x", "1"));
    let last = sim.end(last);
    sim.step(&mut chat, text("Done"));
    let [(span, _)] = sim.shutdown().tool_spans()[..] else { panic!() };
    assert_eq!((span.start, span.end), (first.start, last.end));
}

#[test]
fn a_call_that_fits_two_runs_joins_neither() {
    let mut sim = Sim::new();
    for name in ["a", "b"] {
        sim.step(&mut Chat::new(name, name), ask("x", "1"));
    }
    let call = sim.request(https("x", "1"));
    sim.end(call);
    assert_eq!(sim.shutdown().tree(), "run:shutdown(a) run:shutdown(b) x");
}

#[test]
fn a_call_seen_twice_gets_one_span() {
    let wrapper = with_process(stdio("x", "1", 2), |process| process.executable = Some("docker".to_owned()));
    let proxied = Call { connection: connection(2, Transport::Tls), ..https("x", "1") };
    let cases = [
        (vec![https("x", "1"), served(&https("x", "1"), 2)], 1),
        (vec![wrapper, stdio("x", "1", 3)], 1),
        (vec![stdio("x", "1", 2), proxied.clone(), served(&proxied, 3)], 1),
        (
            vec![
                stdio("x", "1", 2),
                with_process(stdio("x", "1", 3), |process| process.parent_pid = Some(2)),
            ],
            1,
        ),
        (vec![stdio("x", "1", 2), stdio("x", "1", 3)], 2),
        (vec![https("x", "1"), served(&https("x", "1"), 1), https("x", "1"), served(&https("x", "1"), 1)], 2),
    ];
    for (views, spans) in cases {
        let mut sim = Sim::new();
        let views: Vec<_> = views.into_iter().map(|view| sim.request(view)).collect();
        for view in views.into_iter().rev() {
            sim.end(view);
        }
        assert_eq!(sim.shutdown().tool_spans().len(), spans);
    }
}
