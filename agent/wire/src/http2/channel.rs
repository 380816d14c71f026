//! Whether a connection that a gRPC library owns is worth copying.
//!
//! Such a channel carries the calls of one server and nothing else, so its first call speaks for the rest.

use overhear_model::http::{Headers, Interest};

/// Services that are read although most of their calls are not, such as the inserts before a search.
/// A skip would cost the header table, and with it the paths of later calls.
const READ_SERVICES: [&str; 8] = [
    "/milvus.",
    "/qdrant.",
    "/weaviate.",
    "/VectorService/",
    "/google.ai.",
    "/google.cloud.aiplatform.",
    "/google.cloud.discoveryengine.",
    "/xai_api.",
];

/// Health checks and reflection, which any server may offer.
const COMMON_SERVICES: &str = "/grpc.";

/// A proxy passes gRPC's headers on, and may send other requests beside them.
const FORWARDING_HEADERS: [&str; 4] = ["x-forwarded-for", "x-forwarded-proto", "forwarded", "via"];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Channel {
    /// No request has told yet.
    #[default]
    Unknown,
    /// It is no gRPC library's, or its calls are read.
    Copied,
    /// The sink ignored its first call, or the observed end is its server.
    Unwanted,
    /// The sink wants its calls, which matter only in an agent.
    WantedInAgents,
    /// The source has been asked to copy it only in an agent.
    Idle,
}

impl Channel {
    /// Notes a request, and the sink's answer to it.
    pub fn note(&mut self, stream: u32, request: Call, interest: Interest) {
        let Call { path, headers, is_client } = request;
        match self {
            Self::Unknown => {}
            Self::Unwanted if is_client && interest != Interest::Ignore => {
                return *self = Self::WantedInAgents;
            }
            _ => return,
        }
        let starts = |name, prefix| headers.get(name).is_some_and(|value| value.starts_with(prefix));
        let is_grpc = starts("content-type", "application/grpc")
            && starts("user-agent", "grpc-")
            && FORWARDING_HEADERS.iter().all(|name| headers.get(name).is_none());
        let is_read = READ_SERVICES.iter().any(|service| path.starts_with(service));
        *self = match interest {
            _ if !is_grpc || is_read && (is_client || interest == Interest::Keep) => Self::Copied,
            // A channel that only checks health is judged in the end too.
            _ if path.starts_with(COMMON_SERVICES) && stream < 64 => Self::Unknown,
            Interest::Heads | Interest::Keep if is_client => Self::WantedInAgents,
            _ => Self::Unwanted,
        };
    }
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// Empty if unknown.
    pub path: &'a str,
    pub headers: Headers<'a>,
    /// Whether the observed end makes it.
    pub is_client: bool,
}
