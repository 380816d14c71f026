//! An exchange for each form of each service, and what its span says. `suite_stores` has the real clients.

use overhear_model::search::VectorPrint;
use serde_json::{Value, json};

use crate::rig::{Exchange, Message, Rig, field};

pub const QUERY: &str = "When do I get my \"PLANTED\" money back?";
pub const VECTOR: [f32; 4] = [0.1, -0.25, 0.3, 0.7];
/// The id, score and text of each document that is found.
pub const FOUND: [(&str, f32, &str); 2] = [
    ("7", 0.9, "A PLANTED refund takes\nfive days."),
    ("8", 0.5, "Les retours sont gratuits en été, PLANTED."),
];
const RECORD: &str = "0b9e6a1c-52f1-4d0e-9a55-7c1f0e2d3b44";

pub struct Sample {
    pub exchange: Exchange,
    pub summary: String,
    inputs: Inputs,
}

/// Which of `QUERY` and `VECTOR` the request holds.
#[derive(Clone, Copy, PartialEq)]
enum Inputs {
    Neither,
    Text,
    Vector,
    Both,
}
use Inputs::{Both, Neither, Text, Vector};

fn sample(summary: &str, inputs: Inputs, exchange: Exchange) -> Sample {
    Sample { exchange, summary: summary.to_owned(), inputs }
}

fn rest(summary: &str, inputs: Inputs, line: &str, request: Value, response: Value) -> Sample {
    sample(summary, inputs, Exchange::json(line, request, response))
}

/// `FOUND` in a service's form.
fn found(form: impl Fn(&str, f64, &str) -> Value) -> Value {
    FOUND.iter().map(|(id, score, text)| form(id, score.to_string().parse().unwrap(), text)).collect()
}

fn packed() -> Vec<u8> {
    VECTOR.iter().flat_map(|component| component.to_le_bytes()).collect()
}

pub fn searches() -> Vec<Sample> {
    [chroma, qdrant, qdrant_grpc, pinecone, weaviate, milvus, elasticsearch, hosted, memory_searches]
        .iter()
        .flat_map(|samples| samples())
        .collect()
}

pub const CHROMA: &str = "db:8000/api/v2/tenants/PLANTED/databases/main/collections";

pub fn chroma() -> Vec<Sample> {
    let (ids, scores, texts) =
        (found(|id, _, _| json!(id)), found(|_, score, _| json!(score)), found(|_, _, text| json!(text)));
    let nodes = found(|_, _, text| json!({"_node_content": json!({"text": text}).to_string()}));
    vec![
        rest(
            "retrieval c1 system=chroma top_k=3 documents=2",
            Vector,
            &format!("POST {CHROMA}/c1/query"),
            json!({"ids": null, "query_embeddings": [VECTOR], "n_results": 3, "where": {"user": "PLANTED"}}),
            json!({"ids": [ids], "embeddings": [[VECTOR, VECTOR]], "documents": [texts], "uris": null,
                   "metadatas": [[{"title": "A title of some length"}, null]], "distances": [scores]}),
        ),
        rest(
            "retrieval c1 system=chroma top_k=1 documents=2 queries=3",
            Vector,
            "POST db/api/v1/collections/c1/query",
            json!({"n_results": 1, "query_embeddings": [VECTOR, VECTOR, VECTOR]}),
            json!({"ids": [[ids[0]], [], [ids[1]]], "distances": [[scores[0]], [], [scores[1]]],
                   "metadatas": [[nodes[0]], [], [nodes[1]]], "documents": null}),
        ),
        rest(
            "retrieval c1 system=chroma top_k=4 documents=2",
            Vector,
            &format!("POST {CHROMA}/c1/search"),
            json!({"searches": [{"rank": {"$sum": [{"$val": 1}, {"$knn": {"query": VECTOR, "limit": 16}}]},
                                 "limit": {"offset": 0, "limit": 4}}]}),
            json!({"ids": [ids], "documents": [texts], "embeddings": [null], "scores": [scores]}),
        ),
    ]
}

