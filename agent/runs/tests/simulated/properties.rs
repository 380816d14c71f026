//! What holds for any interleaving.

use std::collections::HashMap;

use overhear_model::limits::Limits;
use overhear_runs::Settings;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::mcp::stdio;
use crate::sim::*;
use crate::twice::{served, translated};

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Default::default()
    }
}

/// One user's run, which takes its steps when the scheduler says so.
struct User {
    chat: Chat,
    tools_left: u8,
    in_flight: Option<Call>,
    done: bool,
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn concurrent_users_with_one_prompt_each_get_their_own_trace(
        tools in prop::collection::vec(0..4u8, 1..12),
        schedule in prop::collection::vec((any::<prop::sample::Index>(), 0..5u8), 0..200),
    ) {
        let mut sim = Sim::new();
        let user = |&tools_left| User { chat: Chat::new("a", "Hi"), tools_left, in_flight: None, done: false };
        let mut users: Vec<_> = tools.iter().map(user).collect();
        let mut owners = HashMap::new();
        let rest = (0..users.len()).flat_map(|index| [(index, 1); 8]);
        for (index, luck) in schedule.iter().map(|(index, luck)| (index.index(tools.len()), *luck)).chain(rest) {
            let user = &mut users[index];
            match user.in_flight.take() {
                _ if user.done => {}
                None => user.in_flight = Some(sim.request(user.chat.call())),
                Some(call) if luck == 0 => {
                    sim.finish(call, &Reply::Status(429));
                    user.chat.clues.retry_count = Some(user.chat.clues.retry_count.unwrap_or(0) + 1);
                }
                Some(call) => {
                    user.done = user.tools_left == 0;
                    user.tools_left = user.tools_left.saturating_sub(1);
                    let mut call = sim.finish(call, &if user.done { text("Done") } else { ask("search", "Hi") });
                    owners.insert(inference(&mut call).response_id.clone(), index);
                    user.chat.hear(&mut call);
                    user.chat.clues.retry_count = Some(0);
                }
            }
            user.chat.clues.retry_count.get_or_insert(0);
        }
        prop_assert_eq!(sim.run_spans().len(), tools.len());
        let mut traces = HashMap::new();
        for (span, model) in sim.shutdown().model_spans() {
            let owner = owners[&model.inference.response_id];
            prop_assert_eq!(*traces.entry(span.context.trace).or_insert(owner), owner);
        }
        prop_assert_eq!(traces.len(), tools.len());
        for (trace, owner) in traces {
            let found = sim.tool_spans().iter().filter(|(span, _)| span.context.trace == trace).count();
            prop_assert_eq!(found, usize::from(tools[owner]));
        }
    }

    /// Few distinct texts, ids and processes, so that every rule meets every other.
    #[test]
    fn any_events_leave_whole_trees(
        actions in prop::collection::vec(any::<[u8; 3]>(), 0..250),
        memory in prop::sample::select(vec![64 << 10, 256 << 10, 256 << 20]),
        one_trace in any::<bool>(),
    ) {
        let limits = Limits { memory, ..Limits::default() };
        let mut sim = Sim::with(one_trace.then_some("job"), Settings::default(), limits);
        let mut chats = vec![Chat::new("a", "x")];
        let mut flights: Vec<(usize, Call)> = Vec::new();
        let mut answered = 0;
        for [action, a, b] in actions {
            let word = |n: u8| ["x", "y", "transfer_to_z"][usize::from(n % 3)];
            let (at, process) = (usize::from(a) % chats.len(), u64::from(b % 3));
            let flight = usize::from(a).checked_rem(flights.len());
            match (action % 16, flight) {
                (0, _) => {
                    let mut chat = Chat { process, offers_tools: a % 4 > 0, ..Chat::new(word(a), word(b / 3)) };
                    chat.clues.agent_id = (a > 100).then(|| hash(word(a / 3)));
                    chat.clues.parent_agent_id = (b > 170).then(|| hash(word(b / 9)));
                    chat.clues.traceparent = theirs(1).filter(|_| a % 5 == 0);
                    chats.push(chat);
                }
                (1, _) => match b % 4 {
                    0 => _ = chats[at].drop_results().user(word(a)),
                    1 => chats[at].name = word(a).to_owned(),
                    2 => chats[at].clues.retry_count = Some(u32::from(a % 2)),
                    _ => chats.push(Chat { process, ..chats[at].clone() }),
                },
                (2..=4, _) => flights.push((at, sim.request(chats[at].call()))),
                (5, _) => flights.push((at, sim.request(served(&chats[at].call(), process)))),
                (6, _) => flights.push((at, sim.request(stdio(word(a), word(b), process)))),
                (7, Some(flight)) => {
                    let (at, mut call) = flights[flight].clone();
                    match (call.side, &call.kind) {
                        (Side::Client, _) => call = sim.request(served(&call, process)),
                        (Side::Server, CallKind::Model(_)) if b % 2 == 0 => call = sim.request(translated(&call)),
                        (Side::Server, _) => {
                            // The client's view comes late.
                            (call.id.0, call.side) = (u64::MAX - sim.now.0, Side::Client);
                            call.connection = connection(process, call.connection.transport);
                            sim.wait(1);
                            sim.event(CallEvent::Requested(Box::new(call.clone())));
                        }
                    }
                    flights.push((at, call));
                }
                (8..=12, Some(flight)) => {
                    let (at, call) = flights.swap_remove(flight);
                    let reply = match b % 8 {
                        _ if matches!(call.kind, CallKind::Mcp(_)) => Reply::Cancelled,
                        0 => Reply::Status([400, 429, 429][usize::from(a % 3)]),
                        1 | 2 => text(word(a)),
                        3 => Reply::Tools(vec![tool("", word(a), word(b)), tool("call_0", word(b), word(a))]),
                        _ => ask(word(a), word(b)),
                    };
                    let mut call = sim.finish(call, &reply);
                    if call.error.is_none() {
                        answered += 1;
                        chats[at].hear(&mut call);
                    }
                }
                (13, Some(flight)) => sim.event(CallEvent::Withdrawn(flights.swap_remove(flight).1.id)),
                (14, _) => sim.exit(process),
                _ => sim.wait([0, 1, 20, 100_000][usize::from(b % 4)]),
            }
        }
        sim.shutdown(); let models = sim.model_spans();
        prop_assert_eq!(models.iter().filter(|(_, model)| model.status == Some(200)).count(), answered);
        for (span, run) in sim.run_spans() {
            let own = |child: &Span| child.parent == Some(span.context.span);
            let answers = sim.tool_spans().iter().filter(|(child, tool)| own(child) && !tool.unanswered).count();
            prop_assert_eq!(run.model_calls, models.iter().filter(|(child, _)| own(child)).count() as u64);
            prop_assert_eq!(run.tool_calls, answers as u64 + run.unanswered_tool_calls);
        }
    }
}
