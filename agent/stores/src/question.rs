//! What a request asks, whatever the service.

use overhear_json::{Json, Str};
use overhear_model::heap_size;
use overhear_model::leaf::Trail;
use overhear_model::memory::HeapSize;
use overhear_model::search::VectorPrint;

use crate::hit::{Hit, Hits, without_last_word};

/// A service's reader fills this in.
pub struct Question {
    pub intent: Intent,
    /// How many queries it holds: more than one in a batch. A write counts as one.
    pub queries: u64,
    /// The data source, where the body names it.
    pub source: Unanimous<String>,
    pub top_k: Unanimous<u64>,
    /// What it writes to a memory service.
    pub records: Hits,
    /// How many records it writes or deletes, where the request fixes that.
    pub record_count: Option<u64>,
    /// The name that it gives to the data source in its path.
    pub new_name: Option<String>,
    /// In a body of many documents, how many have been read.
    pub lines: u64,
    trail: Trail,
    /// The text that was added last. The parts of a hybrid search often repeat it.
    last_text: String,
    /// Some of its text found no room.
    cut: bool,
}

heap_size! {
    Question { source, records, new_name, trail, last_text }
}

/// What a request is after. A batch has the highest of its queries'.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Intent {
    /// It only fetches or filters, or it is another service's. It is no call.
    None,
    /// It asks a search engine for keywords alone, as programs without any model do too.
    Keywords,
    /// It is a search in a vector store, or a call to a memory service.
    Full,
}

/// A value on which all queries of a batch must agree.
#[derive(Default)]
pub enum Unanimous<T> {
    #[default]
    Unasked,
    Agreed(Option<T>),
    Split,
}

impl Question {
    pub fn new(content: bool) -> Self {
        Self {
            intent: Intent::None,
            queries: 0,
            source: Unanimous::Unasked,
            top_k: Unanimous::Unasked,
            records: Hits::new(content),
            record_count: None,
            new_name: None,
            lines: 0,
            trail: Trail::default(),
            last_text: String::new(),
            cut: false,
        }
    }

    /// Adds a query that asks for at most `top_k` documents.
    pub fn query(&mut self, intent: Intent, top_k: Option<u64>) {
        self.intent = self.intent.max(intent);
        self.queries += 1;
        self.top_k.offer(top_k);
    }

    /// The same, for a query that is either a search or nothing of ours.
    pub fn query_if(&mut self, is_search: bool, top_k: Option<u64>) {
        self.count_if(is_search);
        self.top_k.offer(top_k);
    }

    /// The same, where one `top_k` for all queries is offered later.
    pub fn count_if(&mut self, is_search: bool) {
        self.queries += 1;
        if is_search {
            self.intent = Intent::Full;
        }
    }

    pub fn name_source(&mut self, name: &str) {
        self.source.offer(overhear_json::text::name(name));
    }

    pub fn text(&mut self, text: &str) {
        let start = &text[..text.floor_char_boundary(Trail::MAX_TEXT)];
        if !text.is_empty() && start != self.last_text {
            self.cut |= self.trail.text.0.len() + text.len() >= Trail::MAX_TEXT;
            self.trail.add_text(text);
            start.clone_into(&mut self.last_text);
        }
    }

    /// Adds a string, or each string of a list.
    pub fn texts(&mut self, texts: Json<'_>) {
        texts.each().for_each(|text| self.text(&text.str().decode()));
    }

    pub fn print(&mut self, print: Option<VectorPrint>) {
        self.trail.add_vector(print.filter(|print| !self.trail.vectors.contains(print)));
    }

    /// Adds a list of numbers. Anything else is passed over.
    pub fn vector(&mut self, vector: Json<'_>) {
        self.print(VectorPrint::new(vector.items().map_while(Json::f64).map(|component| component as f32)));
    }

    /// Adds what may be either a query's text or its vector.
    pub fn text_or_vector(&mut self, input: Json<'_>) {
        self.text(&input.str().decode());
        self.vector(input);
    }

    /// Adds a text that is written to a memory service.
    pub fn record(&mut self, text: Str<'_>) {
        self.text(&text.decode());
        if !text.is_empty() {
            self.records.add(|| Hit::default().text(text));
        }
    }

    /// The same, where the service keeps it as one record.
    pub fn counted_record(&mut self, text: Str<'_>) {
        *self.record_count.get_or_insert(0) += 1;
        self.record(text);
    }

    /// The text of the queries, one to a line, and whether some of it is left out.
    pub fn wording(&self) -> (&str, bool) {
        let text = self.trail.text.0.strip_suffix('\n').unwrap_or_default();
        (if self.cut { without_last_word(text) } else { text }, self.cut)
    }

    pub fn take_trail(&mut self) -> Trail {
        self.last_text = String::new();
        std::mem::take(&mut self.trail)
    }
}

impl<T: PartialEq> Unanimous<T> {
    /// Takes one query's value. `None` is a query that states none.
    pub fn offer(&mut self, value: Option<T>) {
        match self {
            Self::Unasked => *self = Self::Agreed(value),
            Self::Agreed(agreed) if *agreed == value => {}
            _ => *self = Self::Split,
        }
    }

    /// The value that all queries state, or `default` if none of them states any.
    pub fn or(self, default: Option<T>) -> Option<T> {
        match self {
            Self::Unasked => default,
            Self::Agreed(value) => value.or(default),
            Self::Split => None,
        }
    }
}

impl HeapSize for Unanimous<String> {
    fn heap_size(&self) -> usize {
        if let Self::Agreed(name) = self { name.heap_size() } else { 0 }
    }
}
