//! rustls, hooked where its crypto provider seals and opens records.
//!
//! Rust moves a connection as it pleases, but its keys stay where they are on the heap.

use super::{Plan, aws_lc, ring};
use crate::elf::Image;
use crate::{Hooks, Stack, Unobservable};

pub fn find(image: &Image<'_>) -> Result<Vec<Hooks>, Unobservable> {
    // A variant of `rustls::Error`. Without rustls, the providers' records are someone else's.
    if !image.mentions("InappropriateHandshakeMessage") {
        return Ok(Vec::new());
    }
    // A program that links both providers chooses at run time.
    let providers = [aws_lc::hook, ring::hook].map(|hook| Plan::make(image, Stack::Rustls, hook));
    let hooks: Vec<_> = providers.into_iter().flatten().collect();
    if !hooks.is_empty() {
        Ok(hooks)
    } else if image.mentions("DENO_TLS_CA_STORE") {
        Err(Unobservable::Deno)
    } else if image.mentions("/rustls-0.") || image.mentions("rustls/src/") {
        Err(Unobservable::Unconfirmed(Stack::Rustls))
    } else {
        Ok(Vec::new())
    }
}
