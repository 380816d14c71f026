//! Counts tokens where the provider states none.

#![forbid(unsafe_code)]
