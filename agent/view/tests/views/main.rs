//! The views of spans that are made by hand. `tests/tests/views.rs` has those of real programs.

mod effects;
mod findings;
mod json;
mod money;
mod support;
mod text;
