//! The conversation with the keeper. A request is a length and bytes, and its answer is a line of JSON.

use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};

use crate::stats::lock;

const GONE: &str = "the process that writes files has ended";

/// One job of the keeper.
pub trait Service: Send {
    /// Called once before any request. It may block.
    fn prepare(&mut self) {}

    fn serve(&mut self, request: &[u8], notes: &mut Vec<Note>) -> io::Result<()>;
}

/// A message for the user. The exporter logs it, since it knows when the terminal is free.
#[derive(Serialize, Deserialize)]
pub enum Note {
    Info(String),
    Warning(String),
}

#[derive(Serialize, Deserialize)]
struct Answer {
    outcome: Result<(), String>,
    notes: Vec<Note>,
}

/// The exporter's end.
pub struct Channel(Mutex<Exchange>);

struct Exchange {
    socket: BufReader<UnixStream>,
    /// How much of the current request has gone, its length included.
    sent: usize,
    /// How much of its answer has come.
    answer: Vec<u8>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(Exchange { socket: BufReader::new(socket), sent: 0, answer: Vec::new() }.into()))
    }

    /// `None` if no answer came within `patience`. The next call must then be with the same request.
    pub fn offer(&self, request: &[u8], patience: Option<Duration>) -> Option<Result<(), String>> {
        let deadline = patience.map(|patience| Instant::now() + patience);
        let mut exchange = lock(&self.0);
        let answer = match exchange.advance(request, deadline) {
            Ok(answer) => answer,
            Err(error) if error.kind() == ErrorKind::TimedOut => return None,
            Err(_) => return Some(Err(GONE.to_owned())),
        };
        for note in answer.notes {
            match note {
                Note::Info(text) => tracing::info!("{text}"),
                Note::Warning(text) => tracing::warn!("{text}"),
            }
        }
        Some(answer.outcome)
    }

    /// Waits for the answer, on another thread than the runtime's.
    pub async fn ask(self: &Arc<Self>, request: Vec<u8>) -> Result<(), String> {
        let channel = self.clone();
        let answer = tokio::task::spawn_blocking(move || channel.offer(&request, None)).await;
        answer.ok().flatten().unwrap_or_else(|| Err(GONE.to_owned()))
    }
}

impl Exchange {
    fn advance(&mut self, request: &[u8], deadline: Option<Instant>) -> io::Result<Answer> {
        let length = (request.len() as u64).to_ne_bytes();
        while self.sent < length.len() + request.len() {
            let mut unsent = &mut [IoSlice::new(&length), IoSlice::new(request)][..];
            IoSlice::advance_slices(&mut unsent, self.sent);
            match self.socket.get_ref().write_vectored(unsent) {
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait(PollFlags::POLLOUT, deadline)?
                }
                Err(error) => return Err(error),
            }
        }
        loop {
            self.wait(PollFlags::POLLIN, deadline)?;
            match self.socket.read_until(b'\n', &mut self.answer) {
                Ok(_) => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        self.sent = 0;
        Ok(serde_json::from_slice(&std::mem::take(&mut self.answer))?)
    }

    fn wait(&self, event: PollFlags, deadline: Option<Instant>) -> io::Result<()> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| left.try_into().ok()).unwrap_or(PollTimeout::NONE);
        match poll(&mut [PollFd::new(self.socket.get_ref().as_fd(), event)], timeout) {
            Ok(0) => Err(ErrorKind::TimedOut.into()),
            // After an interruption, the caller finds that it would block and comes again.
            _ => Ok(()),
        }
    }
}

/// Answers until the other end is gone.
pub fn serve(socket: UnixStream, service: &mut dyn Service) -> io::Result<()> {
    service.prepare();
    let mut reader = BufReader::with_capacity(16 << 10, &socket);
    loop {
        let mut length = [0; 8];
        reader.read_exact(&mut length)?;
        let length = u64::from_ne_bytes(length);
        // It grows with the bytes that come, whatever the length claims.
        let mut request = Vec::with_capacity(length.min(1 << 20) as usize);
        if (&mut reader).take(length).read_to_end(&mut request)? as u64 != length {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut notes = Vec::new();
        let outcome = service.serve(&request, &mut notes).map_err(|error| error.to_string());
        let mut answer = serde_json::to_vec(&Answer { outcome, notes })?;
        answer.push(b'\n');
        (&socket).write_all(&answer)?;
    }
}
