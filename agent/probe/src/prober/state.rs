//! What the probing process does about each notice, request and timer.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use glob::{MatchOptions, Pattern};
use overhear_ebpf_common::{Config, Member, Notice};

use super::attachments::Attachments;
use super::cgroups::Cgroups;
use super::members::Members;
use super::scanner::{Job, Jobs, Scanner};
use super::stdio::Servers;
use super::{cgroups, sockets};
use crate::channel::{Channel, Reply, Request, Setup};
use crate::inspect::{self, Analyses};
use crate::kernel::Kernel;
use crate::ring::Ring;
use crate::shared::Counters;
use crate::{Error, Scope};

/// How long after its first TLS data a process counts as unread, if no probe has fired by then.
const UNREAD_AFTER: Duration = Duration::from_secs(2);
const SOON: Duration = Duration::from_millis(4);
/// How long a new program may take to load its libraries.
const START_UP: Duration = Duration::from_secs(4);
const CHORES_EVERY: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Reminder {
    Cgroups,
    /// Scan a program that is starting, so that its probes come before its first connection.
    Scan {
        pid: u32,
        process: u64,
        waited: Duration,
    },
}

pub struct Prober {
    kernel: Kernel,
    /// The parsing side's pid.
    peer: u32,
    members: Members,
    cgroups: Cgroups,
    cgroup_table: cgroups::Table,
    executables: Vec<Pattern>,
    sockets: sockets::Marks,
    servers: Servers,
    jobs: Jobs,
    /// Members that have sent TLS data, until it is known whether a probe read it.
    encrypting: HashMap<u64, (u32, Option<Instant>)>,
    reminders: BTreeSet<(Instant, Reminder)>,
    last_chores: Instant,
    hold: bool,
    may_follow: bool,
    /// The scope is only pids, so it can end.
    finite: bool,
}

impl Prober {
    /// On success, the maps have been sent.
    pub fn start(setup: &Setup, peer: u32, channel: &Channel) -> Result<(Self, Ring), Error> {
        let scope = &setup.scope;
        if let Some(pid) = scope.pids.iter().find(|pid| crate::sys::pidfd(**pid).is_err()) {
            return Err(Error::NoProcess(*pid));
        }
        let pattern = |text: &String| Pattern::new(text).map_err(|error| Error::Pattern(text.clone(), error));
        let executables = scope.executables.iter().map(pattern).collect::<Result<Vec<_>, _>>()?;
        let cgroups = Cgroups::new(scope)?;
        let hold = if setup.hold { Config::HOLD } else { 0 };
        let execs = if executables.is_empty() { 0 } else { Config::ALL_EXECS };
        let mut kernel = Kernel::load(setup, cgroups.flags() | hold | execs)?;

        let attachments = Attachments::new(kernel.load_programs()?, scope.is_wide());
        let notices =
            kernel.descriptor("NOTICES").try_clone_to_owned().and_then(|fd| Ring::new(fd, Notice::RING));
        let scanner = Scanner {
            analyses: Analyses::new(&setup.settings.cache_dir),
            attachments,
            scans: kernel.take("SCANS")?,
            counters: Counters::new(kernel.descriptor("COUNTERS")).map_err(Error::io("map the counters"))?,
            sender: channel.sender.clone(),
            hold: setup.hold,
            findings: HashMap::new(),
            warned: Default::default(),
        };
        let mut prober = Self {
            peer,
            members: Members::new(&mut kernel)?,
            cgroups,
            cgroup_table: kernel.take("CGROUPS")?,
            executables,
            sockets: sockets::Marks::new(&mut kernel)?,
            servers: Servers::new(&mut kernel)?,
            jobs: scanner.spawn().map_err(Error::io("start a thread"))?,
            encrypting: HashMap::new(),
            reminders: BTreeSet::new(),
            last_chores: Instant::now(),
            hold: setup.hold,
            may_follow: setup.hold,
            finite: !scope.pids.is_empty() && !scope.is_wide(),
            kernel,
        };
        for pid in [peer, std::process::id()] {
            prober.members.admit(pid, Member::EXCLUDED);
        }
        // The denials must be in place before anything is admitted.
        prober.cgroups.refresh(&mut prober.cgroup_table, false)?;
        let tracepoints = ["sched_process_exit", "sched_process_fork", "sched_process_exec"];
        for name in tracepoints.into_iter().chain(scope.has_cgroups().then_some("cgroup_mkdir")) {
            prober.kernel.trace(name)?;
        }
        prober.kernel.follow_sockets()?;
        let notices = notices.map_err(Error::io("map a ring buffer"))?;
        let maps = ["RECORDS", "SKIPS", "COUNTERS"].map(|name| prober.kernel.descriptor(name));
        channel.send_descriptors(&maps).map_err(Error::io("hand over the maps"))?;
        Ok((prober, notices))
    }

