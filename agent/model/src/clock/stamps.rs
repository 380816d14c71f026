//! Steady times for packets, which the kernel stamps with the wall clock.

use std::time::Duration;

use super::{Clocks, Shift, SteadyClock};
use crate::time::Time;

/// How far a packet may seem older than the one before it, as when two CPUs took them.
const MAX_DISORDER: Duration = Duration::from_millis(100);

/// Takes the steps out of a series of wall-clock stamps.
///
/// Packets wait in a buffer, so some from before a step are read after it. The old shift therefore stays in use
/// until it gives an impossible time: one before the last packet's, or after the step.
pub struct WallStamps {
    /// What the last stamp was taken to have.
    shift: Shift,
    /// No stamp that is still to come is much before this.
    reached: Time,
    /// As far as is known, no stamp with `shift` is after this.
    horizon: Time,
}

impl WallStamps {
    /// For stamps that are made from `start` on.
    pub fn new(start: Time) -> Self {
        Self { shift: Shift::default(), reached: start, horizon: start }
    }

    pub fn steady(&mut self, stamp: Time, clock: &mut SteadyClock<impl Clocks>) -> Time {
        let mut time = self.shift.to_steady(stamp);
        if !self.is_possible(time) {
            let step = clock.check();
            self.horizon = if step.shift == self.shift { clock.now() } else { step.before };
            if !self.is_possible(time) {
                self.shift = step.shift;
                self.horizon = clock.now();
                // It can still be impossible, if it was made between two steps that were seen as one.
                time = self.shift.to_steady(stamp).max(self.earliest()).min(self.horizon);
            }
        }
        self.advance(time);
        time
    }

    /// Notes that every stamp from before `time` has been read.
    pub fn advance(&mut self, time: Time) {
        self.reached = self.reached.max(time);
    }

    /// The steady time up to which stamps have been read.
    pub fn reached(&self) -> Time {
        self.reached
    }

    fn is_possible(&self, time: Time) -> bool {
        (self.earliest()..=self.horizon).contains(&time)
    }

    fn earliest(&self) -> Time {
        Time(self.reached.0.saturating_sub(MAX_DISORDER.as_nanos() as u64))
    }
}
