//! System calls that neither aya nor nix wraps.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type, perf_event_attr};
use libc::{c_long, syscall};

/// Loads a uprobe program, for `uprobe_multi` links or else for perf events.
pub fn load_uprobe(instructions: &[bpf_insn], multi: bool) -> io::Result<OwnedFd> {
    let attach_type = if multi { bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32 } else { 0 };
    load(instructions, bpf_prog_type::BPF_PROG_TYPE_KPROBE, b"overhear_tls", attach_type, 0)
}

/// Loads a program for the entry or exit of the kernel function whose id in the BTF is `target`.
pub fn load_tracing(instructions: &[bpf_insn], moment: bpf_attach_type, target: u32) -> io::Result<OwnedFd> {
    load(instructions, bpf_prog_type::BPF_PROG_TYPE_TRACING, b"overhear_hook", moment as u32, target)
}

/// Attaches such a program to its function.
pub fn link_tracing(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: zero is valid for every field.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    attr.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &attr)
}

/// Loads a program for one of a cgroup's hooks on socket addresses.
pub fn load_address_hook(instructions: &[bpf_insn], hook: bpf_attach_type) -> io::Result<OwnedFd> {
    load(instructions, bpf_prog_type::BPF_PROG_TYPE_CGROUP_SOCK_ADDR, b"overhear_unix", hook as u32, 0)
}

pub fn link_cgroup(
    program: BorrowedFd<'_>,
    cgroup: BorrowedFd<'_>,
    hook: bpf_attach_type,
) -> io::Result<OwnedFd> {
    // SAFETY: zero is valid for every field.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    // SAFETY: all of the union's bytes are initialised.
    let link = unsafe { &mut attr.link_create };
    link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    link.__bindgen_anon_2.target_fd = cgroup.as_raw_fd() as u32;
    link.attach_type = hook as u32;
    bpf(bpf_cmd::BPF_LINK_CREATE, &attr)
}

fn load(
    instructions: &[bpf_insn],
    kind: bpf_prog_type,
    name: &[u8],
    attach_type: u32,
    target: u32,
) -> io::Result<OwnedFd> {
    let load = |log: &mut [u8]| {
        // SAFETY: zero is valid for every field.
        let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
        // SAFETY: all of the union's bytes are initialised.
        let program = unsafe { &mut attr.__bindgen_anon_3 };
        program.prog_type = kind as u32;
        (program.insns, program.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as u32);
        program.license = c"Dual MIT/GPL".as_ptr() as u64;
        for (to, from) in program.prog_name.iter_mut().zip(name) {
            *to = *from as _;
        }
        program.expected_attach_type = attach_type;
        program.attach_btf_id = target;
        if !log.is_empty() {
            (program.log_level, program.log_size, program.log_buf) =
                (1, log.len() as u32, log.as_mut_ptr() as u64);
        }
        bpf(bpf_cmd::BPF_PROG_LOAD, &attr)
    };
    load(&mut []).or_else(|error| {
        if error.raw_os_error() == Some(libc::E2BIG) {
            return Err(error);
        }
        // Logging is slow, so it is only for the second attempt. Its last lines have the reason.
        let mut log = vec![0; 8 << 20];
        load(&mut log).map_err(|_| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            let reason = log.lines().rev().skip(1).take(2).collect::<Vec<_>>().join(", at ");
            io::Error::new(error.kind(), format!("{error} {reason}"))
        })
    })
}

/// Probes many offsets of a file in one process, with one link.
pub fn link_uprobes(
    program: BorrowedFd<'_>,
    path: &CStr,
    offsets: &[u64],
    cookies: &[u64],
    pid: u32,
) -> io::Result<OwnedFd> {
    assert_eq!(offsets.len(), cookies.len());
    // SAFETY: zero is valid for every field.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    // SAFETY: all of the union's bytes are initialised.
    let link = unsafe { &mut attr.link_create };
    link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    link.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
    // SAFETY: as above.
    let sites = unsafe { &mut link.__bindgen_anon_3.uprobe_multi };
    (sites.path, sites.offsets, sites.cookies) =
        (path.as_ptr() as u64, offsets.as_ptr() as u64, cookies.as_ptr() as u64);
    (sites.cnt, sites.pid) = (offsets.len() as u32, pid);
    bpf(bpf_cmd::BPF_LINK_CREATE, &attr)
}

/// A perf event of the type `pmu`, which probes one offset in one process. It has no program yet.
pub fn perf_uprobe(pmu: u32, path: &CStr, offset: u64, pid: u32) -> io::Result<OwnedFd> {
    const FD_CLOEXEC: c_long = 8;
    // SAFETY: zero is valid for every field.
    let mut attr: perf_event_attr = unsafe { std::mem::zeroed() };
    (attr.type_, attr.size) = (pmu, size_of::<perf_event_attr>() as u32);
    attr.__bindgen_anon_3.config1 = path.as_ptr() as u64;
    attr.__bindgen_anon_4.config2 = offset;
    const ANY_CPU: c_long = -1;
    const NO_GROUP: c_long = -1;
    // SAFETY: the attribute and the path outlive the call.
    descriptor(unsafe {
        syscall(libc::SYS_perf_event_open, &attr, c_long::from(pid), ANY_CPU, NO_GROUP, FD_CLOEXEC)
    })
}

