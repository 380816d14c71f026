//! ring under rustls, by symbol. The functions hooked are called through tables, so never inlined.

use memchr::memmem;
use overhear_ebpf_common::Probe;

use super::Plan;
use crate::code::{Arch, Exits, Function, Spot};
use crate::elf::Symbol;

pub fn hook(plan: &mut Plan<'_>) -> Option<()> {
    let image = plan.image;
    let ciphers = image.symbols("4ring4aead");
    let functions = |symbols: &[Symbol<'_>], ends: &[&str]| {
        let mut found: Vec<_> = symbols
            .iter()
            .filter(|it| ends.iter().any(|end| is_named(it, end)))
            .map(|it| it.address)
            .collect();
        found.dedup();
        let traced: Option<Vec<_>> =
            found.into_iter().map(|address| Function::trace(image, address)).collect();
        traced.filter(|traced| !traced.is_empty())
    };
    // They take `(key, nonce, additional data, buffer)`, after the result's address on x86-64.
    let first = usize::from(image.arch == Arch::X86_64);
    let operands = [0, 4, 2, 3].map(|index| first + index);
    for seal in functions(&ciphers, &["12aes_gcm_seal", "22chacha20_poly1305_seal"])? {
        plan.enter(Probe::AeadSeal, &seal, &operands)?;
    }
    for open in functions(&ciphers, &["12aes_gcm_open", "22chacha20_poly1305_open"])? {
        plan.enter(Probe::AeadEnterOpen, &open, &operands)?;
        for exit in open.exit_spots(Exits::All)? {
            plan.add(Probe::AeadExitOpen, Spot { operands: Vec::new(), ..exit })?;
        }
    }
    // Each returns a box, which starts with the key: no other field is as strictly aligned.
    let mut suites = image.symbols("AeadAlgorithm");
    suites.retain(|it| has(it, "rustls..crypto..ring..") || has(it, "6rustls6crypto4ring"));
    suites.retain(|it| has(it, "Tls12AeadAlgorithm") || has(it, "Tls13AeadAlgorithm"));
    functions(&suites, &["9encrypter", "9decrypter"])?
        .iter()
        .try_for_each(|it| plan.exit(Probe::AeadInit, it, Exits::All))
}

/// Whether a mangled path ends in `last`, in Rust's legacy scheme or in v0.
fn is_named(symbol: &Symbol<'_>, last: &str) -> bool {
    memmem::rfind(symbol.name, last.as_bytes()).is_some_and(|at| {
        matches!(symbol.name.get(at + last.len()..), Some([] | [b'.', ..] | [b'1', b'7', b'h', ..]))
    })
}

fn has(symbol: &Symbol<'_>, part: &str) -> bool {
    memmem::find(symbol.name, part.as_bytes()).is_some()
}
