//! One module for each store or memory service.

mod agentcore;
mod bedrock;
mod chroma;
mod elasticsearch;
mod mem0;
mod milvus;
mod openai;
mod pinecone;
mod qdrant;
mod weaviate;
mod zep;

use overhear_model::http::Request;

use crate::route::{Head, Route};

/// The first that claims a request reads it.
const SERVICES: &[fn(Head<'_>) -> Option<Route>] = &[
    agentcore::route,
    bedrock::route,
    chroma::route,
    elasticsearch::route,
    mem0::route,
    milvus::route,
    openai::route,
    pinecone::route,
    qdrant::route,
    weaviate::route,
    zep::route,
];

/// No service's path has more segments, even behind a proxy's.
const MAX_SEGMENTS: usize = 16;

/// Every request of a client passes here, so it allocates nothing for those that no service claims.
pub fn route(request: &Request<'_>) -> Option<Route> {
    let method = request.method?;
    let mut segments = [""; MAX_SEGMENTS];
    let mut len = 0;
    for segment in request.path?.split('/').filter(|segment| !segment.is_empty()) {
        *segments.get_mut(len)? = segment;
        len += 1;
    }
    SERVICES.iter().find_map(|route| route(Head { method, path: &segments[..len], request }))
}
