//! One module for each TLS stack, and the list of sites that each of them fills.

mod gnutls;
mod openssl;

use std::collections::BTreeMap;

use overhear_ebpf_common::Probe;

use crate::code::{Exits, Function};
use crate::elf::{Image, Symbol};
use crate::{Hooks, Site, Stack};

/// Looks for one stack. The error names a stack that is there but has no safe hooks.
pub type Finder = fn(&Image<'_>) -> Result<Vec<Hooks>, Stack>;

pub const FINDERS: &[Finder] = &[openssl::find, gnutls::find];

/// Sites by address. Each method gives `None` if its function cannot be hooked safely.
struct Plan<'a> {
    image: &'a Image<'a>,
    sites: BTreeMap<u64, Probe>,
}

impl<'a> Plan<'a> {
    fn new(image: &'a Image<'a>) -> Self {
        Self { image, sites: BTreeMap::new() }
    }

    /// One instruction can do only one job.
    fn add(&mut self, address: u64, probe: Probe) -> Option<()> {
        (*self.sites.entry(address).or_insert(probe) == probe).then_some(())
    }

    /// Hooks the entry of a C function, for a probe that reads its first `arguments`.
    fn enter(&mut self, function: &Function, probe: Probe, arguments: usize) -> Option<()> {
        self.add(function.entry_site(self.image.arch.arguments().get(..arguments)?)?, probe)
    }

    /// Hooks the entry and the exits of a C function that reads or writes.
    fn transfer(&mut self, function: &Function, probe: Probe) -> Option<()> {
        let arguments = match probe {
            Probe::EnterWriteEx2 => 5,
            Probe::EnterReadEx | Probe::EnterWriteEx => 4,
            _ => 3,
        };
        self.enter(function, probe, arguments)?;
        function.exit_sites(Exits::Positive)?.into_iter().try_for_each(|exit| self.add(exit, Probe::Exit))
    }

    /// Hooks a C function that ends its first argument's connection.
    fn close(&mut self, address: u64) -> Option<()> {
        self.enter(&Function::trace(self.image, address)?, Probe::Close, 1)
    }

    fn finish(self, stack: Stack) -> Option<Hooks> {
        let site = |(address, probe)| Some(Site { offset: self.image.offset_of(address)?, probe });
        Some(Hooks { stack, sites: self.sites.into_iter().map(site).collect::<Option<_>>()? })
    }
}

/// The addresses of the functions called `name`: one for each symbol version or static copy.
fn named<'a>(symbols: &'a [Symbol<'a>], name: &'a str) -> impl Iterator<Item = u64> {
    symbols.iter().filter(move |symbol| symbol.name == name.as_bytes()).map(|symbol| symbol.address)
}
