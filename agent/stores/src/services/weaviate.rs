//! Weaviate, over gRPC and GraphQL. Both also fetch objects without a search, and those give no call.

use overhear_json::{Json, Tape};
use overhear_model::search::VectorPrint;

use crate::answer::{Answer, Shape};
use crate::body::Format;
use crate::graphql;
use crate::hit::{Hit, ValueLayout};
use crate::proto::Proto;
use crate::question::Question;
use crate::route::{Head, Proof, Route, Service};

static WEAVIATE: Service = Service::store("weaviate");

pub fn route(head: Head<'_>) -> Option<Route> {
    let route = match (head.method, head.path) {
        ("POST", [.., "weaviate.v1.Weaviate", "Search"]) => WEAVIATE.search(&GRPC_SEARCH, &GRPC_REPLY),
        ("POST", [.., "v1", "graphql"]) => WEAVIATE.search(&GRAPHQL, &OBJECTS),
        _ => return None,
    };
    Some(route.proved_by(Proof::Request))
}

static GRAPHQL: Format<Question> = Format::json(|question, request| {
    /// Room for a few of the longest vectors. It keeps the index of a document small.
    const MAX_QUERY: usize = 256 << 10;
    const NESTING: usize = 64;
    /// Each may read the same long variables again.
    const MAX_CLASSES: usize = 32;
    // Other servers have this path too, and their queries are not worth decoding.
    let query = request.get("query").str();
    let mentions = |word: &str| memchr::memmem::find(query.raw(), word.as_bytes()).is_some();
    if query.raw().len() > MAX_QUERY
        || !mentions("Get")
        || !["near", "hybrid", "bm25"].into_iter().any(mentions)
    {
        return;
    }
    let json = graphql::to_json(&query.decode());
    let mut tape = Tape::default();
    let document = tape.parse(json.as_bytes(), NESTING).unwrap_or_default();
    let gets = selections(document).flat_map(|(_, _, roots)| selections(roots)).filter(is_get);
    let classes: Vec<_> =
        gets.flat_map(|(_, _, classes)| selections(classes)).take(MAX_CLASSES + 1).collect();
    if classes.len() > MAX_CLASSES {
        return;
    }
    for (class, arguments, _) in classes {
        read_class(question, arguments, request.get("variables"));
        question.name_source(&class.str().decode());
    }
});

/// A field's name, its arguments, and what it selects.
type Selection<'a> = (Json<'a>, Json<'a>, Json<'a>);

/// The fields that select something, in a selection set as `graphql::to_json` spells it.
fn selections(set: Json<'_>) -> impl Iterator<Item = Selection<'_>> {
    let (mut name, mut arguments) = (Json::default(), Json::default());
    set.items().filter_map(move |token| {
        if token.is_string() {
            name = token;
            arguments = Json::default();
        } else if token.is_object() {
            arguments = token;
        }
        token.is_array().then_some((name, arguments, token))
    })
}

fn is_get((name, ..): &Selection<'_>) -> bool {
    name.str().raw() == b"Get"
}

fn read_class<'a>(question: &mut Question, arguments: Json<'a>, variables: Json<'a>) {
    let get = |object: Json<'a>, key: &str| {
        let value = object.get(key);
        let variable = value.str().raw().strip_prefix(b"$").and_then(|name| str::from_utf8(name).ok());
        variable.map_or(value, |name| variables.get(name).or(value))
    };
    let hybrid = get(arguments, "hybrid");
    for search in [arguments, get(hybrid, "searches").first().or(get(hybrid, "searches"))] {
        question.vector(get(get(search, "nearVector"), "vector"));
        question.texts(get(get(search, "nearText"), "concepts"));
    }
    question.vector(get(hybrid, "vector"));
    question.texts(get(hybrid.or(get(arguments, "bm25")), "query"));
    let is_search =
        arguments.fields().any(|(key, _)| key.starts_with(b"near") || matches!(key, b"hybrid" | b"bm25"));
    // With groups, the limit is not what bounds the answer.
    question.query_if(is_search, get(arguments, "limit").count().filter(|_| !arguments.has("groupBy")));
}

static OBJECTS: Format<Answer> = Format::Json {
    lists: &["data.Get.*"],
    item: |answer, _, object| match object.at("_additional.group") {
        group if group.exists() => group.get("hits").items().for_each(|hit| answer.hit(hit, read_object)),
        _ => answer.hit(object, read_object),
    },
    document: |answer, response| {
        response.at("data.Get").fields().for_each(|(_, objects)| answer.list(objects));
        if response.get("errors").first().exists() {
            answer.fail(None);
        }
    },
};

