//! `cargo xtask runtimes`.

use std::env;

use anyhow::Result;
use overhear_machine::{bun, go};

/// Download the Go and Bun that the tests use, and print their folders for PATH
#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> Result<()> {
    let programs = [go()?, bun()?];
    println!("{}", env::join_paths(programs.iter().filter_map(|program| program.parent()))?.display());
    Ok(())
}