    /// Takes in the processes that were there first, and says when they have their probes.
    pub fn open(&mut self, scope: &Scope, channel: &Channel) {
        if !self.hold {
            self.favour_reader();
        }
        warn(channel, self.discover(scope));
        self.jobs.push(Job::Answer);
    }

    /// Acts on what the kernel has said, and on what is due.
    pub fn work(&mut self, notices: &[Notice], channel: &Channel) {
        notices.iter().for_each(|notice| warn(channel, self.notice(notice)));
        if notices.iter().any(|notice| notice.kind == Notice::CGROUP) {
            warn(channel, self.apply_rules(false));
            // The tracepoint fires just before the folder appears.
            self.remind(SOON, Reminder::Cgroups);
        }
        warn(channel, self.act_on_reminders());
        if self.last_chores.elapsed() >= CHORES_EVERY {
            self.last_chores = Instant::now();
            self.chores(channel);
        }
    }

    /// Among thousands of busy threads, a fair share of the CPU is too little to keep the ring buffer from
    /// filling. Under `run` this must wait until the command is forked, which would inherit it.
    fn favour_reader(&self) {
        crate::sys::favour(self.peer);
    }

    fn discover(&mut self, scope: &Scope) -> Result<(), Error> {
        if !scope.pids.is_empty() {
            let mut family = scope.pids.clone();
            // Each generation is admitted before its children are listed, so no fork slips through.
            while !family.is_empty() {
                family.iter().try_for_each(|pid| self.adopt(*pid, Member::TREE))?;
                family = inspect::pids()
                    .filter(|pid| inspect::parent(*pid).is_some_and(|it| family.contains(&it)))
                    .collect();
            }
        }
        if !self.executables.is_empty() {
            for pid in inspect::pids() {
                if self.matches(pid) {
                    self.adopt(pid, Member::EXECUTABLE)?;
                }
            }
        }
        if scope.all || scope.has_cgroups() { self.apply_rules(true) } else { Ok(()) }
    }

    /// Takes in a process that may have been running for long.
    fn adopt(&mut self, pid: u32, reason: u32) -> Result<(), Error> {
        let Some(process) = self.members.admit(pid, reason) else {
            return Ok(());
        };
        self.sockets.adopt(pid, process);
        self.jobs.push(Job::Scan(Notice { pid, process, ..Notice::default() }));
        if reason == Member::EXECUTABLE {
            self.remind(SOON, Reminder::Scan { pid, process, waited: SOON });
        }
        self.members.describe(pid, process);
        self.servers.consider(&mut self.kernel, pid, process)
    }

