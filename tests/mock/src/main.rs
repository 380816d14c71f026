//! The mock provider as a program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{fs, thread};

use anyhow::{Context, Result};
use clap::Parser;
use overhear_mock::{Mock, Options};
use serde_json::json;

/// A scripted LLM provider. Without a command, it prints the variables that point clients at it, and serves on.
#[derive(Parser)]
struct Args {
    /// A JSON array of rules
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Point clients at http:// instead of https://
    #[arg(long)]
    plain: bool,
    #[command(flatten)]
    options: Options,
    /// Run this with those variables, and exit with its status
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let script = match &args.script {
        Some(path) => serde_json::from_slice(&fs::read(path).with_context(|| path.display().to_string())?)?,
        None => json!([]),
    };
    let mock = Mock::start_with(script, args.options)?;
    let env = if args.plain { mock.plain_env() } else { mock.env() };
    if let Some((program, arguments)) = args.command.split_first() {
        let status = Command::new(program).args(arguments).envs(env).status();
        let status = status.with_context(|| format!("cannot start {}", program.display()))?;
        return Ok(ExitCode::from(status.code().unwrap_or(1) as u8));
    }
    println!("{}", env.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "));
    loop {
        thread::park();
    }
}
