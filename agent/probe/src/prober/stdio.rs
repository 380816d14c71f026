//! Watches for MCP servers among the members, and keeps the system call tracepoint on only for them.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::{Duration, Instant};

use aya::maps::{self, MapData};
use aya::programs::raw_trace_point::RawTracePointLinkId;
use overhear_ebpf_common::{Source, Stdio};

use crate::Error;
use crate::kernel::Kernel;

pub const TRACEPOINT: &str = "sys_exit";
/// A client greets its server at once, so a process that reads nothing for this long is none.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Servers {
    table: maps::HashMap<MapData, u32, Stdio>,
    /// When each candidate was added. The kernel removes those that exit or prove to be no server.
    since: HashMap<u32, Instant>,
    link: Option<RawTracePointLinkId>,
}

impl Servers {
    pub fn new(kernel: &mut Kernel) -> Result<Self, Error> {
        Ok(Self { table: kernel.take("STDIO")?, since: HashMap::new(), link: None })
    }

    /// Makes the process a candidate if its input and output are both pipes or sockets.
    pub fn consider(&mut self, kernel: &mut Kernel, pid: u32, process: u64) -> Result<(), Error> {
        let channel = |descriptor| {
            let facts = fs::metadata(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
            (facts.file_type().is_fifo() || facts.file_type().is_socket()).then(|| facts.ino())
        };
        let Some(inodes) = channel(0).and_then(|input| Some([channel(1)?, input])) else {
            return Ok(());
        };
        let mut stdio = Stdio { inodes, ..Stdio::default() };
        // A process has one such stream, so its random id can serve.
        stdio.stream.source = Source { stream: process, process, pid, transport: Source::STDIO };
        if self.table.insert(pid, stdio, 0).is_ok() {
            self.since.insert(pid, Instant::now());
            if self.link.is_none() {
                let link = kernel.tracepoint(TRACEPOINT)?.attach(TRACEPOINT);
                self.link = Some(link.map_err(Error::refused("trace system calls"))?);
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, pid: u32) {
        if self.since.remove(&pid).is_some() {
            let _ = self.table.remove(&pid);
        }
    }

    pub fn is_tracing(&self) -> bool {
        self.link.is_some()
    }

    pub fn tick(&mut self, kernel: &mut Kernel) {
        self.since.retain(|pid, since| {
            let live =
                self.table.get(pid, 0).is_ok_and(|stdio| stdio.proven != 0 || since.elapsed() < PATIENCE);
            if !live {
                let _ = self.table.remove(pid);
            }
            live
        });
        if let Some(link) = self.link.take_if(|_| self.since.is_empty()) {
            let _ = kernel.tracepoint(TRACEPOINT).map(|program| program.detach(link));
        }
    }
}
