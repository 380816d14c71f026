//! The unprivileged side: reads the ring buffer and drives a [`ChunkSink`].

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use overhear_ebpf_common::{Record, Source, Tally};
use overhear_model::chunk::ChunkSink;
use overhear_model::clock::SteadyClock;
use overhear_model::health::Health;
use overhear_model::limits::Limits;
use overhear_model::process::{Process, ProcessId};

use crate::channel::{Channel, Reply, Request, Setup, receive_descriptors};
use crate::ring::Ring;
use crate::rules::RuleSender;
use crate::settings::{Scope, Settings};
use crate::shared::{Counters, Skips};
use crate::streams::Streams;
use crate::{Error, prober};

/// The kernel wakes us only when the ring is filling, so we come by this often, and work in batches.
const ROUND_MS: u16 = 250;
/// With bytes in the ring `poll` returns at once, so without this a trickle would be read record by record.
const NAP: Duration = Duration::from_micros(500);
/// How long the probing process gets to answer once capture runs.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Capture {
    prober: Prober,
    ring: Ring,
    skips: Skips,
    counters: Counters,
    streams: Streams,
    health: Arc<Health>,
    clock: SteadyClock,
    /// An exit may be among what was lost.
    exits_in_doubt: bool,
}

/// A capture whose probing process is still loading.
pub struct Starting {
    channel: Channel,
    rules: Option<RuleSender>,
    ring_size: usize,
    limits: Limits,
    clock: SteadyClock,
}

/// Our end of the conversation.
struct Prober {
    channel: Channel,
    scope_ended: bool,
    gone: bool,
    /// It missed an answer, so nothing waits for it until it speaks again.
    silent: bool,
}

impl Starting {
    /// The only means to change the scope, if it has rules. Give it to a process that sees no traffic.
    pub fn take_rule_sender(&mut self) -> Option<RuleSender> {
        self.rules.take()
    }

    /// Waits until the processes in scope have their probes.
    pub fn ready(self, health: Arc<Health>) -> Result<Capture, Error> {
        let Self { channel, ring_size, limits, clock, .. } = self;
        let maps = receive_descriptors(channel.as_fd()).map_err(|_| Error::ProberGone)?;
        let mut prober = Prober { channel, scope_ended: false, gone: false, silent: false };
        prober.confirmation()?;
        let [ring, skips, counters]: [OwnedFd; 3] = maps.try_into().map_err(|_| Error::ProberGone)?;
        let mapping = Error::io("map the kernel's buffers");
        Ok(Capture {
            prober,
            ring: Ring::new(ring, ring_size).map_err(&mapping)?,
            skips: Skips::new(skips.as_fd()).map_err(&mapping)?,
            counters: Counters::new(counters.as_fd()).map_err(&mapping)?,
            streams: Streams::new(limits, health.clone()),
            health,
            clock,
            exits_in_doubt: false,
        })
    }
}

impl Capture {
    /// For `run`: the scope is what [`Self::follow`] adds, and sudo may be asked.
    ///
    /// Call this or [`Self::watch`] before any thread starts. No privileges are needed afterwards.
    pub fn run(settings: &Settings, limits: Limits) -> Result<Starting, Error> {
        start(settings, Scope::default(), limits, true)
    }

    pub fn watch(settings: &Settings, scope: Scope, limits: Limits) -> Result<Starting, Error> {
        start(settings, scope, limits, false)
    }

    /// Observes a child of this process, and all that it starts.
    ///
    /// It first waits a little for the analysis of `files`, which can take longer than a handshake may be held.
    pub fn follow(&mut self, pid: u32, mut files: Vec<PathBuf>) -> Result<(), Error> {
        // JSON has no room for other names.
        files.retain(|path| path.to_str().is_some());
        self.prober.channel.sender.send(&Request::Follow { pid, files });
        self.prober.confirmation()
    }

