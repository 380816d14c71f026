//! Follows one exchange that a service has claimed by its head, and makes a call of it.
//!
//! It is `Asking` until its request is over. If that turns out to be the service's, the call is announced and
//! the exchange is `Answering`, until it is finished or its response withdraws it.

use overhear_model::call::{Call, CallEvent, CallId, CallKind, Clues, Maker};
use overhear_model::content::Text;
use overhear_model::http::{
    Ending, Headers, HttpEventKind as Kind, Incomplete, Interest, Part, Request, Response,
};
use overhear_model::ignored::Ignored;
use overhear_model::leaf::{Leaf, LeafKind, Trail, names};
use overhear_model::memory::HeapSize;
use overhear_model::search::{Search, SearchContent};
use overhear_model::time::Time;

use crate::Context;
use crate::answer::{Answer, Named, Shape};
use crate::body::Body;
use crate::catalog::Key;
use crate::hit::Hits;
use crate::memory::Operation;
use crate::question::{Intent, Question};
use crate::route::{Proof, Purpose, Route};

/// How many queries a batch holds. One alone does not say so.
const QUERIES: &str = "overhear.retrieval.queries";

pub struct Exchange {
    phase: Phase,
    route: Route,
    /// Its id and kind are set when it is yielded.
    call: Call,
    search: Search,
    request: Body<Question>,
    response: Body<Answer>,
    /// As it was set when the request began.
    reads_keywords: bool,
    /// When the response's last piece came.
    last_heard: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Asking,
    Answering,
}

impl HeapSize for Exchange {
    fn heap_size(&self) -> usize {
        let names = self.route.source.heap_size() + self.route.record.heap_size();
        let bodies = self.request.heap_size() + self.response.heap_size();
        names + bodies + self.call.heap_size() + self.search.heap_size()
    }
}

impl Exchange {
    pub fn open(context: &Context, route: Route, request: &Request<'_>, start: Time) -> Self {
        let content = context.content && !request.connection.process.content_denied;
        let call = Call {
            id: CallId::default(),
            connection: request.connection.clone(),
            side: request.side,
            offset: request.offset,
            start,
            end: start,
            server: request.server(),
            status: None,
            error: None,
            incomplete: None,
            clues: Clues { traceparent: request.headers.traceparent(), ..Clues::default() },
            kind: CallKind::Leaf(Leaf::new(LeafKind::Retrieval, "")),
        };
        let mut exchange = Self {
            phase: Phase::Asking,
            call,
            search: Search { content: content.then(Box::default), ..Search::default() },
            request: Body::new(route.request, Question::new(content)),
            response: Body::new(route.response, Answer::new(content)),
            route,
            reads_keywords: context.reads_keywords,
            last_heard: start,
        };
        exchange.identify(request.headers);
        exchange
    }

    pub fn event(&mut self, context: &mut Context, kind: Kind<'_>, time: Time) -> Interest {
        if self.phase == Phase::Asking {
            match kind {
                Kind::Request(_) => {}
                Kind::Body { part: Part::Request, bytes } => self.request.feed(bytes, &context.limits),
                Kind::Message { part: Part::Request, data, .. } => self.request.message(data),
                Kind::Lost { part: Part::Request, cause } => self.request.lose(cause),
                Kind::End(Part::Request) => {
                    self.request.end(Incomplete::Malformed);
                    return self.conclude_request(context, time);
                }
                // The server answered, or one side gave up, before the request was over.
                _ => {
                    self.request.end(Incomplete::BytesLost);
                    if self.conclude_request(context, time) == Interest::Ignore {
                        return Interest::Ignore;
                    }
                    return self.answer_event(context, kind, time);
                }
            }
            return if self.request.flaw().is_some() {
                self.conclude_request(context, time)
            } else {
                Interest::Keep
            };
        }
        self.answer_event(context, kind, time)
    }

    /// Gives up what grows with the bodies, at the cost of a mark on the call.
    pub fn shed(&mut self, context: &mut Context, time: Time) -> Interest {
        self.request.facts.records.shed();
        self.response.facts.hits.shed();
        self.response.facts.names = Vec::new();
        self.search.content = None;
        match self.phase {
            Phase::Asking => {
                self.request.lose(Incomplete::MemoryLimit);
                self.conclude_request(context, time)
            }
            Phase::Answering => {
                self.response.lose(Incomplete::MemoryLimit);
                self.interest()
            }
        }
    }

    /// Ends an exchange for which there is no room even after [`Self::shed`].
    pub fn evict(&mut self, context: &mut Context, time: Time) -> Interest {
        debug_assert!(self.phase == Phase::Answering);
        context.health.ignore(Ignored::MemoryLimit, &self.call.connection);
        self.finish(context, Ending::Unknown(Incomplete::MemoryLimit), time)
    }

