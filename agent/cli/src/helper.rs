//! Child processes that do for the parser what it may not do itself.

use std::ffi::CStr;
use std::fs;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use overhear_confine::identity;

/// How long a helper gets to answer, or to end.
const PATIENCE: Duration = Duration::from_secs(1);

/// A child without capabilities. It must end when its socket does, which dropping this brings about.
pub struct Helper {
    pid: Pid,
    pub socket: UnixStream,
}

impl Helper {
    /// Runs `body` with the descriptors in `keep`, their duplicates, and those that overhear was started with.
    ///
    /// Call it before any thread starts. `body` may own no other descriptor.
    pub fn spawn(name: &CStr, keep: &[RawFd], body: impl FnOnce(UnixStream)) -> io::Result<Self> {
        let (pid, socket) = fork_with_socket(|socket| {
            let target = |fd: &RawFd| fs::read_link(format!("/proc/self/fd/{fd}")).ok();
            let kept: Vec<_> = keep.iter().chain([&socket.as_raw_fd()]).map(target).collect();
            let is_kept = |fd: &RawFd| kept.contains(&target(fd)) || survives_exec(*fd);
            for fd in descriptors().iter().filter(|fd| !is_kept(fd)) {
                // SAFETY: their owners are up the stack, to which this process never returns.
                unsafe { libc::close(*fd) };
            }
            // Job control is for the parser and the command.
            let _ = SigSet::from_iter([Signal::SIGTTIN, Signal::SIGTTOU]).thread_block();
            let _ = prctl::set_name(name);
            match identity::stay_effective_user().and_then(|()| identity::drop_capabilities()) {
                Ok(()) => body(socket),
                Err(error) => tracing::error!("cannot drop a helper's privileges: {error}"),
            }
        })?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { pid, socket })
    }

    pub fn has_ended(&self) -> bool {
        waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) != Ok(WaitStatus::StillAlive)
    }
}

impl Drop for Helper {
    /// Waits for its end, so that it holds no file once overhear has exited.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        if self.socket.read_to_end(&mut Vec::new()).is_ok() {
            let _ = waitpid(self.pid, None);
        }
    }
}

/// Runs `body` in a child, which is joined to us by a socket. Call it before any thread starts.
pub fn fork_with_socket(body: impl FnOnce(UnixStream)) -> io::Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { child } = unsafe { fork()? } {
        return Ok((child, ours));
    }
    drop(ours);
    let _ = panic::catch_unwind(AssertUnwindSafe(|| body(theirs)));
    // SAFETY: it skips the exit handlers, which are the parent's.
    unsafe { libc::_exit(127) }
}

/// The descriptors above standard error that overhear was started with.
pub struct Inherited(Vec<RawFd>);

impl Inherited {
    /// Call it before a C library opens anything: only Rust marks all its descriptors close-on-exec.
    pub fn list() -> Self {
        Self(descriptors().into_iter().filter(|fd| survives_exec(*fd)).collect())
    }

    pub fn close(self) {
        for fd in self.0 {
            // SAFETY: nothing in this program owns it.
            unsafe { libc::close(fd) };
        }
    }
}

/// Those above standard error.
fn descriptors() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|fd| *fd > 2).collect()
}

fn survives_exec(fd: RawFd) -> bool {
    // SAFETY: it takes no pointers, and fails for a number that is not open.
    unsafe { libc::fcntl(fd, libc::F_GETFD) == 0 }
}
