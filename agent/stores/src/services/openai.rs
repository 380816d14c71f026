//! The search in one of OpenAI's vector stores, which it knows by id.

use crate::answer::Answer;
use crate::body::Format;
use crate::hit::Hit;
use crate::question::Question;
use crate::route::{Head, Route, Service};

static OPENAI: Service = Service::hosted("openai");

pub fn route(head: Head<'_>) -> Option<Route> {
    Some(match (head.method, head.path) {
        ("POST", [.., "vector_stores", id, "search"]) => OPENAI.search(&SEARCH, &RESULTS).source(id),
        ("GET" | "POST", [.., "vector_stores"] | [.., "vector_stores", _]) => OPENAI.naming(&STORES),
        _ => return None,
    })
}

/// A list of texts is still one search, with one list of results.
static SEARCH: Format<Question> = Format::json(|question, request| {
    question.query_if(request.has("query"), request.get("max_num_results").count());
    question.texts(request.get("query"));
});

static RESULTS: Format<Answer> = Format::Json {
    lists: &["data"],
    item: |answer, _, result| {
        answer.hit(result, |result| {
            Hit::of(result, "file_id", "score").text(result.get("content").first().get("text").str())
        });
    },
    document: |answer, page| answer.list(page.get("data")),
};

/// One store, or a page of them.
static STORES: Format<Answer> = Format::Json {
    lists: &["data"],
    item: |answer, _, store| answer.name(store, "id"),
    document: |answer, store| answer.name(store, "id"),
};
