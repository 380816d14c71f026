//! Runs that are given an earlier run's answer.

use crate::sim::*;

const FINDING: &str = "It is 21 degrees in Trondheim today.";

fn writer() -> Chat {
    Chat::new("writer", &format!("Write a note. Context:\n{FINDING}\nBe brief."))
}

#[test]
fn a_prompt_with_an_earlier_answer_shares_its_session_and_links_to_it() {
    for reply in
        [text(FINDING), text(&format!("Thought: so\nFinal Answer: {FINDING}")), ask("final_answer", FINDING)]
    {
        let mut sim = Sim::new();
        sim.step(&mut Chat::new("researcher", "Get the weather."), reply);
        sim.step(&mut writer(), text("Mild."));
        let [(first, _), (second, _)] = sim.shutdown().run_spans()[..] else { panic!("{}", sim.tree()) };
        assert_eq!((&second.session, &second.links[..]), (&first.session, &[first.context][..]));
        assert_eq!((second.evidence, second.parent), (Some(Evidence::Answer), None));
    }
}

#[test]
fn these_answers_join_nothing() {
    let other_tenant = Chat { service: "other", process: 2, ..Chat::new("a", "Hi") };
    let quoting = Chat::new("a", &format!("Answer from this document: {FINDING}"));
    let cases = [
        (vec![other_tenant], FINDING),
        (vec![quoting], FINDING),
        (vec![Chat::new("a", "One"), Chat::new("a", "Two")], FINDING),
        (vec![Chat::new("a", "Hi")], "21 degrees"),
    ];
    for (chats, answer) in cases {
        let mut sim = Sim::new();
        for mut chat in chats {
            sim.step(&mut chat, text(answer));
        }
        sim.step(&mut writer(), text("Mild."));
        assert!(sim.spans.iter().all(|span| span.links.is_empty() && span.evidence.is_none()), "{answer}");
    }
}
