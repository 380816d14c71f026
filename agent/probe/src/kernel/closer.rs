//! Closes probes off the main thread, since each close waits for the kernel's grace periods.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::{io, thread};

use super::Links;

pub struct Closer {
    jobs: Sender<Job>,
    /// Closing a perf event holds a lock of the kernel's that opening one needs.
    attaching: Arc<RwLock<()>>,
}

struct Job {
    links: Links,
    urgent: bool,
    /// Called when it is dropped, so also if no thread can be had for it.
    done: Option<Box<dyn FnOnce() + Send>>,
}

impl Closer {
    /// `uprobe_multi` links can close in `parallel`, where one grace period serves all. Perf events cannot.
    pub fn new(parallel: bool) -> io::Result<Self> {
        let (jobs, queue) = channel::<Job>();
        let attaching = Arc::<RwLock<()>>::default();
        let turn = attaching.clone();
        thread::Builder::new().name("closer".to_owned()).spawn(move || match parallel {
            true => queue.into_iter().for_each(|job| drop(thread::Builder::new().spawn(|| drop(job)))),
            false => close_in_turn(&queue, &turn),
        })?;
        Ok(Self { jobs, attaching })
    }

    pub fn close(&self, links: Links, urgent: bool, done: Box<dyn FnOnce() + Send>) {
        let _ = self.jobs.send(Job { links, urgent, done: Some(done) });
    }

    /// No close of a perf event begins while the result lives.
    pub fn pause(&self) -> RwLockReadGuard<'_, ()> {
        self.attaching.read().unwrap_or_else(PoisonError::into_inner)
    }
}

fn close_in_turn(queue: &Receiver<Job>, attaching: &RwLock<()>) {
    let mut jobs = VecDeque::new();
    loop {
        let first = if jobs.is_empty() { queue.recv().ok() } else { None };
        for job in first.into_iter().chain(queue.try_iter()) {
            if job.urgent { jobs.push_front(job) } else { jobs.push_back(job) }
        }
        let Some(job) = jobs.front_mut() else { return };
        // The last to be attached goes first, so that here too no request is seen without its answer.
        match job.links.pop() {
            Some(link) => {
                drop(attaching.write());
                drop(link);
            }
            None => drop(jobs.pop_front()),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.links.clear();
        self.done.take().into_iter().for_each(|done| done());
    }
}
