//! Findings about what tools did: failures that matter, searches without a result, and the effect that a run waits for.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use overhear_model::leaf::LeafKind;
use overhear_model::time::Time;

use super::{Fault, Finding, times};
use crate::effect::Effect;
use crate::format::duration;
use crate::inside::Inside;
use crate::node::{Node, distinct};
use crate::trace::Trace;

/// Programs whose exit code 1 answers a question with "no".
const ANSWER_BY_EXIT_CODE: [&str; 14] = [
    "[", "ack", "ag", "cmp", "diff", "egrep", "expr", "fgrep", "grep", "pgrep", "pidof", "rg", "test",
    "which",
];
/// Programs that only start a command, and pass on its exit code.
const LAUNCHERS: [&str; 15] = [
    "ash", "bash", "busybox", "bwrap", "dash", "env", "fish", "ksh", "nice", "nohup", "sh", "sudo", "time",
    "timeout", "zsh",
];
/// How many of the processes after a launcher may be its command. It is more than a tool keeps.
const COMMAND_CANDIDATES: usize = 256;
/// Exit codes from here on stand for a signal.
const SIGNALLED: u64 = 128;
/// The exit code after SIGPIPE, which ends a program whose reader has had enough, as in `yes | head`.
const BROKEN_PIPE: u64 = SIGNALLED + 13;
/// A shorter effect is not worth a finding, whatever its share of the run.
const SLOW: Duration = Duration::from_secs(1);

/// An effect and its place in the trace.
#[derive(Clone, Copy)]
struct Placed<'a> {
    at: usize,
    node: &'a Node,
    effect: &'a Effect,
}

pub fn examine(trace: &Trace) -> Vec<Finding> {
    let all = || (0..trace.entries.len()).filter_map(|at| Placed::new(trace, at));
    if all().next().is_none() {
        return Vec::new();
    }
    let owned =
        trace.entries.iter().filter_map(|entry| Some(failures(trace, &entry.node, entry.inside.as_ref()?)));
    let alone = all().filter(|it| trace.entries[it.at].owner.is_none() && it.has_failed());
    let mut findings = gather(trace, Fault::FailingEffect, owned.flatten().chain(alone), |effects| {
        let errors: Vec<_> = effects.iter().filter_map(Placed::error).collect();
        format!("failed{} with {}", times(effects.len()), distinct(&errors).join(", "))
    });

    let is_empty = |it: &Placed<'_>| {
        it.effect.kind == LeafKind::Retrieval && it.effect.documents == Some(0) && it.node.error.is_none()
    };
    findings.extend(gather(trace, Fault::EmptySearch, all().filter(is_empty), |effects| {
        format!("found no documents{}", times(effects.len()))
    }));

    let mut runs = BTreeMap::<usize, Vec<_>>::new();
    for it in all() {
        let run = trace.entries[it.at].owner.and_then(|owner| match trace.entries[owner].node.run() {
            Some(_) => Some(owner),
            None => trace.run_of(owner),
        });
        run.into_iter().for_each(|run| runs.entry(run).or_default().push(it));
    }
    findings.extend(runs.into_iter().filter_map(|(run, effects)| dominant(trace, run, &effects)));
    findings
}

/// One finding for each effect's name in each tool.
fn gather<'a>(
    trace: &'a Trace,
    fault: Fault,
    effects: impl Iterator<Item = Placed<'a>>,
    predicate: impl Fn(&[Placed<'a>]) -> String,
) -> Vec<Finding> {
    let mut groups = BTreeMap::<String, Vec<_>>::new();
    effects.for_each(|it| groups.entry(it.subject(trace)).or_default().push(it));
    let finding = |(subject, mut effects): (String, Vec<Placed<'a>>)| {
        effects.sort_by_key(|it| it.at);
        effects.dedup_by_key(|it| it.at);
        let message = format!("{subject} {}.", predicate(&effects));
        Finding { fault, message, spans: effects.iter().map(|it| it.at).collect() }
    };
    groups.into_iter().map(finding).collect()
}

/// The failures inside `owner` that nothing made up for.
fn failures<'a>(trace: &'a Trace, owner: &Node, inside: &Inside) -> Vec<Placed<'a>> {
    let effects = || inside.effects.iter().filter_map(|&at| Placed::new(trace, at));
    if !effects().any(|it| it.has_failed()) {
        return Vec::new();
    }
    let mut last_successes = HashMap::<_, Time>::new();
    for it in effects().filter(|it| it.node.error.is_none() && !it.effect.unfinished) {
        // Clients try each address of a name, so any later answer may be from the same server.
        let reached_a_server = it.effect.kind.is_remote().then_some(None);
        for identity in [Some(it.identity())].into_iter().chain(reached_a_server) {
            let start = last_successes.entry(identity).or_default();
            *start = it.node.start.max(*start);
        }
    }
    let was_retried = |it: &Placed<'a>| {
        let identity = (it.effect.kind != LeafKind::Connection).then(|| it.identity());
        // Another shell may run any other command.
        !it.is_launcher() && last_successes.get(&identity).is_some_and(|&start| start >= it.node.end)
    };
    // Failures keep their spans where successes lose them, so the retry may be among those left out.
    let may_have_been_retried = |it: &Placed<'_>| {
        let lacks_successes = inside.kinds.iter().any(|totals| {
            totals.kind == it.effect.kind && totals.omitted > 0 && totals.failed < totals.count.div_ceil(2)
        });
        owner.error.is_none() && lacks_successes
    };

    let (mut remote, processes): (Vec<_>, Vec<_>) = effects().partition(|it| it.effect.kind.is_remote());
    remote.retain(|it| it.has_failed() && !may_have_been_retried(it));
    // A shell that is kept for later tools does not answer for its commands, and its own end is no news.
    let (ended, mut outliving): (Vec<_>, Vec<_>) =
        processes.into_iter().partition(|it| it.node.end <= owner.end && !it.effect.unfinished);
    outliving.retain(|it| !it.is_launcher() && it.effect.exit_code.is_some_and(|code| code < SIGNALLED));
    let commands = [ended, outliving].into_iter().flat_map(failed_commands);
    commands.chain(remote).filter(|it| !was_retried(it)).collect()
}

