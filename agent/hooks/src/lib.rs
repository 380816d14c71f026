//! Finds the TLS hook points in an ELF file.

#![forbid(unsafe_code)]

mod site;

pub use site::{Hooks, Site, Stack};
