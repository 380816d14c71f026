//! One TCP connection: both directions in order, and no answer before its question.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use overhear_model::chunk::ConnectionId;
use overhear_model::memory::{allocation, tree_entry};
use overhear_model::reorder::Reorder;
use overhear_model::time::Time;

use super::window::Window;
use super::{CAPTURE_SKEW, Ends};
use crate::Warning;
use crate::context::Context;
use crate::packet::Segment;
use crate::session::Session;

/// A hole that nobody acknowledged may be loss on the link. This is TCP's longest retransmission timeout.
const RETRANSMISSION: Duration = Duration::from_secs(120);

pub struct Flow {
    pub window: Window,
    halves: [Half; 2],
    session: Session,
    /// The side and offset of a reset, which takes effect after the bytes before it.
    reset: Option<(usize, u64, Time)>,
    /// Who was first to finish or reset.
    closer: Option<usize>,
}

#[derive(Default)]
struct Half {
    stream: Reorder,
    /// Whether `stream` knows where to start.
    started: bool,
    seen: bool,
    fin: Option<(u64, Time)>,
    finished: bool,
    /// Segments that acknowledge what the capture has not shown yet, or that precede the start.
    early: BTreeMap<Header, (Time, Box<[u8]>)>,
    early_bytes: usize,
}

/// Sorts in the order of sending.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Header {
    offset: u64,
    /// Zero if there is none.
    ack: u64,
    len: usize,
    fin: bool,
}

impl Flow {
    pub fn new(ends: Ends) -> Self {
        let session = Session::new(ends);
        Self { window: Window::default(), halves: Default::default(), session, reset: None, closer: None }
    }

    pub fn segment(&mut self, side: usize, segment: &Segment<'_>, context: &mut Context<'_>) {
        let (offset, ack) = self.window.note(side, segment);
        let (time, payload) = (segment.time, segment.tcp.payload());
        self.halves[side].seen = true;
        if segment.tcp.syn() {
            self.halves[side].start(offset);
            if let Some(ack) = ack {
                self.halves[1 - side].start(ack);
            }
            self.session.set_client(if ack.is_some() { 1 - side } else { side });
        }
        let fin = segment.tcp.fin() && !segment.cut;
        let header = Header { offset, ack: ack.unwrap_or(0), len: payload.len(), fin };
        if segment.tcp.rst() {
            self.reset.get_or_insert((side, offset, time));
        } else if self.is_due(side, header) {
            self.take(side, header, time, payload, context);
        } else if !(segment.tcp.syn() && payload.is_empty()) {
            self.halves[side].defer(header, time, payload);
        }
        self.release(context);
        let reset = self.reset.is_some_and(|(side, offset, _)| self.halves[side].reached() >= offset);
        if reset && self.held() == 0 || self.is_finished() {
            self.close(context);
        }
    }

    /// Gives up on what has been missing for too long.
    pub fn expire(&mut self, now: Time, context: &mut Context<'_>) {
        let overdue = |time: Time| now.since(time) >= CAPTURE_SKEW;
        while self.halves.iter().filter_map(Half::first_early).any(|(_, time)| overdue(time)) {
            self.force(context);
        }
        for side in 0..2 {
            if self.halves[side].stream.waiting_since().is_some_and(|time| now.since(time) >= RETRANSMISSION)
            {
                self.give_up(side, context);
            }
        }
        self.release(context);
        if self.reset.is_some_and(|(.., time)| overdue(time)) || self.is_finished() {
            self.close(context);
        }
    }

    /// Gives up on all that is missing.
    pub fn flush(&mut self, context: &mut Context<'_>) {
        while self.halves.iter().any(|half| !half.early.is_empty()) {
            self.force(context);
        }
        for side in 0..2 {
            self.give_up(side, context);
        }
    }

    pub fn close(&mut self, context: &mut Context<'_>) {
        self.flush(context);
        for (side, half) in self.halves.iter_mut().enumerate() {
            if let Some((fin, time)) = half.fin {
                half.stream.give_up_before(fin, time, |piece| self.session.piece(side, piece, context));
            }
        }
        if self.session.id().is_some() && self.halves.iter().any(|half| !half.seen) {
            context.warn(Warning::OneWay(self.session.server()));
        }
        self.session.close(self.closer.or(self.reset.map(|(side, ..)| side)), self.window.last, context);
        self.window.closed = true;
    }

    /// Ends the flow for the sink, while its connection lives on.
    pub fn ignore(&mut self, context: &mut Context<'_>) {
        self.session.close(None, self.window.last, context);
    }

    pub fn let_idle(&mut self) {
        self.session.let_idle();
    }

    pub fn id(&self) -> Option<ConnectionId> {
        self.session.id()
    }

    pub fn is_over(&self) -> bool {
        self.session.is_over()
    }

    pub fn is_waiting(&self) -> bool {
        self.held() > 0 || self.reset.is_some()
    }

