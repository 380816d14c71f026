//! Spares the prober the thousands of short processes of a build.
//!
//! A new program is *welcomed* at once: it is described, and its files are surveyed, so that all is ready when
//! it connects. That takes about as long as a small program runs. So once a program has run many times in a row
//! without a socket, its further processes wait for their welcome until they make one or have lived for a while.
//! Most never get it. Meanwhile the prober reads the kernel's notices in batches.
//!
//! It reads no clock. Times are on the kernel's monotonic clock.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;

use super::probing::Target;

/// After so many runs without a socket, a program's processes wait.
const QUIET_RUNS: u8 = 16;
const WAIT: Duration = Duration::from_millis(250);
const BATCH_EVERY: Duration = Duration::from_millis(25);
const MAX_PROGRAMS: usize = 4096;

/// The pages of code that a process has right after its exec. That tells programs apart well enough, since a
/// mistake only makes a welcome early or late.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Program(pub u64);

#[derive(Default)]
pub struct Newcomers {
    /// How often each has run since it last made a socket.
    quiet_runs: HashMap<Program, u8>,
    /// The processes that have made no socket so far.
    quiet: HashMap<Target, Newcomer>,
    /// When each wait ends, soonest first. The process may have gone.
    waits: VecDeque<(Duration, Target)>,
}

struct Newcomer {
    program: Program,
    is_waiting: bool,
}

impl Newcomers {
    /// A process has begun a program. Returns whether to welcome it now.
    pub fn arrive(&mut self, target: Target, program: Program, now: Duration) -> bool {
        if self.quiet_runs.len() >= MAX_PROGRAMS {
            self.quiet_runs.clear();
        }
        let runs = self.quiet_runs.entry(program).or_default();
        let is_waiting = *runs >= QUIET_RUNS;
        *runs = runs.saturating_add(1);
        self.quiet.insert(target, Newcomer { program, is_waiting });
        if is_waiting {
            self.waits.push_back((now + WAIT, target));
        }
        !is_waiting
    }

    /// A process has used a socket, or serves on its standard streams. Returns whether it still needs its welcome.
    pub fn speak(&mut self, target: Target) -> bool {
        let Some(newcomer) = self.quiet.remove(&target) else { return false };
        self.quiet_runs.remove(&newcomer.program);
        newcomer.is_waiting
    }

    pub fn depart(&mut self, target: Target) {
        self.quiet.remove(&target);
    }

    /// Forgets those whose exit was not noticed.
    pub fn sweep(&mut self, is_member: impl Fn(Target) -> bool) {
        self.quiet.retain(|target, _| is_member(*target));
    }

    /// The next process that has waited long enough for its welcome.
    pub fn poll_due(&mut self, now: Duration) -> Option<Target> {
        while let Some((_, target)) = self.waits.pop_front_if(|(end, _)| *end <= now) {
            if let Some(newcomer) = self.quiet.get_mut(&target) {
                newcomer.is_waiting = false;
                return Some(target);
            }
        }
        None
    }

    /// When notices must next be read. `None` if each of them should wake the prober.
    pub fn next_batch(&self, now: Duration) -> Option<Duration> {
        (!self.waits.is_empty()).then(|| now + BATCH_EVERY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPILER: Program = Program(9000);
    const START: Duration = Duration::from_secs(100);

    fn target(pid: u32) -> Target {
        Target { pid, id: pid.into() }
    }

    /// With the compiler having run often enough to wait.
    fn building() -> Newcomers {
        let mut newcomers = Newcomers::default();
        for pid in 0..QUIET_RUNS.into() {
            assert!(newcomers.arrive(target(pid), COMPILER, START));
            newcomers.depart(target(pid));
        }
        assert_eq!(newcomers.next_batch(START), None);
        newcomers
    }

    #[test]
    fn of_a_program_that_never_connects_only_lasting_processes_are_welcomed() {
        let mut newcomers = building();
        assert!(!newcomers.arrive(target(100), COMPILER, START));
        assert!(!newcomers.arrive(target(101), COMPILER, START));
        assert!(newcomers.arrive(target(102), Program(1), START), "another program does not wait");
        assert_eq!(newcomers.next_batch(START), Some(START + BATCH_EVERY));
        newcomers.depart(target(100));
        assert_eq!(newcomers.poll_due(START + WAIT / 2), None);
        assert_eq!(newcomers.poll_due(START + WAIT), Some(target(101)));
        assert_eq!(newcomers.poll_due(START + WAIT), None);
        assert_eq!(newcomers.next_batch(START + WAIT), None);
        assert!(!newcomers.speak(target(101)), "it has had its welcome");
    }

    #[test]
    fn a_socket_ends_the_wait_for_its_process_and_for_later_ones() {
        let mut newcomers = building();
        assert!(!newcomers.arrive(target(100), COMPILER, START));
        assert!(newcomers.speak(target(100)));
        assert!(newcomers.arrive(target(101), COMPILER, START));
        assert_eq!(newcomers.poll_due(START + WAIT), None);
    }
}
