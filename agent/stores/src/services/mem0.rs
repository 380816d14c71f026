//! Mem0: its platform, and the server that users host themselves.

use overhear_json::Json;

use crate::answer::Answer;
use crate::body::Format;
use crate::hit::Hit;
use crate::memory::Operation;
use crate::question::Question;
use crate::route::{Head, Proof, Route, Service};

static MEM0: Service = Service::hosted("mem0");

pub fn route(head: Head<'_>) -> Option<Route> {
    let platform_path = match head.path {
        [.., "v1" | "v2" | "v3", "memories" | "batch"] => &head.path[head.path.len() - 1..],
        [.., "v1" | "v2" | "v3", "memories", _] => &head.path[head.path.len() - 2..],
        _ => return self_hosted_route(head),
    };
    let is_mem0 = head.host().ends_with(".mem0.ai")
        || head.header("authorization").starts_with("Token m0-")
        || !head.header("mem0-user-id").is_empty();
    let is_first_version = head.path.contains(&"v1");
    let write = |operation, request| MEM0.memory(operation, request, &Format::Unread);
    // Other programs have `memories` too. Without a sign of Mem0's client, only a body can tell.
    let proof = if is_mem0 { Proof::Head } else { Proof::Request };
    Some(match (head.method, platform_path) {
        ("POST", ["memories", "search"]) => {
            MEM0.memory(Operation::Search, &SEARCH, &MEMORIES).proved_by(proof)
        }
        ("POST", ["memories", "add"]) => write(Operation::Upsert, &ADD).proved_by(proof),
        ("POST", ["memories"]) if is_first_version => write(Operation::Upsert, &ADD).proved_by(proof),
        _ if !is_mem0 => return None,
        ("GET" | "POST", ["memories"]) => MEM0.memory(Operation::Search, &Format::Unread, &MEMORIES),
        ("PUT", ["memories", id]) => write(Operation::Update, &UPDATE).record(id),
        ("DELETE", ["memories", id]) => write(Operation::Delete, &Format::Unread).record(id),
        ("DELETE", ["memories"]) => write(Operation::Delete, &Format::Unread),
        ("PUT", ["batch"]) => write(Operation::Update, &BATCH),
        ("DELETE", ["batch"]) => write(Operation::Delete, &BATCH),
        _ => return None,
    })
}

fn self_hosted_route(head: Head<'_>) -> Option<Route> {
    Some(match (head.method, head.path) {
        ("POST", ["search"]) => MEM0.memory(Operation::Search, &SEARCH, &MEMORIES).proved_by(Proof::Answer),
        ("POST", ["memories"]) => {
            MEM0.memory(Operation::Upsert, &ADD, &Format::Unread).proved_by(Proof::Request)
        }
        _ => return None,
    })
}

/// Whether a request says whose memories it means, as all of Mem0's must.
fn has_owner(request: Json<'_>) -> bool {
    request.has_any(&["user_id", "agent_id", "run_id", "app_id", "filters"])
}

static SEARCH: Format<Question> = Format::json(|question, request| {
    let is_search = request.get("query").is_string() && has_owner(request);
    question.query_if(is_search, request.any(&["top_k", "limit"]).count());
    question.texts(request.get("query"));
});

/// The first versions answer with a bare list.
static MEMORIES: Format<Answer> = Format::Json {
    lists: &["results"],
    item: |answer, _, memory| {
        if memory.has("memory") {
            answer.hit(memory, |memory| Hit::of(memory, "id", "score").text(memory.get("memory").str()));
        } else {
            answer.has_strangers = true;
        }
    },
    document: |answer, response| answer.list(response.get("results").or(response)),
};

/// The service distils the messages, so how many records they make is not known.
static ADD: Format<Question> = Format::Json {
    lists: &["messages"],
    item: |question, _, message| question.record(message.get("content").str()),
    document: |question, request| question.count_if(request.has("messages") && has_owner(request)),
};

static UPDATE: Format<Question> = Format::json(|question, request| {
    question.count_if(true);
    question.record(request.get("text").str());
});

static BATCH: Format<Question> = Format::Json {
    lists: &["memories"],
    item: |question, _, memory| question.counted_record(memory.get("text").str()),
    document: |question, request| question.count_if(request.has("memories")),
};
