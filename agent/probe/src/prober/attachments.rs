//! Which files have probes, for whom, and when those go.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use overhear_hooks::Hooks;

use crate::inspect::{self, CodeFile, FileId};
use crate::kernel::{Links, Uprobes};

/// How long a file keeps its probes for the next process. They also keep its mount alive.
const LINGER: Duration = Duration::from_secs(600);
const MAX_LINGERING: usize = 256;

pub struct Attachments {
    uprobes: Uprobes,
    /// Whether a file is probed for every process at once.
    wide: bool,
    files: Vec<Probed>,
    /// A file that is overwritten keeps its probes, which are then in the wrong places.
    writes: Option<Inotify>,
}

struct Probed {
    id: FileId,
    watch: Option<WatchDescriptor>,
    /// Each with the pid that it is for, or zero.
    links: Vec<(u32, Links)>,
    users: HashSet<u32>,
    last_used: Instant,
}

impl Attachments {
    pub fn new(uprobes: Uprobes, wide: bool) -> Self {
        let writes = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        Self { uprobes, wide, files: Vec::new(), writes }
    }

    /// Sees to it that the file's probes fire in the process. Returns whether they did not before.
    pub fn ensure(&mut self, file: &CodeFile, hooks: &[Hooks], pid: u32) -> io::Result<bool> {
        let index =
            self.files.iter().position(|probed| probed.id.same_inode(&file.id)).unwrap_or_else(|| {
                let path = inspect::path_of(file.handle().as_fd());
                let watch = self
                    .writes
                    .as_ref()
                    .and_then(|it| it.add_watch(path.as_str(), AddWatchFlags::IN_MODIFY).ok());
                let (links, users) = Default::default();
                self.files.push(Probed { id: file.id, watch, links, users, last_used: Instant::now() });
                self.files.len() - 1
            });
        let probed = &mut self.files[index];
        let target = if self.wide { 0 } else { pid };
        let new = probed.links.iter().all(|(pid, _)| *pid != target);
        if new {
            let sites: Vec<_> = hooks.iter().flat_map(|hooks| &hooks.sites).copied().collect();
            probed.links.push((target, self.uprobes.attach(file.handle().as_fd(), &sites, target)?));
        }
        probed.users.insert(pid);
        Ok(new)
    }

    /// Not at an exec: the probes stay with the pid, and a second set would fire twice.
    pub fn release(&mut self, pid: u32) {
        for probed in &mut self.files {
            if probed.users.remove(&pid) {
                probed.last_used = Instant::now();
                probed
                    .links
                    .extract_if(.., |(target, _)| *target == pid)
                    .for_each(|(_, links)| self.uprobes.detach(links));
            }
        }
    }

    /// Readable when `tidy` is urgent.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.writes.as_ref().map(AsFd::as_fd)
    }

    /// Drops the probes of files that were written to, or have long been unused.
    pub fn tidy(&mut self) {
        let events = self.writes.iter().flat_map(|writes| writes.read_events().unwrap_or_default());
        let written: Vec<_> = events.map(|event| event.wd).collect();
        let mut idle = self.files.iter().filter(|probed| probed.users.is_empty()).count();
        let doomed = self.files.extract_if(.., |probed| {
            let unused =
                probed.users.is_empty() && (idle > MAX_LINGERING || probed.last_used.elapsed() > LINGER);
            idle -= usize::from(unused);
            unused || probed.watch.is_some_and(|watch| written.contains(&watch))
        });
        for probed in doomed {
            probed.links.into_iter().for_each(|(_, links)| self.uprobes.detach(links));
            if let (Some(writes), Some(watch)) = (&self.writes, probed.watch) {
                let _ = writes.rm_watch(watch);
            }
        }
    }
}
