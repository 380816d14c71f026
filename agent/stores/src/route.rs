//! What a service makes of a request's head.

use std::borrow::Cow;

use overhear_model::http::{Headers, Request};

use crate::answer::Answer;
use crate::body::Format;
use crate::memory::Operation;
use crate::question::Question;

/// A request's head, in the form that services match.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub method: &'a str,
    /// The path's segments, not yet percent-decoded. A proxy may have put its own in front.
    pub path: &'a [&'a str],
    pub request: &'a Request<'a>,
}

/// A request that may be a service's, and how to read it.
pub struct Route {
    pub service: &'static Service,
    pub purpose: Purpose,
    pub proof: Proof,
    pub request: &'static Format<Question>,
    pub response: &'static Format<Answer>,
    /// The data source or memory store, where the head names it.
    pub source: Option<String>,
    /// The one memory record that the call is about.
    pub record: Option<String>,
}

pub struct Service {
    /// A store's `db.system.name`. It also keeps the ids of different services apart.
    pub system: &'static str,
    /// Its `gen_ai.provider.name`, if it is a hosted GenAI service.
    pub provider: Option<&'static str>,
    /// Another service with the same API that the headers of a request or response may name instead.
    pub fork: fn(Headers<'_>) -> Option<&'static Service>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Search,
    Memory(Operation),
    /// It is no call of ours, but tells the names of data sources that searches know only by id.
    Naming,
}

/// What shows that an exchange is the service's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    /// The head does, so it is a call even if its body is lost.
    Head,
    /// The request's body does.
    Request,
    /// Other services take the same request, so only a document in the answer does.
    Answer,
}

impl Head<'_> {
    /// Without a port. Empty if unknown.
    pub fn host(&self) -> &str {
        let authority = self.request.authority.unwrap_or_default();
        authority.split_once(':').map_or(authority, |(host, _)| host)
    }

    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.request.headers.get(name).unwrap_or_default()
    }
}

impl Service {
    pub const fn store(system: &'static str) -> Self {
        Self { system, provider: None, fork: |_| None }
    }

    pub const fn hosted(provider: &'static str) -> Self {
        Self { provider: Some(provider), ..Self::store(provider) }
    }

    pub fn search(
        &'static self,
        request: &'static Format<Question>,
        response: &'static Format<Answer>,
    ) -> Route {
        let purpose = Purpose::Search;
        Route { service: self, purpose, proof: Proof::Head, request, response, source: None, record: None }
    }

    pub fn memory(
        &'static self,
        operation: Operation,
        request: &'static Format<Question>,
        response: &'static Format<Answer>,
    ) -> Route {
        Route { purpose: Purpose::Memory(operation), ..self.search(request, response) }
    }

    pub fn naming(&'static self, response: &'static Format<Answer>) -> Route {
        Route { purpose: Purpose::Naming, ..self.search(&Format::Unread, response) }
    }
}

impl Route {
    /// Names the data source by a segment of the path.
    pub fn source(self, segment: &str) -> Self {
        Self { source: overhear_json::text::name(&decode(segment)), ..self }
    }

    /// Names the record by a segment of the path, if that has the form of an id that a service makes.
    pub fn record(self, segment: &str) -> Self {
        let is_id =
            segment.len() >= 32 && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        Self { record: overhear_json::text::name(segment).filter(|_| is_id), ..self }
    }

    pub fn proved_by(self, proof: Proof) -> Self {
        Self { proof, ..self }
    }
}

fn decode(segment: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(segment).decode_utf8_lossy()
}
