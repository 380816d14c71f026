//! Milvus, over gRPC and REST. A failure comes as a code in an ordinary answer.

use overhear_json::{Json, Tape};
use overhear_model::search::VectorPrint;

use crate::answer::{Answer, Shape};
use crate::body::Format;
use crate::hit::{Candidate, Hit};
use crate::proto::Proto;
use crate::question::Question;
use crate::route::{Head, Proof, Route, Service};

static MILVUS: Service = Service::store("milvus");

pub fn route(head: Head<'_>) -> Option<Route> {
    if head.method != "POST" {
        return None;
    }
    Some(match head.path {
        [.., "milvus.proto.milvus.MilvusService", "Search"] => MILVUS.search(&GRPC_SEARCH, &GRPC_RESULTS),
        [.., "milvus.proto.milvus.MilvusService", "HybridSearch"] => {
            MILVUS.search(&GRPC_HYBRID, &GRPC_RESULTS)
        }
        [.., "vectordb", "entities", "search" | "hybrid_search" | "advanced_search"] => {
            MILVUS.search(&SEARCH, &ENTITIES)
        }
        [.., "v1", "vector", "search"] => MILVUS.search(&SEARCH, &ENTITIES).proved_by(Proof::Request),
        _ => return None,
    })
}

static SEARCH: Format<Question> = Format::Json {
    lists: &["data"],
    item: |question, _, input| {
        question.count_if(true);
        question.text_or_vector(input);
    },
    document: read_search,
};

fn read_search(question: &mut Question, request: Json<'_>) {
    // The parts of a hybrid search each have an input for every query.
    let parts = request.get("search");
    parts.first().get("data").items().for_each(|_| question.count_if(true));
    parts.items().flat_map(|part| part.get("data").items()).for_each(|input| question.text_or_vector(input));
    if request.has("collectionName") && request.has("vector") {
        question.count_if(true);
        question.vector(request.get("vector"));
    }
    question.name_source(&request.get("collectionName").str().decode());
    // With groups, the limit counts those.
    question.top_k.offer(request.get("limit").count().filter(|_| !request.has("groupingField")));
}

static ENTITIES: Format<Answer> = Format::Json {
    lists: &["data"],
    item: |answer, _, entity| answer.hit(entity, |entity| Hit::of(entity, "id", "distance").fields(entity)),
    document: |answer, response| match response.get("code").count() {
        // The first version of the API says 200.
        Some(0 | 200) => {
            answer.recognise(true);
            answer.list(response.get("data"));
        }
        Some(code) => answer.fail(Some(code)),
        None => {}
    },
};

// Field numbers are those of Milvus's milvus.proto, common.proto and schema.proto.

const COLLECTION: u32 = 3;

static GRPC_SEARCH: Format<Question> = Format::Proto(|question, request| {
    const PARAMETERS: u32 = 9;
    let queries = read_inputs(question, request);
    read_grpc_search(question, request, queries, limit(request, PARAMETERS, "topk"));
});

static GRPC_HYBRID: Format<Question> = Format::Proto(|question, request| {
    const PARTS: u32 = 5;
    const RANK_PARAMETERS: u32 = 6;
    let queries = request.each(PARTS).map(|part| read_inputs(question, part)).max().unwrap_or_default();
    read_grpc_search(question, request, queries, limit(request, RANK_PARAMETERS, "limit"));
});

fn read_grpc_search(question: &mut Question, request: Proto<'_>, queries: u64, top_k: Option<u64>) {
    question.name_source(request.get(COLLECTION).str());
    question.query_if(true, top_k);
    question.queries = queries;
}

fn limit(request: Proto<'_>, parameters: u32, key: &str) -> Option<u64> {
    let is_set = |key| request.entry(parameters, key).is_some_and(|value| !value.bytes().is_empty());
    let is_grouped = is_set("group_by_field") || is_set("group_by_fields");
    request.entry(parameters, key).filter(|_| !is_grouped)?.str().parse().ok()
}

