//! Chroma. Searches name a collection by its id, and answers come column by column.

use overhear_json::Json;

use crate::answer::{Answer, Column};
use crate::body::Format;
use crate::hit::Hit;
use crate::question::Question;
use crate::route::{Head, Proof, Route, Service};

static CHROMA: Service = Service::store("chroma");

pub fn route(head: Head<'_>) -> Option<Route> {
    let at = head.path.iter().position(|&segment| segment == "collections")?;
    let ([.., "api", "v1"] | [.., "api", "v2", "tenants", _, "databases", _]) = &head.path[..at] else {
        return None;
    };
    Some(match (head.method, &head.path[at + 1..]) {
        ("POST", [id, "query"]) => CHROMA.search(&QUERY, &COLUMNS).source(id),
        ("POST", [id, "search"]) => CHROMA.search(&SEARCH, &COLUMNS).source(id).proved_by(Proof::Request),
        ("POST", [] | [_, "fork"]) | ("GET", [] | [_] | ["by-id", _]) => CHROMA.naming(&COLLECTIONS),
        ("PUT", [id]) => Route { request: &RENAME, ..CHROMA.naming(&Format::Unread).source(id) },
        _ => return None,
    })
}

static QUERY: Format<Question> = Format::Json {
    lists: &["query_embeddings"],
    item: |question, _, vector| {
        question.count_if(vector.is_array());
        question.vector(vector);
    },
    document: |question, request| question.top_k.offer(request.get("n_results").count()),
};

/// The Search API. A search without a rank only filters.
static SEARCH: Format<Question> = Format::Json {
    lists: &["searches"],
    item: |question, _, search| {
        question.query_if(search.has("rank"), search.at("limit.limit").count());
        read_rank(question, search.get("rank"), 0);
    },
    document: |_, _| {},
};

/// A rank is arithmetic over nearest-neighbour searches.
fn read_rank(question: &mut Question, rank: Json<'_>, depth: usize) {
    const MAX_DEPTH: usize = 24;
    if rank.has("$knn") {
        question.text_or_vector(rank.at("$knn.query"));
    } else if depth < MAX_DEPTH {
        let operands = rank.fields().map(|(_, operand)| operand).chain(rank.items());
        operands.for_each(|operand| read_rank(question, operand, depth + 1));
    }
}

/// Each column has a list for each query.
static COLUMNS: Format<Answer> = Format::Json {
    lists: &["ids.*", "distances.*", "scores.*", "documents.*", "metadatas.*", "embeddings.*", "uris.*"],
    item: |answer, list, cell| match list {
        "ids.*" => answer.cell(Column::Ids, || Hit::default().id(cell.str().decode())),
        "distances.*" | "scores.*" => answer.cell(Column::Scores, || Hit::default().score(cell.f64())),
        "documents.*" => answer.cell(Column::Texts, || Hit::default().text(cell.str())),
        "metadatas.*" => answer.cell(Column::Fields, || Hit::default().fields(cell)),
        _ => {}
    },
    document: |answer, response| answer.list(response.get("ids")),
};

/// One collection, or a list of them.
static COLLECTIONS: Format<Answer> = Format::Json {
    lists: &[],
    item: |answer, _, collection| answer.name(collection, "id"),
    document: |answer, collection| answer.name(collection, "id"),
};

static RENAME: Format<Question> =
    Format::json(|question, request| question.new_name = request.get("new_name").str().name());
