//! Elasticsearch, and OpenSearch, which has the same API with other clauses for vectors.

use overhear_json::Json;

use crate::answer::Answer;
use crate::body::Format;
use crate::hit::Hit;
use crate::question::{Intent, Question, Unanimous};
use crate::route::{Head, Proof, Route, Service};

static ELASTICSEARCH: Service = Service {
    fork: |headers| {
        let is_its_client = headers.get("user-agent").is_some_and(|agent| agent.contains("opensearch"));
        let is_its_server = headers.get("x-opensearch-version").is_some();
        (is_its_client || is_its_server).then_some(&OPENSEARCH)
    },
    ..Service::store("elasticsearch")
};
static OPENSEARCH: Service = Service::store("opensearch");

pub fn route(head: Head<'_>) -> Option<Route> {
    let (route, base) = match (head.method, head.path) {
        ("POST" | "GET", [base @ .., "_search" | "_knn_search"]) => {
            (ELASTICSEARCH.search(&SEARCH, &HITS), base)
        }
        ("POST" | "GET", [base @ .., "_msearch"]) => (ELASTICSEARCH.search(&MULTI_SEARCH, &RESPONSES), base),
        _ => return None,
    };
    // In a longer path, the index can't be told from a proxy's prefix or a document type.
    let index = if let [index] = base { index } else { "" };
    Some(route.source(index).proved_by(Proof::Request))
}

static SEARCH: Format<Question> = Format::json(read_search);

/// Lines take turns: a header, which may name the index, and a search.
static MULTI_SEARCH: Format<Question> = Format::json(|question, line| {
    question.lines += 1;
    if question.lines % 2 == 0 {
        return read_search(question, line);
    }
    let indices: Vec<_> = line.get("index").each().map(|index| index.str().decode()).collect();
    question.name_source(&indices.join(","));
});

fn read_search(question: &mut Question, request: Json<'_>) {
    let mut clauses = Clauses { question, by_meaning: false, k: Unanimous::Unasked };
    for (key, clause) in request.fields() {
        if matches!(key, b"query" | b"knn" | b"retriever" | b"sub_searches" | b"rescore") {
            clauses.read(key, clause, 0);
        }
    }
    let Clauses { by_meaning, k, .. } = clauses;
    let size = request.get("size").count();
    let intent = match size {
        // It asks only for aggregations.
        Some(0) => Intent::None,
        _ if by_meaning => Intent::Full,
        _ if request.has_any(&["query", "retriever"]) => Intent::Keywords,
        _ => Intent::None,
    };
    question.query(intent, size.or(k.or(None)));
}

/// Walks the tree of a search's clauses.
struct Clauses<'a> {
    question: &'a mut Question,
    /// One of them compares vectors.
    by_meaning: bool,
    /// How many neighbours those ask for.
    k: Unanimous<u64>,
}

impl Clauses<'_> {
    fn read(&mut self, key: &[u8], clause: Json<'_>, depth: usize) {
        const MAX_DEPTH: usize = 32;
        if depth > MAX_DEPTH {
            return;
        }
        if clause.is_array() {
            let objects = clause.items().take_while(|item| item.is_object());
            return objects.for_each(|item| self.read(key, item, depth + 1));
        }
        // Many clauses have the form `{field: {...}}`.
        let of_field = clause.fields().next().map(|(_, value)| value).unwrap_or_default();
        match key {
            b"knn" if clause.has("field") => self.read_neighbours(clause),
            b"knn" | b"neural" | b"neural_sparse" | b"text_expansion" => self.read_neighbours(of_field),
            b"semantic" | b"sparse_vector" | b"agentic" => self.read_neighbours(clause),
            b"script" => self.read_script(clause),
            b"match" | b"match_phrase" | b"match_phrase_prefix" | b"match_bool_prefix" => {
                self.question.texts(of_field.get("query").or(of_field));
            }
            // These only filter, and their keys are the user's.
            b"filter" | b"must_not" | b"term" | b"terms" | b"range" | b"prefix" | b"wildcard" | b"fuzzy" => {}
            _ => {
                self.by_meaning |= key == b"text_similarity_reranker";
                // As in `multi_match`, `query_string`, and retrievers that make their own clauses.
                self.question.texts(clause.get("inference_text"));
                self.question.texts(clause.get("query"));
                clause.fields().for_each(|(key, inner)| self.read(key, inner, depth + 1));
            }
        }
    }

    fn read_neighbours(&mut self, clause: Json<'_>) {
        self.by_meaning = true;
        self.k.offer(clause.get("k").count());
        self.question.vector(clause.any(&["query_vector", "vector"]));
        let to_embed = clause.at("query_vector_builder.text_embedding.model_text");
        self.question.texts(clause.any(&["query_text", "model_text", "query"]).or(to_embed));
    }

    fn read_script(&mut self, script: Json<'_>) {
        const FUNCTIONS: [&str; 7] =
            ["cosineSimilarity", "dotProduct", "l1norm", "l2norm", "l2Squared", "hamming", "knn_score"];
        let source = script.get("source").str().decode();
        if FUNCTIONS.iter().any(|function| source.contains(function)) {
            self.by_meaning = true;
            script.get("params").fields().for_each(|(_, parameter)| self.question.vector(parameter));
        }
    }
}

static HITS: Format<Answer> = Format::Json { lists: &["hits.hits"], item: read_hit, document: read_response };

static RESPONSES: Format<Answer> = Format::Json {
    lists: &["responses.*.hits.hits"],
    item: read_hit,
    document: |answer, all| all.get("responses").items().for_each(|response| read_response(answer, response)),
};

fn read_hit(answer: &mut Answer, _: &str, hit: Json<'_>) {
    answer.hit(hit, |hit| Hit::of(hit, "_id", "_score").fields(hit.any(&["_source", "fields"])));
}

fn read_response(answer: &mut Answer, response: Json<'_>) {
    // A client's `filter_path` can take out the list, or all of an answer without hits.
    answer.recognise(
        response.has_any(&["took", "hits"]) || response.is_object() && response.fields().next().is_none(),
    );
    answer.list(response.at("hits.hits"));
    if response.has("error") {
        answer.fail(response.get("status").count());
    }
}
