//! Which request a response answers.
//!
//! HTTP/1 pairs them by order alone, so a message that is lost shifts every later pair. After a
//! loss, order is trusted again only on a connection whose client has always waited for each
//! answer: there, a new request proves that everything before it is over.

use std::collections::VecDeque;
use std::mem;

use overhear_model::http::{Ending, Incomplete};
use overhear_model::ignored::Ignored;
use overhear_model::memory::{Charge, allocation};
use overhear_model::time::Time;

use crate::context::Context;
use crate::exchange::Exchange;

/// Requests that may wait for their responses at once.
const MAX_PIPELINE: usize = 1024;

/// The requests that wait for a response, and what is known of the connection's order.
///
/// For each request, call `before_request` and then `push`. For each response, call `answer`.
/// Report every byte that was not followed, as soon as that is known.
#[derive(Default)]
pub struct Pairing {
    queue: VecDeque<Pending>,
    charge: Charge,
    order: Order,
    habit: ClientHabit,
    /// Since the last request that was seen.
    missed: Missed,
}

/// A request whose response has not begun.
pub struct Pending {
    pub exchange: Box<Exchange>,
    pub kind: Kind,
    /// How far the responses had been delivered when this request was.
    pub responses_at: u64,
}

/// What a request means for the bytes after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    Head,
    Connect,
    Upgrade,
}

/// Whether the next response can be taken to answer the oldest request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Order {
    /// No pair has been made, and nothing is known to be missing.
    #[default]
    Untested,
    /// No pair has been made, and a message may have been missed.
    DoubtedFromStart,
    /// Nothing has been missed since the last pair.
    InStep,
    /// A message may have been missed since the last pair.
    Doubted,
}

/// Whether the client sends a request before the last one's response has begun.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ClientHabit {
    #[default]
    Waits,
    /// It seems to have done so while the order was in doubt. A gap in the responses, which may be
    /// reported late, would explain that.
    SeemsToPipeline,
    /// This is never taken back.
    Pipelines,
}

#[derive(Clone, Copy, Default)]
struct Missed {
    request: MissedRequest,
    /// Some of the server's bytes belonged to no known exchange, or were not followed.
    response: bool,
}

/// Whether a request began in client's bytes that were not followed.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissedRequest {
    /// All bytes were followed.
    #[default]
    No,
    Perhaps,
    Certainly,
}

/// Why the server's bytes were not followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResponseLoss {
    /// We asked the source to skip them, so the next request's response is not among them.
    Skipped,
    Accident(Incomplete),
}

impl Pairing {
    /// Call before a request's exchange starts.
    pub fn before_request(&mut self, cx: &mut Context) {
        let missed = mem::take(&mut self.missed);
        if !self.order.is_doubted() {
            debug_assert!(missed.request == MissedRequest::No, "a missed request puts the order in doubt");
            return;
        }
        let earlier_is_unanswered = missed.request == MissedRequest::Certainly || !self.queue.is_empty();
        if earlier_is_unanswered && !missed.response && self.habit == ClientHabit::Waits {
            self.habit = ClientHabit::SeemsToPipeline;
        }
        self.abandon(Incomplete::BytesLost, cx);
    }

    pub fn push(&mut self, pending: Pending, cx: &mut Context) {
        // Exchanges that are kept pay for themselves, but ignored ones wait here too.
        let size = self.queue.len() * (size_of::<Pending>() + allocation(size_of::<Exchange>()));
        if self.queue.len() == MAX_PIPELINE || self.charge.set(size, &cx.shared.budget).is_err() {
            self.habit = ClientHabit::Pipelines;
            self.abandon(Incomplete::MemoryLimit, cx);
        }
        // Most connections never need a second slot.
        self.queue.reserve_exact(usize::from(self.queue.is_empty()));
        self.queue.push_back(pending);
        debug_assert!(self.queue.len() <= MAX_PIPELINE);
    }

    /// The request that the response which began at `offset` and `time` answers, if that is certain.
    pub fn answer(&mut self, offset: u64, time: Time, cx: &mut Context) -> Option<Pending> {
        // No gap has come to explain it, so what seemed to be pipelining was.
        if self.habit == ClientHabit::SeemsToPipeline || self.queue.len() > 1 {
            self.habit = ClientHabit::Pipelines;
        }
        if self.order.is_doubted() && self.habit == ClientHabit::Pipelines {
            self.abandon(Incomplete::BytesLost, cx);
        }
        // A response delivered before the request has overtaken it, or answers an unseen one.
        let pending = self.queue.pop_front_if(|pending| {
            offset >= pending.responses_at
                || self.order == Order::InStep
                || pending.exchange.start_time() < time
        });
        if pending.is_none() {
            cx.ignore(Ignored::RequestUnseen);
            self.miss_response();
            return None;
        }
        // What was missed after this request still counts against the next.
        self.order = if self.missed.request == MissedRequest::No { Order::InStep } else { Order::Doubted };
        self.missed.response = false;
        if self.queue.is_empty() {
            self.queue.shrink_to(1);
            self.charge = Charge::default();
        }
        pending
    }

    /// Some of the client's bytes were not followed.
    pub fn miss_request(&mut self, missed: MissedRequest) {
        debug_assert!(missed != MissedRequest::No);
        self.order.doubt();
        self.missed.request = self.missed.request.max(missed);
    }

    /// Bytes from the server belong to no known exchange.
    pub fn miss_response(&mut self) {
        self.order.doubt();
        self.missed.response = true;
    }

    /// A response has come before any request that it could answer. It may only have overtaken one.
    pub fn note_early_response(&mut self) {
        self.missed.response = true;
    }

    /// Some of the server's bytes were not followed.
    pub fn lose_responses(&mut self, loss: ResponseLoss, cx: &mut Context) {
        self.miss_response();
        if self.habit == ClientHabit::SeemsToPipeline {
            self.habit = ClientHabit::Waits;
        }
        match loss {
            ResponseLoss::Skipped if self.queue.len() <= 1 => {}
            ResponseLoss::Skipped => self.abandon(Incomplete::BytesLost, cx),
            ResponseLoss::Accident(cause) => self.abandon(cause, cx),
        }
    }

    pub fn finish_all(&mut self, ending: Ending, cx: &mut Context) {
        for mut pending in self.queue.drain(..) {
            pending.exchange.finish(ending, cx);
        }
    }

    pub fn oldest(&self) -> Option<&Pending> {
        self.queue.front()
    }

    pub fn newest(&mut self) -> Option<&mut Pending> {
        self.queue.back_mut()
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn may_be_pipelined(&self) -> bool {
        self.habit != ClientHabit::Waits
    }

    pub fn has_paired(&self) -> bool {
        matches!(self.order, Order::InStep | Order::Doubted)
    }

    /// Ends the waiting requests, because no response can be given to them with certainty.
    fn abandon(&mut self, cause: Incomplete, cx: &mut Context) {
        self.order.doubt();
        self.finish_all(Ending::Unknown(cause), cx);
    }
}

impl Order {
    fn doubt(&mut self) {
        *self = match self {
            Self::Untested | Self::DoubtedFromStart => Self::DoubtedFromStart,
            Self::InStep | Self::Doubted => Self::Doubted,
        };
    }

    fn is_doubted(self) -> bool {
        matches!(self, Self::DoubtedFromStart | Self::Doubted)
    }
}
