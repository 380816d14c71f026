//! Analyses an ELF file for both processors. Every hook point must lie inside it.

#![no_main]

use overhear_hooks::{Arch, analyse_for};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    for arch in [Arch::X86_64, Arch::Arm64] {
        let analysis = analyse_for(arch, file);
        for site in analysis.hooks.iter().flat_map(|hooks| &hooks.sites) {
            assert!(site.offset < file.len() as u64);
            site.cookie();
        }
        let _ = analysis.unobservable.map(|reason| reason.to_string());
    }
});
