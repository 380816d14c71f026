//! Signals as a descriptor, so that one `poll` waits for them and for traffic.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Those that ask a daemon to stop.
pub const STOP: [Signal; 3] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP];

pub struct Signals {
    descriptor: SignalFd,
    /// The mask from before, which a command must get back.
    pub original_mask: SigSet,
}

impl Signals {
    /// Call it before any thread starts, so that all of them block these.
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> Result<Self> {
        // What was started with a signal ignored, as by nohup, goes on ignoring it.
        let wanted = |signal: &Signal| *signal == Signal::SIGCHLD || !is_ignored(*signal);
        let set: SigSet = signals.into_iter().filter(wanted).collect();
        let original_mask = set.thread_swap_mask(SigmaskHow::SIG_BLOCK).context("cannot block signals")?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self {
            descriptor: SignalFd::with_flags(&set, flags).context("cannot catch signals")?,
            original_mask,
        })
    }

    pub fn take(&self) -> Option<Signal> {
        Signal::try_from(self.descriptor.read_signal().ok()??.ssi_signo as i32).ok()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zero is valid for every field, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
