//! Hurries the parsing side when a ring buffer is about to fill.
//!
//! Thousands of a program's threads can wake at once, and no nice value then gives the reader a large enough share.
//! A real-time priority does. It would also delay other programs, so the reader has it only while it is far behind.

use std::os::fd::BorrowedFd;
use std::time::Duration;
use std::{io, thread};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::ring::Gauge;
use crate::{inspect, sys};

/// The lowest real-time priority, which yields to every program that has a higher one.
const READER_PRIORITY: i32 = 1;
/// A thread that a hurried one starts is an ordinary one.
const HURRIED: i32 = libc::SCHED_RR | libc::SCHED_RESET_ON_FORK;
const CHECKS_APART: Duration = Duration::from_millis(10);
/// A reader that is stuck loses the priority after so many checks.
const MOST_CHECKS: usize = 100;

/// Watches the rings, each given with its size, for the process `reader`. It needs the right to real-time priorities.
pub fn hurry_when_behind(reader: u32, rings: [(BorrowedFd<'_>, u32); 2]) -> io::Result<()> {
    let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let mut gauges = Vec::new();
    for (ring, size) in rings {
        // The kernel's wakeups come as a ring fills.
        wakeups.add(ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        gauges.push(Gauge::new(ring.try_clone_to_owned()?, size as usize)?);
    }
    let is_fuller_than = move |share| gauges.iter().any(|gauge| gauge.filled_share() > share);
    let watch = move || {
        // This thread must get ahead of the program, and of the reader that it has hurried.
        if sys::set_scheduler(0, libc::SCHED_FIFO, READER_PRIORITY + 1).is_err() {
            return;
        }
        loop {
            let _ = wakeups.wait(&mut [EpollEvent::empty(); 2], EpollTimeout::NONE);
            if is_fuller_than(1.0 / 4.0) {
                reschedule(reader, libc::SCHED_OTHER, HURRIED, READER_PRIORITY);
                for _ in (0..MOST_CHECKS).take_while(|_| is_fuller_than(1.0 / 16.0)) {
                    thread::sleep(CHECKS_APART);
                }
                reschedule(reader, HURRIED, libc::SCHED_OTHER, 0);
            }
        }
    };
    thread::Builder::new().name("hurry".to_owned()).spawn(watch).map(drop)
}

/// Changes all threads that have the policy `from`, since the reader may wait for a lock that another one holds.
fn reschedule(process: u32, from: i32, to: i32, priority: i32) {
    for thread in inspect::threads(process).filter(|thread| sys::scheduler(*thread) == from) {
        // It may have ended.
        let _ = sys::set_scheduler(thread, to, priority);
    }
}