/// Gives a perf event its program and that its cookie, from Linux 5.15. The link keeps the event open.
pub fn link_perf_event(program: BorrowedFd<'_>, event: OwnedFd, cookie: u64) -> io::Result<OwnedFd> {
    // SAFETY: zero is valid for every field.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    // SAFETY: all of the union's bytes are initialised.
    let link = unsafe { &mut attr.link_create };
    link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    link.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
    link.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
    link.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    bpf(bpf_cmd::BPF_LINK_CREATE, &attr)
}

/// The same without a cookie. Returns the event.
pub fn set_perf_program(program: BorrowedFd<'_>, event: OwnedFd) -> io::Result<OwnedFd> {
    let set_program = aya_obj::generated::PERF_EVENT_IOC_SET_BPF;
    // SAFETY: the request takes a descriptor by value.
    check(unsafe { libc::ioctl(event.as_raw_fd(), set_program as _, program.as_raw_fd()) }.into())?;
    Ok(event)
}

pub fn pidfd(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: it takes no pointers.
    descriptor(unsafe { syscall(libc::SYS_pidfd_open, c_long::from(pid), 0 as c_long) })
}

/// A copy of another process's descriptor.
pub fn borrow_descriptor(process: BorrowedFd<'_>, number: u32) -> io::Result<OwnedFd> {
    let (process, number) = (c_long::from(process.as_raw_fd()), c_long::from(number));
    // SAFETY: it takes no pointers.
    descriptor(unsafe { syscall(libc::SYS_pidfd_getfd, process, number, 0 as c_long) })
}

/// Reads an option of up to eight bytes.
fn socket_option(socket: BorrowedFd<'_>, level: i32, name: i32) -> io::Result<u64> {
    let (mut value, mut len) = (0_u64, 8);
    // SAFETY: `len` is the size of `value`.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut value).cast(), &mut len) };
    check(result.into())?;
    Ok(value)
}

/// Makes TCP send what it has queued, by clearing a cork that is not set.
pub fn push(socket: BorrowedFd<'_>) -> io::Result<()> {
    if socket_option(socket, libc::IPPROTO_TCP, libc::TCP_CORK)? == 0 {
        let off = ptr::from_ref(&0_i32).cast();
        // SAFETY: the value is a constant of the size given.
        let result =
            unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_CORK, off, 4) };
        check(result.into())?;
    }
    Ok(())
}

/// A mount of cgroup2 that is in no mount table.
pub fn mount_cgroup2() -> io::Result<OwnedFd> {
    const CLOEXEC: c_long = 1;
    const CREATE: c_long = 6;
    let none: c_long = 0;
    // SAFETY: the name is a constant.
    let context = descriptor(unsafe { syscall(libc::SYS_fsopen, c"cgroup2".as_ptr(), CLOEXEC) })?;
    let context = c_long::from(context.as_raw_fd());
    // SAFETY: this command takes no key or value.
    check(unsafe { syscall(libc::SYS_fsconfig, context, CREATE, none, none, none) })?;
    // SAFETY: it takes no pointers.
    descriptor(unsafe { syscall(libc::SYS_fsmount, context, CLOEXEC, none) })
}

/// Closes every descriptor above standard error but `keep`.
///
/// # Safety
/// Nothing may use or drop those descriptors afterwards.
pub unsafe fn close_all_but(keep: BorrowedFd<'_>) {
    let keep = c_long::from(keep.as_raw_fd());
    for (first, last) in [(3, keep - 1), (keep + 1, c_long::from(u32::MAX))] {
        // SAFETY: the caller gives them up.
        unsafe { syscall(libc::SYS_close_range, first, last, 0 as c_long) };
    }
}

fn bpf(command: bpf_cmd, attr: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: this module's callers keep what the attribute points at alive.
    descriptor(unsafe { syscall(libc::SYS_bpf, command as c_long, attr, size_of::<bpf_attr>()) })
}

fn descriptor(result: c_long) -> io::Result<OwnedFd> {
    // SAFETY: each caller passes the result of a call that makes a descriptor.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

fn check(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Lets a thread, or with zero this one, run ahead of ordinary ones, if we may.
pub fn favour(thread: u32) {
    // SAFETY: it takes no pointers.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, thread, -10) };
}

/// Undoes [`favour`] for this thread.
pub fn stop_favouring() {
    // SAFETY: it takes no pointers. Without privileges it can only lower the priority.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 0) };
}

/// A thread's scheduling policy with its flags, or -1 if the thread has ended.
pub fn scheduler(thread: u32) -> i32 {
    // SAFETY: it takes no pointers.
    unsafe { libc::sched_getscheduler(thread as i32) }
}

/// Sets the scheduling policy of a thread, or with zero of this one. Its nice value stays.
pub fn set_scheduler(thread: u32, policy: i32, priority: i32) -> io::Result<()> {
    // SAFETY: the kernel's `sched_param` is this one integer.
    check(unsafe { syscall(libc::SYS_sched_setscheduler, thread, policy, &raw const priority) }).map(drop)
}

/// Has the kernel kill this process, even if it is stopped, when the socket's other end is closed or writes.
pub fn die_when_closed(socket: RawFd) -> io::Result<()> {
    const F_SETSIG: i32 = 10;
    let owner = std::process::id() as i32;
    for (command, value) in
        [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: each takes an integer.
        check(unsafe { libc::fcntl(socket, command, value) }.into())?;
    }
    Ok(())
}
