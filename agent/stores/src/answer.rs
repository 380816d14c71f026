//! What a response says, whatever the service.

use overhear_json::Json;
use overhear_model::heap_size;

use crate::hit::{Hit, Hits};

/// The conventions' name for an error of no known type.
const OTHER: &str = "_OTHER";
/// A list of data sources may be long, and only the catalog's worth of them is of use.
const MAX_NAMES: usize = 1024;

/// A service's reader fills this in.
pub struct Answer {
    pub hits: Hits,
    pub shape: Shape,
    /// Its list has entries that are no documents of the service's, so their number says nothing.
    pub has_strangers: bool,
    /// The `error.type` of a failure that the body states. Never text from the wire, which can quote the query.
    pub error: Option<String>,
    /// The data sources that it names.
    pub names: Vec<Named>,
    /// The memory store that the call has made.
    pub store: Option<String>,
    /// How many cells of each `Column` have been read.
    cells: [u64; 4],
}

heap_size! {
    Answer { hits, error, names, store }
    Named { id, name }
}

/// How far the response has shown itself to be the service's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Unknown,
    /// It is the service's, but does not list what was found.
    Uncounted,
    /// Its documents have all been counted.
    Counted,
}

pub struct Named {
    pub id: String,
    pub name: String,
}

/// For answers that list all ids, then all scores, and so on.
#[derive(Clone, Copy)]
pub enum Column {
    Ids,
    Scores,
    Texts,
    Fields,
}

impl Answer {
    pub fn new(content: bool) -> Self {
        let hits = Hits::new(content);
        Self {
            hits,
            shape: Shape::Unknown,
            has_strangers: false,
            error: None,
            names: Vec::new(),
            store: None,
            cells: [0; 4],
        }
    }

    /// Adds a document, which must be an object.
    pub fn hit<'a>(&mut self, record: Json<'a>, read: impl FnOnce(Json<'a>) -> Hit<'a>) {
        if record.is_object() {
            self.hits.add(|| read(record));
        } else {
            self.has_strangers = true;
        }
    }

    /// Adds the next cell of a column. Each id counts as a document.
    pub fn cell<'a>(&mut self, column: Column, hit: impl FnOnce() -> Hit<'a>) {
        let index = &mut self.cells[column as usize];
        self.hits.fill(*index, hit);
        *index += 1;
        self.hits.count = self.cells[Column::Ids as usize];
    }

    /// Takes the place where the documents stood. Unless that is a list, the answer is not the service's.
    pub fn list(&mut self, list: Json<'_>) {
        if list.is_array() && !self.has_strangers {
            self.shape = Shape::Counted;
        }
        // In a batch, a column may be there for only some queries. Then nothing says which text has which id.
        if self.cells.iter().any(|&cells| cells != 0 && cells != self.hits.count) {
            for document in &mut self.hits.kept {
                document.id = None;
                document.score = None;
            }
            self.hits.cut = true;
        }
    }

    /// Notes that the answer is the service's, if `fits`.
    pub fn recognise(&mut self, fits: bool) {
        if fits {
            self.shape = self.shape.max(Shape::Uncounted);
        }
    }

    /// Notes a failure, with the service's number for it. A large one is no code, and would flood metrics.
    pub fn fail(&mut self, code: Option<u64>) {
        let code = code.filter(|&code| code < 1 << 16).map(|code| code.to_string());
        self.error.get_or_insert_with(|| code.unwrap_or_else(|| OTHER.to_owned()));
        self.recognise(true);
    }

    /// Takes an object that describes a data source, whose id is at the key `id`.
    pub fn name(&mut self, source: Json<'_>, id: &str) {
        if let (Some(id), Some(name)) = (source.get(id).str().name(), source.get("name").str().name())
            && self.names.len() < MAX_NAMES
        {
            self.names.push(Named { id, name });
        }
    }
}
