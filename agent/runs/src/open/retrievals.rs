//! Embeddings and searches that later calls may take up: a search by the vector, and a prompt by the documents.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use overhear_model::leaf::Trail;
use overhear_model::memory::{Budget, Charge, HeapSize, allocation, hash_entry, tree_entry};
use overhear_model::search::VectorPrint;
use overhear_model::span::{Span, SpanKind};
use overhear_model::time::Time;

use super::Parent;
use crate::ids::RetrievalId;
use crate::index::{Index, Key};
use crate::tenants::Owner;
use crate::text::{Phrase, Phrases, Strength, Words};

/// How long the next step is waited for.
const WAIT: Duration = Duration::from_secs(10);
/// How many of a document's or a question's first words stand for it.
const OPENING_WORDS: usize = 24;
const MAX_DOCUMENTS: usize = 64;
/// A program that goes on searching with one vector gets its spans at this point.
const MAX_HELD: usize = 32;

pub struct Retrievals {
    all: HashMap<RetrievalId, Retrieval>,
    /// By vector, by document, and by question if nothing was found.
    pub index: Index<RetrievalId>,
    /// The documents and questions in `index`.
    pub phrases: Phrases,
    deadlines: BTreeSet<(Time, RetrievalId)>,
    last_id: RetrievalId,
    budget: Budget,
}

/// An embedding, the searches with its vectors, and the rerankings of what those found. Any of them may be missing.
pub struct Retrieval {
    pub owner: Owner,
    /// The tool in which it takes place. Without one, its spans are held, since a run may yet form around them.
    pub parent: Option<Parent>,
    pub held: Vec<Held>,
    pub start: Time,
    /// The opening of what was embedded or asked, if that is no common text.
    pub question: Option<Phrase>,
    pub documents: Vec<Phrase>,
    pub has_search: bool,
    /// How many calls fitted it and others equally.
    pub ties: usize,
    vectors: Vec<VectorPrint>,
    deadline: Time,
    charge: Charge,
}

pub struct Held {
    pub span: Span,
    /// Other views of its call name it as their parent, so it cannot leave its trace.
    pub is_named: bool,
}

impl Retrievals {
    pub fn new(budget: Budget) -> Self {
        Self {
            all: HashMap::default(),
            index: Index::new(&budget),
            phrases: Phrases::default(),
            deadlines: BTreeSet::new(),
            last_id: RetrievalId::default(),
            budget,
        }
    }

    pub fn get(&self, id: RetrievalId) -> Option<&Retrieval> {
        self.all.get(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn new_id(&mut self) -> RetrievalId {
        self.last_id.advance()
    }

    pub fn insert(&mut self, id: RetrievalId, mut retrieval: Retrieval) {
        retrieval.phrases().for_each(|phrase| self.phrases.insert(phrase));
        let keys = retrieval.phrases().map(Phrase::key).chain(retrieval.vectors.iter().map(Key::of));
        self.index.set(id, retrieval.owner, keys);
        if retrieval.held.len() >= MAX_HELD {
            retrieval.deadline = Time(0);
        }
        self.deadlines.insert((retrieval.deadline, id));
        let bytes = retrieval.bytes();
        retrieval.charge.force(bytes, &self.budget);
        self.all.insert(id, retrieval);
    }

    pub fn take(&mut self, id: RetrievalId) -> Option<Retrieval> {
        let retrieval = self.all.remove(&id)?;
        retrieval.phrases().for_each(|phrase| self.phrases.remove(phrase));
        self.index.remove(id);
        self.deadlines.remove(&(retrieval.deadline, id));
        Some(retrieval)
    }

    /// The next that has waited long enough, or that there is no room for.
    pub fn take_due(&mut self, now: Time) -> Option<Retrieval> {
        let &(_, id) =
            self.deadlines.first().filter(|(deadline, _)| *deadline <= now || self.budget.is_exceeded())?;
        self.take(id)
    }
}

impl Retrieval {
    pub fn new(owner: Owner, start: Time) -> Self {
        Self {
            owner,
            parent: None,
            held: Vec::new(),
            start,
            question: None,
            documents: Vec::new(),
            has_search: false,
            ties: 0,
            vectors: Vec::new(),
            deadline: start,
            charge: Charge::default(),
        }
    }

    /// Adds what a call that ended at `end` gave.
    pub fn extend(&mut self, trail: Option<&Trail>, end: Time) {
        self.deadline = self.deadline.max(end + WAIT);
        let Some(trail) = trail else { return };
        if self.vectors.is_empty() {
            self.vectors.clone_from(&trail.vectors);
        }
        for phrase in trail.documents.iter().filter_map(|document| opening(&document.0)) {
            if self.documents.len() < MAX_DOCUMENTS && !self.documents.contains(&phrase) {
                self.documents.push(phrase);
            }
        }
    }

    /// What a prompt can show that it comes from here.
    fn phrases(&self) -> impl Iterator<Item = Phrase> {
        let question = self.question.filter(|_| self.has_search && self.documents.is_empty());
        self.documents.iter().copied().chain(question)
    }

    fn bytes(&self) -> usize {
        let span = |held: &Held| match &held.span.kind {
            SpanKind::Model(model) => allocation(size_of_val(&**model)) + model.inference.heap_size(),
            SpanKind::Leaf(leaf) => leaf.heap_size(),
            _ => 0,
        };
        let entries = hash_entry::<RetrievalId, Self>() + tree_entry::<(Time, RetrievalId), ()>();
        let held =
            allocation(self.held.capacity() * size_of::<Held>()) + self.held.iter().map(span).sum::<usize>();
        entries
            + held
            + self.vectors.heap_size()
            + self.documents.len() * (size_of::<Phrase>() + Phrases::ENTRY)
    }
}

/// The first words of a text, unless they are so few or so common that any prompt may have them.
pub fn opening(text: &str) -> Option<Phrase> {
    // Enough for those words, and short of where a document is cut.
    let start = &text[..text.floor_char_boundary(Trail::MAX_DOCUMENT)];
    let words = (Strength::of(start) > Strength::None).then(|| Words::of(start))?;
    let is_cut = start.len() + char::MAX_LEN_UTF8 > Trail::MAX_DOCUMENT;
    let range: Range<usize> = 0..OPENING_WORDS.min(words.len() - usize::from(is_cut));
    (range.len() > 1).then(|| words.phrase(range))
}
