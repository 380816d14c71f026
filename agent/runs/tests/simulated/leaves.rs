//! A kind of leaf that `runs` has never heard of.

use overhear_model::leaf::{Leaf, LeafKind};

use crate::sim::*;

fn query(text: &str, stands_alone: bool) -> Call {
    let leaf = Leaf { stands_alone, ..Leaf::new(LeafKind::Query, "SELECT") };
    let wording = Some(Box::new(Wording { news: Text(text.to_owned()), ..Wording::default() }));
    call(connection(1, Transport::Tcp), Clues { wording, ..Clues::default() }, CallKind::Leaf(leaf))
}

#[test]
fn a_leaf_hangs_under_the_tool_whose_argument_it_has_even_if_it_outlasts_the_run() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    sim.step(&mut chat, ask("search", "overdue invoices of March"));
    let leaf = sim.request(query("SELECT * FROM notes WHERE text = 'overdue invoices of March'", false));
    sim.step(&mut chat, text("Done"));
    assert!(sim.run_spans().is_empty());
    sim.end(leaf);
    assert_eq!(sim.shutdown().tree(), "run:answered(a search(SELECT) a)");
}

#[test]
fn outside_a_run_only_a_leaf_that_stands_alone_gets_a_span() {
    let mut sim = Sim::new();
    for stands_alone in [false, true] {
        let leaf = sim.request(query("SELECT 1", stands_alone));
        sim.end(leaf);
    }
    assert_eq!((&*sim.shutdown().tree(), sim.health.unjoined.get(Unjoined::OutsideRun)), ("SELECT", 1));
}