    fn matches(&self, pid: u32) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        inspect::executable(pid).is_some_and(|path| {
            self.executables.iter().any(|pattern| {
                let name = path.file_name().filter(|_| !pattern.as_str().contains('/'));
                pattern.matches_path_with(name.map_or(&*path, AsRef::as_ref), options)
            })
        })
    }

    fn apply_rules(&mut self, force: bool) -> Result<(), Error> {
        // Listed first, so that a process which the kernel admits meanwhile is not taken for a stray.
        let before: HashMap<_, _> = self.members.all().into_iter().collect();
        let Some(covered) = self.cgroups.refresh(&mut self.cgroup_table, force)? else {
            return Ok(());
        };
        for (pid, member) in &before {
            if member.reason == Member::RULE && !covered.contains(pid) {
                self.members.expel(*pid);
                self.depart(*pid, member.id, false, true);
            }
        }
        covered
            .into_iter()
            .filter(|pid| force || !before.contains_key(pid))
            .try_for_each(|pid| self.adopt(pid, Member::RULE))
    }

    fn notice(&mut self, notice: &Notice) -> Result<(), Error> {
        let Notice { pid, process, .. } = *notice;
        match notice.kind {
            Notice::EXEC if process == 0 && self.matches(pid) => return self.adopt(pid, Member::EXECUTABLE),
            Notice::EXEC if process != 0 => {
                // First, since a server may soon move its descriptors.
                self.servers.consider(&mut self.kernel, pid, process)?;
                self.members.describe(pid, process);
                if !self.hold {
                    self.jobs.push(Job::Scan(*notice));
                    self.remind(SOON, Reminder::Scan { pid, process, waited: SOON });
                }
            }
            Notice::SOCKET | Notice::HELLO => {
                self.members.describe(pid, process);
                // Without a hold, the sooner the better.
                if notice.kind == Notice::HELLO || !self.hold {
                    self.jobs.push(Job::Scan(*notice));
                }
            }
            Notice::ENCRYPTED => {
                self.encrypting.insert(process, (pid, Some(Instant::now() + UNREAD_AFTER)));
            }
            Notice::EXIT | Notice::LEFT => {
                let gone = notice.kind == Notice::EXIT || self.members.get(pid).is_none();
                self.depart(pid, process, notice.value != 0, gone);
            }
            _ => {}
        }
        Ok(())
    }

    fn depart(&mut self, pid: u32, process: u64, unread: bool, gone: bool) {
        if self.encrypting.remove(&process).is_some_and(|(_, due)| due.is_some()) && unread {
            self.report_unread(pid, process);
        }
        self.servers.forget(pid);
        self.members.depart(process);
        self.jobs.push(Job::Forget { process, pid: gone.then_some(pid) });
    }

    pub fn request(&mut self, request: Request, channel: &Channel) {
        match request {
            Request::Follow(pid) => {
                self.favour_reader();
                let followed = std::mem::take(&mut self.may_follow)
                    && inspect::parent(pid) == Some(self.peer)
                    && self.members.admit(pid, Member::TREE).is_some();
                channel.sender.send(&if followed {
                    Reply::Done
                } else {
                    Reply::Failed(Error::NoProcess(pid).to_string())
                });
            }
            Request::Describe { pid, process } => {
                channel.sender.send(&Reply::Process(self.members.describe(pid, process)))
            }
            Request::Settle => {
                self.check_encrypting(Instant::now() + UNREAD_AFTER);
                self.jobs.push(Job::Answer);
            }
        }
    }

    pub fn set_rules(&mut self, rules: Vec<crate::CgroupRule>, channel: &Channel) {
        self.cgroups.set_rules(rules);
        warn(channel, self.apply_rules(false));
    }

    fn remind(&mut self, after: Duration, reminder: Reminder) {
        self.reminders.insert((Instant::now() + after, reminder));
    }

    fn act_on_reminders(&mut self) -> Result<(), Error> {
        let later = self.reminders.split_off(&(Instant::now(), Reminder::Cgroups));
        let mut cgroups = false;
        for (_, reminder) in std::mem::replace(&mut self.reminders, later) {
            let Reminder::Scan { pid, process, waited } = reminder else {
                cgroups = true;
                continue;
            };
            if self.members.get(pid).is_some_and(|member| member.id == process && member.greeted == 0) {
                self.jobs.push(Job::Scan(Notice { pid, process, ..Notice::default() }));
                if waited < START_UP {
                    self.remind(waited * 2, Reminder::Scan { pid, process, waited: waited * 2 });
                }
            }
        }
        if cgroups { self.apply_rules(false) } else { Ok(()) }
    }

    /// How long it may sleep if nothing happens.
    pub fn patience(&self) -> Option<Duration> {
        let has_chores = self.members.has_chores()
            || self.servers.is_tracing()
            || self.encrypting.values().any(|(_, due)| due.is_some());
        // `poll` rounds down to milliseconds.
        let reminder = self
            .reminders
            .first()
            .map(|(at, _)| at.duration_since(Instant::now()) + Duration::from_millis(1));
        reminder.into_iter().chain(has_chores.then_some(CHORES_EVERY)).min()
    }

    fn chores(&mut self, channel: &Channel) {
        self.check_encrypting(Instant::now());
        self.servers.tick(&mut self.kernel);
        self.members.tick();
        if self.finite && self.members.all().iter().all(|(_, member)| member.reason == Member::EXCLUDED) {
            self.finite = false;
            channel.sender.send(&Reply::ScopeEnded);
        }
    }

    fn check_encrypting(&mut self, now: Instant) {
        let due = self
            .encrypting
            .iter_mut()
            .filter_map(|(id, (pid, due))| due.take_if(|at| *at <= now).map(|_| (*pid, *id)));
        for (pid, process) in due.collect::<Vec<_>>() {
            if self.members.get(pid).is_some_and(|member| member.id == process && member.unread()) {
                self.report_unread(pid, process);
            }
        }
    }

    fn report_unread(&mut self, pid: u32, process: u64) {
        let name = self.members.describe(pid, process).executable.unwrap_or_default();
        self.jobs.push(Job::Unread { process, pid, name });
    }
}

fn warn(channel: &Channel, result: Result<(), Error>) {
    if let Err(error) = result {
        channel.sender.send(&Reply::Warning(error.to_string()));
    }
}