/// The outermost processes that failed. What fails under a process is that process's business: a build probes for
/// headers, and its own exit code says whether it minded. A launcher gives way to the command that it ended with.
fn failed_commands(mut processes: Vec<Placed<'_>>) -> Vec<Placed<'_>> {
    processes.sort_by_key(|it| (it.node.start, Reverse(it.node.end)));
    let mut commands = Vec::new();
    // Of the outermost processes so far, the one that ends last.
    let mut outer: Option<Placed<'_>> = None;
    for (at, &it) in processes.iter().enumerate() {
        if outer.is_some_and(|outer| outer.may_have_started(&it)) {
            continue;
        }
        outer = outer.filter(|outer| outer.node.end >= it.node.end).or(Some(it));
        if it.node.error.is_none() {
            continue;
        }
        let later = processes[at + 1..].iter().take(if it.is_launcher() { COMMAND_CANDIDATES } else { 0 });
        let passed_on = later.filter(|inner| {
            it.may_have_started(inner)
                && !inner.is_launcher()
                && inner.effect.exit_code == it.effect.exit_code
        });
        commands.push(passed_on.max_by_key(|inner| inner.node.end).copied().unwrap_or(it));
    }
    commands.retain(Placed::has_failed);
    commands
}

/// The effect that takes half of a run or more, unless another tool is about as slow.
fn dominant(trace: &Trace, run: usize, effects: &[Placed<'_>]) -> Option<Finding> {
    let owner = |it: &Placed<'_>| trace.entries[it.at].owner;
    let length = |it: &Placed<'_>| {
        let interval = it.node.within(&trace.entries[owner(it).unwrap_or(run)].node);
        interval.end.since(interval.start)
    };
    // What was left running in the background kept nobody waiting.
    let effects: Vec<_> = effects.iter().copied().filter(|it| !it.effect.unfinished).collect();
    let longest = effects.iter().max_by_key(|it| length(it))?;
    let whole = trace.entries[run].node.duration();
    let about_as_long = || effects.iter().filter(|it| length(it) >= length(longest) / 10 * 9);
    if length(longest) < SLOW.max(whole / 2) || about_as_long().any(|it| owner(it) != owner(longest)) {
        return None;
    }
    // Of a shell, its `curl` and that one's request, the last says most.
    let innermost = about_as_long().min_by_key(|it| length(it))?;
    let message = format!(
        "{} took {} of the run's {}.",
        innermost.subject(trace),
        duration(length(innermost)),
        duration(whole)
    );
    Some(Finding { fault: Fault::SlowEffect, message, spans: vec![innermost.at] })
}

impl<'a> Placed<'a> {
    fn new(trace: &'a Trace, at: usize) -> Option<Self> {
        let node = &trace.entries[at].node;
        Some(Self { at, node, effect: node.effect()? })
    }

    /// `GET example.com in fetch`
    fn subject(&self, trace: &Trace) -> String {
        let owner = trace.entries[self.at].owner.map(|owner| &trace.entries[owner].node);
        let tool = owner.filter(|owner| owner.tool().is_some()).map(|tool| format!(" in {}", tool.label()));
        let target = self.node.target().map(|target| match self.effect.kind {
            LeafKind::Query | LeafKind::Retrieval | LeafKind::Memory => format!(" on {target}"),
            _ => format!(" {target}"),
        });
        [self.node.label(), &target.unwrap_or_default(), &tool.unwrap_or_default()].concat()
    }

    /// Equal for an effect and its retry.
    fn identity(&self) -> (LeafKind, &'a str, Option<&'a str>) {
        (self.effect.kind, &self.node.name, self.effect.target.as_deref())
    }

    fn error(&self) -> Option<String> {
        self.effect.exit_code.map(|code| format!("exit code {code}")).or_else(|| self.node.error.clone())
    }

    fn is_launcher(&self) -> bool {
        LAUNCHERS.contains(&self.node.name.as_str())
    }

    /// False for the errors that are part of ordinary work.
    fn has_failed(&self) -> bool {
        match (self.node.error.as_deref(), self.effect.exit_code) {
            (None | Some("cancelled"), _) | (_, Some(BROKEN_PIPE)) => false,
            (_, Some(1)) => !ANSWER_BY_EXIT_CODE.contains(&self.node.name.as_str()),
            _ => true,
        }
    }

    /// Spans name only a process's parent, which may have no span, so descent is judged by time.
    fn may_have_started(&self, later: &Self) -> bool {
        let are_siblings =
            self.effect.parent_pid.is_some() && self.effect.parent_pid == later.effect.parent_pid;
        later.node.end <= self.node.end && !are_siblings
    }
}
