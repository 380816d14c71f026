//! Keeps a test to what it started: namespaces, cgroups, private libraries and guests.

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};
use overhear_machine::{CommandExt, Guest};
use tempfile::TempDir;

use crate::{overhear_path, wait_until};

/// A new cgroup under the test's own. Dropping it kills its processes.
pub struct Cgroup {
    dir: TempDir,
}

/// A copy of the system's libssl that no other program maps, so a test may change it and count its breakpoints.
pub struct PrivateLibssl {
    dir: TempDir,
}

/// Runs `test` with only a loopback interface. The servers and processes that it starts share that.
pub fn in_private_network<T>(test: impl FnOnce() -> Result<T>) -> Result<T> {
    unshared("net", CloneFlags::CLONE_NEWNET, &["ip", "link", "set", "lo", "up"], test)
}

/// Runs `test` in a mount namespace, so that what it mounts is its own and ends with it.
pub fn in_private_mounts<T>(test: impl FnOnce() -> Result<T>) -> Result<T> {
    unshared("mnt", CloneFlags::CLONE_NEWNS, &["mount", "--make-rprivate", "/"], test)
}

pub fn in_guest() -> bool {
    env::var_os("OVERHEAR_TEST_GUEST").is_some()
}

/// Runs this test binary in a guest, with libtest's `arguments`. Some test must run, and all must pass.
pub fn run_in_guest(guest: &Guest, arguments: &[&str]) -> Result<()> {
    let mut tests = Command::new(env::current_exe()?);
    let output = guest.output(tests.args(arguments).env("OVERHEAR_BIN", overhear_path()))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success() && !text.contains("running 0 tests"), "on {:?}:\n{text}", guest.kernel);
    Ok(())
}

impl Cgroup {
    pub fn new() -> Result<Self> {
        let mount = Command::new("findmnt")
            .args(["--noheadings", "--first-only", "-t", "cgroup2", "-o", "TARGET"])
            .read()?;
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::/")).context("no cgroup v2")?;
        Ok(Self { dir: TempDir::with_prefix_in("overhear-test-", Path::new(mount.trim()).join(own))? })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Makes `command` start in this cgroup.
    pub fn enter<'a>(&self, command: &'a mut Command) -> Result<&'a mut Command> {
        let members = File::options().write(true).open(self.path().join("cgroup.procs"))?;
        // SAFETY: the closure makes one `write` call, and allocates nothing.
        Ok(unsafe { command.pre_exec(move || (&members).write_all(b"0")) })
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.path().join("cgroup.kill"), "1");
        let populated = || {
            fs::read_to_string(self.path().join("cgroup.events"))
                .is_ok_and(|text| text.contains("populated 1"))
        };
        let _ = wait_until("an empty cgroup", || !populated());
        let _ = Command::new("find").arg(self.path()).args(["-depth", "-type", "d", "-delete"]).run();
    }
}

impl PrivateLibssl {
    pub fn new() -> Result<Self> {
        let copy = Self { dir: tempfile::tempdir()? };
        fs::copy(format!("/usr/lib/{}-linux-gnu/libssl.so.3", env::consts::ARCH), copy.path())?;
        Ok(copy)
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("libssl.so.3")
    }

    /// Makes a client load this copy. Debian's curl and Python then map no other TLS library that they use.
    pub fn env(&self) -> [(&'static str, &Path); 1] {
        [("LD_LIBRARY_PATH", self.dir.path())]
    }
}

/// Namespaces belong to a thread, and pass to the threads and processes that it starts. A panic ends the thread.
fn unshared<T>(kind: &str, flag: CloneFlags, setup: &[&str], test: impl FnOnce() -> Result<T>) -> Result<T> {
    let (original, directory) = (File::open(format!("/proc/thread-self/ns/{kind}"))?, env::current_dir()?);
    unshare(flag).context("this test needs root")?;
    let outcome = Command::new(setup[0]).args(&setup[1..]).run().and_then(|()| test());
    setns(original, flag)?;
    // Entering a mount namespace moves to its root.
    env::set_current_dir(directory)?;
    outcome
}
