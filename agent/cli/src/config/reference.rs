//! Keeps the tables in docs/settings.md equal to the flags.

use std::fmt::Write;
use std::{env, fs};

use clap::{Arg, CommandFactory};

use crate::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const MARK: &str = "<!-- Generated from the flags: UPDATE_DOCS=1 cargo test -p overhear -->\n";

/// In the order of first use.
type Keyed<T> = Vec<(String, T)>;

#[test]
fn the_settings_page_lists_every_flag() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (head, _) = page.split_once(MARK).unwrap();
    let expected = format!("{head}{MARK}{}", tables());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &expected).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == expected, "docs/settings.md is stale. {MARK}");
}

fn tables() -> String {
    let cli = Cli::command();
    // Each row under its heading, with the commands that have it.
    let mut sections: Keyed<Keyed<Vec<&str>>> = Vec::new();
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set()).chain([&cli]) {
        let name = if command.has_subcommands() { "all" } else { command.get_name() };
        for arg in command.get_arguments().filter(|arg| !arg.is_positional() && !arg.is_hide_set()) {
            let rows =
                slot(&mut sections, arg.get_help_heading().unwrap_or("For single commands").to_owned());
            slot(rows, row(arg)).push(name);
        }
    }
    let mut text = String::new();
    for (heading, rows) in sections {
        write!(text, "\n## {heading}\n\n| Flag | Meaning | Default | Commands |\n|---|---|---|---|\n")
            .unwrap();
        rows.iter().for_each(|(row, commands)| writeln!(text, "{row} {} |", commands.join(", ")).unwrap());
    }
    text
}

fn row(arg: &Arg) -> String {
    let value = arg.get_value_names().filter(|_| arg.get_action().takes_values()).and_then(<[_]>::first);
    let value = value.map(|name| format!(" {name}")).unwrap_or_default();
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default().replace('|', "\\|");
    let variable = arg.get_env().map(|name| format!("`${}`", name.display()));
    let defaults = arg.get_default_values().iter().map(|value| format!("`{}`", value.display()));
    let default = variable.into_iter().chain(defaults).collect::<Vec<_>>().join(", else ");
    format!("| `--{}{value}` | {help} | {default} |", arg.get_long().unwrap())
}

fn slot<T: Default>(list: &mut Keyed<T>, key: String) -> &mut T {
    let at = list.iter().position(|(other, _)| *other == key).unwrap_or_else(|| {
        list.push((key, T::default()));
        list.len() - 1
    });
    &mut list[at].1
}
