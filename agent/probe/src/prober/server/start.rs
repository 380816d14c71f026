//! Loads and attaches the kernel programs in a safe order, and hands their maps to the parsing side.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, sync_channel};
use std::{process, thread};

use overhear_ebpf_common::{Config, Member, Notice};

use super::replies::MAX_WARNINGS;
use super::{Server, Stage};
use crate::channel::{Channel, Reply, Setup, send_descriptors};
use crate::kernel::Kernel;
use crate::prober::hurry::hurry_when_behind;
use crate::prober::inbox::Inbox;
use crate::prober::jvms::Jvms;
use crate::prober::members::Members;
use crate::prober::newcomers::Newcomers;
use crate::prober::probing::Probing;
use crate::prober::scope::{self, Finder};
use crate::prober::skipped::SkippedEvents;
use crate::prober::sockets::Adopted;
use crate::prober::stdio::{self, Servers};
use crate::prober::unix::UnixReading;
use crate::prober::workers::Workers;
use crate::ring::Ring;
use crate::{Error, clock};

const CGROUP_TRACEPOINTS: [&str; 2] = ["cgroup_mkdir", "cgroup_attach_task"];

impl Server {
    /// On success, the maps have been sent.
    pub fn start(setup: &Setup, peer: u32, channel: &Channel) -> Result<Self, Error> {
        let scope = &setup.scope;
        let mut finder = Finder::new(scope)?;
        let mut kernel = Kernel::load(setup, finder.flags())?;
        let traces_system_calls = setup.run || setup.settings.trace_syscalls;
        let mut unused = Vec::from_iter((!traces_system_calls).then_some(stdio::TRACEPOINT));
        unused.extend(CGROUP_TRACEPOINTS.iter().filter(|_| !scope.has_cgroups()));
        let uprobes = kernel.load_programs(&unused)?;
        let servers = Servers::new(&mut kernel, traces_system_calls)?;
        let threads = Error::io("start a thread");
        let inbox = Inbox::new().map_err(&threads)?;
        let (replies, outbox) = sync_channel(4 * MAX_WARNINGS);
        let sender = channel.sender.clone();
        let write = move || outbox.iter().for_each(|reply: Reply| sender.send(&reply));
        thread::Builder::new().name("replies".to_owned()).spawn(write).map_err(&threads)?;
        let rings = [("RECORDS", setup.ring_size), ("ACTIVITY", setup.activity_ring_size)];
        hurry_when_behind(peer, rings.map(|(name, size)| (kernel.descriptor(name), size)))
            .map_err(Error::io("watch the ring buffers"))?;
        let notices =
            kernel.descriptor("NOTICES").try_clone_to_owned().and_then(|fd| Ring::new(fd, Notice::RING));

        let mut members = Members::new(&mut kernel)?;
        let mut cgroup_table = kernel.take("CGROUPS")?;
        // The denials must be in place before anything is admitted.
        finder.write_rules(&mut cgroup_table)?;
        kernel.trace("sched_process_exit")?;
        kernel.trace("sched_process_fork")?;
        // Under `run` the scope is only the command, which must not inherit this.
        if !setup.run {
            scope::admit_family(&[peer, process::id()], Member::EXCLUDED, &mut members);
        }
        kernel.trace("sched_process_exec")?;
        if scope.has_cgroups() {
            CGROUP_TRACEPOINTS.into_iter().try_for_each(|name| kernel.trace(name))?;
        }
        kernel.follow_sockets()?;

        let skipped = SkippedEvents::new(finder.flags() & Config::ALL_EXECS != 0, setup.settings.effects);
        let (loads_sender, loads) = mpsc::channel();
        let server = Self {
            notices: notices.map_err(Error::io("map a ring buffer"))?,
            counters: kernel.counters()?,
            workers: Workers::new(&setup.settings.cache_dir, uprobes, inbox.address.clone())
                .map_err(&threads)?,
            inbox,
            replies,
            peer,
            stage: match setup.run {
                true => Stage::AwaitingCommand,
                false if scope.is_only_pids() => Stage::Finite,
                false => Stage::Endless,
            },
            scope_may_have_ended: false,
            finder,
            cgroup_table,
            members,
            newcomers: Newcomers::default(),
            adopted: Adopted::new(&mut kernel)?,
            adopting: HashMap::new(),
            servers,
            unix: UnixReading::new(&kernel)?,
            skipped,
            probing: Probing::new(),
            jvms: Jvms::new(setup.settings.java),
            loads_sender,
            loads,
            settling: None,
            rules_due: None,
            last_chores: clock::monotonic(),
            last_sweep: clock::monotonic(),
            warned: HashSet::new(),
            kernel,
        };
        let maps = ["RECORDS", "ACTIVITY", "SKIPS", "COUNTERS"].map(|name| server.kernel.descriptor(name));
        send_descriptors(channel.as_fd(), &maps).map_err(Error::io("hand over the maps"))?;
        Ok(server)
    }
}
