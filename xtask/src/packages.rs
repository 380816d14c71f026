//! Installs the Debian packages that a task lacks.

use std::io;
use std::process::Command;

use anyhow::Result;
use overhear_machine::{CommandExt, is_root};

/// For building overhear and making Python environments.
pub const BUILD: [&str; 4] = ["gcc", "libc6-dev", "libpcap-dev", "python3-venv"];

pub fn install<'a>(packages: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let query = ["--show", "--showformat", "${db:Status-Status} ${Package}, ${Provides},\n"];
    let Ok(known) = Command::new("dpkg-query").args(query).read() else {
        let names = packages.into_iter().collect::<Vec<_>>().join(" ");
        eprintln!(
            "This system has no dpkg, so nothing is installed. The task needs what Debian calls: {names}"
        );
        return Ok(());
    };
    let installed: Vec<_> = known
        .lines()
        .filter_map(|line| line.strip_prefix("installed "))
        .flat_map(|line| line.split([',', ' ']))
        .collect();
    let missing: Vec<_> = packages.into_iter().filter(|name| !installed.contains(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing with apt-get: {}", missing.join(" "));
    apt_get().arg("update").run()?;
    apt_get().args(["install", "--yes", "--no-install-recommends"]).args(missing).run()
}

fn apt_get() -> Command {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    // Standard output is for a task's result, which scripts read.
    command.stdout(io::stderr());
    command
}
