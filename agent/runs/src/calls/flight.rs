//! One view of one model call, from its request to its span.

use std::sync::Arc;

use overhear_model::call::{Author, Call, CallId, CallKind};
use overhear_model::hash::Hash;
use overhear_model::http::{Incomplete, Side};
use overhear_model::link::Evidence;
use overhear_model::memory::{Budget, Charge, HeapSize, allocation, hash_entry};
use overhear_model::money::Bill;
use overhear_model::span::{Attempt, ModelSpan, Role, Span, SpanContext, SpanId, SpanKind};
use overhear_model::time::Time;

use crate::index::Key;
use crate::output::Origin;
use crate::pairing::Message;
use crate::tree::{Place, Tree};

pub struct Flight {
    /// As requested, until it has finished. Without its history.
    pub call: Box<Call>,
    pub id: SpanId,
    pub standing: Standing,
    /// Of the first attempt.
    pub start: Time,
    pub failed_attempts: Vec<Attempt>,
    pub below: Below,
    /// How many tool results its request has.
    pub results: usize,
    charge: Charge,
}

/// Where a view stands among the views of its call.
pub enum Standing {
    /// It stands for the call in its run.
    Outermost(Place),
    Within(Within),
    /// It may be what a gateway made of another view's request. Holds its request, to be placed later.
    Undecided(Box<Call>),
}

#[derive(Clone, Copy)]
pub struct Within {
    pub outer: CallId,
    pub origin: Origin,
    /// `None` if the outer view is a guess, so that this one's span does not name it.
    pub evidence: Option<Evidence>,
    /// A view around it has the call's tokens.
    pub is_counted_above: bool,
}

/// What a view knows of those within it.
#[derive(Default)]
pub struct Below {
    /// The view that lies within it, unless that failed.
    pub inner: Option<CallId>,
    /// Some view lay within it, and may name it as its parent.
    pub is_named: bool,
    /// It is one of several equal calls, of which some were forwarded.
    pub has_lookalike: bool,
    /// What a view nearer to the provider saw.
    pub billed: Option<Box<Bill>>,
    /// Its answer passes on that of a call which has a place and tokens of its own.
    pub is_counted_elsewhere: bool,
    /// A finished view whose answer has shown that it lies within this one.
    pub finished: Option<Box<Flight>>,
}

/// What is left of a request after a gateway has translated it.
#[derive(Clone, Copy, Hash)]
enum Essence<'a> {
    Bytes(Hash),
    /// The id that its last turn answers.
    Result(&'a str),
    /// The user's last text, and how many tool results there are.
    Text {
        text: Hash,
        results: usize,
        generates: bool,
    },
}

impl Flight {
    pub fn new(mut call: Box<Call>, id: SpanId, standing: Standing) -> Self {
        let (start, results) = (call.start, call.clues.results.len());
        drop_history(&mut call);
        let (failed_attempts, below) = (Vec::new(), Below::default());
        Self { call, id, standing, start, failed_attempts, below, results, charge: Charge::default() }
    }

    /// Makes a failed attempt's flight that of the `call` which repeats it.
    pub fn retry(mut self, call: Box<Call>) -> Self {
        let error = self.call.error.take().unwrap_or_default();
        self.failed_attempts.push(Attempt { end: self.call.end, status: self.call.status, error });
        self.below = Below { is_named: self.below.is_named, ..Below::default() };
        self.replace_call(call);
        self
    }

    pub fn replace_call(&mut self, mut call: Box<Call>) {
        drop_history(&mut call);
        self.call = call;
    }

    pub fn within(&self) -> Option<Within> {
        if let Standing::Within(within) = self.standing { Some(within) } else { None }
    }

    pub fn is_undecided(&self) -> bool {
        matches!(self.standing, Standing::Undecided(_))
    }

    /// `None` while it is undecided.
    pub fn origin(&self) -> Option<Origin> {
        match &self.standing {
            Standing::Outermost(place) => Some(place.origin),
            Standing::Within(within) => Some(within.origin),
            Standing::Undecided(_) => None,
        }
    }

    pub fn context(&self) -> Option<SpanContext> {
        Some(SpanContext { trace: self.origin()?.trace, span: self.id })
    }

    /// Whether this view or one around it has the call's tokens, whatever lies within it.
    pub fn counts_for_inner_views(&self) -> bool {
        self.call.side == Side::Client || self.within().is_some_and(|within| within.is_counted_above)
    }

