//! The pod watcher: a process that sees no traffic, and alone can reach the API server and set the scope's rules.
//!
//! It tells the parser of pods in lines of JSON, and takes nothing from it.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use nix::poll::{PollFd, PollFlags, poll};
use overhear_kube::{News, Pods, Rule, Snapshot, Tracker, Watch};
use overhear_probe::{CgroupRule, RuleSender};
use serde::{Deserialize, Serialize};
use tracing::debug;

use crate::helper::Helper;

/// How often pods that are long gone are forgotten, when no news comes.
const IDLE_MS: u16 = 10_000;

#[derive(Serialize, Deserialize)]
enum Message {
    Started,
    Failed(String),
    Pods(News, Progress),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Progress {
    /// The rules for these pods are being set.
    Changing,
    /// They are set, but the API server has yet to give a whole list.
    Partial,
    Whole,
}

/// The parser's end. Readable while news waits.
pub struct Watcher {
    reader: BufReader<UnixStream>,
    /// The start of a line whose rest is yet to come.
    line: Vec<u8>,
    is_listed: bool,
    _process: Helper,
}

impl Watcher {
    /// Call it before any thread starts. Fails on bad settings, but not on an API server that is down.
    pub fn start(tracker: Tracker, sender: Option<RuleSender>) -> Result<Self> {
        let keep = Vec::from_iter(sender.as_ref().map(|sender| sender.as_fd().as_raw_fd()));
        let process = Helper::spawn(c"pod-watcher", &keep, |parser| {
            let parser = Arc::new(Mutex::new(parser));
            if let Err(error) = serve(tracker, sender, &parser) {
                let _ = send(&parser, &Message::Failed(format!("{error:#}")));
            }
        });
        let process = process.context("cannot start the pod watcher")?;
        let reader = BufReader::new(process.socket.try_clone()?);
        let mut watcher = Self { reader, line: Vec::new(), is_listed: false, _process: process };
        while watcher.receive()?.is_none() {}
        Ok(watcher)
    }

    /// Passes on the news that has come. Fails if the watcher has ended, since an opt-out would go unseen.
    pub fn update(&mut self, pods: &mut Pods) -> Result<()> {
        while !self.reader.buffer().is_empty() || is_readable(self.as_fd()) {
            let Some(Message::Pods(news, progress)) = self.receive()? else { break };
            pods.learn(news);
            self.is_listed |= progress == Progress::Whole;
            if progress != Progress::Changing {
                debug!("pods changed");
            }
        }
        Ok(())
    }

    /// Whether the pods of a whole list are known, and their rules set.
    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    /// `None` if no whole line has come for a while.
    fn receive(&mut self) -> Result<Option<Message>> {
        match self.reader.read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Ok(_) if self.line.ends_with(b"\n") => {}
            _ => bail!("the pod watcher has ended"),
        }
        match serde_json::from_slice(&std::mem::take(&mut self.line))? {
            Message::Failed(cause) => Err(anyhow!(cause)),
            message => Ok(Some(message)),
        }
    }
}

impl AsFd for Watcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.get_ref().as_fd()
    }
}

pub fn rules(tracker: &Tracker) -> Vec<CgroupRule> {
    tracker.rules().into_iter().map(|Rule { fragment, allow }| CgroupRule { fragment, allow }).collect()
}

/// Follows the pods until the parser is gone.
fn serve(
    mut tracker: Tracker,
    mut sender: Option<RuleSender>,
    parser: &Arc<Mutex<UnixStream>>,
) -> Result<()> {
    let watch = Watch::start(&tracker)?;
    let lifeline = parser.lock().unwrap_or_else(PoisonError::into_inner).try_clone()?;
    send(parser, &Message::Started)?;
    let publish = start_publisher(parser.clone())?;
    let mut applied = rules(&tracker);
    while !is_readable(lifeline.as_fd()) {
        if tracker.update(watch.updates(), Instant::now()) {
            let current = rules(&tracker);
            if let Some(sender) = sender.as_mut().filter(|_| current != applied) {
                // First, since the parser exports nothing of a pod that it does not know.
                publish(tracker.snapshot(), Progress::Changing);
                sender.set(current.clone())?;
                applied = current;
            }
            publish(
                tracker.snapshot(),
                if tracker.is_listed() { Progress::Whole } else { Progress::Partial },
            );
        }
        let _ = poll(
            &mut [watch.as_fd(), lifeline.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN)),
            IDLE_MS,
        );
    }
    Ok(())
}

/// Returns a function that never waits, so that a parser which does not read cannot hold up an opt-out.
fn start_publisher(parser: Arc<Mutex<UnixStream>>) -> io::Result<impl Fn(Snapshot, Progress)> {
    let latest = Arc::new(Mutex::new(None::<(Snapshot, Progress)>));
    let (bell, rings) = mpsc::sync_channel(1);
    let unsent = latest.clone();
    thread::Builder::new().name("publisher".to_owned()).spawn(move || -> io::Result<()> {
        let mut sent = Snapshot::default();
        for () in rings {
            let taken = unsent.lock().unwrap_or_else(PoisonError::into_inner).take();
            let Some((snapshot, progress)) = taken else { continue };
            send(&parser, &Message::Pods(snapshot.news_since(&sent), progress))?;
            sent = snapshot;
        }
        Ok(())
    })?;
    Ok(move |snapshot, progress| {
        *latest.lock().unwrap_or_else(PoisonError::into_inner) = Some((snapshot, progress));
        let _ = bell.try_send(());
    })
}

fn send(parser: &Mutex<UnixStream>, message: &Message) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    parser.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line)
}

fn is_readable(fd: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], 0_u8) == Ok(1)
}
