//! The views of spans that are made by hand. `tests/tests/views.rs` has those of real programs.

mod findings;
mod json;
mod support;
mod text;