/// Reads what a `SearchRequest` compares with, and returns how many queries that makes.
fn read_inputs(question: &mut Question, request: Proto<'_>) -> u64 {
    const PLACEHOLDER_GROUP: u32 = 6;
    const IDS: u32 = 22;
    const TYPE: u32 = 2;
    const VALUES: u32 = 3;
    const FLOAT_VECTOR: u64 = 101;
    const VARCHAR: u64 = 21;
    let placeholder = request.get(PLACEHOLDER_GROUP).get(1);
    let kind = placeholder.integer(TYPE);
    let mut queries = ids(request.get(IDS)).count() as u64;
    for input in placeholder.each(VALUES) {
        queries += 1;
        match kind {
            Some(FLOAT_VECTOR) => question.print(VectorPrint::of_bytes(input.bytes())),
            Some(VARCHAR) => question.text(input.str()),
            _ => {}
        }
    }
    queries
}

enum Id<'a> {
    Number(i64),
    Text(&'a str),
}

fn ids(ids: Proto<'_>) -> impl Iterator<Item = Id<'_>> {
    const NUMBERS: u32 = 1;
    const TEXTS: u32 = 2;
    let numbers = ids.get(NUMBERS).integers(1).map(|number| Id::Number(number.cast_signed()));
    numbers.chain(ids.get(TEXTS).each(1).map(|text| Id::Text(text.str())))
}

static GRPC_RESULTS: Format<Answer> = Format::Proto(|answer, reply| {
    const STATUS: u32 = 1;
    const RESULTS: u32 = 2;
    const LEGACY_CODE: u32 = 1;
    const CODE: u32 = 3;
    let status = reply.get(STATUS);
    match [CODE, LEGACY_CODE].into_iter().find_map(|tag| status.integer(tag).filter(|&code| code != 0)) {
        Some(code) => answer.fail(Some(code)),
        None => read_results(answer, reply.get(RESULTS)),
    }
});

/// The results of all queries stand end to end, column by column.
fn read_results(answer: &mut Answer, results: Proto<'_>) {
    const SCORES: u32 = 4;
    const IDS: u32 = 5;
    const NESTING: usize = 32;
    /// Keeps the index of a JSON field small.
    const MAX_JSON: usize = 256 << 10;
    answer.shape = Shape::Counted;
    let mut columns = text_columns(results, ids(results.get(IDS)).count());
    let mut tapes: Vec<Tape> = columns.iter().map(|_| Tape::default()).collect();
    let mut scores = results.floats(SCORES);
    for id in ids(results.get(IDS)) {
        let (columns, tapes, scores) = (&mut columns, &mut tapes, &mut scores);
        answer.hits.add(move || {
            let mut hit = match id {
                Id::Number(number) => Hit::default().id(number.to_string()),
                Id::Text(text) => Hit::default().id(text),
            };
            for (column, tape) in columns.iter_mut().zip(tapes) {
                let Some(cell) = column.cells.next() else { continue };
                if !column.is_json {
                    hit.offer(column.name, Candidate::Plain(cell.str()), 1);
                } else if cell.bytes().len() <= MAX_JSON {
                    // The keys of the dynamic field are fields of the entity.
                    let depth = usize::from(column.name != b"$meta");
                    hit.offer_json(column.name, tape.parse(cell.bytes(), NESTING).unwrap_or_default(), depth);
                }
            }
            hit.float_score(scores.next().unwrap_or(f32::NAN))
        });
    }
}

/// An output field of strings or of JSON.
struct TextColumn<'a, Cells> {
    name: &'a [u8],
    is_json: bool,
    cells: Cells,
}

/// A column that leaves out its nulls has fewer cells than there are `rows`, and can't be matched to them.
fn text_columns(results: Proto<'_>, rows: usize) -> Vec<TextColumn<'_, impl Iterator<Item = Proto<'_>>>> {
    const FIELDS: u32 = 3;
    const NAME: u32 = 2;
    const SCALARS: u32 = 3;
    const STRINGS: u32 = 6;
    const JSON: u32 = 9;
    const MAX_COLUMNS: usize = 16;
    let columns = results.each(FIELDS).filter_map(|field| {
        let is_json = field.get(SCALARS).has(JSON);
        let cells = field.get(SCALARS).get(if is_json { JSON } else { STRINGS });
        let name = field.get(NAME).bytes();
        (cells.each(1).count() == rows).then(|| TextColumn { name, is_json, cells: cells.each(1) })
    });
    columns.take(MAX_COLUMNS).collect()
}
