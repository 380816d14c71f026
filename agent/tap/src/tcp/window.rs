//! Where a connection's sequence numbers stand: turns them into offsets that never wrap.

use overhear_model::time::Time;

use crate::packet::Segment;

/// An offset's low 32 bits are its sequence number.
#[derive(Clone, Copy, Default)]
pub struct Window {
    /// The furthest offset seen for each side, or zero.
    reach: [u64; 2],
    /// The sequence number after the client's SYN.
    first: Option<u32>,
    pub last: Time,
    pub closed: bool,
}

impl Window {
    /// About the most that TCP has in flight.
    pub const NEAR: u64 = 16 << 20;

    /// Whether a segment belongs to this connection, and not to a later one on the same ports.
    pub fn admits(&self, side: usize, segment: &Segment<'_>) -> bool {
        let acknowledges = || segment.ack().and_then(|ack| self.is_near(1 - side, ack));
        match self.first {
            Some(first) if segment.tcp.syn() => match segment.ack() {
                // It also acknowledges any data that came with the SYN.
                Some(ack) => ack.wrapping_sub(first) <= u16::MAX.into(),
                None => segment.start() == first && !(self.closed && segment.time > self.last),
            },
            None if segment.tcp.syn() && self.closed => false,
            _ => match self.is_near(side, segment.start()) {
                Some(near) => near || acknowledges() == Some(true),
                None => acknowledges() != Some(false),
            },
        }
    }

    /// Returns the offset of the segment's payload, and the offset that it plausibly acknowledges.
    pub fn note(&mut self, side: usize, segment: &Segment<'_>) -> (u64, Option<u64>) {
        if segment.tcp.syn() {
            self.first.get_or_insert(segment.ack().unwrap_or(segment.start()));
        }
        if !self.closed {
            self.last = self.last.max(segment.time);
        }
        let offset = self.offset(side, segment.start());
        self.reach[side] = self.reach[side].max(offset + segment.tcp.payload().len() as u64);
        let ack = segment.ack().filter(|&ack| self.is_near(1 - side, ack) != Some(false));
        let ack = ack.map(|ack| self.offset(1 - side, ack));
        self.reach[1 - side] = self.reach[1 - side].max(ack.unwrap_or(0));
        (offset, ack)
    }

    /// `None` if nothing is known of that side.
    fn is_near(&self, side: usize, sequence: u32) -> Option<bool> {
        let reach = self.reach[side];
        (reach != 0).then(|| self.offset(side, sequence).abs_diff(reach) <= Self::NEAR)
    }

    fn offset(&self, side: usize, sequence: u32) -> u64 {
        match self.reach[side] {
            // Leaves room for earlier segments that come later.
            0 => (1 << 32) + u64::from(sequence),
            reach => reach.saturating_add_signed(sequence.wrapping_sub(reach as u32).cast_signed().into()),
        }
    }
}
