//! Keeps the members up to date as processes fork, exec and exit.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use overhear_ebpf_common::{Config, Member, Notice};

use crate::kernel::Task;
use crate::maps::{CALLS, CIPHERS, MEMBERS, STDIO, entry, flag};
use crate::{emit, scope, tls};

#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) -> i32 {
    let child = Task(context.arg(1));
    if child.leader().0 == child.0
        && let Some(parent) = entry(&MEMBERS, &Task::current().pid())
        && parent.reason != Member::RULE
    {
        scope::admit(child.pid(), parent.reason);
    }
    0
}

#[raw_tracepoint]
fn sched_process_exec(_: RawTracePointContext) -> i32 {
    let pid = Task::current().pid();
    if let Some(member) = scope::member(pid) {
        let reason = member.reason;
        let _ = STDIO.remove(pid);
        scope::remove(pid, member, Notice::LEFT);
        if reason == Member::TREE {
            scope::admit(pid, reason);
        }
    }
    let process = scope::current(pid).map_or(0, |member| member.id);
    if process != 0 || pid != 0 && flag(Config::ALL_EXECS) {
        emit::notice(Notice::EXEC, pid, process, 0, 0);
    }
    0
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> i32 {
    let task = Task::current();
    let pid = task.pid();
    if let Some(member) = entry(&MEMBERS, &pid) {
        let thread = tls::thread(member);
        let _ = (CALLS.remove(thread), CIPHERS.remove(thread));
        if task.live_threads() == 0 {
            let _ = STDIO.remove(pid);
            scope::remove(pid, member, Notice::EXIT);
        }
    }
    0
}

/// A new cgroup may be a container that the scope names.
#[raw_tracepoint]
fn cgroup_mkdir(_: RawTracePointContext) -> i32 {
    emit::notice(Notice::CGROUP, 0, 0, 0, 0);
    0
}

/// A running process that is moved into the scope may have connections already.
#[raw_tracepoint]
fn cgroup_attach_task(context: RawTracePointContext) -> i32 {
    let task = Task(context.arg(2));
    let pid = task.pid();
    if pid == 0 {
        return 0;
    }
    match (entry(&MEMBERS, &pid), scope::admitted_by_rule(task)) {
        (None, true) => {
            if let Some(member) = scope::admit(pid, Member::RULE) {
                emit::notice(Notice::JOINED, pid, member.id, 0, 0);
            }
        }
        (Some(member), false) if member.reason == Member::RULE => scope::remove(pid, member, Notice::LEFT),
        _ => {}
    }
    0
}
