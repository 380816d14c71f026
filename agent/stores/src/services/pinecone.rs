//! Pinecone: queries over REST and gRPC, and searches of records and documents, which the server may embed.
//!
//! The host names the index. A namespace is often a user's id, so it is not read.

use overhear_json::Json;
use overhear_model::search::VectorPrint;

use crate::answer::{Answer, Shape};
use crate::body::Format;
use crate::hit::{Hit, ValueLayout};
use crate::question::Question;
use crate::route::{Head, Proof, Route, Service};

static PINECONE: Service = Service::store("pinecone");

pub fn route(head: Head<'_>) -> Option<Route> {
    let route = match (head.method, head.path) {
        ("POST", [.., "VectorService", "Query"]) => PINECONE.search(&GRPC_QUERY, &GRPC_MATCHES),
        ("POST", ["query"]) => PINECONE.search(&QUERY, &MATCHES).proved_by(Proof::Request),
        ("POST", [.., "records", "namespaces", _, "search"]) => PINECONE.search(&RECORDS, &HITS),
        ("POST", [.., "namespaces", _, "documents", "search"]) => {
            PINECONE.search(&DOCUMENTS, &DOCUMENT_MATCHES).proved_by(Proof::Request)
        }
        _ => return None,
    };
    Some(route.source(index_name(head.host()).unwrap_or_default()))
}

/// An index's host is `{name}-{project}.svc.{environment}.pinecone.io`.
fn index_name(host: &str) -> Option<&str> {
    let (label, _) = host.strip_suffix(".pinecone.io")?.split_once(".svc.")?;
    Some(label.rsplit_once('-')?.0)
}

static QUERY: Format<Question> = Format::json(|question, request| {
    let top_k = request.either_case("topK").count();
    let has_input = request.has_any(&["vector", "id"]) || request.either_case("sparseVector").exists();
    question.query_if(top_k.is_some() && has_input, top_k);
    question.vector(request.get("vector"));
});

static MATCHES: Format<Answer> = Format::Json {
    lists: &["matches"],
    item: |answer, _, found| {
        answer.hit(found, |found| Hit::of(found, "id", "score").fields(found.get("metadata")))
    },
    document: read_matches,
};

fn read_matches(answer: &mut Answer, response: Json<'_>) {
    answer.recognise(response.has("namespace"));
    answer.list(response.get("matches"));
}

static RECORDS: Format<Question> = Format::json(|question, request| {
    let query = request.get("query");
    // A reranker keeps fewer than the search fetches.
    let limits = [query.get("top_k").count(), request.at("rerank.top_n").count()];
    question.query_if(query.has("top_k"), limits.into_iter().flatten().min());
    question.texts(query.at("inputs.text").or(request.at("rerank.query")));
    question.vector(query.at("vector.values"));
});

static HITS: Format<Answer> = Format::Json {
    lists: &["result.hits"],
    item: |answer, _, found| {
        answer.hit(found, |found| Hit::of(found, "_id", "_score").fields(found.get("fields")))
    },
    document: |answer, response| answer.list(response.at("result.hits")),
};

static DOCUMENTS: Format<Question> = Format::json(|question, request| {
    question.query_if(request.has("score_by"), request.get("top_k").count());
    for method in request.get("score_by").items() {
        question.text_or_vector(method.any(&["query", "values"]));
    }
});

static DOCUMENT_MATCHES: Format<Answer> = Format::Json {
    lists: &["matches"],
    item: |answer, _, found| answer.hit(found, |found| Hit::of(found, "_id", "_score").fields(found)),
    document: read_matches,
};

// Field numbers are those of Pinecone's db_data.proto.

static GRPC_QUERY: Format<Question> = Format::Proto(|question, request| {
    const TOP_K: u32 = 2;
    const VECTOR: u32 = 7;
    question.query_if(true, request.integer(TOP_K));
    question.print(VectorPrint::new(request.floats(VECTOR)));
});

static GRPC_MATCHES: Format<Answer> = Format::Proto(|answer, reply| {
    /// Where the retired form of a query has its matches, in a list for each vector.
    const RESULTS: u32 = 1;
    const MATCHES: u32 = 2;
    const ID: u32 = 1;
    const SCORE: u32 = 2;
    const METADATA: u32 = 4;
    const VALUES: ValueLayout = ValueLayout { text: 3, object: 5, list: Some(6) };
    answer.shape = Shape::Counted;
    for found in reply.each(MATCHES).chain(reply.each(RESULTS).flat_map(|result| result.each(1))) {
        answer.hits.add(|| {
            let hit = Hit::default().id(found.get(ID).str()).float_score(found.float(SCORE));
            hit.proto_fields(found.get(METADATA), 1, VALUES)
        });
    }
});
