//! Which request a response answers.
//!
//! HTTP/1 pairs them by order alone, so a message that is lost shifts every later pair. After a
//! loss, order is trusted again only on a connection whose client has always waited for each
//! answer: there, a new request proves that everything before it is over.

use std::collections::VecDeque;

use overhear_model::http::{Ending, Incomplete};
use overhear_model::memory::Charge;
use overhear_model::time::Time;

use crate::context::Context;
use crate::exchange::Exchange;

/// Requests that may wait for their responses at once.
const MAX_PIPELINE: usize = 1024;

#[derive(Default)]
pub struct Pairing {
    queue: VecDeque<Pending>,
    charge: Charge,
    /// A message may have been missed since the last pair.
    in_doubt: bool,
    /// A pair has been made.
    proven: bool,
    /// The client has sent a request before the last one's response began.
    pipelined: bool,
    /// It seems to have done so while in doubt. A gap in the responses would explain that.
    overlapped: bool,
    /// Since the last request that was seen: whether the client's bytes were not followed, whether
    /// a request was certainly among them, and whether the server's were not.
    missed_bytes: bool,
    missed_request: bool,
    missed_response: bool,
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

impl Pairing {
    /// Call before a request's exchange starts.
    pub fn before_request(&mut self, cx: &mut Context) {
        if self.in_doubt {
            self.overlapped |= (self.missed_request || !self.queue.is_empty()) && !self.missed_response;
            self.abandon(Incomplete::BytesLost, cx);
        }
        (self.missed_bytes, self.missed_request, self.missed_response) = (false, false, false);
    }

    pub fn push(&mut self, pending: Pending, cx: &mut Context) {
        // Exchanges that are kept pay for themselves, but ignored ones wait here too.
        let size = self.queue.len() * (size_of::<Pending>() + size_of::<Exchange>());
        if self.queue.len() == MAX_PIPELINE || self.charge.set(size, &cx.shared.budget).is_err() {
            self.pipelined = true;
            self.abandon(Incomplete::MemoryLimit, cx);
        }
        self.queue.reserve_exact(usize::from(self.queue.is_empty()));
        self.queue.push_back(pending);
    }

    /// The request that the response which began at `offset` and `time` answers, if that is certain.
    pub fn answer(&mut self, offset: u64, time: Time, cx: &mut Context) -> Option<Pending> {
        self.pipelined |= self.overlapped || self.queue.len() > 1;
        if self.in_doubt && self.pipelined {
            self.abandon(Incomplete::BytesLost, cx);
        }
        // A response delivered before the request has overtaken it, or answers an unseen one.
        let in_step = self.proven && !self.in_doubt;
        let pending = self.queue.pop_front_if(|pending| {
            offset >= pending.responses_at || in_step || pending.exchange.start_time() < time
        });
        if pending.is_none() {
            cx.count_skipped();
            self.miss_response();
            return None;
        }
        // What was missed after this request still counts against the next.
        self.in_doubt = self.missed_bytes;
        (self.proven, self.missed_response) = (true, false);
        if self.queue.is_empty() {
            self.queue.shrink_to(1);
            self.charge = Charge::default();
        }
        pending
    }

    /// Requests were not followed. `certainly` if the start of one is known to be among them.
    pub fn miss_request(&mut self, certainly: bool) {
        (self.in_doubt, self.missed_bytes) = (true, true);
        self.missed_request |= certainly;
    }

    /// Bytes from the server belong to no known exchange.
    pub fn miss_response(&mut self) {
        self.in_doubt = true;
        self.missed_response = true;
    }

    /// A response has come before any request that it could answer.
    pub fn note_early_response(&mut self) {
        self.missed_response = true;
    }

    /// Responses were not followed. If we `asked` for that, the next request's is not among them.
    pub fn lose_responses(&mut self, asked: bool, cause: Incomplete, cx: &mut Context) {
        self.miss_response();
        self.overlapped = false;
        if !asked || self.queue.len() > 1 {
            self.abandon(cause, cx);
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

    pub fn is_pipelined(&self) -> bool {
        self.pipelined || self.overlapped
    }

    pub fn is_proven(&self) -> bool {
        self.proven
    }

    fn abandon(&mut self, cause: Incomplete, cx: &mut Context) {
        self.in_doubt = true;
        self.finish_all(Ending::Unknown(cause), cx);
    }
}