    /// The figures from nearest to the provider, if they are final.
    pub fn bill(&self) -> Option<Box<Bill>> {
        self.below.billed.clone().or_else(|| self.call.inference()?.bill().map(Box::new))
    }

    /// Counts its memory against `budget`, and no longer against any other.
    pub fn charge_to(&mut self, budget: &Budget) {
        let standing = match &self.standing {
            Standing::Outermost(place) => place.heap_size(),
            Standing::Within(_) => 0,
            Standing::Undecided(request) => request.heap_size(),
        };
        let own = hash_entry::<CallId, Box<Self>>() + allocation(size_of::<Self>());
        self.charge =
            Charge::forced(own + self.call.heap_size() + self.failed_attempts.heap_size() + standing, budget);
    }

    pub fn cut_short(&mut self, end: Time, why: Incomplete) {
        self.call.end = end;
        self.call.incomplete = Some(why);
        if let Some(inference) = self.call.inference_mut() {
            inference.usage_missing = true;
        }
    }

    /// Takes an undecided view for a call of its own.
    pub fn place(&mut self, tree: &mut Tree) {
        if let Standing::Undecided(request) = &self.standing {
            self.standing = Standing::Outermost(tree.begin(request));
        }
    }

    /// Emits its span.
    pub fn settle(mut self, tree: &mut Tree) {
        self.place(tree);
        let (Some(origin), Some(context)) = (self.origin(), self.context()) else { return };
        if let Some(mut inner) = self.below.finished.take() {
            inner.standing = Standing::Within(Within {
                outer: self.call.id,
                origin: Origin::under(context, None),
                evidence: Some(Evidence::Answer),
                is_counted_above: self.counts_for_inner_views(),
            });
            inner.settle(tree);
        }
        let (side, within, below) = (self.call.side, self.within(), self.below);
        let is_forwarded = side == Side::Server && (below.inner.is_some() || below.has_lookalike);
        let duplicate = is_forwarded
            || below.is_counted_elsewhere
            || within.is_some_and(|within| within.is_counted_above);
        let role = match side {
            Side::Client if within.is_none() => Role::Client,
            Side::Server if !below.is_named && !below.has_lookalike => Role::Server,
            _ => Role::Gateway,
        };
        let agent = tree.output.agent(&self.call);
        let Call { connection, end, server, status, error, incomplete, clues, kind, .. } = *self.call;
        let CallKind::Model(mut inference) = kind else { return };
        if let Some(bill) = below.billed {
            inference.adopt(*bill);
        }
        let (inference, failed_attempts) = (*inference, self.failed_attempts);
        let model =
            ModelSpan { inference, side, duplicate, server, status, incomplete, step: None, failed_attempts };
        let kind = SpanKind::Model(Box::new(model));
        let span = origin.span(self.id, self.start, end, connection.process.clone(), kind);
        let span = Span { agent, role, error, evidence: within.and_then(|within| within.evidence), ..span };
        match self.standing {
            Standing::Outermost(mut place) => {
                place.is_named = below.is_named;
                tree.finish(place, span, &clues);
            }
            Standing::Within(_) | Standing::Undecided(_) => tree.output.push(span),
        }
    }
}

/// What a model call's request is known by in its other views.
pub fn message(call: &Call) -> Message {
    let clues = &call.clues;
    let result = clues.results.last().filter(|result| result.turn + 1 == clues.history.len());
    let mut said = clues.history.iter().rev().filter(|turn| turn.author == Author::User);
    let text =
        said.find_map(|turn| turn.text).or(call.inference().and_then(|inference| inference.prompt_hash));
    let generates = call.inference().is_some_and(|inference| inference.operation.generates());
    let essences = [
        clues.request_hash.map(Essence::Bytes),
        result.and_then(|result| result.call_id.as_deref()).map(Essence::Result),
        text.map(|text| Essence::Text { text, results: clues.results.len(), generates }),
    ];
    // A gateway may drop tools. What adds them may be an agent behind a model API, whose calls are its own.
    let offers: &[bool] = match (call.side, clues.offers_tools) {
        (Side::Client, false) => &[false, true],
        (_, false) => &[false],
        (_, true) => &[true],
    };
    let keys = essences
        .into_iter()
        .flatten()
        .flat_map(|essence| offers.iter().map(move |with| Key::of((essence, with))));
    Message { exact: clues.request_hash.map(Key::of), essences: keys.collect() }
}

fn drop_history(call: &mut Call) {
    call.clues.history = Arc::default();
    call.clues.results = Arc::default();
    call.clues.wording = None;
}
