//! Parses the input as a file of prices and its lines as flags, and redacts it.

#![no_main]

#[path = "../../agent/cli/src/flags.rs"]
mod flags;

use clap::Parser;
use overhear_genai::Prices;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    export: overhear_export::Settings,
    #[command(flatten)]
    kube: overhear_kube::Settings,
    #[command(flatten)]
    limits: flags::LimitFlags,
    #[command(flatten)]
    runs: flags::RunFlags,
    #[command(flatten)]
    scope: overhear_probe::Scope,
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = Prices::with_overrides(text).map_err(|error| error.to_string());
    overhear_export::Redactor::default().redact(text);
    let _ = Flags::try_parse_from(["overhear"].into_iter().chain(text.lines()));
});
