//! HTTP/1 bytes that are not read: lost, malformed, or skipped at our request.

use overhear_model::chunk::{Direction, Skip};
use overhear_model::http::{Ending, Incomplete, Part};
use overhear_model::ignored::Ignored;

use super::head::Head;
use super::length::{Chunked, Length, Seen};
use super::pairing::{MissedRequest, ResponseLoss};
use super::{Half, Http1, Position, Upload};
use crate::context::{Context, Input, WORTH_SKIPPING};
use crate::detect::{self, Turns};

impl Http1 {
    pub fn gap(&mut self, direction: Direction, len: Option<u64>, cx: &mut Context) {
        let part = self.part(direction);
        self.turns = Turns::default();
        if self.client.is_none() {
            let half = self.half(direction);
            if !half.skipping && !half.gapped {
                cx.ignore(Ignored::BytesLost);
            }
            half.head = Head::default();
            half.unwanted = half.unwanted.saturating_add(len.unwrap_or(0));
            half.gapped = true;
            return;
        }
        if let Some(exchange) = self.exchange(part) {
            exchange.gap(part, len, cx);
        }
        if part == Part::Request {
            self.upload.begin();
        }
        let half = self.half(direction);
        if let Position::Body(length) = &mut half.position
            && length.pass(len)
        {
            if length.is_done() {
                self.end_body(direction, cx);
            }
            return;
        }
        // Whether the gap is known to reach into a message that had not begun, or only just.
        let overruns =
            len.is_some() && matches!(half.position, Position::Between | Position::Body(Length::Exact(_)));
        let asked = half.skipping && !overruns;
        match part {
            Part::Request => {
                // A request that is read has said so itself.
                if !asked && !self.exchange(part).is_some_and(|exchange| exchange.is_read()) {
                    cx.ignore(Ignored::BytesLost);
                }
                let missed = if overruns { MissedRequest::Certainly } else { MissedRequest::Perhaps };
                self.lose_request(direction, missed, Incomplete::BytesLost, cx);
            }
            Part::Response if len.is_some() && self.can_resume(direction) => self.resume(direction, cx),
            Part::Response => {
                match &mut self.answering {
                    // More of it may be skipped, and the last such gap gives the time of its end.
                    Some(exchange) if asked && self.pairing.waiting() == 0 => exchange.doubt(cx.time),
                    _ => self.drop_response(Incomplete::BytesLost, cx),
                }
                let loss =
                    if asked { ResponseLoss::Skipped } else { ResponseLoss::Accident(Incomplete::BytesLost) };
                self.pairing.lose_responses(loss, cx);
                self.search(direction);
            }
        }
    }

    /// Gives up on the message that is arriving in `direction`, and searches for the next.
    pub(super) fn derail(&mut self, direction: Direction, cause: Incomplete, cx: &mut Context) {
        let part = self.part(direction);
        let searching = matches!(self.half(direction).position, Position::Searching);
        match self.exchange(part) {
            Some(exchange) => exchange.fail(part, cause, cx),
            None if searching => return,
            None => cx.ignore(cause.into()),
        }
        match part {
            Part::Request => self.lose_request(direction, MissedRequest::Perhaps, cause, cx),
            Part::Response => {
                self.drop_response(cause, cx);
                self.pairing.lose_responses(ResponseLoss::Accident(cause), cx);
                self.search(direction);
            }
        }
    }

    /// Notes bytes that a search has passed over.
    pub(super) fn pass_over(&mut self, direction: Direction, bytes: &[u8]) {
        if bytes.trim_ascii().is_empty() || detect::is_proxy_header(bytes) {
            return;
        }
        self.half(direction).unwanted += bytes.len() as u64;
        if self.client == Some(direction.reverse()) {
            self.pairing.miss_response();
        }
    }