fn qdrant() -> Vec<Sample> {
    let points = found(
        |id, score, text| json!({"id": id.parse::<u64>().unwrap(), "score": score, "payload": {"metadata": {}, "page_content": text}}),
    );
    let at = |summary: &str, inputs, path: &str, request, result: Value| {
        let line = format!("POST db/collections/my%20docs/points/{path}");
        let summary = format!("retrieval my docs system=qdrant {summary}");
        rest(&summary, inputs, &line, request, json!({"result": result, "status": "ok"}))
    };
    let fused =
        json!([{"query": {"text": QUERY, "model": "m"}, "limit": 20}, {"prefetch": {"query": VECTOR}}]);
    vec![
        at(
            "top_k=3 documents=2",
            Vector,
            "query",
            json!({"query": {"nearest": VECTOR}, "limit": 3}),
            json!({"points": points}),
        ),
        at(
            "documents=2",
            Both,
            "query",
            json!({"prefetch": fused, "query": {"fusion": "rrf"}}),
            json!({"points": points}),
        ),
        at(
            "documents=2 queries=2",
            Vector,
            "query/batch",
            json!({"searches": [{"query": VECTOR, "limit": 1}, {"query": 7, "limit": 2}]}),
            json!([{"points": [points[0]]}, {"points": [points[1]]}]),
        ),
        at(
            "documents=2",
            Vector,
            "query/groups",
            json!({"query": VECTOR, "group_by": "file", "limit": 1}),
            json!({"groups": [{"id": "a", "hits": points}]}),
        ),
        at(
            "top_k=2 documents=2",
            Vector,
            "search",
            json!({"vector": {"name": "v", "vector": VECTOR}, "limit": 2}),
            points.clone(),
        ),
        at(
            "top_k=2 documents=2 queries=2",
            Vector,
            "search/batch",
            json!({"searches": [{"vector": VECTOR, "limit": 2}, {"vector": VECTOR, "limit": 2}]}),
            json!([points, []]),
        ),
        at("top_k=2 documents=2", Neither, "recommend", json!({"positive": [1], "limit": 2}), points.clone()),
    ]
}

pub fn qdrant_grpc() -> Vec<Sample> {
    let points = FOUND.map(|(id, score, text)| {
        let id = Message::default().integer(1, id.parse().unwrap());
        field(1, id).and(2, field(1, "text").and(2, field(4, text))).float(3, score)
    });
    let reply = Message::default().each(1, &points);
    let query = field(1, "docs").and(3, field(1, field(2, field(1, packed())))).integer(8, 3);
    let search = field(1, "docs").and(2, packed()).integer(4, 3);
    let call = |summary: &str, method: &str, request: &Message, reply: &Message| {
        let exchange = Exchange::grpc(&format!("db/qdrant.Points/{method}"), request.clone(), reply.clone());
        sample(&format!("retrieval docs system=qdrant {summary}"), Vector, exchange)
    };
    let batch_reply = field(1, &reply).and(1, "");
    vec![
        call("top_k=3 documents=2", "Query", &query, &reply),
        call(
            "top_k=3 documents=2 queries=2",
            "QueryBatch",
            &field(1, "docs").each(2, [&query; 2]),
            &batch_reply,
        ),
        call("top_k=3 documents=2", "Search", &search, &reply),
        call(
            "documents=2",
            "SearchGroups",
            &search,
            &field(1, field(1, Message::default().each(2, &points))),
        ),
    ]
}

