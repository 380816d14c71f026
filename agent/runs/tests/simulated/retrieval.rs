//! An embedding, then a search, then a prompt.

use overhear_model::content::EscapedText;
use overhear_model::leaf::{Leaf, LeafKind, Trail};
use overhear_model::search::{Search, VectorPrint};

use crate::sim::*;

const QUESTION: &str = "When do I get my money back?";

fn document(number: u32) -> String {
    format!("Policy {number}: a refund takes {number} days after the parcel is back.")
}

fn print(text: &str) -> VectorPrint {
    VectorPrint(hash(text).0 as u64)
}

fn prompt(question: &str, documents: &[u32]) -> String {
    documents.iter().map(|&number| document(number) + "\n").collect::<String>() + question
}

impl Sim {
    /// With `is_readable` false, its input is token ids.
    fn embed(&mut self, text: &str, is_readable: bool) {
        let mut call = Chat::without_tools("embed", if is_readable { text } else { "" }).call();
        inference(&mut call).operation = Operation::Embeddings;
        let call = self.request(call);
        let mut call = self.answered(call, &Reply::Text(String::new()));
        call.clues.trail = Some(Box::new(Trail { vectors: vec![print(text)], ..Trail::default() }));
        self.end(call);
    }

    fn search_as(&mut self, leaf: Leaf, embedded: &str, documents: &[u32]) {
        let trail = Trail { vectors: vec![print(embedded)], ..Trail::default() };
        let clues = Clues { trail: Some(Box::new(trail)), ..Clues::default() };
        let mut call = self.request(call(connection(1, Transport::Tcp), clues, CallKind::Leaf(leaf)));
        let mut trail = Trail::default();
        documents.iter().for_each(|&number| trail.add_document(&document(number)));
        call.clues.trail = Some(Box::new(trail));
        self.end(call);
    }

    fn search(&mut self, name: &str, embedded: &str, documents: &[u32]) {
        self.search_as(Leaf { name: name.to_owned(), ..Search::default().leaf(None) }, embedded, documents);
    }

    fn answer(&mut self, name: &str, prompt: &str) {
        self.step(&mut Chat::without_tools(name, prompt), text("Soon."));
    }
}

#[test]
fn two_users_with_some_of_the_same_documents_get_a_run_each() {
    let (mut sim, other) = (Sim::new(), "May I send back a lantern?");
    sim.embed(QUESTION, true);
    sim.embed(other, true);
    sim.search("B", other, &[1, 2, 3, 4, 5]);
    sim.search("A", QUESTION, &[1, 2, 3]);
    sim.answer("a", &prompt(QUESTION, &[1, 2, 3]));
    sim.answer("b", &prompt(other, &[2]));
    assert_eq!(sim.tree(), "run:answered(embed A a) run:answered(embed B b)");
    assert!(sim.spans.iter().all(|span| span.root || span.evidence == Some(Evidence::Data)));
    assert_eq!(sim.shutdown().run_spans()[0].1.total.input_tokens, Some(200));
}

#[test]
fn several_searches_for_one_prompt_are_one_run_also_with_documents_in_the_instructions() {
    let mut sim = Sim::new();
    for (query, documents) in [("the time that a refund takes", [1, 2]), ("how to return a parcel", [2, 3])] {
        sim.embed(query, true);
        sim.search("S", query, &documents);
    }
    let mut call = Chat::without_tools("a", QUESTION).call();
    let instructions = prompt("", &[1, 2, 3]).replace('\n', r"\n");
    call.clues.wording.as_mut().unwrap().instructions = EscapedText(instructions.into());
    let call = sim.request(call);
    sim.finish(call, &text("Soon."));
    assert_eq!(sim.shutdown().tree(), "run:answered(embed S embed S a)");
}

#[test]
fn twins_are_not_told_apart_and_do_not_stand_in_the_next_user_s_way() {
    let mut sim = Sim::new();
    for name in ["A", "B"] {
        sim.search(name, "", &[1, 2]);
    }
    for name in ["a", "b"] {
        sim.answer(name, &prompt(QUESTION, &[1, 2]));
    }
    sim.search("C", "", &[1, 2]);
    sim.answer("c", &prompt(QUESTION, &[1, 2]));
    assert_eq!(sim.shutdown().tree(), "A B a b run:answered(C c)");
}

#[test]
fn what_nothing_takes_up_is_emitted_after_ten_seconds() {
    let mut sim = Sim::new();
    sim.embed("a document on its way into the store", true);
    sim.embed(QUESTION, true);
    sim.search("S", QUESTION, &[1, 2, 3]);
    sim.search_as(Leaf::new(LeafKind::Retrieval, "keywords"), "", &[7]);
    sim.answer("a", &prompt("Is this one still in force?", &[1]));
    sim.wait(9);
    assert_eq!(sim.tree(), "a");
    sim.wait(1);
    assert_eq!(sim.tree(), "embed run:answered(embed S) a");
    sim.shutdown();
}

#[test]
fn a_search_without_a_result_leads_to_the_prompt_with_its_question() {
    let mut sim = Sim::new();
    sim.embed(QUESTION, true);
    sim.search("S", QUESTION, &[]);
    sim.answer("a", &format!("Context: none.\n{QUESTION}"));
    assert_eq!(sim.shutdown().tree(), "run:answered(embed S a)");
}

#[test]
fn inside_a_tool_the_data_brings_along_what_has_none_of_its_arguments() {
    for is_readable in [true, false] {
        let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
        sim.step(&mut chat, ask("policies", "time for a refund"));
        sim.embed("time for a refund", is_readable);
        sim.search("S", "time for a refund", &[1, 2]);
        sim.answer("b", &prompt("Sum these up.", &[1, 2]));
        sim.step(&mut chat, text("Done"));
        assert_eq!(sim.tree(), "run:answered(a policies(embed S run:answered(b)) a)");
        let run = sim.shutdown().run_spans()[0].1;
        assert_eq!((run.total.input_tokens, run.unplaced_calls), (Some(400), None));
    }
}

#[test]
fn another_tenant_s_prompt_takes_no_search_up() {
    let mut sim = Sim::new();
    sim.search("S", "", &[1, 2]);
    let mut chat =
        Chat { service: "other", process: 2, ..Chat::without_tools("a", &prompt(QUESTION, &[1, 2])) };
    sim.step(&mut chat, text("Soon."));
    assert_eq!(sim.shutdown().tree(), "S a");
}

#[test]
fn a_call_that_is_not_read_leaves_its_run_without_totals() {
    let (mut sim, mut chat) = (Sim::new(), Chat::new("a", "Hi"));
    sim.step(&mut chat, ask("draw", ""));
    sim.search_as(Leaf { stands_alone: true, ..Leaf::new(LeafKind::Unread, "POST") }, "", &[]);
    sim.step(&mut chat, text("Done"));
    assert_eq!(sim.shutdown().tree(), "run:answered(a draw(POST) a)");
    let run = sim.run_spans()[0].1;
    assert_eq!((run.unread_calls, run.total.cost_usd), (Some(1), None));
}