fn read_object(object: Json<'_>) -> Hit<'_> {
    let additional = object.get("_additional");
    // The score of a hybrid or keyword search is a string.
    let score = additional.any(&["score", "distance", "certainty"]).label().decode().parse().ok();
    let mut hit = Hit::default().id(additional.get("id").str().decode());
    // Its `explainScore` reads like prose.
    for (key, value) in object.fields().filter(|&(key, _)| key != b"_additional") {
        hit.offer_json(key, value, 1);
    }
    hit.score(score.filter(|score: &f64| score.is_finite()))
}

// Field numbers are those of Weaviate's search_get.proto, base_search.proto and properties.proto.

static GRPC_SEARCH: Format<Question> = Format::Proto(|question, request| {
    const COLLECTION: u32 = 1;
    const GROUP_BY: u32 = 22;
    const LIMIT: u32 = 30;
    const HYBRID: u32 = 41;
    const BM25: u32 = 42;
    const NEAR_VECTOR: u32 = 43;
    const NEAR_TEXT: u32 = 45;
    /// The last of the kinds of search, which are numbered from `HYBRID` on.
    const NEAR_IMU: u32 = 51;
    question.name_source(request.get(COLLECTION).str());
    let top_k = request.integer(LIMIT).filter(|_| !request.has(GROUP_BY));
    question.query_if((HYBRID..=NEAR_IMU).any(|kind| request.has(kind)), top_k);
    read_hybrid(question, request.get(HYBRID));
    read_text(question, request.get(BM25));
    read_text(question, request.get(NEAR_TEXT));
    read_near_vector(question, request.get(NEAR_VECTOR));
});

/// Each kind of search has its text, or texts, first.
fn read_text(question: &mut Question, search: Proto<'_>) {
    search.each(1).for_each(|text| question.text(text.str()));
}

fn read_hybrid(question: &mut Question, hybrid: Proto<'_>) {
    const VECTOR: u32 = 3;
    const VECTOR_BYTES: u32 = 6;
    const NEAR_TEXT: u32 = 8;
    const NEAR_VECTOR: u32 = 9;
    const VECTORS: u32 = 21;
    read_text(question, hybrid);
    read_text(question, hybrid.get(NEAR_TEXT));
    read_near_vector(question, hybrid.get(NEAR_VECTOR));
    question.print(VectorPrint::new(hybrid.floats(VECTOR)));
    read_vectors(question, hybrid, VECTOR_BYTES, VECTORS);
}

fn read_near_vector(question: &mut Question, near: Proto<'_>) {
    const VECTOR: u32 = 1;
    const VECTOR_BYTES: u32 = 4;
    /// Two generations of vectors for named targets.
    const PER_TARGET: u32 = 7;
    const FOR_TARGETS: u32 = 8;
    const VECTORS: u32 = 9;
    question.print(VectorPrint::new(near.floats(VECTOR)));
    read_vectors(question, near, VECTOR_BYTES, VECTORS);
    near.each(PER_TARGET)
        .chain(near.each(FOR_TARGETS))
        .for_each(|target| read_vectors(question, target, 2, 3));
}

/// Older clients send a vector as `bytes`, and newer ones in a list of `Vectors`.
fn read_vectors(question: &mut Question, message: Proto<'_>, bytes: u32, vectors: u32) {
    const VECTOR_BYTES: u32 = 3;
    question.print(VectorPrint::of_bytes(message.get(bytes).bytes()));
    for vector in message.each(vectors) {
        question.print(VectorPrint::of_bytes(vector.get(VECTOR_BYTES).bytes()));
    }
}

static GRPC_REPLY: Format<Answer> = Format::Proto(|answer, reply| {
    const RESULTS: u32 = 2;
    const GROUPS: u32 = 4;
    const OBJECTS: u32 = 5;
    answer.shape = Shape::Counted;
    for result in reply.each(RESULTS).chain(reply.each(GROUPS).flat_map(|group| group.each(OBJECTS))) {
        answer.hits.add(|| read_result(result));
    }
});

fn read_result(result: Proto<'_>) -> Hit<'_> {
    const PROPERTIES: u32 = 1;
    const METADATA: u32 = 2;
    const NON_REF_PROPERTIES: u32 = 11;
    const ID: u32 = 1;
    const ID_BYTES: u32 = 20;
    /// Score, distance and certainty. The field after each says whether it is there.
    const SCORES: [u32; 3] = [11, 7, 9];
    const VALUES: ValueLayout = ValueLayout { text: 13, object: 4, list: None };
    let metadata = result.get(METADATA);
    let id = uuid(metadata.get(ID_BYTES).bytes()).unwrap_or_else(|| metadata.get(ID).str().to_owned());
    let hit = Hit::default().id(id).proto_fields(result.get(PROPERTIES).get(NON_REF_PROPERTIES), 1, VALUES);
    match SCORES.into_iter().find(|score| metadata.integer(score + 1) == Some(1)) {
        Some(score) => hit.float_score(metadata.float(score)),
        None => hit,
    }
}

/// The server sends an id as a big-endian number, without its leading zeros.
fn uuid(bytes: &[u8]) -> Option<String> {
    (1..=16).contains(&bytes.len()).then(|| {
        let hex = format!("{:032x}", bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte)));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    })
}