pub fn pinecone() -> Vec<Sample> {
    const HOST: &str = "help-desk-a1b2c3d.svc.aped-4627-b74a.pinecone.io";
    const SUMMARY: &str = "retrieval help-desk system=pinecone top_k=3 documents=2";
    let matches = FOUND.map(|(id, score, text)| {
        field(1, id).float(2, score).and(4, field(1, field(1, "text").and(2, field(3, text))))
    });
    let request = field(1, "PLANTED").integer(2, 3).and(7, packed());
    vec![
        rest(
            SUMMARY,
            Vector,
            &format!("POST {HOST}/query"),
            json!({"namespace": "PLANTED", "topK": 3, "vector": VECTOR}),
            json!({"results": [], "matches": found(|id, score, text| json!({"id": id, "score": score, "metadata": {"text": text}}))}),
        ),
        rest(
            SUMMARY,
            Text,
            &format!("POST {HOST}/records/namespaces/PLANTED/search"),
            json!({"query": {"top_k": 10, "inputs": {"text": QUERY}}, "rerank": {"top_n": 3}}),
            json!({"result": {"hits": found(|id, score, text| json!({"_id": id, "_score": score, "fields": {"chunk_text": text}}))}}),
        ),
        rest(
            SUMMARY,
            Both,
            &format!("POST {HOST}/namespaces/PLANTED/documents/search"),
            json!({"top_k": 3, "score_by": [{"type": "text", "query": QUERY}, {"type": "dense_vector", "values": VECTOR}]}),
            json!({"matches": found(|id, score, text| json!({"_id": id, "_score": score, "body": text}))}),
        ),
        sample(
            SUMMARY,
            Vector,
            Exchange::grpc(
                &format!("{HOST}:443/VectorService/Query"),
                request,
                Message::default().each(2, matches),
            ),
        ),
    ]
}

fn weaviate() -> Vec<Sample> {
    const SUMMARY: &str = "retrieval Doc system=weaviate top_k=3 documents=2";
    let objects = found(|id, score, text| {
        let explained = "Hybrid (Result Set keyword) Document 7: original score 1, normalized score: 0.5";
        json!({"body": text, "_additional": {"id": id, "score": score.to_string(), "explainScore": explained}})
    });
    let graphql = |summary, inputs, query: String, variables: Value| {
        let response = json!({"data": {"Get": {"Doc": objects}}});
        rest(summary, inputs, "POST db/v1/graphql", json!({"query": query, "variables": variables}), response)
    };
    let results = FOUND.map(|(id, score, text)| {
        let properties = field(11, field(1, field(1, "body").and(2, field(13, text))));
        field(1, properties).and(2, field(1, id).float(7, score).integer(8, 1))
    });
    let grpc = |inputs, kind, search: Message| {
        let request = field(1, "Doc").and(10, "PLANTED").integer(30, 3).and(kind, search);
        sample(
            SUMMARY,
            inputs,
            Exchange::grpc("db/weaviate.v1.Weaviate/Search", request, Message::default().each(2, &results)),
        )
    };
    let (query, vector) = (json!(QUERY), json!(VECTOR));
    vec![
        graphql(
            SUMMARY,
            Vector,
            format!("{{Get{{Doc(nearVector: {{vector: {vector}}} limit: 3){{body _additional{{id}}}}}}}}"),
            json!(null),
        ),
        graphql(
            SUMMARY,
            Both,
            format!(
                "query Q($v: [Float] = [1]) {{ # a comment (\n Get {{ a: Doc(limit: 3, hybrid: {{query: {query}, vector: $v}}) {{ body }} }} }}"
            ),
            json!({"v": VECTOR}),
        ),
        graphql(
            "retrieval system=weaviate documents=2 queries=2",
            Text,
            format!(
                r#"{{Get{{Doc(nearText: {{concepts: [""" {QUERY} """]}} limit: 3){{body}} Other{{body}}}}}}"#
            ),
            json!(null),
        ),
        grpc(Vector, 43, field(9, field(3, packed()))),
        grpc(Both, 41, field(1, QUERY).and(6, packed())),
        grpc(Text, 45, field(1, QUERY)),
    ]
}

