//! The unprivileged side: reads the ring buffers and drives a [`ChunkSink`].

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
use overhear_model::chunk::{ChunkSink, Skip};
use overhear_model::clock::SteadyClock;
use overhear_model::health::Health;
use overhear_model::ignored::Ignored;
use overhear_model::limits::Limits;
use overhear_model::process::{Process, ProcessId};

use crate::activity::{Activities, split};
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
/// The reader would also spin on an entry that is still being written, and keep its writer from the CPU.
const NAP: Duration = Duration::from_micros(500);
/// The largest page of any architecture.
const SMALLEST_RING: usize = 64 << 10;
/// How long the probing process gets to answer once capture runs.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Capture {
    records: Ring,
    activity: Ring,
    reader: Reader,
}

/// All that the entries of the two rings pass through.
struct Reader {
    prober: Prober,
    skips: Skips,
    counters: Counters,
    streams: Streams,
    activities: Activities,
    effects: bool,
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
    effects: bool,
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
        let Self { channel, ring_size, effects, limits, clock, .. } = self;
        let maps = receive_descriptors(channel.as_fd()).map_err(|_| Error::ProberGone)?;
        let mut prober = Prober { channel, scope_ended: false, gone: false, silent: false };
        prober.confirmation()?;
        let [records, activity, skips, counters]: [OwnedFd; 4] =
            maps.try_into().map_err(|_| Error::ProberGone)?;
        let mapping = Error::io("map the kernel's buffers");
        let records = Ring::new(records, ring_size).map_err(&mapping)?;
        let activity = Ring::new(activity, activity_ring_size(ring_size, effects)).map_err(&mapping)?;
        let reader = Reader {
            prober,
            skips: Skips::new(skips.as_fd()).map_err(&mapping)?,
            counters: Counters::new(counters.as_fd()).map_err(&mapping)?,
            streams: Streams::new(limits, health.clone()),
            activities: Activities::new(records.page_size()),
            effects,
            health,
            clock,
            exits_in_doubt: false,
        };
        if reader.counters.take(Tally::LacksUnixSockets) != 0 {
            tracing::warn!(
                "HTTP over Unix sockets is not read: that needs Linux 6.3, or else fentry programs and the host's PID namespace"
            );
        }
        Ok(Capture { records, activity, reader })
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
        if let Err(partial) = crate::check_reach() {
            tracing::warn!("{partial}");
        }
        start(settings, scope, limits, false)
    }

    /// Observes a child of this process, and all that it starts.
    ///
    /// It first waits a little for the analysis of `files`, which can take longer than a handshake may be held.
    pub fn follow(&mut self, pid: u32, mut files: Vec<PathBuf>) -> Result<(), Error> {
        // JSON has no room for other names.
        files.retain(|path| path.to_str().is_some());
        self.reader.prober.channel.sender.send(&Request::Follow { pid, files });
        self.reader.prober.confirmation()
    }

    /// Waits until the processes that the rules cover have their probes.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.reader.prober.channel.sender.send(&Request::Settle);
        self.reader.prober.confirmation()
    }

    /// Yields what has come, then waits a moment for more. Returns early if `interrupt` is readable.
    pub fn turn(&mut self, interrupt: BorrowedFd<'_>, sink: &mut impl ChunkSink) {
        let read = self.drain(sink);
        if read < self.records.size() / 64 && !(self.records.is_empty() && self.activity.is_empty()) {
            thread::sleep(NAP);
        }
        let prober = &mut self.reader.prober;
        let mut sources = [interrupt, self.records.as_fd(), self.activity.as_fd(), prober.channel.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut sources[..if prober.gone { 3 } else { 4 }], ROUND_MS);
        let mut spoke = sources[3].any() == Some(true);
        while !prober.gone && (std::mem::take(&mut spoke) || prober.channel.has_buffered()) {
            prober.receive();
        }
    }

    /// Whether there is still something to observe.
    pub fn is_live(&self) -> Result<bool, Error> {
        let prober = &self.reader.prober;
        if prober.gone { Err(Error::ProberGone) } else { Ok(!prober.scope_ended) }
    }

    /// Yields the rest and closes every connection.
    pub fn finish(mut self, sink: &mut impl ChunkSink) {
        self.reader.prober.ask(&Request::Finish, |reply| matches!(reply, Reply::Done).then_some(()));
        self.drain(sink);
        let Reader { streams, activities, clock, health, .. } = &mut self.reader;
        activities.finish(sink);
        streams.finish(clock.now(), sink);
        health.missed.end();
    }

    /// Returns the bytes that it has read.
    fn drain(&mut self, sink: &mut impl ChunkSink) -> usize {
        let Self { records, activity, reader } = self;
        if let Some(step) = reader.clock.poll_step() {
            sink.clock_step(step);
        }
        let now = reader.clock.now();
        // Who is dead must be known before the ring is read, which may hold their last bytes.
        let dead = reader.take_unnoticed_exits();
        // In this order, so that no record before `records_end` follows activity after `activity_end`.
        let records_end = records.end();
        let activity_end = activity.end();
        let read_before = records.start() + activity.start();
        // The two rings take turns. Each entry of activity says which records come before it.
        loop {
            let records_read = records.start();
            let mut records_due = records_end;
            let is_whole = activity.read_while(activity_end, |entry| {
                let position = Activities::position(entry) as usize;
                if position > records_read {
                    records_due = position.min(records_end);
                    return false;
                }
                reader.activities.entry(entry, |time| reader.clock.at(time), sink);
                true
            });
            if !is_whole || records_read == records_end {
                break;
            }
            let take = |entry: &[u8]| {
                reader.record(entry, sink);
                true
            };
            if !records.read_while(records_due, take) {
                break;
            }
        }
        reader.count_losses();
        dead.into_iter().for_each(|ProcessId(id)| reader.streams.exit(id, now, sink));
        reader.activities.tick(now, sink);
        reader.streams.tick(now, sink);
        sink.tick(now);
        reader.apply_skips(sink);
        records.start() + activity.start() - read_before
    }
}

