//! Keeps the members up to date as processes fork, exec and exit.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use overhear_ebpf_common::{Config, Member, Notice, Tally};

use crate::kernel::Task;
use crate::maps::{CALLS, CIPHERS, MEMBERS, STDIO, entry, flag, is_set};
use crate::{activity, emit, inheritance, owner, scope, stdio, tls};

#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) -> i32 {
    let child = Task(context.arg(1));
    if child.leader().0 != child.0 {
        return 0;
    }
    let (pid, parent_pid) = (child.pid(), Task::current().pid());
    forget_predecessor(pid);
    // A child can start in a cgroup other than its parent's.
    if let Some(parent) = entry(&MEMBERS, &parent_pid)
        && (parent.reason != Member::RULE || scope::admitted_by_rule(child))
        && let Some(member) = scope::admit(pid, parent.reason)
    {
        member.origin = Member::FORKED;
        member.parent = parent_pid;
        member.plain_input = parent.plain_input;
        if parent.reason != Member::EXCLUDED && owner::may_hold_sockets(parent) {
            inheritance::begin(parent, child, member);
        }
    }
    0
}

/// The kernel can skip an exit. The next process with that pid must not take over the entry that is left.
#[inline(never)]
fn forget_predecessor(pid: u32) -> Option<()> {
    let member = entry(&MEMBERS, &pid)?;
    if member.reason == Member::EXCLUDED {
        return MEMBERS.remove(pid).ok();
    }
    end_program(pid, member);
    scope::remove(pid, member, Notice::EXIT).then_some(())
}

#[raw_tracepoint]
fn sched_process_exec(_: RawTracePointContext) -> i32 {
    let task = Task::current();
    let pid = task.pid();
    let mut known = scope::member(pid);
    if let Some(member) = &mut known {
        end_program(pid, member);
        if member.reason == Member::EXECUTABLE {
            scope::remove(pid, member, Notice::LEFT);
        } else {
            scope::renew(pid, member);
        }
    }
    if let Some(member) = known.filter(|it| it.reason == Member::TREE).or_else(|| scope::current(pid)) {
        begin_program(task, pid, member);
    } else if pid != 0 && flag(Config::ALL_EXECS) {
        emit::notice(Notice::EXEC, pid, 0, 0, 0);
    }
    0
}

#[inline(never)]
fn begin_program(task: Task, pid: u32, member: &mut Member) {
    member.origin = Member::EXECUTED;
    let may_serve = stdio::consider(task, pid, member);
    member.may_serve = may_serve.into();
    // A server may read its first request at once.
    let is_urgent = may_serve && is_set(Tally::AwaitingServer);
    let kind = if is_urgent { Notice::EXEC } else { Notice::EXEC | Notice::MAY_WAIT };
    emit::notice(kind, pid, member.id, may_serve.into(), task.code_pages());
    if flag(Config::EFFECTS) {
        member.parent = task.parent().pid();
        member.inherited_peak = task.lifetime_peak();
        activity::exec(task);
    }
}

#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> i32 {
    let task = Task::current();
    let pid = task.pid();
    let Some(member) = entry(&MEMBERS, &pid) else { return 0 };
    if member.reason == Member::EXCLUDED {
        if task.live_threads() == 0 {
            let _ = MEMBERS.remove(pid);
        }
        return 0;
    }
    if member.probe_fired | member.streamed != 0 {
        let thread = tls::thread(member);
        let _ = (CALLS.remove(thread), CIPHERS.remove(thread));
    }
    if task.live_threads() == 0 {
        let inherited_peak = if member.origin == Member::FOUND { u64::MAX } else { member.inherited_peak };
        // First, so that its sockets are never without an owner.
        if owner::may_hold_sockets(member) {
            owner::bequeath(task);
        }
        end_program(pid, member);
        if scope::remove(pid, member, Notice::EXIT) && flag(Config::EFFECTS) {
            activity::exit(task, task.program_peak(inherited_peak));
        }
    }
    0
}

/// Forgets what was known of the program that the member ran.
#[inline(always)]
fn end_program(pid: u32, member: &Member) {
    // Even a removal that finds nothing is among the larger costs of a short process.
    if member.may_serve != 0 || member.origin == Member::FOUND {
        let _ = STDIO.remove(pid);
    }
    inheritance::end(member);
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
                member.parent = task.parent().pid();
                emit::notice(Notice::JOINED, pid, member.id, 0, 0);
            }
        }
        (Some(member), false) if member.reason == Member::RULE => {
            scope::remove(pid, member, Notice::LEFT);
        }
        _ => {}
    }
    0
}