    /// Announces the call, unless the request shows that there is none.
    fn conclude_request(&mut self, context: &mut Context, time: Time) -> Interest {
        self.phase = Phase::Answering;
        if self.route.purpose == Purpose::Naming {
            return Interest::Keep;
        }
        let (flaw, question) = (self.request.flaw(), &self.request.facts);
        let is_call = match flaw {
            None => question.intent != Intent::None || self.request.is_unread(),
            Some(cause) => self.route.proof == Proof::Head && cause != Incomplete::Malformed,
        };
        if !is_call || question.intent == Intent::Keywords && !self.reads_keywords {
            if let Some(cause) = flaw.filter(|&cause| is_limit(cause)) {
                context.health.ignore(cause.into(), &self.call.connection);
            }
            return Interest::Ignore;
        }
        self.describe_request(context);
        context.calls += 1;
        self.call.id = CallId::new(Maker::Stores, context.calls);
        self.call.incomplete = flaw;

        let content = self.search.content.take();
        let trail = self.request.facts.take_trail();
        context.events.push_back(CallEvent::Requested(self.snapshot(trail, time)));
        self.search.content = content;
        self.interest()
    }

    fn describe_request(&mut self, context: &mut Context) {
        let is_whole = self.request.flaw().is_none();
        let question = &mut self.request.facts;
        let mut source = self.route.source.take();
        // The queries that were not seen may differ from those that were.
        if is_whole {
            source = std::mem::take(&mut question.source).or(source);
            self.search.top_k = std::mem::take(&mut question.top_k).or(None);
        } else {
            question.queries = 0;
            question.record_count = None;
        }
        let key = |id| Key::new(self.route.service, &self.call.connection.process, id);
        self.search.data_source = source.map(|id| context.catalog.name(key(id)));
        if !reads_documents(self.route.purpose) {
            self.search.documents = question.record_count.or(self.route.record.as_ref().map(|_| 1));
        }
        let Some(content) = &mut self.search.content else { return };
        if reads_documents(self.route.purpose) {
            let (query, cut) = question.wording();
            content.query = (!query.is_empty()).then(|| Text(query.to_owned()));
            content.cut = cut || !is_whole;
        } else {
            move_documents(&mut question.records, content, is_whole);
        }
    }

    fn answer_event(&mut self, context: &mut Context, kind: Kind<'_>, time: Time) -> Interest {
        let is_read = self.call.error.is_none();
        match kind {
            Kind::Response(response) => self.read_head(response),
            Kind::Trailers(trailers) => self.read_grpc_status(trailers),
            Kind::Body { part: Part::Response, bytes } if is_read => {
                self.response.feed(bytes, &context.limits)
            }
            Kind::Message { part: Part::Response, data, .. } if is_read => self.response.message(data),
            Kind::Lost { part: Part::Response, cause } if is_read => self.response.lose(cause),
            Kind::End(Part::Response) => self.response.end(Incomplete::Malformed),
            Kind::Finish(ending) => return self.finish(context, ending, time),
            _ => return self.interest(),
        }
        self.last_heard = time;
        let is_redirected = self.call.status.is_some_and(|status| (300..400).contains(&status));
        if is_redirected || self.is_garbled_stranger() {
            return self.withdraw(context);
        }
        self.interest()
    }

    fn read_head(&mut self, response: &Response<'_>) {
        self.call.status = response.status;
        self.call.error = response.status.filter(|&status| status >= 400).map(|status| status.to_string());
        self.read_grpc_status(response.headers);
        self.identify(response.headers);
    }

    fn read_grpc_status(&mut self, headers: Headers<'_>) {
        if let Some(error) = headers.grpc_error() {
            self.call.error = Some(error.to_owned());
        }
    }

    fn identify(&mut self, headers: Headers<'_>) {
        self.route.service = (self.route.service.fork)(headers).unwrap_or(self.route.service);
    }

    /// Whether the response is in no format of the service's, on a path that others use too.
    fn is_garbled_stranger(&self) -> bool {
        let is_garbled = self.response.flaw() == Some(Incomplete::Malformed);
        is_garbled && self.route.proof != Proof::Head && self.response.facts.hits.count == 0
    }

    /// An error's body is not needed, and gRPC's status comes only with the bodies.
    fn interest(&self) -> Interest {
        let is_of_use = self.call.error.is_none() && !self.response.is_unread();
        let is_answered = self.call.status.is_some();
        if is_of_use || !is_answered { Interest::Keep } else { Interest::Heads }
    }

