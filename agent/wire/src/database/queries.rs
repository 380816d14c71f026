//! The open queries of one connection, and whether their answers can be trusted to be theirs.
//!
//! After a gap, requests that were not seen may still be unanswered, and then each answer would go to a later
//! query. Such a shift shows as an answer that nothing awaits. So a resumed connection is on trial: its answers
//! are held back until the counts have matched and the server has been silent, or the two ends have kept taking turns.

use std::cell::Cell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use overhear_model::http::Ending;
use overhear_model::ignored::Ignored;
use overhear_model::memory::allocation;
use overhear_model::query::{
    Answer, Field, Outcome, Parameter, Query, QueryEvent, QueryEventKind, QueryId, System,
};
use overhear_model::time::Time;

use super::Opening;
use crate::context::Context;

/// The silence, or the turns in a row, that end a trial.
const SILENCE: Duration = Duration::from_millis(200);
const TURNS: u32 = 32;
/// So many answers without an overlap show that a SQL client waits for each. It is then trusted after one turn.
const HABIT: u64 = 4;
/// A trial that has held so many starts again.
const MAX_HELD: usize = 4096;

pub struct Queries {
    system: System,
    server: Option<SocketAddr>,
    /// Oldest first.
    open: VecDeque<QueryId>,
    held: Vec<(QueryId, Time, Outcome)>,
    order: Order,
    /// The client has written a request while it awaited an answer.
    has_overlapped: bool,
    has_searched: bool,
    /// How often the server has answered all that was asked.
    answers: u64,
    last_response: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    InStep,
    /// Nothing is read until a write of the client's starts with a request.
    Lost,
    OnTrial {
        turns: u32,
    },
}

/// What a request says.
#[derive(Clone, Copy, Default)]
pub struct Asked<'a> {
    pub began: Time,
    pub operation: Option<&'static str>,
    pub statement: &'a [u8],
    pub parameters: &'a [Parameter<'a>],
}

#[derive(Clone, Copy)]
pub struct Started {
    pub id: QueryId,
    pub wants_rows: bool,
}

impl Queries {
    pub fn new(system: System, server: Option<SocketAddr>, opening: Opening) -> Self {
        Self {
            system,
            server,
            open: VecDeque::new(),
            held: Vec::new(),
            order: if opening == Opening::Login { Order::InStep } else { Order::OnTrial { turns: 0 } },
            has_overlapped: false,
            has_searched: false,
            answers: 0,
            last_response: Time::default(),
        }
    }

    /// Yields `Start`.
    pub fn start(&mut self, asked: Asked, cx: &mut Context) -> Started {
        debug_assert!(!self.is_lost());
        cx.shared.exchanges += 1;
        let id = QueryId(cx.shared.exchanges);
        let Asked { began, operation, statement, parameters } = asked;
        let query = Query {
            connection: cx.connection,
            system: self.system,
            server: self.server,
            operation,
            statement,
            parameters,
            is_search: Cell::new(false),
        };
        cx.sink.query(QueryEvent { query: id, time: began, kind: QueryEventKind::Start(&query) });
        self.has_overlapped |= !self.open.is_empty();
        self.open.push_back(id);
        self.has_searched |= query.is_search.get();
        Started { id, wants_rows: query.is_search.get() }
    }

    pub fn row(&self, id: QueryId, fields: &[Field], cx: &mut Context) {
        cx.sink.query(QueryEvent { query: id, time: cx.time, kind: QueryEventKind::Row(fields) });
    }

    /// Yields `Finish`, now or at the end of the trial.
    pub fn finish(&mut self, id: QueryId, outcome: Outcome, cx: &mut Context) {
        let position = self.open.iter().position(|&open| open == id);
        debug_assert!(position.is_some(), "a query finishes once");
        position.and_then(|position| self.open.remove(position));
        match self.order {
            Order::OnTrial { .. } => self.held.push((id, cx.time, outcome)),
            Order::InStep | Order::Lost => yield_finish(id, cx.time, &outcome, cx),
        }
    }