    /// Once the client is known, so is the meaning of what came before the first head.
    pub(super) fn review_start(&mut self, client: Direction) {
        let [requests, responses] =
            [client, client.reverse()].map(|direction| &self.halves[direction as usize]);
        if requests.unwanted > 0 {
            self.pairing.miss_request(MissedRequest::Certainly);
        } else if requests.gapped {
            self.pairing.miss_request(MissedRequest::Perhaps);
        }
        if responses.gapped || responses.unwanted > 0 {
            self.pairing.miss_response();
        }
    }

    /// Finishes the exchange whose response is arriving.
    pub(super) fn drop_response(&mut self, cause: Incomplete, cx: &mut Context) {
        if let Some(mut exchange) = self.answering.take() {
            exchange.finish(Ending::Unknown(cause), cx);
        }
        if let Some(client) = self.client.filter(|_| self.resumed) {
            self.search(client.reverse());
        }
        self.resumed = false;
    }

    /// Asks the source to stop copying bytes that nobody wants. `input` has been read to its end.
    ///
    /// A skip ends at an offset that is already fixed, so it is as safe late as at once.
    pub(super) fn consider_skip(&mut self, input: &Input, cx: &mut Context) {
        let direction = input.direction;
        let part = self.part(direction);
        if self.half(direction).skipping || self.half(direction).unwanted == 0 {
            return;
        }
        // The last byte tells when the body ended.
        let spared = u64::from(self.exchange(part).is_some());
        let half = &self.halves[direction as usize];
        let (skip, reason) = match half.position {
            Position::Body(Length::Exact(remaining)) if remaining >= WORTH_SKIPPING => {
                let offset = input.offset.saturating_add(remaining - spared);
                (Skip::Until { direction, offset }, Ignored::SkipBody)
            }
            Position::Body(Length::Exact(_)) => return,
            _ if half.unwanted >= WORTH_SKIPPING && self.is_others_turn_next(part) => {
                let other_offset = cx.offsets[direction.reverse() as usize];
                (Skip::UntilReply { direction, other_offset }, Ignored::SkipUntilReply)
            }
            _ => return,
        };
        self.half(direction).skipping = true;
        cx.skip(skip, reason);
    }

    /// Whether the other end must write before the next message of this part can begin.
    fn is_others_turn_next(&self, part: Part) -> bool {
        let waiting = usize::from(part == Part::Request);
        self.client.is_none() || (self.pairing.waiting() == waiting && !self.pairing.may_be_pipelined())
    }

    fn lose_request(
        &mut self,
        client: Direction,
        missed: MissedRequest,
        cause: Incomplete,
        cx: &mut Context,
    ) {
        if let Some(exchange) = self.exchange(Part::Request) {
            exchange.fail(Part::Request, cause, cx);
        }
        // A request in the gap would have ended the response that a search is following.
        if self.resumed {
            self.drop_response(cause, cx);
        }
        self.upload = Upload::None;
        self.pairing.miss_request(missed);
        self.search(client);
    }

    /// Whether what follows a gap is still this stream of messages: the client has not spoken since.
    fn can_resume(&self, server: Direction) -> bool {
        let client = &self.halves[server.reverse() as usize];
        matches!(self.halves[server as usize].position, Position::Body(Length::Chunked(_)))
            && matches!(client.position, Position::Between)
            && client.head.is_empty()
            && self.pairing.waiting() == 0
            && !self.pairing.may_be_pipelined()
            && self.answering.as_ref().is_some_and(|exchange| exchange.wants(Part::Response))
    }

    fn resume(&mut self, server: Direction, cx: &Context) {
        self.half(server).position = Position::Body(Length::Chunked(Chunked::Searching(Seen::Nothing)));
        self.resumed = true;
        self.pairing.miss_response();
        if let Some(exchange) = &mut self.answering {
            exchange.doubt(cx.time);
        }
    }

    fn search(&mut self, direction: Direction) {
        let half = self.half(direction);
        *half = Half { skipping: half.skipping, ..Half::default() };
    }
}