pub fn milvus() -> Vec<Sample> {
    const SUMMARY: &str = "retrieval docs system=milvus top_k=3 documents=2";
    const SERVICE: &str = "db/milvus.proto.milvus.MilvusService";
    let inputs = |kind, input: &[u8]| field(6, field(1, field(1, "$0").integer(2, kind).and(3, input)));
    let pair = |key, value| field(1, key).and(2, value);
    let reply = |name: &str, kind, cells: [String; 2]| {
        let column = field(2, name).and(3, field(kind, Message::default().each(1, cells)));
        let scores: Vec<u8> = FOUND.iter().flat_map(|(_, score, _)| score.to_le_bytes()).collect();
        field(1, "").and(2, field(3, column).and(4, scores).and(5, field(1, field(1, [7, 8]))))
    };
    let search = inputs(101, &packed()).and(3, "docs").and(9, pair("topk", "3"));
    let hybrid =
        field(3, "docs").and(5, &search).and(5, inputs(21, QUERY.as_bytes())).and(6, pair("limit", "3"));
    let entities = json!({"code": 0, "data": found(|id, score, text| json!({"id": id, "distance": score, "text": text}))});
    vec![
        sample(
            SUMMARY,
            Vector,
            Exchange::grpc(
                &format!("{SERVICE}/Search"),
                search,
                reply("text", 6, FOUND.map(|(.., text)| text.to_owned())),
            ),
        ),
        sample(
            SUMMARY,
            Both,
            Exchange::grpc(
                &format!("{SERVICE}/HybridSearch"),
                hybrid,
                reply("$meta", 9, FOUND.map(|(.., text)| json!({"text": text}).to_string())),
            ),
        ),
        rest(
            SUMMARY,
            Vector,
            "POST db/v2/vectordb/entities/search",
            json!({"collectionName": "docs", "data": [VECTOR], "limit": 3}),
            entities.clone(),
        ),
        rest(
            SUMMARY,
            Both,
            "POST db/v2/vectordb/entities/hybrid_search",
            json!({"collectionName": "docs", "search": [{"data": [VECTOR], "limit": 9}, {"data": [QUERY]}], "limit": 3}),
            entities,
        ),
    ]
}

pub fn elasticsearch() -> Vec<Sample> {
    const BY_MEANING: &str = "retrieval docs system=elasticsearch top_k=3 documents=2";
    let hits = found(
        |id, score, text| json!({"_id": id, "_score": score, "_source": {"vector": VECTOR, "text": text}}),
    );
    let response = json!({"took": 1, "hits": {"total": {"value": 900}, "hits": hits}});
    let search =
        |summary, inputs, request| rest(summary, inputs, "POST db/docs/_search", request, response.clone());
    let opensearch = |inputs, query| {
        let Sample { exchange, .. } = search("", inputs, json!({"size": 3, "query": query}));
        let summary = "retrieval docs system=opensearch top_k=3 documents=2";
        sample(summary, inputs, exchange.header("user-agent", "opensearch-py/3.2.0"))
    };
    let knn = json!({"field": "v", "query_vector": VECTOR, "k": 3, "filter": {"match": {"user": "PLANTED"}}});
    let keywords =
        json!({"bool": {"must": [{"match": {"text": {"query": QUERY}}}], "filter": [{"term": {"knn": 1}}]}});
    let script = json!({"source": "cosineSimilarity(params.v, 'v') + 1.0", "params": {"v": VECTOR}});
    let lines = [json!({}), json!({"knn": knn}), json!({}), json!({"size": 3, "query": keywords})];
    let multi_search = Exchange {
        request: lines.map(|line| format!("{line}\n")).concat().into_bytes(),
        ..Exchange::json(
            "POST db/docs/_msearch",
            json!(null),
            json!({"responses": [{"hits": {"hits": []}}, response]}),
        )
    };
    vec![
        search(BY_MEANING, Vector, json!({"knn": knn})),
        search(
            BY_MEANING,
            Both,
            json!({"retriever": {"rrf": {"retrievers": [{"standard": {"query": keywords}}, {"knn": knn}]}}}),
        ),
        search(
            BY_MEANING,
            Vector,
            json!({"size": 3, "query": {"script_score": {"query": {"match_all": {}}, "script": script}}}),
        ),
        search(BY_MEANING, Text, json!({"size": 3, "query": {"semantic": {"field": "s", "query": QUERY}}})),
        search("retrieval docs system=elasticsearch documents=2 in_runs", Text, json!({"query": keywords})),
        sample(&format!("{BY_MEANING} queries=2"), Both, multi_search),
        opensearch(Vector, json!({"knn": {"v": {"vector": VECTOR, "k": 9}}})),
        opensearch(
            Text,
            json!({"hybrid": {"queries": [{"match": {"text": QUERY}}, {"neural": {"v": {"query_text": QUERY, "k": 9}}}]}}),
        ),
    ]
}

