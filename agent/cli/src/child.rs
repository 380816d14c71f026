//! The command that `run` starts. To its terminal, shell and signals, overhear stands in for it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr;

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, raise, signal};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};

use crate::helper::{Helper, fork_with_socket};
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
        let (pid, gate) = fork_with_socket(|mut gate| {
            let _ = signals.original_mask.thread_set_mask();
            if gate.read_exact(&mut [0]).is_ok() {
                let _ = gate.write_all(&command.exec().raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
            }
        })?;
        // SAFETY: it installs no handler. If it stayed ignored, the exit status would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl)? };
        Ok(Self { pid, gate, witness: Witness::spawn(pid)? })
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
                self.witness.pass_on(signal);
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
    fn stop_too(&mut self, signal: Signal) {
        if signal == Signal::SIGTSTP || self.witness.is_in_foreground() {
            let set = SigSet::from(signal);
            let _ = (raise(signal), set.thread_unblock(), set.thread_block());
            self.witness.pass_on(Signal::SIGCONT);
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

/// An idle member of our process group, with the command's user. It signals the command, which the parser may not.
///
/// A signal that it got too has reached the command already, and is not sent again.
struct Witness(Helper);

/// The request that is no signal's number.
const IS_IN_FOREGROUND: u8 = 0;

impl Witness {
    fn spawn(command: Pid) -> io::Result<Self> {
        // Unlike a pid, this never comes to mean another process.
        // SAFETY: the call takes no pointers, and its result is a new descriptor.
        let command = unsafe {
            OwnedFd::from_raw_fd(
                Errno::result(libc::syscall(libc::SYS_pidfd_open, command.as_raw(), 0))? as i32
            )
        };
        // Another name than ours, or `pkill overhear` would pass for a signal to the group.
        Helper::spawn(c"signal-witness", &[command.as_raw_fd()], |socket| Self::serve(socket, &command))
            .map(Self)
    }

    fn pass_on(&mut self, signal: Signal) {
        if self.0.socket.write_all(&[signal as u8]).is_err() {
            tracing::warn!("cannot pass {signal} on to the command: signal-witness has ended");
        }
    }

    fn is_in_foreground(&mut self) -> bool {
        let mut answer = [0];
        let socket = &mut self.0.socket;
        socket.write_all(&[IS_IN_FOREGROUND]).and_then(|()| socket.read_exact(&mut answer)).is_ok()
            && answer == [1]
    }

    fn serve(mut socket: UnixStream, command: &OwnedFd) {
        let mut request = [0];
        while socket.read_exact(&mut request).is_ok() {
            if request == [IS_IN_FOREGROUND] {
                let is_ours = |terminal| tcgetpgrp(terminal) == Ok(getpgrp());
                let _ = socket.write_all(&[File::open("/dev/tty").is_ok_and(is_ours).into()]);
            } else if let Ok(signal) = Signal::try_from(i32::from(request[0]))
                && (signal == Signal::SIGCONT || (SIGNALS.contains(&signal) && !take_pending(signal)))
            {
                let details = ptr::null::<libc::siginfo_t>();
                // SAFETY: the details are optional.
                unsafe {
                    libc::syscall(libc::SYS_pidfd_send_signal, command.as_raw_fd(), signal as i32, details, 0)
                };
            }
        }
    }
}

/// Whether this process has got `signal`, which it keeps blocked, since it last asked.
fn take_pending(signal: Signal) -> bool {
    let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the set and the time outlive the call, and the details are optional.
    unsafe { libc::sigtimedwait(SigSet::from(signal).as_ref(), ptr::null_mut(), &at_once) > 0 }
}
