//! `cargo xtask bench`. The benchmark is a crate of its own, so that other tasks need not build the mock.

use std::env;

use anyhow::Result;
use overhear_machine::{CommandExt, project_dir};

use crate::packages;
use crate::test::{as_root, cargo};

/// Measure overhear beside its peers, as root or through sudo
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// For the benchmark; try --help
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

const PACKAGES: [&str; 8] =
    ["chromium", "curl", "iproute2", "libelf1", "libssl-dev", "make", "python3", "tcpdump"];

pub fn main(args: Args) -> Result<()> {
    packages::install(PACKAGES.into_iter().chain(packages::BUILD))?;
    let mut bench = cargo("run");
    if env::var_os("OVERHEAR_BIN").is_none() {
        cargo("build").args(["--release", "--target-dir", "target"]).run()?;
        bench.env("OVERHEAR_BIN", project_dir().join("target/release/overhear"));
    }
    as_root(&mut bench)?.args(["--package", "overhear-bench", "--"]).args(args.arguments).run()
}