    fn finish(&mut self, context: &mut Context, ending: Ending, time: Time) -> Interest {
        let was_flawed = self.response.flaw().is_some();
        self.response.end(Incomplete::Malformed);
        if self.route.purpose == Purpose::Naming {
            self.learn_names(context);
            return Interest::Ignore;
        }
        let answer = &mut self.response.facts;
        self.call.error = self.call.error.take().or(answer.error.take());
        if self.is_disproved(ending) {
            return self.withdraw(context);
        }

        // A client may close its connection as soon as it has what it needs.
        let is_over = self.response.is_whole()
            || self.call.error.is_some()
            || self.response.is_unread() && self.call.status.is_some();
        let end = if is_over && ending != Ending::Complete { self.last_heard } else { time };
        // A body that was cut off by the ending is no flaw of its own.
        if self.call.error.is_none() && (was_flawed || ending == Ending::Complete) {
            self.call.incomplete = self.call.incomplete.or(self.response.flaw());
        }
        if !is_over {
            self.call.cut_short(ending);
        }
        let trail = self.describe_answer();
        context.events.push_back(CallEvent::Finished(self.snapshot(trail, end)));
        Interest::Ignore
    }

    fn is_disproved(&self, ending: Ending) -> bool {
        let answer = &self.response.facts;
        if self.route.proof == Proof::Answer {
            return answer.hits.count == 0;
        }
        let is_other_answer = self.response.is_whole() && answer.shape == Shape::Unknown;
        let is_no_answer = ending == Ending::Complete && self.is_garbled_stranger();
        self.call.error.is_none() && (is_other_answer || is_no_answer)
    }

    /// Returns the evidence in the answer.
    fn describe_answer(&mut self) -> Trail {
        let mut trail = Trail::default();
        let is_whole = self.response.is_whole() && self.call.error.is_none();
        let answer = &mut self.response.facts;
        self.search.data_source = self.search.data_source.take().or(answer.store.take());
        if reads_documents(self.route.purpose) {
            self.search.documents = (is_whole && answer.shape == Shape::Counted).then_some(answer.hits.count);
            let texts = answer.hits.kept.iter().filter_map(|document| document.text.as_ref());
            texts.for_each(|text| trail.add_document(&text.0));
            if let Some(content) = &mut self.search.content {
                move_documents(&mut answer.hits, content, is_whole || self.call.error.is_some());
            }
        }
        trail
    }

    fn learn_names(&mut self, context: &mut Context) {
        if !self.call.status.is_some_and(|status| (200..300).contains(&status)) {
            return;
        }
        let renamed = self.route.source.take().zip(self.request.facts.new_name.take());
        let renamed = renamed.map(|(id, name)| Named { id, name });
        for Named { id, name } in self.response.facts.names.drain(..).chain(renamed) {
            context.catalog.learn(Key::new(self.route.service, &self.call.connection.process, id), name);
        }
    }

    fn withdraw(&self, context: &mut Context) -> Interest {
        if self.route.purpose != Purpose::Naming {
            context.events.push_back(CallEvent::Withdrawn(self.call.id));
        }
        Interest::Ignore
    }

    /// The call as it is known now.
    fn snapshot(&mut self, trail: Trail, end: Time) -> Box<Call> {
        let (question, server) = (&self.request.facts, self.call.server.as_ref());
        self.search.system = self.route.service.system;
        let mut leaf = match self.route.purpose {
            Purpose::Memory(operation) => operation.leaf(&self.search, self.route.record.as_deref(), server),
            Purpose::Search | Purpose::Naming => self.search.leaf(server),
        };
        leaf.stands_alone = question.intent != Intent::Keywords;
        leaf.set(names::PROVIDER, self.route.service.provider);
        leaf.set(QUERIES, (question.queries > 1).then_some(question.queries));

        let mut call = Box::new(self.call.clone());
        call.end = end.max(call.start);
        call.clues.trail = Some(Box::new(trail));
        call.kind = CallKind::Leaf(leaf);
        call
    }
}

/// Whether the call's documents are in its answer, and not in its request.
fn reads_documents(purpose: Purpose) -> bool {
    matches!(purpose, Purpose::Search | Purpose::Memory(Operation::Search))
}

fn move_documents(hits: &mut Hits, content: &mut SearchContent, is_whole: bool) {
    content.documents = std::mem::take(&mut hits.kept);
    content.cut |= hits.cut || !is_whole;
}

/// Lost bytes are counted by their source, and what is malformed may be another service's.
fn is_limit(cause: Incomplete) -> bool {
    matches!(cause, Incomplete::MessageLimit | Incomplete::NestingLimit | Incomplete::MemoryLimit)
}
