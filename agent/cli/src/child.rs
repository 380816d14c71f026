//! The command that `run` starts. To its terminal, shell and signals, overhear stands in for it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, raise, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, getpgrp, tcgetpgrp};

use crate::signals::Signals;

/// What must be caught for [`Child::relay`].
pub const SIGNALS: [Signal; 8] = [
    Signal::SIGCHLD,
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGTSTP,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

pub struct Child {
    pid: Pid,
    /// A byte lets it start, and it answers with an error number or by closing. Closing it cancels.
    gate: UnixStream,
    witness: Witness,
}

impl Child {
    /// Forks, but holds the command back until [`Self::start`]. Call it before any thread starts.
    pub fn prepare(mut command: Command, signals: &Signals) -> io::Result<Self> {
        let (pid, gate) = spawn(|mut gate| {
            let _ = signals.original_mask.thread_set_mask();
            if gate.read_exact(&mut [0]).is_ok() {
                let _ = gate.write_all(&command.exec().raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
            }
        })?;
        // SAFETY: it installs no handler. If it stayed ignored, the exit status would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl)? };
        Ok(Self { pid, gate, witness: Witness::spawn()? })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    pub fn start(&mut self) -> io::Result<()> {
        let mut number = [0; 4];
        match self.gate.write_all(&[1]).and_then(|()| self.gate.read_exact(&mut number)) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(number))),
            // It runs, or a signal ended it, which `relay` will find.
            Err(_) => Ok(()),
        }
    }

    /// Acts on the signals that have come. Returns the command's status once it has ended.
    pub fn relay(&mut self, signals: &Signals) -> Option<ExitStatus> {
        while let Some(signal) = signals.take() {
            if signal != Signal::SIGCHLD {
                if !self.witness.got(signal) {
                    let _ = kill(self.pid, signal);
                }
                continue;
            }
            let mut raw = 0;
            // SAFETY: `raw` outlives the call. nix's own cannot report a real-time signal.
            if unsafe { libc::waitpid(self.pid.as_raw(), &mut raw, libc::WNOHANG | libc::WUNTRACED) } > 0 {
                let status = ExitStatus::from_raw(raw);
                match status.stopped_signal().map(Signal::try_from) {
                    Some(Ok(signal)) => self.stop_too(signal),
                    _ => return Some(status),
                }
            }
        }
        None
    }

    /// A shell takes its terminal back only when we stop. Whoever stops the command alone is no shell.
    fn stop_too(&self, signal: Signal) {
        let in_foreground =
            || File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
        if signal == Signal::SIGTSTP || in_foreground() {
            let set = SigSet::from(signal);
            let _ = (raise(signal), set.thread_unblock(), set.thread_block());
            let _ = kill(self.pid, Signal::SIGCONT);
        }
    }
}

/// Ends as the command did, so that a shell loop stops on Ctrl-C.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    if let Some(fatal) = status.signal().and_then(|number| Signal::try_from(number).ok()) {
        // SAFETY: it installs no handler.
        let _ = unsafe { signal(fatal, SigHandler::SigDfl) };
        let _ = (raise(fatal), SigSet::from(fatal).thread_unblock());
    }
    ExitCode::from(status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8)
}

/// The status that a shell gives for a command that it cannot start.
pub fn failure_code(error: &io::Error) -> ExitCode {
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// An idle member of our process group. A signal that it got too has reached the command already.
struct Witness {
    pid: Pid,
    socket: UnixStream,
}

impl Witness {
    fn spawn() -> io::Result<Self> {
        let (pid, socket) = spawn(|mut socket| {
            // Another name, or `pkill overhear` would pass for a signal to the group.
            let _ = (prctl::set_name(c"signal-witness"), overhear_probe::privileges::drop_all());
            // SAFETY: `spawn` ends this process without using or dropping another descriptor.
            unsafe { overhear_probe::close_all_but(std::os::fd::AsFd::as_fd(&socket)) };
            let mut number = [0];
            while socket.read_exact(&mut number).is_ok() {
                let set: SigSet = Signal::try_from(i32::from(number[0])).into_iter().collect();
                let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
                // SAFETY: the set and the time outlive the call, and the details are optional.
                let pending = unsafe { libc::sigtimedwait(set.as_ref(), ptr::null_mut(), &at_once) } > 0;
                let _ = socket.write_all(&[pending.into()]);
            }
        })?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        Ok(Self { pid, socket })
    }

    fn got(&mut self, signal: Signal) -> bool {
        let mut answer = [0];
        self.socket.write_all(&[signal as u8]).and_then(|()| self.socket.read_exact(&mut answer)).is_ok()
            && answer == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = (kill(self.pid, Signal::SIGKILL), waitpid(self.pid, None));
    }
}

/// Runs `body` in a child, which is joined to us by a socket.
fn spawn(body: impl FnOnce(UnixStream)) -> io::Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { child } = unsafe { fork()? } {
        return Ok((child, ours));
    }
    drop(ours);
    body(theirs);
    // SAFETY: it skips the exit handlers, which are the parent's.
    unsafe { libc::_exit(127) }
}