pub fn hosted() -> Vec<Sample> {
    vec![
        rest(
            "retrieval vs_1 system=openai top_k=3 documents=2 provider=openai",
            Text,
            "POST api.openai.com/v1/vector_stores/vs_1/search",
            json!({"query": QUERY, "max_num_results": 3}),
            json!({"data": found(|id, score, text| json!({"file_id": id, "score": score, "content": [{"text": text}]}))}),
        ),
        rest(
            "retrieval KB12345678 system=aws.bedrock top_k=3 documents=2 provider=aws.bedrock",
            Text,
            "POST aws/knowledgebases/arn%3Aaws%3Abedrock%3Aus-east-1%3APLANTED%3Aknowledge-base%2FKB12345678/retrieve",
            json!({"retrievalQuery": {"text": QUERY}, "retrievalConfiguration": {"vectorSearchConfiguration": {"numberOfResults": 3}}}),
            json!({"retrievalResults": found(|id, score, text| json!({"documentId": id, "score": score, "content": {"text": text}}))}),
        ),
    ]
}

pub fn memory_searches() -> Vec<Sample> {
    const MEM0: &str = "search_memory count=2 top_k=3 provider=mem0";
    const ZEP: &str = "search_memory count=2 top_k=3 provider=zep";
    let request = json!({"query": QUERY, "user_id": "PLANTED", "limit": 3});
    let memories =
        found(|id, score, text| json!({"id": id, "score": score, "memory": text, "user_id": "PLANTED"}));
    let edges = found(|id, score, text| json!({"uuid": id, "score": score, "fact": text}));
    vec![
        rest(
            MEM0,
            Text,
            "POST api.mem0.ai/v3/memories/search/",
            request.clone(),
            json!({"results": memories}),
        ),
        rest(MEM0, Text, "POST proxy/v1/memories/search/", request.clone(), memories.clone()),
        rest(MEM0, Text, "POST mem0:8000/search", request.clone(), json!({"results": memories})),
        rest(ZEP, Text, "POST zep/api/v2/graph/search", request.clone(), json!({"edges": edges})),
        rest(
            ZEP,
            Text,
            "POST api.getzep.com/api/v4/graphs/PLANTED/search/edges",
            request,
            json!({"items": edges}),
        ),
        rest(
            "search_memory store=m-1 count=2 top_k=3 provider=aws.bedrock",
            Text,
            "POST bedrock-agentcore.us-east-1.amazonaws.com/memories/m-1/retrieve",
            json!({"namespace": "/users/PLANTED", "searchCriteria": {"searchQuery": QUERY, "topK": 3}, "maxResults": 20}),
            json!({"memoryRecordSummaries": found(|id, score, text| json!({"memoryRecordId": id, "score": score, "content": {"text": text}}))}),
        ),
    ]
}

