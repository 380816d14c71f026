//! Writes to standard error from a thread, so that a stuck reader cannot hold up capture.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

/// How long `finish` waits for the reader.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Screen {
    /// Until the thread takes it. A descriptor of its own, so that a stuck write does not hold `Stderr`'s lock.
    pub(super) target: Option<File>,
    /// Text for the thread, and a channel that closes when the thread ends.
    thread: Option<(Sender<String>, Receiver<()>)>,
    queued: Arc<AtomicUsize>,
    limit: usize,
}

impl Screen {
    /// Queues at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let target = io::stderr().as_fd().try_clone_to_owned().ok().map(File::from);
        Self { target, thread: None, queued: Arc::default(), limit }
    }

    /// Returns false, and drops the text, if the reader is behind or gone.
    pub fn offer(&mut self, text: String) -> bool {
        self.queued.load(Relaxed) < self.limit && self.send(text)
    }

    /// Adds the last text, and waits a while for all to be written.
    pub fn finish(&mut self, text: String) {
        self.send(text);
        if let Some((sender, ended)) = self.thread.take() {
            drop(sender);
            let _ = ended.recv_timeout(PATIENCE);
        }
    }

    fn send(&mut self, mut text: String) -> bool {
        if let Some(target) = self.target.take() {
            self.start(target);
        }
        text.shrink_to_fit();
        self.queued.fetch_add(text.len(), Relaxed);
        self.thread.as_ref().is_some_and(|(sender, _)| sender.send(text).is_ok())
    }

    fn start(&mut self, mut target: File) {
        let (sender, texts) = mpsc::channel::<String>();
        let (alive, ended) = mpsc::channel();
        let queued = Arc::clone(&self.queued);
        let work = move || {
            let _alive = alive;
            while let Ok(text) = texts.recv()
                && write(&mut target, text.as_bytes()).is_ok()
            {
                queued.fetch_sub(text.len(), Relaxed);
            }
        };
        self.thread =
            thread::Builder::new().name("terminal".to_owned()).spawn(work).ok().map(|_| (sender, ended));
    }
}

/// The observed command shares the descriptor, and Node for one leaves it non-blocking.
fn write(target: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match target.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => bytes = &bytes[written..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                thread::sleep(Duration::from_millis(20));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
