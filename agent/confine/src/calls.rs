//! Allow-lists of system calls, enforced by seccomp.
//!
//! They do not rely on the user or on Landlock, so what they forbid is forbidden to root on Linux 5.10 too.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::{env, io, process};

use libc::*;
use nix::errno::Errno;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// A list that is built up and then applied. All else fails with `ENOSYS`, on which libc tries an older call.
#[derive(Default)]
pub struct Filter {
    /// A call is allowed if all tests of any one of its alternatives hold.
    allowed: BTreeMap<c_long, Vec<Vec<Test>>>,
}

/// The threads that a filter holds for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    AllThreads,
    /// The one that applied it, and those that it starts.
    NewThreads,
}

/// An argument's index, a comparison and a value. Only the low 32 bits count, as for the kernel's `int`.
type Test = (u8, SeccompCmpOp, u32);

fn is(index: u8, value: c_int) -> Test {
    (index, SeccompCmpOp::Eq, value as u32)
}

fn masked(index: u8, mask: c_int, value: c_int) -> Test {
    (index, SeccompCmpOp::MaskedEq((mask as u32).into()), value as u32)
}

/// The bits of a socket's type that are no flags.
const SOCKET_KIND: c_int = 0xf;

const MEMORY: &[c_long] = &[SYS_brk, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_madvise];
const THREADS: &[c_long] = &[
    SYS_futex,
    SYS_set_robust_list,
    SYS_rseq,
    SYS_sched_yield,
    SYS_sched_getaffinity,
    SYS_getpid,
    SYS_gettid,
    SYS_exit,
    SYS_exit_group,
];
const SIGNAL_HANDLING: &[c_long] =
    &[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall];
const FACTS: &[c_long] = &[
    SYS_clock_gettime,
    SYS_gettimeofday,
    SYS_getrandom,
    SYS_uname,
    SYS_getuid,
    SYS_geteuid,
    SYS_getgid,
    SYS_getegid,
];
const WAITING: &[c_long] = &[
    SYS_nanosleep,
    SYS_clock_nanosleep,
    SYS_ppoll,
    SYS_epoll_create1,
    SYS_epoll_ctl,
    SYS_epoll_pwait,
    SYS_eventfd2,
    SYS_wait4,
    #[cfg(target_arch = "x86_64")]
    SYS_poll,
    #[cfg(target_arch = "x86_64")]
    SYS_epoll_wait,
];
const READING: &[c_long] = &[
    SYS_read,
    SYS_readv,
    SYS_pread64,
    SYS_lseek,
    SYS_fstat,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_getsockopt,
    SYS_getsockname,
    SYS_getpeername,
    SYS_close,
];
/// Each takes first the descriptor that it writes to or changes.
const WRITING: &[c_long] = &[SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_setsockopt, SYS_shutdown];
const CONNECTING: &[c_long] = &[SYS_connect, SYS_bind, SYS_sendmmsg];
const FILE_FACTS: &[c_long] = &[
    SYS_newfstatat,
    SYS_statx,
    #[cfg(target_arch = "x86_64")]
    SYS_stat,
];
const FILE_CHANGES: &[c_long] = &[
    SYS_openat,
    SYS_fstatfs,
    SYS_readlinkat,
    SYS_getdents64,
    SYS_mkdirat,
    SYS_renameat2,
    SYS_unlinkat,
    SYS_pwrite64,
    SYS_ftruncate,
    SYS_fchmod,
    SYS_flock,
    #[cfg(target_arch = "x86_64")]
    SYS_open,
    #[cfg(target_arch = "x86_64")]
    SYS_renameat,
    // renameat, which the libc crate does not name here.
    #[cfg(target_arch = "aarch64")]
    38,
];

impl Filter {
    /// Memory, threads, time, and the descriptors that the process has.
    ///
    /// It cannot open or change a file, make a socket, start a process or program, or signal another process.
    pub fn computing() -> Self {
        let mut filter = Self::default();
        for calls in [MEMORY, THREADS, SIGNAL_HANDLING, FACTS, WAITING, READING, WRITING, FILE_FACTS] {
            filter = filter.allow(calls);
        }
        // Threads only. The flags of `clone3` are out of seccomp's sight, so libc must fall back to this.
        filter.allow_if(SYS_clone, [masked(0, CLONE_THREAD, CLONE_THREAD)]);
        filter.allow_if(SYS_tgkill, [is(0, process::id() as c_int)]);
        // Signal 0 only asks whether a process exists.
        filter.allow_if(SYS_kill, [is(1, 0)]);
        for option in [PR_SET_NAME, PR_GET_NAME] {
            filter.allow_if(SYS_prctl, [is(0, option)]);
        }
        // Not `F_SETOWN` or `O_ASYNC`, with which a descriptor sends signals.
        for command in [F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC] {
            filter.allow_if(SYS_fcntl, [is(1, command)]);
        }
        filter.allow_if(SYS_fcntl, [is(1, F_SETFL), masked(2, O_ASYNC, 0)]);
        // Not `TIOCSTI`, which types into the user's shell.
        for request in [TCGETS, TCGETS2, TIOCGWINSZ, FIONBIO, FIONREAD] {
            filter.allow_if(SYS_ioctl, [is(1, request as c_int)]);
        }
        filter
    }

