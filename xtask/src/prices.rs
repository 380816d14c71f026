//! `cargo xtask prices`.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use overhear_machine::{CommandExt, project_dir};
use serde_json::Value;

/// Refresh the built-in price table from the newest genai-prices on PyPI
#[derive(clap::Args)]
pub struct Args {}

const FOLDER: &str = "agent/genai/src/prices";
const PRINT_LICENCE: &str = "import importlib.metadata as metadata; \
    print(metadata.distribution('genai-prices').read_text('licenses/LICENSE').strip())";

pub fn main(_: Args) -> Result<()> {
    let environment = tempfile::tempdir()?;
    Command::new("python3").args(["-m", "venv"]).arg(environment.path()).run()?;
    let python = || Command::new(environment.path().join("bin/python"));
    python().args(["-m", "pip", "install", "--quiet", "genai-prices", "uv"]).run()?;
    let table = python().arg("-B").arg(project_dir().join("xtask/prices.py")).read()?;
    let licence = python().args(["-c", PRINT_LICENCE]).read()?;

    let head: Value = serde_json::from_str(&table)?;
    let source = head["source"].as_str().context("the table names no source")?;
    let date = head["date"].as_str().context("the table has no date")?;
    for (name, text) in [("table.json", &table), ("LICENSE-genai-prices", &licence)] {
        fs::write(project_dir().join(FOLDER).join(name), format!("{}\n", text.trim_end()))?;
    }
    let money = "agent/model/src/money.rs";
    set_line(money, "pub const TABLE_VERSION: &str = ", &format!("{source:?};"))?;
    set_line(money, "pub const TABLE_DATE: &str = ", &format!("{date:?};"))?;
    set_line("tests/environments/prices.txt", "genai-prices==", source.trim_start_matches("genai-prices "))?;
    eprintln!("The table is now {source}, of {date}. Check {FOLDER}/additions.rs against its new models.");
    Ok(())
}

/// Replaces the rest of the line that has `start`.
fn set_line(file: &str, start: &str, rest: &str) -> Result<()> {
    let path = project_dir().join(file);
    let text = fs::read_to_string(&path)?;
    let (before, after) = text.split_once(start).with_context(|| format!("{file} has no {start:?}"))?;
    let (_, after) = after.split_once('\n').unwrap_or_default();
    Ok(fs::write(&path, format!("{before}{start}{rest}\n{after}"))?)
}