    /// The memory that `flush` would free.
    pub fn held(&self) -> usize {
        self.halves.iter().map(|half| half.stream.buffered() + half.early_bytes).sum()
    }

    pub fn memory(&self) -> usize {
        allocation(size_of::<Self>()) + self.held() + self.session.memory()
    }

    fn is_finished(&self) -> bool {
        self.halves.iter().all(|half| half.finished)
    }

    fn is_due(&self, side: usize, header: Header) -> bool {
        self.halves.iter().all(|half| half.started) && header.ack <= self.halves[1 - side].reached()
    }

    fn take(&mut self, side: usize, header: Header, time: Time, payload: &[u8], context: &mut Context<'_>) {
        let half = &mut self.halves[side];
        half.stream.push(header.offset, time, payload, |piece| self.session.piece(side, piece, context));
        if header.fin {
            half.fin.get_or_insert((header.offset + payload.len() as u64, time));
        }
        self.finish(side, context);
    }

    fn give_up(&mut self, side: usize, context: &mut Context<'_>) {
        self.halves[side].stream.give_up(|piece| self.session.piece(side, piece, context));
        self.finish(side, context);
    }

    /// Finishes a side that has reached its FIN.
    fn finish(&mut self, side: usize, context: &mut Context<'_>) {
        let half = &mut self.halves[side];
        if let Some((fin, time)) = half.fin
            && !half.finished
            && half.stream.position() >= fin
        {
            half.finished = true;
            self.closer.get_or_insert(side);
            self.session.finish(side, time, context);
        }
    }

    /// Takes the early segments whose turn has come.
    fn release(&mut self, context: &mut Context<'_>) {
        while let Some(side) = (0..2).find(|&side| {
            self.halves[side].first_early().is_some_and(|(header, _)| self.is_due(side, header))
        }) {
            self.take_early(side, context);
        }
    }

    fn take_early(&mut self, side: usize, context: &mut Context<'_>) {
        let half = &mut self.halves[side];
        let Some((header, (time, payload))) = half.early.pop_first() else { return };
        half.early_bytes -= Half::early_size(&payload);
        if half.early.is_empty() {
            // An emptied map keeps its root node.
            half.early = BTreeMap::new();
        }
        self.take(side, header, time, &payload, context);
    }

    /// Takes at least one early segment. What it acknowledges and the capture lacks becomes a gap.
    fn force(&mut self, context: &mut Context<'_>) {
        if self.halves.iter().any(|half| !half.started) {
            self.join();
            return self.release(context);
        }
        let firsts = self.halves.each_ref().map(Half::first_early);
        let unblocked = (0..2).find_map(|side| {
            let (header, time) = firsts[side]?;
            firsts[1 - side]
                .is_none_or(|(other, _)| other.offset >= header.ack)
                .then_some((side, header.ack, time))
        });
        let Some((side, ack, time)) = unblocked else {
            // Each side acknowledges the other, so one is a retransmission and nothing is missing.
            self.take_early(0, context);
            return self.release(context);
        };
        let other = &mut self.halves[1 - side];
        // One number too many most likely stands for a missed FIN, not for a byte.
        if ack != other.stream.position() + 1 || other.stream.buffered() > 0 {
            let end = other.fin.map_or(ack, |(fin, _)| fin.min(ack));
            other.stream.give_up_before(end, time, |piece| self.session.piece(1 - side, piece, context));
        }
        self.finish(1 - side, context);
        self.take_early(side, context);
        self.release(context);
    }

    /// Starts each side whose SYN was missed at the first byte that a segment carries or expects.
    fn join(&mut self) {
        for side in 0..2 {
            let carried =
                self.halves[side].early.keys().find(|header| header.len > 0).map(|header| header.offset);
            let floor = carried.map_or(1, |offset| offset.saturating_sub(Window::NEAR));
            let expected =
                self.halves[1 - side].early.keys().map(|header| header.ack).filter(|&ack| ack >= floor);
            let shown = self.halves[side].first_early().map_or(0, |(header, _)| header.offset);
            let start = expected.chain(carried).min().unwrap_or(shown);
            self.halves[side].start(start);
        }
    }
}

impl Half {
    /// What an entry of `early` takes.
    fn early_size(payload: &[u8]) -> usize {
        tree_entry::<Header, (Time, Box<[u8]>)>() + allocation(payload.len())
    }

    fn start(&mut self, offset: u64) {
        if !self.started {
            self.started = true;
            self.stream = Reorder::starting_at(offset);
        }
    }

    /// The acknowledgment for all that was yielded.
    fn reached(&self) -> u64 {
        self.stream.position() + u64::from(self.finished)
    }

    fn defer(&mut self, header: Header, time: Time, payload: &[u8]) {
        if let Entry::Vacant(entry) = self.early.entry(header) {
            entry.insert((time, payload.into()));
            self.early_bytes += Self::early_size(payload);
        }
    }

    fn first_early(&self) -> Option<(Header, Time)> {
        self.early.first_key_value().map(|(&header, &(time, _))| (header, time))
    }
}
