//! Amazon Bedrock AgentCore Memory. Its actors, sessions and namespaces name users, so they are not read.

use overhear_json::{Json, Str};

use crate::answer::Answer;
use crate::body::Format;
use crate::hit::Hit;
use crate::memory::Operation;
use crate::question::Question;
use crate::route::{Head, Route, Service};

static AGENTCORE: Service = Service::hosted("aws.bedrock");

pub fn route(head: Head<'_>) -> Option<Route> {
    let ["memories", store, path @ ..] = head.path else { return None };
    // A signature's scope names the service, also at a private endpoint.
    if !head.host().contains("bedrock-agentcore")
        && !head.header("authorization").contains("/bedrock-agentcore/")
    {
        return None;
    }
    let search = |request, response| AGENTCORE.memory(Operation::Search, request, response);
    let write = |operation, request| AGENTCORE.memory(operation, request, &Format::Unread);
    let batch = |operation| AGENTCORE.memory(operation, &BATCH, &BATCH_OUTCOME);
    let route = match (head.method, path) {
        ("POST", []) if *store == "create" => {
            return Some(AGENTCORE.memory(Operation::CreateStore, &Format::Unread, &CREATED));
        }
        ("DELETE", ["delete"]) => write(Operation::DeleteStore, &Format::Unread),
        ("POST", ["retrieve" | "memoryRecords"]) => search(&SEARCH, &RECORDS),
        ("POST", ["actor", _, "sessions", _]) => search(&SEARCH, &EVENTS),
        ("POST", ["events"]) => write(Operation::Create, &EVENT),
        ("POST", ["memoryRecords", "batchCreate"]) => batch(Operation::Create),
        ("POST", ["memoryRecords", "batchUpdate"]) => batch(Operation::Update),
        ("POST", ["memoryRecords", "batchDelete"]) => batch(Operation::Delete),
        ("DELETE", ["memoryRecords", id]) => write(Operation::Delete, &Format::Unread).record(id),
        ("DELETE", ["actor", _, "sessions", _, "events", _]) => write(Operation::Delete, &Format::Unread),
        _ => return None,
    };
    // An ARN may stand for the id. It ends in `/{id}`, and holds the account's number.
    Some(route.source(store.rsplit("%2F").next()?))
}

/// Also serves the calls that list records or events.
static SEARCH: Format<Question> = Format::json(|question, request| {
    let limits = [request.at("searchCriteria.topK"), request.get("maxResults")];
    question.query_if(true, limits.into_iter().filter_map(Json::count).min());
    question.texts(request.at("searchCriteria.searchQuery"));
});

static RECORDS: Format<Answer> = Format::Json {
    lists: &["memoryRecordSummaries"],
    item: |answer, _, record| {
        answer.hit(record, |record| {
            Hit::of(record, "memoryRecordId", "score").text(record.at("content.text").str())
        });
    },
    document: |answer, response| answer.list(response.get("memoryRecordSummaries")),
};

static EVENTS: Format<Answer> = Format::Json {
    lists: &["events"],
    item: |answer, _, event| {
        let text = turns(event).next().unwrap_or_default();
        answer.hit(event, |event| Hit::default().id(event.get("eventId").str().decode()).text(text));
    },
    document: |answer, response| answer.list(response.get("events")),
};

static EVENT: Format<Question> = Format::json(|question, event| {
    question.count_if(true);
    question.record_count = Some(1);
    turns(event).for_each(|text| question.record(text));
});

fn turns(event: Json<'_>) -> impl Iterator<Item = Str<'_>> {
    event.get("payload").items().map(|part| part.at("conversational.content.text").str())
}

static BATCH: Format<Question> = Format::Json {
    lists: &["records"],
    item: |question, _, record| question.counted_record(record.at("content.text").str()),
    document: |question, request| question.count_if(request.has("records")),
};

static BATCH_OUTCOME: Format<Answer> = Format::json(|answer, response| {
    answer.recognise(true);
    let failed = response.get("failedRecords").first();
    if failed.exists() {
        answer.fail(failed.get("errorCode").count());
    }
});

static CREATED: Format<Answer> = Format::json(|answer, response| {
    answer.recognise(true);
    answer.store = response.at("memory.id").str().name();
});
