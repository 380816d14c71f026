//! The time of live sources.
//!
//! All stages work in *steady* time: the kernel's monotonic clock, set to the wall clock once, at the start.
//! So no duration or timeout notices when the wall clock is stepped or the machine sleeps. The source reports
//! each such [`Step`] instead, and [`WallTimes`] moves finished spans by it, a whole trace at a time.

mod stamps;
mod system;
#[cfg(test)]
mod tests;
mod wall;

use std::time::Duration;

pub use self::stamps::WallStamps;
pub use self::system::SystemClocks;
pub use self::wall::WallTimes;
use crate::time::Time;

/// A smaller change is taken for noise in reading the two clocks.
const MIN_STEP: Duration = Duration::from_millis(1);

/// The machine's clocks, or simulated ones.
pub trait Clocks {
    /// Nanoseconds on the clock that kernel programs read.
    fn monotonic(&self) -> u64;
    fn wall(&self) -> Time;
}

/// How many nanoseconds the wall clock is ahead of steady time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shift(pub i64);

/// The wall clock was stepped at some point between two steady times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub after: Time,
    pub before: Time,
    /// The sum of this step and all earlier ones.
    pub shift: Shift,
}

/// Tells steady time, and notices steps of the wall clock.
pub struct SteadyClock<C = SystemClocks> {
    clocks: C,
    /// Steady time less monotonic time.
    epoch: u64,
    /// When the wall clock was last looked at.
    checked: Time,
    last_step: Step,
    /// The shift that `poll_step` last gave.
    reported: Shift,
}

impl Shift {
    pub fn to_wall(self, steady: Time) -> Time {
        Time(steady.0.saturating_add_signed(self.0))
    }

    pub fn to_steady(self, wall: Time) -> Time {
        Time(wall.0.saturating_sub_signed(self.0))
    }
}

impl SteadyClock {
    /// It reads `/proc`, so call it before that is out of reach.
    pub fn system() -> Self {
        Self::new(SystemClocks::open())
    }
}

impl<C: Clocks> SteadyClock<C> {
    pub fn new(clocks: C) -> Self {
        let epoch = wall_less_monotonic(&clocks);
        let checked = Time(clocks.monotonic().wrapping_add(epoch));
        Self { clocks, epoch, checked, last_step: Step::default(), reported: Shift::default() }
    }

    pub fn now(&self) -> Time {
        self.at(self.clocks.monotonic())
    }

    /// The steady time of a kernel program's timestamp.
    pub fn at(&self, monotonic: u64) -> Time {
        Time(monotonic.wrapping_add(self.epoch))
    }

    /// Looks at the wall clock, and gives its step if there was one since the last call.
    pub fn poll_step(&mut self) -> Option<Step> {
        let step = self.check();
        (std::mem::replace(&mut self.reported, step.shift) != step.shift).then_some(step)
    }

    /// Looks at the wall clock, and gives its latest step. Before the first, that has no shift.
    fn check(&mut self) -> Step {
        let began = self.now();
        let shift = Shift(wall_less_monotonic(&self.clocks).wrapping_sub(self.epoch).cast_signed());
        if Duration::from_nanos(shift.0.abs_diff(self.last_step.shift.0)) >= MIN_STEP {
            self.last_step = Step { after: self.checked, before: self.now(), shift };
        }
        self.checked = began;
        self.last_step
    }
}

/// The thread may be preempted between reading the two clocks, so the quickest of a few tries counts.
fn wall_less_monotonic(clocks: &impl Clocks) -> u64 {
    let measure = || {
        let before = clocks.monotonic();
        let wall = clocks.wall();
        let took = clocks.monotonic().saturating_sub(before);
        (took, wall.0.wrapping_sub(before + took / 2))
    };
    let (_, difference) = measure().min(measure()).min(measure());
    difference
}
