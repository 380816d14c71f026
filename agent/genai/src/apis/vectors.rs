//! The embeddings in a response, which can take 100 MB and so are read one at a time.

use base64::prelude::{BASE64_STANDARD, Engine};
use overhear_json::{Json, Str};
use overhear_model::leaf::Trail;
use overhear_model::search::VectorPrint;

use crate::meter::add;
use crate::reply::Reply;

pub const LISTS: &[&str] = &["data", "embeddings", "embeddings.float", "predictions"];

pub fn item(reply: &mut Reply, item: Json<'_>) {
    let inner = item.get("embedding").or(item.get("embeddings")).or(item);
    let vector = inner.get("values").or(inner);
    note(reply, vector);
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

/// Remembers a vector, as numbers or in base64, for the search that may use it.
pub fn note(reply: &mut Reply, vector: Json<'_>) {
    /// A whole number of base64's groups that holds a print's components.
    const DIGITS: usize = (VectorPrint::COMPONENTS * size_of::<f32>()).div_ceil(3) * 4;
    if reply.trail.as_ref().is_some_and(|trail| trail.vectors.len() == Trail::MAX_VECTORS) {
        return;
    }
    let print = if vector.is_string() {
        // Some servers escape each slash.
        let escaped = vector.str().raw();
        let digits = Str::new(&escaped[..escaped.len().min(2 * DIGITS)]).decode();
        let digits = &digits.as_bytes()[..digits.len().min(DIGITS)];
        BASE64_STANDARD.decode(digits).ok().and_then(|bytes| VectorPrint::of_bytes(&bytes))
    } else {
        VectorPrint::new(vector.items().map_while(|component| Some(component.f64()? as f32)))
    };
    if print.is_some() {
        reply.trail.get_or_insert_default().add_vector(print);
    }
}
