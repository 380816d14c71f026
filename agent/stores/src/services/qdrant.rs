//! Qdrant, over REST and gRPC: the Query API, and the older search, recommend and discover.

use overhear_json::Json;
use overhear_model::search::VectorPrint;

use crate::answer::{Answer, Shape};
use crate::body::Format;
use crate::hit::{Hit, ValueLayout};
use crate::proto::Proto;
use crate::question::{Question, Unanimous};
use crate::route::{Head, Proof, Route, Service};

static QDRANT: Service = Service::store("qdrant");

/// Queries may have queries of their own, which fetch their candidates.
const MAX_PREFETCH_DEPTH: usize = 8;

pub fn route(head: Head<'_>) -> Option<Route> {
    if head.method != "POST" {
        return None;
    }
    let (collection, verb, form) = match head.path {
        [.., "qdrant.Points", method] => return grpc_route(method),
        [.., "collections", collection, "points", verb] => (collection, *verb, ""),
        [.., "collections", collection, "points", verb, form] => (collection, *verb, *form),
        _ => return None,
    };
    let route = match (verb, form) {
        ("query", "" | "batch" | "groups") => QDRANT.search(&REQUEST, &POINTS).proved_by(Proof::Request),
        ("search" | "recommend", "groups") => QDRANT.search(&REQUEST, &POINTS),
        ("search" | "recommend" | "discover", "") => QDRANT.search(&REQUEST, &BARE_POINTS),
        ("search" | "recommend" | "discover", "batch") => QDRANT.search(&REQUEST, &BARE_BATCH),
        _ => return None,
    };
    Some(route.source(collection))
}

static REQUEST: Format<Question> = Format::Json {
    lists: &["searches"],
    item: |question, _, search| read_search(question, search),
    document: |question, request| {
        if !request.has("searches") {
            read_search(question, request);
        }
    },
};

fn read_search(question: &mut Question, search: Json<'_>) {
    // With groups, the limit counts those.
    let top_k = search.get("limit").count().filter(|_| !search.has("group_by"));
    let is_search = read_inputs(question, search, 0);
    question.query_if(is_search, top_k);
}

/// Returns whether anything is compared. Without that, a query only lists points.
fn read_inputs(question: &mut Question, search: Json<'_>, depth: usize) -> bool {
    let (query, vector) = (search.get("query"), search.get("vector"));
    let input = query.get("nearest").or(vector.get("vector")).or(vector).or(query);
    question.vector(input);
    // A text for the server to embed or to match.
    question.texts(input.at("text.query").or(input.get("text")));
    let mut is_search = search.has_any(&["vector", "positive", "negative", "target", "context"])
        || query.exists() && !query.has_any(&["order_by", "sample", "fusion", "rrf", "dbsf", "formula"]);
    for prefetch in search.get("prefetch").each().filter(|_| depth < MAX_PREFETCH_DEPTH) {
        is_search |= read_inputs(question, prefetch, depth + 1);
    }
    is_search
}

static POINTS: Format<Answer> = Format::Json {
    lists: &["result.points", "result.*.points", "result.groups.*.hits"],
    item: read_point,
    document: |answer, response| {
        let result = response.get("result");
        answer.list(result.any(&["points", "groups"]).or(result));
        if result.items().any(|batch| batch.has("error")) {
            answer.fail(None);
        }
    },
};

static BARE_POINTS: Format<Answer> = bare(&["result"]);
static BARE_BATCH: Format<Answer> = bare(&["result.*"]);

const fn bare(lists: &'static [&'static str]) -> Format<Answer> {
    Format::Json { lists, item: read_point, document: |answer, response| answer.list(response.get("result")) }
}

fn read_point(answer: &mut Answer, _: &str, point: Json<'_>) {
    answer.hit(point, |point| Hit::of(point, "id", "score").fields(point.get("payload")));
}

// Field numbers are those of Qdrant's points.proto and json_with_int.proto.

fn grpc_route(method: &str) -> Option<Route> {
    let (request, response): (&'static Format<Question>, _) = match method {
        "Query" => (&Format::Proto(read_query), &GRPC_POINTS),
        "QueryBatch" => {
            (&Format::Proto(|question, batch| read_batch(question, batch, read_query)), &GRPC_BATCH)
        }
        "QueryGroups" => {
            (&Format::Proto(|question, query| read_grouped(question, query, read_query)), &GRPC_GROUPS)
        }
        "Search" => (&Format::Proto(read_vector), &GRPC_POINTS),
        "SearchBatch" => {
            (&Format::Proto(|question, batch| read_batch(question, batch, read_vector)), &GRPC_BATCH)
        }
        "SearchGroups" => {
            (&Format::Proto(|question, query| read_grouped(question, query, read_vector)), &GRPC_GROUPS)
        }
        "Recommend" | "Discover" => (&Format::Proto(read_examples), &GRPC_POINTS),
        "RecommendBatch" | "DiscoverBatch" => {
            (&Format::Proto(|question, batch| read_batch(question, batch, read_examples)), &GRPC_BATCH)
        }
        "RecommendGroups" => {
            (&Format::Proto(|question, query| read_grouped(question, query, read_examples)), &GRPC_GROUPS)
        }
        _ => return None,
    };
    let proof = if method.starts_with("Query") { Proof::Request } else { Proof::Head };
    Some(QDRANT.search(request, response).proved_by(proof))
}

