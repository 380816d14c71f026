//! Keeps the system call tracepoint on only while a member may be an MCP server.
//!
//! The kernel enters each new program whose input and output could be a server's, and removes those that exit
//! or prove to be none. This enters the processes that came into the scope in another way.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

use aya::maps::{self, MapData};
use aya::programs::raw_trace_point::RawTracePointLinkId;
use overhear_ebpf_common::{Source, Stdio, Tally};

use super::probing::Target;
use crate::kernel::Kernel;
use crate::shared::Counters;
use crate::{Error, clock};

pub const TRACEPOINT: &str = "sys_exit";
/// A client greets its server at once, so a process that reads nothing for this long is none.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Servers {
    table: maps::HashMap<MapData, u32, Stdio>,
    counters: Counters,
    link: Option<RawTracePointLinkId>,
}

impl Servers {
    pub fn new(kernel: &mut Kernel) -> Result<Self, Error> {
        Ok(Self { table: kernel.take("STDIO")?, counters: kernel.counters()?, link: None })
    }

    /// Makes the process a candidate if its input and output are both pipes or sockets.
    pub fn consider(&mut self, kernel: &mut Kernel, Target { pid, id }: Target) -> Result<(), Error> {
        let channel = |descriptor| {
            let facts = fs::metadata(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
            (facts.file_type().is_fifo() || facts.file_type().is_socket()).then(|| facts.ino())
        };
        let Some(inodes) = channel(0).and_then(|input| Some([channel(1)?, input])) else {
            return Ok(());
        };
        let mut stdio = Stdio { inodes, since: clock::monotonic().as_nanos() as u64, ..Stdio::default() };
        // A process has one such stream, so its random id can serve.
        stdio.stream.source = Source { stream: id, process: id, pid, transport: Source::STDIO };
        let is_entered = self.table.get(&pid, 0).is_ok_and(|known| known.stream.source.process == id);
        if is_entered || self.table.insert(pid, stdio, 0).is_ok() { self.trace(kernel) } else { Ok(()) }
    }

    /// Call it when the table has got an entry.
    pub fn trace(&mut self, kernel: &mut Kernel) -> Result<(), Error> {
        if self.link.is_none() {
            let link = kernel.tracepoint(TRACEPOINT)?.attach(TRACEPOINT);
            self.link = Some(link.map_err(Error::refused("trace system calls"))?);
            self.counters.set(Tally::TracingStdio, true);
        }
        Ok(())
    }

    pub fn is_tracing(&self) -> bool {
        self.link.is_some()
    }

    /// Removes the candidates that are silent or out of the scope, and stops tracing if none is left.
    pub fn tick(&mut self, kernel: &mut Kernel, now: Duration, is_member: impl Fn(Target) -> bool) {
        if !self.is_tracing() {
            return;
        }
        // First, so that a candidate which the list misses wakes us.
        self.counters.set(Tally::TracingStdio, false);
        let is_candidate = |(pid, stdio): &(u32, Stdio)| {
            (stdio.proven != 0 || now < Duration::from_nanos(stdio.since) + PATIENCE)
                && is_member(Target { pid: *pid, id: stdio.stream.source.process })
        };
        let others: Vec<_> = self.table.iter().flatten().filter(|entry| !is_candidate(entry)).collect();
        for (pid, listed) in others {
            // After an exec the entry is the new program's, and until it has its time it is being filled in.
            if self.table.get(&pid, 0).is_ok_and(|it| it.since == listed.since && it.since != 0) {
                let _ = self.table.remove(&pid);
            }
        }
        if self.table.keys().next().is_none() {
            let _ = self.link.take().map(|link| kernel.tracepoint(TRACEPOINT).map(|it| it.detach(link)));
        }
        self.counters.set(Tally::TracingStdio, self.is_tracing());
    }
}
