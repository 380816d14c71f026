//! Sessions.

use std::collections::HashSet;

use crate::sim::*;

/// Each model span's session, numbered in the order of appearance.
fn sessions(sim: &Sim) -> Vec<usize> {
    let all: Vec<_> = sim.model_spans().iter().map(|(span, _)| span.session.clone().unwrap()).collect();
    let first = |id| all.iter().position(|other| other == id).unwrap();
    all.iter().map(|id| all[..first(id)].iter().collect::<HashSet<_>>().len()).collect()
}

#[test]
fn each_user_message_is_a_run_of_the_same_session() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "One"));
    sim.step(&mut chat, ask("x", "1"));
    sim.step(&mut chat, text("OK"));
    sim.step(&mut Chat::new("a", "One"), text("Other"));
    sim.step(chat.user("Two"), text("OK"));
    assert_eq!(sim.tree(), "run:answered(a x a) run:answered(a) run:answered(a)");
    assert_eq!(sessions(&sim), [0, 0, 1, 0]);
}

#[test]
fn a_session_survives_trimming_compaction_rewriting_and_branching() {
    let (mut sim, mut chat) = (Sim::new(), Chat::without_tools("a", "One"));
    sim.step(&mut chat, text("1"));
    let mut branch = chat.clone();
    sim.step(chat.user("Two"), text("2"));
    sim.step(branch.user("Two, edited"), text("2b"));
    chat.turns.drain(..2);
    chat.texts.drain(..2);
    sim.step_with(chat.user("Three"), text("A long answer"), |inference| inference.usage.output = Some(50));
    chat.turns.splice(..3, Chat::new("a", "A summary").turns);
    sim.step(chat.user("Four"), text("Action: search"));
    chat.turns.last_mut().unwrap().hash = hash("Action: search, as the client retells it");
    sim.step(chat.user("Observation"), text("5"));
    assert_eq!(sessions(&sim), [0; 6]);
}

#[test]
fn a_short_answer_or_a_repeated_request_joins_nothing() {
    let mut sim = Sim::new();
    sim.step(&mut Chat::without_tools("a", "Good film"), text("positive"));
    sim.step(&mut Chat::without_tools("a", "Good film"), text("positive"));
    let mut shots = Chat::without_tools("a", "An example");
    shots.assistant("positive");
    sim.step(shots.user("Bad film"), text("negative"));
    assert_eq!(sessions(&sim), [0, 1, 2]);
}

#[test]
fn equal_conversations_stay_apart() {
    let mut sim = Sim::new();
    for _ in 0..2 {
        let mut chat = Chat::without_tools("a", "One");
        sim.step(&mut chat, text("OK"));
        sim.step(chat.user("Two"), text("OK"));
    }
    let mut at_once = [Chat::without_tools("a", "Same"), Chat::without_tools("a", "Same")];
    for chat in &mut at_once {
        sim.step(chat, text("OK"));
    }
    sim.step(at_once[0].user("Two"), text("OK"));
    assert_eq!(sessions(&sim), [0, 0, 1, 1, 2, 3, 4]);
}

#[test]
fn a_conversation_id_is_the_session_and_passes_to_named_responses() {
    let mut sim = Sim::new();
    let named = |inference: &mut Inference| inference.conversation_id = Some("conv_1".to_owned());
    let mut first = sim.step_with(&mut Chat::new("a", "One"), text("OK"), named);
    let mut next = Chat::new("a", "Two");
    next.clues.previous_response = inference(&mut first).response_id.clone();
    sim.step(&mut next, text("OK"));
    assert_eq!(sim.tree(), "run:answered(a) run:answered(a)");
    assert!(sim.spans.iter().all(|span| span.session.as_deref() == Some("conv_1")));
}
