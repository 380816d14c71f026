//! The embeddings in a response, which can take 100 MB and so are read one at a time.

use crate::json::Json;
use crate::meter::add;
use crate::reply::Reply;

pub const LISTS: &[&str] = &["data", "embeddings", "embeddings.float", "predictions"];

pub fn item(reply: &mut Reply, item: Json<'_>) {
    let inner = item.get("embedding").or(item.get("embeddings")).or(item);
    let vector = inner.get("values").or(inner);
    if vector.is_string() {
        let digits = vector.str().decode().trim_end_matches('=').len();
        reply.vector_bytes = Some(digits as u64 * 3 / 4);
    } else if reply.dimensions.is_none() && vector.first().f64().is_some() {
        reply.dimensions = Some(vector.items().count() as u64);
    }
    // Vertex counts each input by itself.
    let tokens = inner.get("statistics").either_case("tokenCount").count();
    reply.vector_tokens = add(reply.vector_tokens, tokens);
}
