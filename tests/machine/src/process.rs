//! Child processes that are checked, bounded in time and never left behind.

use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

pub trait CommandExt {
    /// Runs with our own standard streams, and fails unless the command succeeds.
    fn run(&mut self) -> Result<()>;

    /// Returns the standard output. A failure quotes both outputs.
    fn read(&mut self) -> Result<String>;

    /// Starts the command in a process group of its own, which is killed when the result is dropped.
    /// The process also dies with the calling thread, as when Ctrl-C ends a test run.
    fn start(&mut self) -> Result<Running>;
}

pub struct Running {
    pub child: Child,
}

pub fn is_root() -> bool {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "{} failed: {status}", command_line(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output().with_context(|| cannot_start(self))?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(
            output.status.success(),
            "{} failed: {}\n{stdout}{stderr}",
            command_line(self),
            output.status
        );
        Ok(stdout.into_owned())
    }

    fn start(&mut self) -> Result<Running> {
        // SAFETY: both calls are async-signal-safe, take no pointer and cannot fail.
        unsafe {
            self.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                // Tests that run as a background job would pass these on as ignored.
                for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            })
        };
        let child = self.process_group(0).spawn().with_context(|| cannot_start(self))?;
        Ok(Running { child })
    }
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals the process alone, not its group.
    pub fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes no pointers.
        unsafe { libc::kill(self.pid() as i32, signal) };
    }

    pub fn wait(&mut self, limit: Duration) -> Result<ExitStatus> {
        let started = Instant::now();
        loop {
            match self.child.try_wait()? {
                Some(status) => return Ok(status),
                None if started.elapsed() > limit => bail!("still running after {limit:?}"),
                None => {
                    sleep((started.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)))
                }
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // SAFETY: `killpg` takes no pointers.
        unsafe { libc::killpg(self.pid() as i32, libc::SIGKILL) };
        let _ = self.child.wait();
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

/// `Debug` would add the environment.
fn command_line(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
