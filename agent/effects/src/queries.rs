//! Database queries, and among them pgvector's searches.

use foldhash::HashMap;
use overhear_model::call::{CallEvent, CallId, Server};
use overhear_model::ignored::Ignored;
use overhear_model::leaf::{Leaf, LeafKind, names};
use overhear_model::memory::{Charge, HeapSize, hash_entry};
use overhear_model::query::{Answer, Outcome, Query, QueryEvent, QueryEventKind, QueryId, System};
use overhear_model::time::Time;

use crate::evidence;
use crate::output::{Origin, Output};
use crate::pgvector::Retrieval;

pub struct Queries {
    open: HashMap<QueryId, (CallId, Open, Charge)>,
    content: bool,
}

struct Open {
    origin: Origin,
    system: System,
    operation: Option<&'static str>,
    retrieval: Option<Box<Retrieval>>,
}

impl Queries {
    pub fn new(content: bool) -> Self {
        Self { open: HashMap::default(), content }
    }

    pub fn event(&mut self, event: QueryEvent, output: &mut Output) {
        let QueryEvent { query: id, time, kind } = event;
        match kind {
            QueryEventKind::Start(query) => self.start(id, query, time, output),
            QueryEventKind::Row(fields) => {
                if let Some((_, Open { retrieval: Some(retrieval), .. }, _)) = self.open.get_mut(&id) {
                    retrieval.add_row(fields, &output.budget);
                }
            }
            QueryEventKind::Finish(outcome) => {
                if let Some((call, open, _)) = self.open.remove(&id) {
                    output.events.push_back(open.finish(call, outcome, time));
                }
            }
        }
    }

    fn start(&mut self, id: QueryId, query: &Query, start: Time, output: &mut Output) {
        let mut trail = evidence::of_query(query);
        let content = self.content && !query.connection.process.content_denied;
        let server =
            query.server.map(|server| Server { address: server.ip().to_string(), port: Some(server.port()) });
        let open = Open {
            origin: Origin { connection: query.connection.clone(), server, offset: 0, start },
            system: query.system,
            operation: query.operation,
            retrieval: Retrieval::recognise(query, content, &mut trail),
        };
        let size = hash_entry::<QueryId, (CallId, Open, Charge)>()
            + open.origin.server.heap_size()
            + open.retrieval.heap_size();
        let mut charge = Charge::default();
        if charge.set(size, &output.budget).is_err() {
            return output.health.ignore(Ignored::EffectLimit, query.connection);
        }
        query.is_search.set(open.retrieval.is_some());
        let call = output.announce(&open.origin, open.leaf(None), trail, start);
        self.open.insert(id, (call, open, charge));
    }
}

impl Open {
    fn leaf(&self, answer: Option<&Answer>) -> Leaf {
        let rows = answer.and_then(|answer| answer.rows);
        if let Some(retrieval) = &self.retrieval {
            return retrieval.search(rows).leaf(self.origin.server.as_ref());
        }
        // These two leave it to the answer what they did.
        let stated = self.operation.filter(|operation| !matches!(*operation, "WITH" | "EXECUTE"));
        let operation = stated.or(answer.and_then(|answer| answer.operation)).or(self.operation);
        let mut leaf = Leaf::new(LeafKind::Query, operation.unwrap_or(self.system.as_str()));
        leaf.set(names::DB_SYSTEM, Some(self.system.as_str()));
        leaf.set(names::DB_OPERATION, operation);
        leaf.set(names::ROWS, rows);
        self.origin.name_server(&mut leaf);
        leaf
    }

    fn finish(self, id: CallId, outcome: &Outcome, end: Time) -> CallEvent {
        CallEvent::Finished(match outcome {
            Outcome::Unpaired | Outcome::NotRun => return CallEvent::Withdrawn(id),
            Outcome::Cut(ending) => {
                let mut call = self.origin.call(id, self.leaf(None), end);
                call.cut_short(*ending);
                call
            }
            Outcome::Answered(answer) => {
                let mut call = self.origin.call(id, self.leaf(Some(answer)), end);
                call.error.clone_from(&answer.error);
                call.clues.trail =
                    self.retrieval.filter(|_| answer.rows.is_some()).map(|found| found.into_trail());
                call
            }
        })
    }
}
