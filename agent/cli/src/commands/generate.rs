//! `overhear generate`: the man pages and shell completions that packages hold.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::{Generator, Shell};
use clap_mangen::Man;
use overhear_confine::place::{Existing, Place};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder to write under, laid out as /usr/share is
    share: PathBuf,
}

pub fn main(Args { share }: Args, cli: &Command) -> Result<ExitCode> {
    // Completions would offer hidden commands too.
    let mut cli = Command::new("overhear")
        .version(env!("CARGO_PKG_VERSION"))
        .about(cli.get_about().cloned().unwrap_or_default())
        .args(cli.get_arguments())
        .subcommands(cli.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut built = cli.clone().disable_help_subcommand(true);
    built.build();
    for command in built.get_subcommands().chain([&built]) {
        let man = Man::new(command.clone());
        let mut page = Vec::new();
        man.render(&mut page)?;
        write(&share.join("man/man1").join(man.get_filename()), &page)?;
    }
    for (shell, name) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/vendor-completions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli, "overhear", &mut script);
        write(&share.join(name).join(shell.file_name("overhear")), &script)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = Place::make_way(path, 0o777).and_then(|place| place.put(bytes, 0o666, Existing::Replace));
    written.with_context(|| format!("cannot write {}", path.display()))
}
