//! `overhear generate`: the man pages and shell completions that packages hold.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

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
    let folder = |name: &str| {
        let path = share.join(name);
        fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.display())).map(|()| path)
    };
    clap_mangen::generate_to(cli.clone(), folder("man/man1")?)?;
    for (shell, name) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/vendor-completions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ] {
        clap_complete::generate_to(shell, &mut cli, "overhear", folder(name)?)?;
    }
    Ok(ExitCode::SUCCESS)
}
