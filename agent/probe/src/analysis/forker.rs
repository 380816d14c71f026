//! Our side of the analyst: starts it, hands it files and waits for the answers.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Haste, SUBCOMMAND};
use crate::channel::send_descriptors;

/// For one file. The largest that we know take a fiftieth of it.
pub const DEADLINE: Duration = Duration::from_secs(15);
/// An analyst that forks no child in this time is stopped or stuck.
const START_PATIENCE: Duration = Duration::from_secs(3);
/// How often a wait looks at its deadline, and at whether it is cancelled.
const GLANCE: Duration = Duration::from_millis(25);
const MAX_ANSWER: u64 = 128 << 10;

/// Starts the analyst at first use, and again when it fails.
#[derive(Default)]
pub struct Forker(Mutex<Option<Arc<Process>>>);

struct Process {
    child: Child,
    socket: UnixStream,
}

impl Forker {
    /// The child's answer, unchecked. The kernel kills the child when this returns.
    pub fn analyse(&self, file: &File, haste: Haste, cancelled: &AtomicBool) -> io::Result<Vec<u8>> {
        let socket = self.fork(file, haste).or_else(|_| self.fork(file, haste));
        let socket =
            socket.map_err(|error| io::Error::other(format!("its analysis did not start: {error}")))?;
        socket.set_read_timeout(Some(GLANCE))?;
        let started = Instant::now();
        let mut rest = socket.take(MAX_ANSWER);
        let mut answer = Vec::new();
        loop {
            match rest.read_to_end(&mut answer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                ended => return ended.map(|_| answer),
            }
            if cancelled.load(Relaxed) {
                return Err(io::Error::new(ErrorKind::Interrupted, "its analysis was no longer needed"));
            }
            if started.elapsed() > DEADLINE {
                return Err(io::Error::other(format!("its analysis took more than {DEADLINE:?}")));
            }
        }
    }

    /// Returns once a child has the file.
    fn fork(&self, file: &File, haste: Haste) -> io::Result<UnixStream> {
        let process = self.process()?;
        let hand_over = || {
            let (mut ours, theirs) = UnixStream::pair()?;
            ours.write_all(&[haste as u8])?;
            send_descriptors(process.socket.as_fd(), &[file.as_fd(), theirs.as_fd()])?;
            drop(theirs);
            ours.set_read_timeout(Some(START_PATIENCE))?;
            // A read with a timeout is interrupted when this process is stopped, which `read_exact` retries.
            ours.read_exact(&mut [0]).map(|()| ours)
        };
        hand_over().inspect_err(|_| {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).take_if(|it| Arc::ptr_eq(it, &process));
        })
    }

    fn process(&self) -> io::Result<Arc<Process>> {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &*current {
            Some(process) => Ok(process.clone()),
            None => Ok(current.insert(Arc::new(Process::start()?)).clone()),
        }
    }
}

impl Process {
    /// A new program and no fork, so that it has none of our memory, descriptors or variables.
    fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_write_timeout(Some(START_PATIENCE))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("overhear").arg(SUBCOMMAND).env_clear().current_dir("/");
        // The binary may find libpcap only through this.
        command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        let child =
            command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, socket })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
