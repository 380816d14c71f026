//! `Retrieve` from a knowledge base of Amazon Bedrock, which it knows by id.

use overhear_json::Json;

use crate::answer::Answer;
use crate::body::Format;
use crate::hit::Hit;
use crate::question::Question;
use crate::route::{Head, Route, Service};

static BEDROCK: Service = Service::hosted("aws.bedrock");

pub fn route(head: Head<'_>) -> Option<Route> {
    Some(match (head.method, head.path) {
        ("POST", [.., "knowledgebases", id, "retrieve"]) => {
            // An ARN may stand for the id. It ends in `/{id}`, and holds the account's number.
            BEDROCK.search(&RETRIEVE, &RESULTS).source(id.rsplit("%2F").next()?)
        }
        ("GET" | "PUT" | "POST", ["knowledgebases"] | ["knowledgebases", _]) => {
            BEDROCK.naming(&KNOWLEDGE_BASES)
        }
        _ => return None,
    })
}

static RETRIEVE: Format<Question> = Format::json(|question, request| {
    let search = request
        .get("retrievalConfiguration")
        .any(&["vectorSearchConfiguration", "managedSearchConfiguration"]);
    // A reranker keeps fewer than the search fetches.
    let reranked = search.at("rerankingConfiguration.bedrockRerankingConfiguration.numberOfRerankedResults");
    let top_k = [search.get("numberOfResults"), reranked].into_iter().filter_map(Json::count).min();
    question.query_if(request.has("retrievalQuery"), top_k);
    question.texts(request.at("retrievalQuery.text"));
});

static RESULTS: Format<Answer> = Format::Json {
    lists: &["retrievalResults"],
    item: |answer, _, result| answer.hit(result, read_result),
    document: |answer, response| answer.list(response.get("retrievalResults")),
};

fn read_result(result: Json<'_>) -> Hit<'_> {
    let id = result.at("metadata.x-amz-bedrock-kb-chunk-id").or(result.get("documentId"));
    Hit::default()
        .id(id.str().decode())
        .score(result.get("score").f64())
        .text(result.at("content.text").str())
}

static KNOWLEDGE_BASES: Format<Answer> = Format::Json {
    lists: &["knowledgeBaseSummaries"],
    item: |answer, _, summary| answer.name(summary, "knowledgeBaseId"),
    document: |answer, response| answer.name(response.get("knowledgeBase"), "knowledgeBaseId"),
};
