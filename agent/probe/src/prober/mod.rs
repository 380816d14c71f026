//! The privileged process. It keeps the scope and the probes in step with the machine, and sees no traffic.

mod attachments;
mod cgroups;
mod launch;
mod members;
mod scanner;
mod sockets;
mod stdio;

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use glob::{MatchOptions, Pattern};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use overhear_ebpf_common::{Config, Member, Notice};

use self::attachments::Attachments;
use self::cgroups::Cgroups;
pub(crate) use self::launch::launch;
pub use self::launch::{SUBCOMMAND, connect};
use self::members::Members;
use self::scanner::{Job, Jobs, Scanner};
use self::stdio::Servers;
use crate::channel::{Channel, Reply, Request, Setup};
use crate::inspect::{self, Analyses};
use crate::kernel::Kernel;
use crate::ring::Ring;
use crate::shared::Counters;
use crate::{Error, Scope};

/// How long after its first TLS data a process counts as unread, if no probe has fired by then.
const UNREAD_AFTER: Duration = Duration::from_secs(2);
const CHORES_EVERY: Duration = Duration::from_secs(1);

struct Prober {
    kernel: Kernel,
    /// The parsing side's pid.
    peer: u32,
    members: Members,
    cgroups: Cgroups,
    cgroup_table: cgroups::Table,
    executables: Vec<Pattern>,
    sockets: sockets::Storage,
    servers: Servers,
    jobs: Jobs,
    /// Members that have sent TLS data, until it is known whether a probe read it.
    encrypting: HashMap<u64, (u32, Option<Instant>)>,
    hold: bool,
    /// The scope is only pids, so it can end.
    finite: bool,
}

/// Serves until the parsing side is gone.
fn serve(socket: UnixStream) -> io::Result<()> {
    let peer = getsockopt(&socket, PeerCredentials)?.pid() as u32;
    let mut channel = Channel::new(socket)?;
    let setup: Setup = channel.receive()?;
    let (mut prober, mut notices) = match Prober::start(&setup, peer, &channel) {
        Ok(started) => started,
        Err(error) => {
            channel.send_descriptors(&[])?;
            channel.sender.send(&Reply::Failed(error.to_string()));
            return Ok(());
        }
    };
    let sender = channel.sender.clone();
    let warn = |result: Result<(), Error>| {
        result.unwrap_or_else(|error| sender.send(&Reply::Warning(error.to_string())))
    };
    warn(prober.discover(&setup.scope));
    prober.jobs.push(Job::Answer);
    let mut chores = Instant::now();
    loop {
        let mut sources = [channel.as_fd(), notices.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if !channel.has_buffered() {
            let _ = poll(
                &mut sources,
                if prober.has_chores() { PollTimeout::from(1000_u16) } else { PollTimeout::NONE },
            );
        }
        let asked = channel.has_buffered() || sources[0].any() == Some(true);
        let mut batch = Vec::new();
        notices.drain(|bytes| batch.push(bytemuck::pod_read_unaligned::<Notice>(bytes)));
        batch.iter().for_each(|notice| warn(prober.notice(notice)));
        if batch.iter().any(|notice| notice.kind == Notice::CGROUP) {
            warn(prober.apply_rules(false));
        }
        if asked {
            warn(prober.request(channel.receive()?, &channel));
        }
        if chores.elapsed() >= CHORES_EVERY {
            chores = Instant::now();
            prober.chores(&channel);
        }
    }
}

impl Prober {
    /// On success, the maps have been sent.
    fn start(setup: &Setup, peer: u32, channel: &Channel) -> Result<(Self, Ring), Error> {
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

        let attachments = Attachments::new(kernel.uprobes()?, scope.is_wide());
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
        // A program can only be loaded while aya has its maps open, which `take` keeps so.
        let mut prober = Self {
            peer,
            members: Members::new(&mut kernel)?,
            cgroups,
            cgroup_table: kernel.take("CGROUPS")?,
            executables,
            sockets: kernel.take("SOCKETS")?,
            servers: Servers::new(&mut kernel)?,
            jobs: scanner.spawn().map_err(Error::io("start a thread"))?,
            encrypting: HashMap::new(),
            hold: setup.hold,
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

    /// Takes in the processes that were there first. The kernel programs see to later ones.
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
        // Under `--all`, a process without sockets can wait until it makes one.
        if sockets::adopt(&mut self.sockets, pid, process) || self.cgroups.flags() & Config::ALL == 0 {
            self.jobs.push(Job::Scan(Notice { pid, process, ..Notice::default() }));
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
                // Without a hold, a large executable's analysis must run while it starts.
                if !self.hold {
                    self.jobs.push(Job::Scan(*notice));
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

    fn request(&mut self, request: Request, channel: &Channel) -> Result<(), Error> {
        match request {
            Request::Follow(pid) => {
                let followed = inspect::parent(pid) == Some(self.peer)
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
            Request::Rules(rules) => {
                self.cgroups.set_rules(rules);
                return self.apply_rules(false);
            }
            Request::Settle => {
                self.check_encrypting(Instant::now() + UNREAD_AFTER);
                self.jobs.push(Job::Answer);
            }
        }
        Ok(())
    }

    fn has_chores(&self) -> bool {
        self.members.has_chores()
            || self.servers.is_tracing()
            || self.encrypting.values().any(|(_, due)| due.is_some())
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
