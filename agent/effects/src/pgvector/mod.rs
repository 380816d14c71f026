//! pgvector: a query that orders by a vector distance is a search, and its rows are the documents.

mod statement;
mod tokens;
mod vector;

use memchr::memmem;
use overhear_model::content::Text;
use overhear_model::heap_size;
use overhear_model::leaf::Trail;
use overhear_model::memory::{Budget, Charge, allocation};
use overhear_model::query::{Field, FieldValue, Query, System};
use overhear_model::search::{Document, Search, SearchContent};

/// With content capture on: so many documents, so many bytes of each text, and so many of all together.
const MAX_DOCUMENTS: usize = 100;
const MAX_TEXT: usize = 32 << 10;
const MAX_ALL_TEXT: usize = 256 << 10;
const MAX_ID: usize = 1024;

/// The columns in which frameworks store a document's text, the most telling first.
const TEXT_COLUMNS: [&str; 6] = ["content", "document", "text", "contents", "chunk", "body"];
const SCORE_COLUMNS: [&str; 3] = ["distance", "score", "similarity"];

/// Most statements hold none of these, and are not read further.
const DISTANCE_SIGNS: [&[u8]; 6] = [b"<->", b"<=>", b"<#>", b"<+>", b"_distance(", b"inner_product("];

pub struct Retrieval {
    table: Option<String>,
    limit: Option<u64>,
    found: Trail,
    content: Option<SearchContent>,
    /// For what the rows have added.
    charge: Charge,
}

heap_size!(Retrieval { table });

impl Retrieval {
    /// If the query is a search, adds its vector to `trail`.
    pub fn recognise(query: &Query, content: bool, trail: &mut Trail) -> Option<Box<Self>> {
        let may_search = query.system == System::Postgres
            && matches!(query.operation, Some("SELECT" | "WITH"))
            && DISTANCE_SIGNS.iter().any(|sign| memmem::find(query.statement, sign).is_some());
        if !may_search {
            return None;
        }
        let statement::Ranking { table, limit, vector } =
            statement::ranking(query.statement, query.parameters)?;
        trail.add_vector(vector);
        let content = content.then(SearchContent::default);
        Some(Box::new(Self { table, limit, found: Trail::default(), content, charge: Charge::default() }))
    }

    pub fn add_row(&mut self, fields: &[Field], budget: &Budget) {
        let text = text(fields).map(String::from_utf8_lossy).unwrap_or_default();
        let mut grow = |bytes| self.charge.set(self.charge.bytes() + bytes, budget).is_ok();
        if self.found.documents.len() < Trail::MAX_DOCUMENTS && grow(allocation(Trail::MAX_DOCUMENT)) {
            self.found.add_document(&text);
        }
        let Some(content) = &mut self.content else { return };
        let id = id(fields).filter(|id| id.len() <= MAX_ID);
        let room = MAX_ALL_TEXT.saturating_sub(self.charge.bytes()).min(MAX_TEXT);
        let kept = &text[..text.floor_char_boundary(room)];
        let size = 2 * size_of::<Document>()
            + allocation(kept.len())
            + allocation(id.as_ref().map_or(0, String::len));
        if content.documents.len() == MAX_DOCUMENTS
            || self.charge.set(self.charge.bytes() + size, budget).is_err()
        {
            content.cut = true;
            return;
        }
        content.cut |= kept.len() < text.len();
        let text = (!kept.is_empty()).then(|| Text(kept.to_owned()));
        content.documents.push(Document { id: id.map(Text), score: score(fields), text });
    }

    /// `rows` is `None` unless the search has succeeded.
    pub fn search(&self, rows: Option<u64>) -> Search {
        Search {
            system: System::Postgres.as_str(),
            data_source: self.table.clone(),
            top_k: self.limit,
            documents: rows,
            content: self.content.as_ref().filter(|_| rows.is_some()).cloned().map(Box::new),
        }
    }

    pub fn into_trail(self) -> Box<Trail> {
        Box::new(self.found)
    }
}

/// An ORM puts the table's name before a column's.
fn is_named(field: &Field, name: &str) -> bool {
    field.column.strip_suffix(name.as_bytes()).is_some_and(|rest| rest.is_empty() || rest.ends_with(b"_"))
}

/// The text column with a telling name, or else the longest that is no id.
fn text<'a>(fields: &[Field<'a>]) -> Option<&'a [u8]> {
    let texts = fields.iter().filter(|field| !is_named(field, "id")).filter_map(|field| match field.value {
        FieldValue::Text(text) => {
            Some((TEXT_COLUMNS.iter().rev().position(|name| is_named(field, name)), text))
        }
        _ => None,
    });
    texts.max_by_key(|&(rank, text)| (rank, text.len())).map(|(_, text)| text)
}

/// The column `id`, or else a first column that is named like one. Any other such column is a foreign key.
fn id(fields: &[Field]) -> Option<String> {
    let exact = fields.iter().find(|field| field.column == b"id");
    Some(match exact.or(fields.first().filter(|field| is_named(field, "id")))?.value {
        FieldValue::Text(text) => String::from_utf8_lossy(text).into_owned(),
        FieldValue::Integer(number) => number.to_string(),
        FieldValue::Uuid(uuid) => {
            let hex = format!("{uuid:032x}");
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
        FieldValue::Number(_) | FieldValue::Other => return None,
    })
}

fn score(fields: &[Field]) -> Option<f64> {
    fields.iter().find_map(|field| match field.value {
        FieldValue::Number(score) if SCORE_COLUMNS.iter().any(|name| is_named(field, name)) => {
            Some(score).filter(|score| score.is_finite())
        }
        _ => None,
    })
}
