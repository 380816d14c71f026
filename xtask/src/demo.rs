//! `cargo xtask demo`.

use std::ffi::OsString;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use overhear_machine::{CommandExt, Python, project_dir};

use crate::packages;
use crate::test::cargo;

/// Observe a small agent, written on the real `openai` package, that talks to a local mock provider
#[derive(clap::Args)]
pub struct Args {
    /// For `overhear run`, such as --otlp URL
    #[arg(last = true)]
    overhear_args: Vec<OsString>,
}

pub fn main(args: Args) -> Result<()> {
    packages::install(packages::BUILD)?;
    let python = Python::named("demo")?;
    cargo("build").args(["--package", "overhear", "--package", "overhear-mock"]).run()?;

    let this = env::current_exe()?;
    let binaries = this.parent().context("a program is in a folder")?;
    let overhear = binaries.join("overhear");
    let spans = binaries.with_file_name("demo.jsonl");
    if spans.exists() {
        fs::remove_file(&spans)?;
    }
    let demo = project_dir().join("xtask/demo");
    eprintln!("\n$ overhear run -- python xtask/demo/agent.py\n");
    Command::new(binaries.join("overhear-mock"))
        .arg("--script")
        .arg(demo.join("provider.json"))
        .arg("--")
        .args([overhear.as_os_str(), "run".as_ref(), "--out".as_ref(), spans.as_os_str()])
        .args(args.overhear_args)
        .arg("--")
        .args([python.bin("python"), demo.join("agent.py")])
        // The mock is on this machine, whatever proxy the user has.
        .env("no_proxy", "127.0.0.1,localhost")
        .run()?;

    let here = env::current_dir()?;
    let [overhear, spans] =
        [&overhear, &spans].map(|path| path.strip_prefix(&here).unwrap_or(path).display());
    eprintln!("\nTo explore the run in a browser: {overhear} report {spans} -o demo.html");
    Ok(())
}
