//! The conversation between the two processes: JSON lines on a Unix socket.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use overhear_model::process::Process;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::settings::{Scope, Settings};

/// Bounds the memory that a side which was taken over can make the other use.
const MAX_LINE: u64 = 4 << 20;

/// The first line from the parsing side, after the socket for rules. The answer is the maps, then `Done` or `Failed`.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub settings: Settings,
    pub scope: Scope,
    /// The scope is to be the one process that `Follow` names.
    pub run: bool,
    pub ring_size: u32,
    pub activity_ring_size: u32,
    pub connections: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Take a child of the parsing side into the scope, and answer once `files` are analysed.
    Follow {
        pid: u32,
        files: Vec<PathBuf>,
    },
    Describe {
        pid: u32,
        process: u64,
    },
    /// Answer once the processes in scope have the probes that they need.
    Settle,
    /// Answer once every warning that is due has been sent.
    Finish,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Failed(String),
    Process(Process),
    /// This and the next come unasked.
    Warning(String),
    /// The scope was only pids, and its last process has ended.
    ScopeEnded,
}

pub struct Channel {
    reader: BufReader<Shared>,
    /// What a read that timed out has left.
    line: String,
    pub sender: Sender,
}

#[derive(Clone)]
pub struct Sender(Arc<Mutex<Shared>>);

/// One descriptor for both directions, so that a forked holder knows which to keep.
#[derive(Clone)]
struct Shared(Arc<UnixStream>);

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        let socket = Shared(Arc::new(socket));
        let sender = Sender(Arc::new(Mutex::new(socket.clone())));
        Self { reader: BufReader::new(socket), line: String::new(), sender }
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.reader.by_ref().take(MAX_LINE).read_line(&mut self.line)?;
        Ok(serde_json::from_str(&std::mem::take(&mut self.line))?)
    }

    /// Whether there is input that `poll` would not report.
    pub fn has_buffered(&self) -> bool {
        !self.reader.buffer().is_empty()
    }

    pub fn socket(&self) -> &UnixStream {
        &self.reader.get_ref().0
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket().as_fd()
    }
}

impl Sender {
    /// A failure means that the other side is gone, which the next `receive` reports.
    pub fn send(&self, message: &impl Serialize) {
        if let Ok(mut line) = serde_json::to_vec(message) {
            line.push(b'\n');
            let _ = (&*self.0.lock().unwrap_or_else(PoisonError::into_inner).0).write_all(&line);
        }
    }
}

/// They travel with one byte, so the other side must expect them before it reads a line.
pub fn send_descriptors(socket: BorrowedFd<'_>, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&raw)];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(b"\n")], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

/// Empty too if the other side has closed the socket.
pub fn receive_descriptors(socket: BorrowedFd<'_>) -> io::Result<Vec<OwnedFd>> {
    let mut byte = [0];
    let mut space = nix::cmsg_space!([RawFd; 8]);
    let mut data = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let Some(ControlMessageOwned::ScmRights(raw)) = message.cmsgs()?.next() else {
        return Ok(Vec::new());
    };
    // SAFETY: the kernel has just made these for us.
    Ok(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect())
}
