//! The types that pass between overhear's stages.
//!
//! ```text
//! sources ─ Chunk ─▶ wire ─ HttpEvent ─▶ genai ─ CallEvent ─▶ runs ─ Span ─▶ export, view
//! ```

#![forbid(unsafe_code)]

pub mod call;
pub mod chunk;
pub mod content;
pub mod hash;
pub mod health;
pub mod http;
pub mod ignored;
pub mod limits;
pub mod process;
pub mod reason;
pub mod span;
pub mod time;
