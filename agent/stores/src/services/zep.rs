//! Zep. Its graphs, threads and sessions are named after users, so no id is read from a path.

use overhear_json::Json;

use crate::answer::{Answer, Shape};
use crate::body::Format;
use crate::hit::Hit;
use crate::memory::Operation;
use crate::question::Question;
use crate::route::{Head, Proof, Route, Service};

static ZEP: Service = Service::hosted("zep");

pub fn route(head: Head<'_>) -> Option<Route> {
    let version = head.path.windows(2).position(|pair| matches!(pair, ["api", "v2" | "v4"]))?;
    let path = &head.path[version + 2..];
    let search = |request, response| ZEP.memory(Operation::Search, request, response);
    let write = |operation, request| ZEP.memory(operation, request, &Format::Unread);
    let route = match (head.method, path) {
        ("POST", ["graph", "search"] | ["graphs", _, "search", _]) => search(&SEARCH, &FOUND),
        ("POST", ["graphs", _, "context"]) => search(&SEARCH, &CONTEXT),
        ("GET", ["threads", _, "context"] | ["sessions", _, "memory"]) => search(&Format::Unread, &CONTEXT),
        ("POST", ["threads", _, "messages" | "messages-batch"] | ["sessions", _, "memory"]) => {
            write(Operation::Create, &LISTED)
        }
        ("POST", ["graph-batch"]) => write(Operation::Create, &LISTED),
        ("POST", ["graph"] | ["graphs", _, "episodes"]) => write(Operation::Create, &EPISODE),
        (
            "PATCH",
            ["graph", "edge" | "node" | "episodes", id] | ["graphs", _, "edges" | "nodes" | "episodes", id],
        ) => write(Operation::Update, &Format::Unread).record(id),
        (
            "DELETE",
            ["graph", "edge" | "node" | "episodes", id] | ["graphs", _, "edges" | "nodes" | "episodes", id],
        ) => write(Operation::Delete, &Format::Unread).record(id),
        ("DELETE", ["threads" | "users", _] | ["sessions", _, "memory"]) => {
            write(Operation::Delete, &Format::Unread)
        }
        ("POST", ["graph", "create"] | ["graphs"]) => write(Operation::CreateStore, &Format::Unread),
        ("DELETE", ["graph" | "graphs", _]) => write(Operation::DeleteStore, &Format::Unread),
        _ => return None,
    };
    // Other services have such paths too. Without a sign of Zep's client, only a search's answer can tell.
    if head.host().ends_with(".getzep.com") || head.header("x-fern-sdk-name").contains("zep") {
        return Some(route);
    }
    matches!(path, ["graph", "search"]).then(|| route.proved_by(Proof::Answer))
}

static SEARCH: Format<Question> = Format::json(|question, request| {
    question.query_if(request.get("query").is_string(), request.get("limit").count());
    question.texts(request.get("query"));
});

const LISTS: &[&str] = &["items", "edges", "nodes", "episodes", "observations", "thread_summaries"];

static FOUND: Format<Answer> = Format::Json {
    lists: LISTS,
    item: |answer, _, record| {
        if record.has("uuid") {
            let text = record.any(&["fact", "summary", "content"]).str();
            answer.hit(record, |record| Hit::of(record, "uuid", "score").text(text));
        } else {
            answer.has_strangers = true;
        }
    },
    document: |answer, response| {
        if response.has("context") && answer.hits.count == 0 {
            return read_context(answer, response);
        }
        // Zep leaves out a list that is empty.
        answer.recognise(response.is_object());
        if !answer.has_strangers {
            answer.shape = Shape::Counted;
        }
    },
};

/// One text for a prompt, which Zep has put together from records that it does not count.
static CONTEXT: Format<Answer> = Format::json(read_context);

fn read_context(answer: &mut Answer, response: Json<'_>) {
    answer.recognise(true);
    let context = response.get("context").str();
    if !context.is_empty() {
        answer.hits.add(|| Hit::default().text(context));
    }
}

static LISTED: Format<Question> = Format::Json {
    lists: &["messages", "episodes"],
    item: |question, _, record| question.counted_record(record.any(&["content", "data"]).str()),
    document: |question, request| question.count_if(request.has_any(&["messages", "episodes"])),
};

static EPISODE: Format<Question> = Format::json(|question, request| {
    question.count_if(request.has("data"));
    question.counted_record(request.get("data").str());
});
