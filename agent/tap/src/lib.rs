//! Turns packets into ordered byte streams.

#![forbid(unsafe_code)]

mod reorder;

pub use reorder::{Piece, Reorder};
