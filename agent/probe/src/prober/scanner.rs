//! The thread that finds a member's TLS code and probes it, so that a long analysis blocks nothing else.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::thread;

use aya::maps::{self, MapData};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use overhear_ebpf_common::{Notice, Scan, Tally};

use super::attachments::Attachments;
use super::sockets;
use crate::channel::{Reply, Sender};
use crate::inspect::{self, Analyses};
use crate::shared::Counters;

const TIDY_EVERY_MS: u16 = 60_000;
const MAX_WARNINGS: usize = 256;

pub enum Job {
    /// Probe what the process maps now. For a `HELLO`, then let that hello go.
    Scan(Notice),
    /// The process talks TLS that no probe has read.
    Unread { process: u64, pid: u32, name: String },
    /// `pid` is there unless it lives on as another program.
    Forget { process: u64, pid: Option<u32> },
    /// Tell the parsing side that all earlier jobs are done.
    Answer,
}

pub struct Jobs {
    queue: mpsc::Sender<Job>,
    bell: Arc<EventFd>,
}

impl Jobs {
    pub fn push(&self, job: Job) {
        let _ = (self.queue.send(job), self.bell.write(1));
    }
}

pub struct Scanner {
    pub analyses: Analyses,
    pub attachments: Attachments,
    pub scans: maps::HashMap<MapData, u64, Scan>,
    pub counters: Counters,
    pub sender: Sender,
    pub hold: bool,
    pub findings: HashMap<u64, Finding>,
    pub warned: HashSet<String>,
}

/// What the scans of a process have shown.
#[derive(Default)]
pub struct Finding {
    /// When its latest probes were in place.
    attached: u64,
    late: bool,
    obstacle: Option<String>,
}

impl Scanner {
    pub fn spawn(mut self) -> io::Result<Jobs> {
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (queue, jobs) = mpsc::channel();
        let rung = bell.clone();
        thread::Builder::new().name("scanner".to_owned()).spawn(move || {
            loop {
                let sources = [Some(rung.as_fd()), self.attachments.alarm()].into_iter().flatten();
                let _ = poll(
                    &mut sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect::<Vec<_>>(),
                    TIDY_EVERY_MS,
                );
                let _ = rung.read();
                self.attachments.tidy();
                self.work(jobs.try_iter().collect());
            }
        })?;
        Ok(Jobs { queue, bell })
    }

    fn work(&mut self, jobs: Vec<Job>) {
        // One scan answers all of a process's notices so far.
        let mut scans: Vec<Vec<Notice>> = Vec::new();
        let mut places = HashMap::new();
        for job in &jobs {
            if let Job::Scan(notice) = job {
                let place = *places.entry(notice.process).or_insert(scans.len());
                scans.resize_with(scans.len().max(place + 1), Vec::new);
                scans[place].push(*notice);
            }
        }
        let mut scans = scans.into_iter().peekable();
        for job in jobs {
            match job {
                Job::Scan(notice) => {
                    if let Some(notices) = scans.next_if(|notices| notices[0].process == notice.process) {
                        self.answer(&notices);
                    }
                }
                Job::Unread { process, pid, name } => self.report(process, pid, name),
                Job::Forget { process, pid } => {
                    if self.findings.remove(&process).is_some() {
                        let _ = self.scans.remove(&process);
                    }
                    pid.into_iter().for_each(|pid| self.attachments.release(pid));
                }
                Job::Answer => self.sender.send(&Reply::Done),
            }
        }
    }

    fn answer(&mut self, notices: &[Notice]) {
        let Notice { pid, process, .. } = notices[0];
        let mut finding = self.findings.remove(&process).unwrap_or_default();
        self.scan(pid, &mut finding);
        let hellos: Vec<_> = notices.iter().filter(|notice| notice.kind == Notice::HELLO).collect();
        if let Some(last) = hellos.last() {
            let _ = self.scans.insert(process, Scan { time: last.time, code_pages: last.code_pages }, 0);
            let held = self.hold && self.counters.take(Tally::Stalled) == 0;
            if self.hold {
                sockets::release(pid, &hellos.iter().map(|hello| hello.value).collect::<Vec<_>>());
            }
            let late = hellos.iter().filter(|hello| !held && hello.time < finding.attached).count();
            self.counters.add(Tally::LateAttaches, late as u64);
            finding.late |= late > 0;
        }
        self.findings.insert(process, finding);
    }

    fn scan(&mut self, pid: u32, finding: &mut Finding) {
        let files = match inspect::code_files(pid) {
            Ok(files) if !files.is_empty() => files,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => vec![Err(error)],
            _ => {
                // It has exited, so whatever it began came before its probes.
                finding.attached = if finding.attached == 0 { u64::MAX } else { finding.attached };
                return;
            }
        };
        for file in files {
            let probed = file.and_then(|file| {
                let failed =
                    |error: io::Error| io::Error::other(format!("cannot probe {:?}: {error}", file.path));
                let analysis = self.analyses.get(&file).map_err(failed)?;
                if let Some(why) = &analysis.unobservable {
                    finding.obstacle = Some(why.to_string());
                }
                Ok(!analysis.hooks.is_empty()
                    && self.attachments.ensure(&file, &analysis.hooks, pid).map_err(failed)?)
            });
            match probed {
                Ok(true) => finding.attached = crate::capture::monotonic(),
                Ok(false) => {}
                Err(error) => drop(finding.obstacle.get_or_insert(error.to_string())),
            }
        }
    }

    fn report(&mut self, process: u64, pid: u32, name: String) {
        let finding = self.findings.get(&process);
        if finding.is_some_and(|finding| finding.late) {
            return;
        }
        self.counters.add(Tally::ProcessesUnobservable, 1);
        let why = match finding.and_then(|finding| finding.obstacle.clone()) {
            Some(why) => why,
            None => "its TLS library is not one that overhear knows; `overhear doctor` says more".to_owned(),
        };
        let warning = format!("{name:?} (pid {pid}) makes TLS connections that overhear cannot read: {why}");
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(name) {
            self.sender.send(&Reply::Warning(warning));
        }
    }
}
