//! OpenSSL and its forks, by symbol.

use overhear_ebpf_common::Probe;

use super::{Plan, named};
use crate::code::Function;
use crate::elf::{Image, Symbol};
use crate::{Hooks, Stack};

pub fn find(image: &Image<'_>) -> Result<Vec<Hooks>, Stack> {
    let symbols = image.symbols("SSL_");
    let defines = |name| named(&symbols, name).next().is_some();
    if !(defines("SSL_read") || defines("SSL_read_ex")) || !(defines("SSL_write") || defines("SSL_write_ex"))
    {
        return Ok(Vec::new());
    }
    let stack = if image.mentions("ssl_lib.cc\0") { Stack::BoringSsl } else { Stack::OpenSsl };
    Ok(vec![by_symbol(image, &symbols).and_then(|plan| plan.finish(stack)).ok_or(stack)?])
}

const TRANSFERS: [(&str, Probe); 5] = [
    ("SSL_read", Probe::EnterRead),
    ("SSL_read_ex", Probe::EnterReadEx),
    ("SSL_write", Probe::EnterWrite),
    ("SSL_write_ex", Probe::EnterWriteEx),
    ("SSL_write_ex2", Probe::EnterWriteEx2),
];

fn by_symbol<'a>(image: &'a Image<'a>, symbols: &[Symbol<'_>]) -> Option<Plan<'a>> {
    let mut plan = Plan::new(image);
    let has_ex2 = named(symbols, "SSL_write_ex2").next().is_some();
    for (name, probe) in TRANSFERS {
        for address in named(symbols, name) {
            let function = Function::trace(image, address)?;
            if !(probe == Probe::EnterWriteEx && has_ex2 && function.forwards()) {
                plan.transfer(&function, probe)?;
            }
        }
    }
    named(symbols, "SSL_free")
        .chain(named(symbols, "SSL_clear"))
        .try_for_each(|address| plan.close(address))?;
    Some(plan)
}