impl Reader {
    fn record(&mut self, entry: &[u8], sink: &mut impl ChunkSink) {
        let Some((record, rest)) = split::<Record>(entry) else { return };
        if record.kind != Record::DATA {
            self.count_losses();
        }
        self.activities.release_before(record.source.pid, sink);
        let bytes = rest.get(..record.len as usize).unwrap_or_default();
        let describe = |source: &Source| self.prober.describe(source);
        self.streams.record(&record, self.clock.at(record.time), bytes, describe, sink);
        self.apply_skips(sink);
    }

    fn apply_skips(&mut self, sink: &mut impl ChunkSink) {
        while let Some(agent) = sink.poll_agent() {
            self.streams.note_agent(agent, |connection| self.skips.resume(connection.0));
        }
        while let Some((connection, skip)) = sink.poll_skip() {
            match skip {
                Skip::WhileIdle if !self.effects => self.skips.set(connection.0, Skip::Connection),
                Skip::WhileIdle if !self.streams.let_idle(connection) => {}
                skip => self.skips.set(connection.0, skip),
            }
        }
    }

    fn count_losses(&mut self) {
        if collect(&self.counters, &self.health) {
            self.streams.note_loss(self.clock.now());
            self.exits_in_doubt = true;
        }
    }

    /// The processes that have gone, if the record of an exit may have been lost.
    fn take_unnoticed_exits(&mut self) -> Vec<ProcessId> {
        if !std::mem::take(&mut self.exits_in_doubt) {
            return Vec::new();
        }
        let is_dead = |process: &&Process| {
            process.pid.is_some_and(|pid| kill(Pid::from_raw(pid as i32), None) == Err(Errno::ESRCH))
        };
        self.streams.processes().filter(is_dead).map(|process| process.id).collect()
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
    let ring_size = 1 << (limits.source_memory() / 2).clamp(SMALLEST_RING, 1 << 30).ilog2();
    let connections = limits.connections.clamp(1, 1 << 24) as u32;
    let rules =
        RuleSender::offer(&channel, scope.rules.is_some()).map_err(Error::io("make a socket pair"))?;
    let effects = settings.effects;
    let activity_ring_size = activity_ring_size(ring_size, effects) as u32;
    channel.sender.send(&Setup {
        settings,
        scope,
        run,
        ring_size: ring_size as u32,
        activity_ring_size,
        connections,
    });
    Ok(Starting { channel, rules, ring_size, effects, limits, clock: SteadyClock::system() })
}

fn activity_ring_size(ring_size: usize, effects: bool) -> usize {
    if effects { (ring_size / 8).max(SMALLEST_RING) } else { SMALLEST_RING }
}

/// Moves the shared counters into `health`. Returns whether anything was lost.
fn collect(counters: &Counters, health: &Health) -> bool {
    let mut lost = false;
    for (tally, counter, is_loss) in [
        (Tally::RingBytesLost, &health.ring_bytes_lost, true),
        (Tally::RingEventsLost, &health.ring_events_lost, true),
        (Tally::UnreadableBytesLost, &health.unreadable_bytes_lost, false),
        (Tally::TableEventsLost, &health.table_events_lost, true),
        (Tally::EventsSkipped, &health.events_skipped, false),
        (Tally::ActivityLost, &health.activity_lost, false),
        (Tally::LateAttaches, &health.late_attaches, false),
        (Tally::ProcessesUnobservable, &health.processes_unobservable, false),
    ] {
        let amount = counters.take(tally);
        counter.add(amount);
        lost |= is_loss && amount > 0;
    }
    for _ in 0..counters.take(Tally::ServersUnread) {
        health.ignore(Ignored::McpServerUnread, "a process");
    }
    let outrun = counters.take(Tally::ProbesLate);
    health.probes_late.add(outrun);
    health.late_attaches.add(outrun);
    lost
}