    pub fn allow(mut self, calls: &[c_long]) -> Self {
        calls.iter().for_each(|call| self.allow_if(*call, []));
        self
    }

    /// Adds connections to a socket that already listens.
    pub fn accepting(self) -> Self {
        self.allow(&[SYS_accept4])
    }

    /// Adds TCP, UDP, and opening files to read them, as name lookups do. Unix sockets stay out of reach.
    pub fn connecting(mut self) -> Self {
        for family in [AF_INET, AF_INET6] {
            for (kind, protocol) in [(SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, IPPROTO_UDP)] {
                for protocol in [0, protocol] {
                    self.allow_if(SYS_socket, [is(0, family), masked(1, SOCKET_KIND, kind), is(2, protocol)]);
                }
            }
        }
        let changes = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;
        self.allow_if(SYS_openat, [masked(2, changes, 0)]);
        #[cfg(target_arch = "x86_64")]
        self.allow_if(SYS_open, [masked(1, changes, 0)]);
        self.allow(CONNECTING)
    }

    /// Adds making, writing, renaming and deleting files.
    pub fn keeping_files(self) -> Self {
        self.allow(FILE_CHANGES)
    }

    /// Takes back all but reading from a packet socket: it sends nothing, and keeps its filter and interface.
    ///
    /// Call it last.
    pub fn only_reading(mut self, socket: RawFd) -> Self {
        // The tests are of its number, so it must not get another: by `fcntl`, or by being passed back to us.
        self.allowed.remove(&SYS_recvmsg);
        for call in [WRITING, CONNECTING, &[SYS_fcntl]].concat() {
            for tests in self.allowed.get_mut(&call).into_iter().flatten() {
                tests.push((0, SeccompCmpOp::Ne, socket as u32));
            }
        }
        // libpcap checks on an interface that went down.
        self.allow_if(SYS_ioctl, [is(1, SIOCGIFFLAGS as c_int)]);
        self
    }

    /// Holds for good.
    pub fn apply(self) -> io::Result<Reach> {
        let program = self.compile().map_err(io::Error::other)?;
        match seccompiler::apply_filter_all_threads(&program) {
            Ok(()) => Ok(Reach::AllThreads),
            // systemd's `@system-service` forbids the `seccomp` call, but not the older way, which seccompiler lacks.
            Err(seccompiler::Error::Seccomp(error)) if error.raw_os_error() == Some(EPERM) => {
                let program =
                    sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
                // SAFETY: both crates' instructions have the kernel's layout, and it copies them during the call.
                Errno::result(unsafe {
                    prctl(PR_SET_SECCOMP, c_ulong::from(SECCOMP_MODE_FILTER), &program)
                })?;
                Ok(Reach::NewThreads)
            }
            Err(error) => Err(io::Error::other(error)),
        }
    }

    fn allow_if(&mut self, call: c_long, tests: impl Into<Vec<Test>>) {
        self.allowed.entry(call).or_default().push(tests.into());
    }

    fn compile(self) -> Result<BpfProgram, seccompiler::BackendError> {
        let condition = |(index, comparison, value): Test| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value.into())
        };
        let rule =
            |tests: Vec<Test>| SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?);
        let mut rules = BTreeMap::new();
        for (call, mut alternatives) in self.allowed {
            // To seccompiler, a call without rules is always allowed.
            if alternatives.iter().any(Vec::is_empty) {
                alternatives.clear();
            }
            rules.insert(call, alternatives.into_iter().map(rule).collect::<Result<_, _>>()?);
        }
        let refusal = SeccompAction::Errno(ENOSYS as u32);
        SeccompFilter::new(rules, refusal, SeccompAction::Allow, env::consts::ARCH.try_into()?)?.try_into()
    }
}