    /// For a request that is a query only if it fails, such as a login or the preparing of a statement.
    pub fn report_failure(&mut self, asked: Asked, error: String, cx: &mut Context) {
        let id = self.start(asked, cx).id;
        self.finish(id, failure(error), cx);
    }

    pub fn note_overlap(&mut self) {
        self.has_overlapped = true;
        if let Order::OnTrial { turns } = &mut self.order {
            *turns = 0;
        }
    }

    /// Notes bytes from the server, and whether they answered the last open request.
    pub fn note_response(&mut self, ends_turn: bool, cx: &mut Context) {
        self.last_response = cx.time;
        self.answers += u64::from(ends_turn);
        let Order::OnTrial { turns } = &mut self.order else { return };
        *turns += u32::from(ends_turn);
        // Redis's clients share one connection among all their tasks, so the past says nothing of them.
        let always_waits = self.system != System::Redis && !self.has_overlapped && self.answers > HABIT;
        if ends_turn && (*turns >= TURNS || always_waits) {
            self.trust(cx);
        }
    }

    /// Ends the trial if the counts match and the server has been silent.
    pub fn settle(&mut self, is_balanced: bool, cx: &mut Context) {
        if is_balanced && self.holds_answers() && cx.time.since(self.last_response) >= SILENCE {
            self.trust(cx);
        }
    }

    /// Whether the trial has gone on so long, with a request still open, that its answer must have been missed.
    pub fn lacks_an_answer(&self, now: Time) -> bool {
        self.held.len() >= MAX_HELD || (self.holds_answers() && now.since(self.last_response) >= SILENCE)
    }

    /// Finishes every query that is open or held as unpaired.
    pub fn lose(&mut self, cx: &mut Context) {
        self.order = Order::Lost;
        let held = std::mem::take(&mut self.held).into_iter().map(|(id, ..)| id);
        for id in held.chain(std::mem::take(&mut self.open)) {
            cx.ignore(Ignored::QueryUnpaired);
            yield_finish(id, cx.time, &Outcome::Unpaired, cx);
        }
    }

    pub fn resume(&mut self) {
        debug_assert!(self.is_lost() && self.open.is_empty() && self.held.is_empty());
        self.order = Order::OnTrial { turns: 0 };
    }

    /// The connection is over.
    pub fn stop(&mut self, is_balanced: bool, ending: Ending, cx: &mut Context) {
        if self.holds_answers() && !is_balanced {
            return self.lose(cx);
        }
        self.trust(cx);
        for id in self.open.drain(..) {
            yield_finish(id, cx.time, &Outcome::Cut(ending), cx);
        }
    }

    pub fn is_in_step(&self) -> bool {
        self.order == Order::InStep
    }

    pub fn is_lost(&self) -> bool {
        self.order == Order::Lost
    }

    pub fn holds_answers(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether the server has answered in the protocol, which proves that it is a database.
    pub fn has_paired(&self) -> bool {
        self.answers > 0 || self.holds_answers()
    }

    pub fn has_searched(&self) -> bool {
        self.has_searched
    }

    pub fn answers(&self) -> u64 {
        self.answers
    }

    pub fn size(&self) -> usize {
        allocation(self.open.len() * size_of::<QueryId>()) + allocation(size_of_val(&*self.held))
    }

    fn trust(&mut self, cx: &mut Context) {
        self.order = Order::InStep;
        for (id, time, outcome) in std::mem::take(&mut self.held) {
            yield_finish(id, time, &outcome, cx);
        }
    }
}

pub fn failure(error: String) -> Outcome {
    Outcome::Answered(Answer { error: Some(error), ..Answer::default() })
}

fn yield_finish(query: QueryId, time: Time, outcome: &Outcome, cx: &mut Context) {
    cx.sink.query(QueryEvent { query, time, kind: QueryEventKind::Finish(outcome) });
}
