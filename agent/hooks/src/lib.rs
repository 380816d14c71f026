//! Finds the TLS hook points in an ELF file.

#![forbid(unsafe_code)]

mod code;
mod elf;
mod site;
mod stacks;
mod unobservable;

use serde::{Deserialize, Serialize};

pub use crate::code::Arch;
use crate::elf::Image;
pub use crate::site::{Hooks, Site, Stack};
pub use crate::unobservable::Unobservable;

/// Changes whenever [`analyse`] may give another answer for the same file.
pub const VERSION: u32 = 8;

/// A file without TLS has neither part. One with several stacks can have both.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Analysis {
    pub hooks: Vec<Hooks>,
    pub unobservable: Option<Unobservable>,
}

/// Analyses a file that this machine is to run. It touches few pages, so map the file.
pub fn analyse(file: &[u8]) -> Analysis {
    let native = if cfg!(target_arch = "aarch64") { Arch::Arm64 } else { Arch::X86_64 };
    analyse_for(native, file)
}

/// Analyses a file as a machine with the processor `arch` would.
pub fn analyse_for(arch: Arch, file: &[u8]) -> Analysis {
    let mut analysis = Analysis::default();
    if elf::is_foreign(arch, file) {
        analysis.unobservable = Some(Unobservable::Foreign);
    } else if let Some(image) = Image::parse(arch, file) {
        for find in stacks::FINDERS {
            match find(&image) {
                Ok(hooks) => analysis.hooks.extend(hooks),
                Err(reason) => analysis.unobservable = Some(reason),
            }
        }
        analysis.unobservable = analysis.unobservable.or_else(|| Unobservable::recognise(&image));
    }
    analysis
}
