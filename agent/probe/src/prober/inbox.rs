//! What other threads tell the prober's main thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{io, thread};

use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::de::DeserializeOwned;

use super::probing::{Event, Target};
use super::workers::Attached;
use crate::analysis::Findings;
use crate::channel::{Channel, Request, Sender};
use crate::inspect::{FileId, TcpState};
use crate::settings::CgroupRule;

/// When it is full, senders wait. So a parsing side that floods us costs no memory.
const CAPACITY: usize = 256;

pub enum Message {
    Request(Request),
    /// The parsing side has closed its socket, or sent what is no request.
    PeerGone,
    /// With the means to confirm them.
    Rules(Vec<CgroupRule>, Sender),
    Process(Target, Event<Attached>),
    Analysed(FileId, io::Result<Findings>),
    /// The TCP sockets that a process had when it was taken in.
    Sockets(Target, Vec<(u64, TcpState)>),
    FileWritten,
}

pub struct Inbox {
    messages: Receiver<Message>,
    pub address: Address,
}

#[derive(Clone)]
pub struct Address {
    queue: SyncSender<Message>,
    bell: Arc<EventFd>,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (queue, messages) = sync_channel(CAPACITY);
        Ok(Self { messages, address: Address { queue, bell } })
    }

    /// What has come so far. The descriptor is readable again when there is more.
    pub fn take(&self) -> Vec<Message> {
        let _ = self.address.bell.read();
        self.messages.try_iter().take(CAPACITY).collect()
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.address.bell.as_fd()
    }
}

impl Address {
    /// Never call it on the main thread, which would wait for itself.
    pub fn send(&self, message: Message) {
        let _ = self.queue.send(message);
        let _ = self.bell.write(1);
    }

    /// Passes on each line of a channel, and then `last`.
    pub fn forward<T: DeserializeOwned>(
        &self,
        mut channel: Channel,
        wrap: fn(T, &Sender) -> Message,
        last: Option<Message>,
    ) -> io::Result<()>
    where
        T: 'static,
    {
        let address = self.clone();
        let pass_on = move || {
            while let Ok(line) = channel.receive() {
                address.send(wrap(line, &channel.sender));
            }
            last.into_iter().for_each(|last| address.send(last));
        };
        thread::Builder::new().name("requests".to_owned()).spawn(pass_on).map(drop)
    }
}
