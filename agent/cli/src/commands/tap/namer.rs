//! Names the process behind a connection. Reading `/proc` takes privileges, so a child does it, and sees no packet.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, process};

use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};
use overhear_confine::identity::{self, Capability};
use overhear_model::chunk::Addresses;
use overhear_model::process::{Process, ProcessId};
use overhear_probe::inspect;
use overhear_tap::Sockets;

/// `/proc` can block for as long as a process is stuck in the kernel.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_SEARCH: Duration = Duration::from_millis(100);
/// Packets wait during a search, so each must be earned by a rest this many times as long.
const REST: u32 = 20;
const MAX_REST_OWED: Duration = Duration::from_secs(10);
const RECENT: usize = 16;

pub struct Namer {
    /// `None` if the kernel cannot look sockets up, or the child has failed.
    sockets: Option<Sockets>,
    /// Inode numbers go out, and lines of JSON come back.
    channel: BufReader<UnixStream>,
    child: Pid,
    rested: Instant,
}

impl Namer {
    /// Call it before any thread starts, and before the capture is open.
    pub fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: there is only one thread, so the child may do all that the parent may.
        let ForkResult::Parent { child } = unsafe { fork() }? else {
            drop(ours);
            process::exit(serve(theirs).is_err().into());
        };
        ours.set_read_timeout(Some(PATIENCE))?;
        Ok(Self {
            sockets: Sockets::open().ok(),
            channel: BufReader::new(ours),
            child,
            rested: Instant::now(),
        })
    }

    pub fn describe(&mut self, addresses: Addresses) -> Option<Arc<Process>> {
        let start = Instant::now();
        if self.rested > start + MAX_REST_OWED {
            return None;
        }
        let inode = self.sockets.as_mut()?.inode(addresses)?;
        let answer = self.ask(inode).inspect_err(|error| {
            tracing::warn!("processes are no longer named: {error}");
            self.sockets = None;
        });
        self.rested = self.rested.max(start) + start.elapsed() * REST;
        answer.ok()?
    }

    fn ask(&mut self, inode: u32) -> io::Result<Option<Arc<Process>>> {
        self.channel.get_mut().write_all(&inode.to_ne_bytes())?;
        let mut line = String::new();
        self.channel.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

impl Drop for Namer {
    fn drop(&mut self) {
        if self.channel.get_ref().shutdown(Shutdown::Both).is_ok() && self.sockets.is_some() {
            let _ = waitpid(self.child, None);
        }
    }
}

/// Answers until the parent is gone.
fn serve(mut channel: UnixStream) -> io::Result<()> {
    identity::keep_only(&[Capability::CAP_SYS_PTRACE, Capability::CAP_DAC_READ_SEARCH])?;
    let (mut recent, mut inode) = (VecDeque::new(), [0; 4]);
    while channel.read_exact(&mut inode).is_ok() {
        let process = owner(u32::from_ne_bytes(inode).into(), &mut recent).and_then(describe);
        channel.write_all((serde_json::to_string(&process)? + "\n").as_bytes())?;
    }
    Ok(())
}

/// Tries the `recent` owners first, then the youngest processes.
fn owner(inode: u64, recent: &mut VecDeque<u32>) -> Option<u32> {
    let start = Instant::now();
    let holds = |pid: &u32| inspect::sockets(*pid).any(|(_, held)| held == inode);
    let pid = recent.iter().copied().find(holds).or_else(|| {
        let pids = Vec::from_iter(inspect::pids());
        pids.into_iter().rev().take_while(|_| start.elapsed() < MAX_SEARCH).find(holds)
    })?;
    recent.retain(|&other| other != pid);
    recent.truncate(RECENT - 1);
    recent.push_front(pid);
    Some(pid)
}

fn describe(pid: u32) -> Option<Process> {
    // The start time, which is the 20th field after the name, tells processes with one pid apart.
    let status = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let started = status.rsplit(|&byte| byte == b')').next()?.split(|&byte| byte == b' ').nth(20)?;
    let mut id = DefaultHasher::new();
    (pid, started, inspect::executable(pid)).hash(&mut id);
    Some(inspect::describe(pid, ProcessId(id.finish() | 1)))
}
