//! GnuTLS, by symbol.

use overhear_ebpf_common::Probe;

use super::{Plan, named};
use crate::code::Function;
use crate::elf::{Image, Symbol};
use crate::{Hooks, Stack};

pub fn find(image: &Image<'_>) -> Result<Vec<Hooks>, Stack> {
    let symbols = image.symbols("gnutls_");
    if named(&symbols, "gnutls_record_recv").next().is_none() {
        return Ok(Vec::new());
    }
    Ok(vec![by_symbol(image, &symbols).ok_or(Stack::GnuTls)?])
}

fn by_symbol(image: &Image<'_>, symbols: &[Symbol<'_>]) -> Option<Hooks> {
    let address = |name| named(symbols, name).next();
    let mut plan = Plan::new(image);
    plan.transfer(&Function::trace(image, address("gnutls_record_recv")?)?, Probe::EnterRead)?;
    // From 3.6.3, `gnutls_record_send` only passes its call on.
    let send = address("gnutls_record_send2").or_else(|| address("gnutls_record_send"))?;
    plan.transfer(&Function::trace(image, send)?, Probe::EnterWrite)?;
    plan.close(address("gnutls_deinit")?)?;
    plan.finish(Stack::GnuTls)
}