const COLLECTION: u32 = 1;

type Read = fn(&mut Question, Proto<'_>);

/// The server goes by the batch's collection, whatever its queries name.
fn read_batch(question: &mut Question, batch: Proto<'_>, read: Read) {
    const QUERIES: u32 = 2;
    batch.each(QUERIES).for_each(|query| read(question, query));
    question.source = Unanimous::Unasked;
    question.name_source(batch.get(COLLECTION).str());
}

/// A request for groups starts as the plain one does, but its limit counts groups.
fn read_grouped(question: &mut Question, request: Proto<'_>, read: Read) {
    read(question, request);
    question.top_k = Unanimous::Unasked;
}

fn read_query(question: &mut Question, query: Proto<'_>) {
    const PREFETCH: u32 = 2;
    const QUERY: u32 = 3;
    const LIMIT: u32 = 8;
    question.name_source(query.get(COLLECTION).str());
    let mut is_search = read_grpc_input(question, query.get(QUERY));
    for prefetch in query.each(PREFETCH) {
        is_search |= read_prefetch(question, prefetch, 1);
    }
    question.query_if(is_search, query.integer(LIMIT));
}

fn read_prefetch(question: &mut Question, prefetch: Proto<'_>, depth: usize) -> bool {
    const PREFETCH: u32 = 1;
    const QUERY: u32 = 2;
    let mut is_search = read_grpc_input(question, prefetch.get(QUERY));
    for inner in prefetch.each(PREFETCH).filter(|_| depth < MAX_PREFETCH_DEPTH) {
        is_search |= read_prefetch(question, inner, depth + 1);
    }
    is_search
}

/// Reads a `Query`, and returns whether it compares anything.
fn read_grpc_input(question: &mut Question, query: Proto<'_>) -> bool {
    const NEAREST: u32 = 1;
    const NEAREST_WITH_MMR: u32 = 9;
    const TEXT: u32 = 12;
    /// Recommend, discover, context and relevance feedback.
    const BY_EXAMPLES: [u32; 4] = [2, 3, 4, 11];
    const DENSE: u32 = 2;
    const DOCUMENT: u32 = 5;
    for input in [query.get(NEAREST), query.get(NEAREST_WITH_MMR).get(NEAREST)] {
        question.print(VectorPrint::new(input.get(DENSE).floats(1)));
        question.text(input.get(DOCUMENT).get(1).str());
    }
    question.text(query.get(TEXT).get(1).str());
    [NEAREST, NEAREST_WITH_MMR, TEXT].into_iter().chain(BY_EXAMPLES).any(|kind| query.has(kind))
}

fn read_vector(question: &mut Question, search: Proto<'_>) {
    const VECTOR: u32 = 2;
    const LIMIT: u32 = 4;
    question.name_source(search.get(COLLECTION).str());
    question.print(VectorPrint::new(search.floats(VECTOR)));
    question.query_if(true, search.integer(LIMIT));
}

fn read_examples(question: &mut Question, request: Proto<'_>) {
    const LIMIT: u32 = 5;
    question.name_source(request.get(COLLECTION).str());
    question.query_if(true, request.integer(LIMIT));
}

const RESULT: u32 = 1;

static GRPC_POINTS: Format<Answer> = Format::Proto(|answer, reply| read_points(answer, reply.each(RESULT)));

static GRPC_BATCH: Format<Answer> = Format::Proto(|answer, reply| {
    const ERROR: u32 = 2;
    read_points(answer, reply.each(RESULT).flat_map(|batch| batch.each(RESULT)));
    if reply.each(RESULT).any(|batch| batch.has(ERROR)) {
        answer.fail(None);
    }
});

static GRPC_GROUPS: Format<Answer> = Format::Proto(|answer, reply| {
    const GROUPS: u32 = 1;
    const HITS: u32 = 2;
    read_points(answer, reply.get(RESULT).each(GROUPS).flat_map(|group| group.each(HITS)));
});

fn read_points<'a>(answer: &mut Answer, points: impl Iterator<Item = Proto<'a>>) {
    const ID: u32 = 1;
    const PAYLOAD: u32 = 2;
    const SCORE: u32 = 3;
    const NUMBER: u32 = 1;
    const UUID: u32 = 2;
    answer.shape = Shape::Counted;
    for point in points {
        answer.hits.add(|| {
            let id = point.get(ID);
            let id = id.integer(NUMBER).map_or_else(|| id.get(UUID).str().to_owned(), |id| id.to_string());
            Hit::default().id(id).float_score(point.float(SCORE)).proto_fields(point, PAYLOAD, VALUES)
        });
    }
}

const VALUES: ValueLayout = ValueLayout { text: 4, object: 6, list: Some(7) };
