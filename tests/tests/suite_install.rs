//! `cargo install --git` of the last commit, as a user without the eBPF toolchain does it.
#![cfg(feature = "suites")]

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs};

use overhear_tests::*;

#[test]
fn the_installed_binary_does_the_main_job() -> Result<()> {
    let dir = tempfile::tempdir()?;
    // A sysroot's own programs, without the folder in which `cargo install` puts bpf-linker.
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).read()?;
    let path = format!("{}/bin:/usr/bin:/bin", sysroot.trim());
    // Cargo also looks for programs in its home, so that is new too, apart from its settings and downloads.
    let own_home =
        env::var_os("CARGO_HOME").map(Into::into).or(env::home_dir().map(|home| home.join(".cargo")));
    let (own_home, home) = (own_home.context("no home")?, dir.path().join("cargo"));
    fs::create_dir(&home)?;
    for shared in ["config.toml", "registry"].into_iter().filter(|name| own_home.join(name).exists()) {
        symlink(own_home.join(shared), home.join(shared))?;
    }
    Command::new("cargo")
        .args(["install", "--git", &format!("file://{}", project_dir().display()), "overhear"])
        .env("PATH", path)
        .env("CARGO_HOME", &home)
        .env_remove("CARGO_TARGET_DIR")
        .current_dir(&dir)
        .run()?;
    // The binary must need nothing from its sources.
    fs::remove_dir_all(home.join("git"))?;

    let mock = Mock::start(json!([]))?;
    let mut installed = Command::new(home.join("bin/overhear"));
    installed.args(["run", "--out", "spans", "--"]).current_dir(&dir);
    let ended = Process::start(wrap(&mut installed, sdk_python(&mock, "sdk_calls.py")?.arg("sync")))?
        .wait()?
        .success()?;
    assert!(ended.stderr.contains("gpt-4o"), "{}", ended.stderr);
    Spans::parse(&fs::read_to_string(dir.path().join("spans"))?)?.assert_matches(&mock.ledger());
    Ok(())
}
