//! User space's side of the table of processes in scope.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use aya::Pod;
use aya::maps::{self, MapData};
use overhear_ebpf_common::{Call, Cipher, Member, Object, Stream};
use overhear_model::process::{Process, ProcessId};

use crate::kernel::Kernel;
use crate::{Error, inspect};

/// How long a description outlives its process, for a parsing side that is behind.
const REMEMBERED: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 8192;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

pub struct Members {
    table: maps::HashMap<MapData, u32, Member>,
    streams: maps::HashMap<MapData, Object, Stream>,
    calls: maps::HashMap<MapData, Object, Call>,
    ciphers: maps::HashMap<MapData, Object, Cipher>,
    described: HashMap<u64, Process>,
    /// Oldest first.
    departed: VecDeque<(Instant, u64)>,
    sweep_at: Option<Instant>,
}

impl Members {
    pub fn new(kernel: &mut Kernel) -> Result<Self, Error> {
        Ok(Self {
            table: kernel.take("MEMBERS")?,
            streams: kernel.take("STREAMS")?,
            calls: kernel.take("CALLS")?,
            ciphers: kernel.take("CIPHERS")?,
            described: HashMap::new(),
            departed: VecDeque::new(),
            sweep_at: None,
        })
    }

    pub fn get(&self, pid: u32) -> Option<Member> {
        self.table.get(&pid, 0).ok()
    }

    pub fn all(&self) -> Vec<(u32, Member)> {
        self.table.iter().flatten().collect()
    }

    /// Returns its id, unless it is overhear itself or is gone.
    pub fn admit(&mut self, pid: u32, reason: u32) -> Option<u64> {
        let id = RandomState::new().hash_one(pid) | 1 << 63;
        let fresh = Member { id, reason, ..Member::default() };
        let added = self.table.insert(pid, fresh, aya_obj::generated::BPF_NOEXIST.into()).is_ok();
        // Had it exited first, the entry would be left for the next process with that pid.
        if added && reason != Member::EXCLUDED && inspect::executable(pid).is_none() {
            self.expel(pid);
        }
        self.get(pid).filter(|member| member.reason != Member::EXCLUDED).map(|member| member.id)
    }

    pub fn expel(&mut self, pid: u32) {
        let _ = self.table.remove(&pid);
    }

    /// Reads `/proc` the first time, so call it early: the process may not last.
    pub fn describe(&mut self, pid: u32, id: u64) -> Process {
        if let Some(known) = self.described.get(&id) {
            return known.clone();
        }
        // Before, since the parsing side may ask about anyone. After, since what was read may be of a successor.
        let is_member = || self.get(pid).is_some_and(|member| member.id == id);
        let process = is_member().then(|| inspect::describe(pid, ProcessId(id))).filter(|_| is_member());
        let Some(process) = process else {
            return Process::unidentified(ProcessId(id), pid);
        };
        self.described.insert(id, process.clone());
        process
    }

    pub fn depart(&mut self, id: u64) {
        let now = Instant::now();
        self.departed.push_back((now, id));
        self.sweep_at.get_or_insert(now + SWEEP_EVERY);
    }

    pub fn has_chores(&self) -> bool {
        !self.departed.is_empty()
    }

    pub fn tick(&mut self) {
        while let Some(&(since, id)) = self.departed.front()
            && (since.elapsed() > REMEMBERED || self.departed.len() > MAX_REMEMBERED)
        {
            self.departed.pop_front();
            self.described.remove(&id);
        }
        if self.sweep_at.take_if(|at| *at <= Instant::now()).is_some() {
            sweep(&mut self.streams, &self.table);
            sweep(&mut self.calls, &self.table);
            sweep(&mut self.ciphers, &self.table);
        }
    }
}

/// A process that exits frees none of its TLS objects.
fn sweep<V: Pod>(
    table: &mut maps::HashMap<MapData, Object, V>,
    members: &maps::HashMap<MapData, u32, Member>,
) {
    // Keys first: their owners may be new.
    let keys: Vec<Object> = table.keys().flatten().collect();
    let live: HashSet<u64> = members.iter().flatten().map(|(_, member)| member.id).collect();
    for key in keys.iter().filter(|key| !live.contains(&key.process)) {
        let _ = table.remove(key);
    }
}
