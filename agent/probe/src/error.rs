//! Why capture cannot start or go on. Each message names its remedy.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this is Linux {0}, and probes need 5.10 or later; `overhear tap` and `overhear read` work without them"
    )]
    OldKernel(String),
    #[error(
        "cannot read the kernel's BTF at /sys/kernel/btf/vmlinux ({0}); use a kernel with CONFIG_DEBUG_INFO_BTF"
    )]
    NoBtf(io::Error),
    #[error("the kernel's BTF has no {0}, so this kernel is not supported")]
    Btf(String),
    #[error("this kernel has no uprobes; use one with CONFIG_UPROBE_EVENTS, or `overhear tap`")]
    NoUprobes,
    #[error("probing needs privileges, and {0} is missing; run overhear as root or with sudo")]
    Privileges(String),
    #[error("probing needs root, and sudo {0}; run overhear as root, or get sudo rights")]
    Sudo(String),
    #[error("/proc belongs to another PID namespace; mount this one's there, as `unshare --mount-proc` does")]
    ForeignProc,
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error("{} is no cgroup; give a folder under /sys/fs/cgroup, or a path from /proc/PID/cgroup", .0.display())]
    NoCgroup(PathBuf),
    #[error("{0:?} is no pattern for a path: {1}")]
    Pattern(String, glob::PatternError),
    #[error("the kernel refused to {what}: {cause}")]
    Refused { what: &'static str, cause: String },
    #[error("cannot {0}: {1}")]
    Io(&'static str, io::Error),
    #[error("the probing process has ended, so nothing more is observed")]
    ProberGone,
    /// One of the others, as the probing process reported it.
    #[error("{0}")]
    Prober(String),
}

impl Error {
    /// For `map_err`, on a BPF operation.
    pub(crate) fn refused<E: std::error::Error>(what: &'static str) -> impl Fn(E) -> Self {
        move |error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let mut cause = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
            // A verifier's log is long, and ends with the reason.
            if let Some((cut, _)) = cause.rmatch_indices('\n').nth(6) {
                cause = cause[cut..].trim().replace('\n', "; ");
            }
            if cause.contains("os error 1)") {
                cause += "; it needs root in the initial user namespace, without seccomp or kernel lockdown";
            }
            Self::Refused { what, cause }
        }
    }

    /// For `map_err`.
    pub(crate) fn io<E: Into<io::Error>>(what: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::Io(what, error.into())
    }
}
