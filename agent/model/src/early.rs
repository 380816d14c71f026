//! The rule for an answer that overtakes its request.
//!
//! A blocking write is reported when it returns, and by then another thread may have read the answer to it.
//! A stage that meets an answer to nothing therefore holds it for a while, with all that follows it in the same
//! direction. What is held keeps its own times.

use std::collections::VecDeque;
use std::time::Duration;

use crate::memory::{Budget, Charge, allocation};
use crate::time::Time;

/// Past either of these, the request is taken to be lost.
const MAX_WAIT: Duration = Duration::from_secs(2);
const MAX_SIZE: usize = 1 << 20;

/// The pieces of an answer that waits for its request, oldest first.
#[derive(Default)]
pub struct EarlyAnswer {
    pieces: VecDeque<Piece>,
    charge: Charge,
}

/// No `Debug`: the bytes hold credentials.
pub struct Piece {
    pub time: Time,
    pub bytes: Box<[u8]>,
}

/// The answer can wait no longer. Read what is held, and then the piece that was refused.
#[derive(Debug, PartialEq, Eq)]
pub struct WaitIsOver;

impl EarlyAnswer {
    pub fn hold(&mut self, time: Time, bytes: &[u8], budget: &Budget) -> Result<(), WaitIsOver> {
        let size = self.charge.bytes() + Piece::size(bytes);
        if size > MAX_SIZE || self.is_overdue(time) || self.charge.set(size, budget).is_err() {
            return Err(WaitIsOver);
        }
        self.pieces.push_back(Piece { time, bytes: bytes.into() });
        Ok(())
    }

    /// When the oldest piece was seen. `None` if nothing is held.
    pub fn since(&self) -> Option<Time> {
        self.oldest().map(|piece| piece.time)
    }

    pub fn is_overdue(&self, now: Time) -> bool {
        self.since().is_some_and(|since| now.since(since) >= MAX_WAIT)
    }

    pub fn oldest(&self) -> Option<&Piece> {
        self.pieces.front()
    }

    /// Takes the oldest piece.
    pub fn pop(&mut self, budget: &Budget) -> Option<Piece> {
        let piece = self.pieces.pop_front()?;
        self.charge.force(self.charge.bytes() - Piece::size(&piece.bytes), budget);
        if self.pieces.is_empty() {
            debug_assert_eq!(self.charge.bytes(), 0);
            self.pieces.shrink_to_fit();
        }
        Some(piece)
    }
}

impl Piece {
    fn size(bytes: &[u8]) -> usize {
        size_of::<Self>() + allocation(bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_come_back_in_order_with_their_times() {
        let budget = Budget::new(MAX_SIZE);
        let mut early = EarlyAnswer::default();
        early.hold(Time(1), b"one", &budget).unwrap();
        early.hold(Time(2), b"two", &budget).unwrap();
        assert!(budget.used() > 6);
        let pieces: Vec<_> = std::iter::from_fn(|| early.pop(&budget))
            .map(|piece| (piece.time.0, piece.bytes.into_vec()))
            .collect();
        assert_eq!(pieces, [(1, b"one".to_vec()), (2, b"two".to_vec())]);
        assert_eq!((early.since(), budget.used()), (None, 0));
    }

    #[test]
    fn the_wait_ends_with_time_size_or_memory() {
        let budget = Budget::new(4 * MAX_SIZE);
        let mut early = EarlyAnswer::default();
        early.hold(Time(0), b"first", &budget).unwrap();
        assert_eq!(early.hold(Time(0) + MAX_WAIT, b"late", &budget), Err(WaitIsOver));
        assert_eq!(early.hold(Time(1), &vec![0; MAX_SIZE], &budget), Err(WaitIsOver));
        let _others = Charge::forced(budget.limit(), &budget);
        assert_eq!(early.hold(Time(1), b"small", &budget), Err(WaitIsOver));
    }
}
