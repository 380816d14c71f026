//! Which files are analysed when. Each process has turns of its own, so none waits for another's files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use super::{Action, Actions};
use crate::analysis::{Findings, Haste};
use crate::inspect::{CodeFile, FileId};

/// How long a failure stands. It may have been the machine's and not the file's.
const FAILURE_LASTS: Duration = Duration::from_secs(30);
/// How long an analysis goes on once its last user has gone. A short program may soon run again, but the
/// open file keeps its volume busy.
const ORPHAN_GRACE: Duration = Duration::from_millis(500);
const MAX_KNOWN: usize = 16_384;

/// The findings, or why there are none.
pub type Outcome = Result<Arc<Findings>, String>;

#[derive(Default)]
pub struct Analyses {
    /// Each with the time at which it came.
    known: HashMap<FileId, (Outcome, Duration)>,
    running: HashMap<FileId, Running>,
    /// By process, while it has files that wait.
    queues: BTreeMap<u64, Queue>,
}

struct Running {
    /// The process whose turn it takes.
    starter: u64,
    users: HashSet<u64>,
    cancel_at: Option<Duration>,
}

struct Queue {
    /// The next is last.
    files: Vec<Arc<CodeFile>>,
    haste: Haste,
}

impl Analyses {
    pub fn get(&self, id: &FileId, now: Duration) -> Option<&Outcome> {
        let (outcome, since) = self.known.get(id)?;
        (outcome.is_ok() || now < *since + FAILURE_LASTS).then_some(outcome)
    }

    /// Replaces the files that a process waits for.
    pub fn want(&mut self, process: u64, mut files: Vec<Arc<CodeFile>>, haste: Haste) {
        // Likely TLS libraries first and then small files, so that a hold which runs out has had the most use.
        files.sort_by_cached_key(|file| {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            std::cmp::Reverse((!name.contains("ssl") && !name.contains("tls"), file.id.size))
        });
        self.queues.insert(process, Queue { files, haste });
    }

    /// No handshake waits for this process's files any more.
    pub fn relax(&mut self, process: u64) {
        self.queues.entry(process).and_modify(|queue| queue.haste = Haste::Idle);
    }

    pub fn is_wanted_by(&self, process: u64) -> bool {
        self.queues.contains_key(&process) || self.running.values().any(|it| it.users.contains(&process))
    }

    pub fn forget_process(&mut self, process: u64, now: Duration) {
        self.queues.remove(&process);
        for running in self.running.values_mut() {
            if running.users.remove(&process) && running.users.is_empty() {
                running.cancel_at = Some(now + ORPHAN_GRACE);
            }
        }
    }

    pub fn forget_file(&mut self, id: &FileId) {
        self.known.remove(id);
    }

    /// An analysis that was interrupted says nothing about the file, and leaves it unknown.
    pub fn finished(&mut self, id: FileId, result: io::Result<Findings>, now: Duration) {
        let was_running = self.running.remove(&id).is_some();
        debug_assert!(was_running, "only what was started can finish");
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
            return;
        }
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(id, (result.map(Arc::new).map_err(|error| error.to_string()), now));
    }

    /// Starts what may start, and cancels what is due to be.
    pub fn advance<P>(&mut self, now: Duration, actions: &mut Actions<P>) {
        let mut queues = std::mem::take(&mut self.queues);
        for haste in [Haste::Urgent, Haste::Idle] {
            for (process, queue) in queues.iter_mut().filter(|(_, queue)| queue.haste == haste) {
                self.serve(*process, queue, now, actions);
            }
        }
        queues.retain(|_, queue| !queue.files.is_empty());
        self.queues = queues;
        for (id, running) in &mut self.running {
            if running.cancel_at.take_if(|at| *at <= now).is_some() {
                actions.push_back(Action::Cancel(*id));
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.running.values().filter_map(|running| running.cancel_at).min()
    }

    fn serve<P>(&mut self, process: u64, queue: &mut Queue, now: Duration, actions: &mut Actions<P>) {
        // How many analyses may run for one process, and in all.
        let (most_own, most) = match queue.haste {
            Haste::Urgent => (3, 64),
            Haste::Idle => (1, 8),
        };
        while let Some(file) = queue.files.last() {
            if let Some(running) = self.running.get_mut(&file.id) {
                running.users.insert(process);
                running.cancel_at = None;
            } else if self.get(&file.id, now).is_none() {
                let own = || self.running.values().filter(|it| it.starter == process).count();
                if self.running.len() >= most || own() >= most_own {
                    return;
                }
                self.running
                    .insert(file.id, Running { starter: process, users: [process].into(), cancel_at: None });
                actions.push_back(Action::Analyse(file.clone(), queue.haste));
            }
            queue.files.pop();
        }
    }
}