    /// Waits until the processes that the rules cover have their probes.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.prober.channel.sender.send(&Request::Settle);
        self.prober.confirmation()
    }

    /// Yields what has come, then waits a moment for more. Returns early if `interrupt` is readable.
    pub fn turn(&mut self, interrupt: BorrowedFd<'_>, sink: &mut impl ChunkSink) {
        let filled = self.drain(sink);
        if filled > 0 && filled < self.ring.size() / 64 && !self.ring.is_empty() {
            thread::sleep(NAP);
        }
        let mut sources = [interrupt, self.ring.as_fd(), self.prober.channel.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut sources[..if self.prober.gone { 2 } else { 3 }], ROUND_MS);
        let mut spoke = sources[2].any() == Some(true);
        while !self.prober.gone && (std::mem::take(&mut spoke) || self.prober.channel.has_buffered()) {
            self.prober.receive();
        }
    }

    /// Whether there is still something to observe.
    pub fn is_live(&self) -> Result<bool, Error> {
        if self.prober.gone { Err(Error::ProberGone) } else { Ok(!self.prober.scope_ended) }
    }

    /// Yields the rest and closes every connection.
    pub fn finish(mut self, sink: &mut impl ChunkSink) {
        self.prober.ask(&Request::Finish, |reply| matches!(reply, Reply::Done).then_some(()));
        self.drain(sink);
        self.streams.finish(self.clock.now(), sink);
    }

    fn drain(&mut self, sink: &mut impl ChunkSink) -> usize {
        if let Some(step) = self.clock.poll_step() {
            sink.clock_step(step);
        }
        let now = self.clock.now();
        let Self { prober, ring, skips, counters, streams, health, clock, exits_in_doubt } = self;
        // Who is dead must be known before the ring is read, which may hold their last bytes.
        let is_dead = |process: &&Process| {
            process.pid.is_some_and(|pid| kill(Pid::from_raw(pid as i32), None) == Err(Errno::ESRCH))
        };
        let doubt = std::mem::take(exits_in_doubt);
        let dead: Vec<_> =
            streams.processes().take_while(|_| doubt).filter(is_dead).map(|process| process.id).collect();
        let mut count_losses = |streams: &mut Streams| {
            if collect(counters, health) {
                streams.note_loss(clock.now());
                *exits_in_doubt = true;
            }
        };
        let filled = ring.drain(|entry| {
            let Some((head, rest)) = entry.split_at_checked(size_of::<Record>()) else { return };
            let record: Record = bytemuck::pod_read_unaligned(head);
            if record.kind != Record::DATA {
                count_losses(streams);
            }
            let bytes = rest.get(..record.len as usize).unwrap_or_default();
            streams.record(&record, clock.at(record.time), bytes, |source| prober.describe(source), sink);
            while let Some((connection, skip)) = sink.poll_skip() {
                skips.set(connection.0, skip);
            }
        });
        count_losses(streams);
        dead.into_iter().for_each(|ProcessId(id)| streams.exit(id, now, sink));
        streams.tick(now, sink);
        sink.tick(now);
        filled
    }
}

impl Prober {
    fn describe(&mut self, source: &Source) -> Process {
        let (pid, id) = (source.pid, ProcessId(source.process));
        let answer = self.ask(&Request::Describe { pid, process: id.0 }, |reply| match reply {
            Reply::Process(process) if process.id == id => Some(process),
            _ => None,
        });
        answer.unwrap_or_else(|| Process::unidentified(id, pid))
    }

    fn ask<T>(&mut self, request: &Request, pick: impl Fn(Reply) -> Option<T>) -> Option<T> {
        if self.silent {
            return None;
        }
        let _ = self.channel.socket().set_read_timeout(Some(PATIENCE));
        self.channel.sender.send(request);
        while !self.gone && !self.silent {
            if let Some(answer) = self.receive().and_then(&pick) {
                return Some(answer);
            }
        }
        None
    }

    fn confirmation(&mut self) -> Result<(), Error> {
        while !self.gone {
            match self.receive() {
                Some(Reply::Done) => return Ok(()),
                Some(Reply::Failed(message)) => return Err(Error::Prober(message)),
                _ => {}
            }
        }
        Err(Error::ProberGone)
    }

    /// Reads one message, and returns it if it is an answer.
    fn receive(&mut self) -> Option<Reply> {
        self.silent = false;
        match self.channel.receive() {
            Ok(Reply::Warning(warning)) => tracing::warn!("{warning}"),
            Ok(Reply::ScopeEnded) => self.scope_ended = true,
            Ok(answer) => return Some(answer),
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.silent = true,
            Err(_) => self.gone = true,
        }
        None
    }
}

fn start(settings: &Settings, mut scope: Scope, limits: Limits, run: bool) -> Result<Starting, Error> {
    // The probing process has another working directory.
    let mut settings = settings.clone();
    let local = scope.cgroups.iter_mut().filter(|path| path.exists());
    for path in local.chain([&mut settings.cache_dir]) {
        *path = std::path::absolute(&*path).map_err(Error::io("resolve a path"))?;
    }
    let channel = Channel::new(prober::launch(run)?);
    // The other half of that share is for bytes that wait behind a hole.
    let ring_size = 1 << (limits.source_memory() / 2).clamp(64 << 10, 1 << 30).ilog2();
    let connections = limits.connections.clamp(1, 1 << 24) as u32;
    let rules =
        RuleSender::offer(&channel, scope.rules.is_some()).map_err(Error::io("make a socket pair"))?;
    channel.sender.send(&Setup { settings, scope, run, ring_size: ring_size as u32, connections });
    Ok(Starting { channel, rules, ring_size, limits, clock: SteadyClock::system() })
}

/// Moves the shared counters into `health`. Returns whether anything was lost.
fn collect(counters: &Counters, health: &Health) -> bool {
    let mut lost = false;
    for (tally, counter, is_loss) in [
        (Tally::RingBytesLost, &health.ring_bytes_lost, true),
        (Tally::RingEventsLost, &health.ring_events_lost, true),
        (Tally::UnreadableBytesLost, &health.unreadable_bytes_lost, false),
        (Tally::TableEventsLost, &health.table_events_lost, true),
        (Tally::LateAttaches, &health.late_attaches, false),
        (Tally::ProcessesUnobservable, &health.processes_unobservable, false),
    ] {
        let amount = counters.take(tally);
        counter.add(amount);
        lost |= is_loss && amount > 0;
    }
    let outrun = counters.take(Tally::ProbesLate);
    health.probes_late.add(outrun);
    health.late_attaches.add(outrun);
    lost
}