/// Each writes `QUERY`, or nothing.
pub fn memory_writes() -> Vec<Sample> {
    let messages = json!({"messages": [{"role": "user", "content": QUERY}], "user_id": "PLANTED"});
    let write = |summary: &str, line: &str, request: &Value| {
        let inputs = if request.is_null() { Neither } else { Text };
        rest(summary, inputs, line, request.clone(), json!({"memory": {"id": "m-1"}}))
    };
    let agentcore = |summary: &str, method: &str, path: &str, request: &Value| {
        let line = format!("{method} bedrock-agentcore.us-east-1.amazonaws.com/memories/{path}");
        write(&format!("{summary} provider=aws.bedrock"), &line, request)
    };
    let (none, content) = (json!(null), json!({"content": {"text": QUERY}}));
    vec![
        write("upsert_memory provider=mem0", "POST api.mem0.ai/v3/memories/add/", &messages),
        write("upsert_memory provider=mem0", "POST mem0:8000/memories", &messages),
        write(
            &format!("update_memory record={RECORD} count=1 provider=mem0"),
            &format!("PUT api.mem0.ai/v1/memories/{RECORD}/"),
            &json!({"text": QUERY}),
        ),
        write(
            "update_memory count=2 provider=mem0",
            "PUT api.mem0.ai/v1/batch/",
            &json!({"memories": [{"text": QUERY}, {}]}),
        ),
        write("delete_memory provider=mem0", "DELETE api.mem0.ai/v1/memories/", &none),
        write(
            "create_memory count=1 provider=zep",
            "POST api.getzep.com/api/v2/threads/PLANTED/messages",
            &messages,
        ),
        write(
            "create_memory count=1 provider=zep",
            "POST api.getzep.com/api/v2/graph",
            &json!({"data": QUERY}),
        ),
        write("delete_memory provider=zep", "DELETE api.getzep.com/api/v2/users/PLANTED", &none),
        write("delete_memory_store provider=zep", "DELETE api.getzep.com/api/v2/graph/PLANTED", &none),
        agentcore(
            "create_memory store=m-1 count=1",
            "POST",
            "m-1/events",
            &json!({"payload": [{"conversational": content}]}),
        ),
        agentcore(
            "update_memory store=m-1 count=1",
            "POST",
            "m-1/memoryRecords/batchUpdate",
            &json!({"records": [content]}),
        ),
        agentcore("delete_memory store=m-1", "DELETE", "m-1/actor/PLANTED/sessions/PLANTED/events/1", &none),
        agentcore("create_memory_store store=m-1", "POST", "create", &none),
    ]
}

#[test]
fn each_sample_gives_its_span_and_the_evidence_in_its_request() {
    for Sample { exchange, summary, inputs } in searches().into_iter().chain(memory_writes()) {
        let seen = Rig::new(false).play(&exchange).unwrap_or_else(|| panic!("no call: {}", exchange.line));
        assert_eq!(seen.summary(), summary, "{}", exchange.line);
        let text = if matches!(inputs, Text | Both) { format!("{QUERY}\n") } else { String::new() };
        let vector = VectorPrint::new(VECTOR).filter(|_| matches!(inputs, Vector | Both));
        assert_eq!(seen.question().text.0, text, "{summary}");
        assert_eq!(seen.question().vectors, Vec::from_iter(vector), "{summary}");
        assert!(
            seen.leaf().content.is_none() && !format!("{:?}", seen.call).contains("PLANTED"),
            "{summary}"
        );
    }
}

#[test]
fn each_search_gives_its_documents() {
    for Sample { exchange, inputs, .. } in searches() {
        let texts = FOUND.map(|(.., text)| text);
        assert_eq!(Rig::new(false).play(&exchange).unwrap().found(), texts, "{}", exchange.line);

        let seen = Rig::new(true).play(&exchange).unwrap();
        let content = seen.leaf().content.as_ref().unwrap();
        assert_eq!(
            content.query.as_ref().map(|query| &*query.0),
            matches!(inputs, Text | Both).then_some(QUERY)
        );
        let documents: Vec<_> = (content.documents.iter())
            .map(|found| {
                (&*found.id.as_ref().unwrap().0, found.score.unwrap(), &*found.text.as_ref().unwrap().0)
            })
            .collect();
        assert_eq!(documents, [("7", 0.9, texts[0]), ("8", 0.5, texts[1])], "{}", exchange.line);
        assert!(!content.cut);
    }
}

#[test]
fn what_is_written_to_memory_is_content_and_no_finding() {
    for Sample { exchange, inputs, .. } in memory_writes() {
        let seen = Rig::new(true).play(&exchange).unwrap();
        let content = seen.leaf().content.as_ref().unwrap();
        let texts: Vec<_> =
            content.documents.iter().map(|record| &*record.text.as_ref().unwrap().0).collect();
        assert_eq!(texts, Vec::from_iter((inputs == Text).then_some(QUERY)), "{}", exchange.line);
        assert!(content.query.is_none() && seen.found().is_empty());
    }
}
