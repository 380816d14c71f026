//! One run's state and its sums.

use std::sync::Arc;

use foldhash::HashMap;
use overhear_model::call::{Inference, ToolCall};
use overhear_model::hash::Hash;
use overhear_model::process::{Agent, Process};
use overhear_model::span::{ModelSpan, Role, RunEnd, RunSpan, Span, SpanContext, SpanId, SpanKind, Totals};
use overhear_model::time::Time;

use super::{Owner, RunId, ToolId};
use crate::index::Key;
use crate::output::Origin;
use crate::sessions::RecordId;
use crate::size;

/// Past this many distinct tool calls in a run, those made only once are forgotten.
const MAX_DISTINCT_CALLS: usize = 4096;
/// Unanswered tool calls past this many are only counted.
const MAX_UNANSWERED_EVENTS: usize = 128;

pub struct Run {
    pub id: SpanId,
    pub origin: Origin,
    pub parent: Option<Parent>,
    pub start: Time,
    /// The end of the last thing seen in it.
    pub last: Time,
    pub process: Arc<Process>,
    pub agent: Agent,
    pub agent_id: Option<Hash>,
    pub role: Role,
    pub session: Arc<str>,
    pub persona: Persona,
    /// The last turn of its first request.
    pub opening: Option<Hash>,
    /// Its latest step among the sessions.
    pub record: Option<RecordId>,
    /// Its latest response's id.
    pub response: Option<Key>,
    pub steps: u32,
    /// Calls that have begun and have no span yet.
    pub busy: u32,
    /// Sub-agents that have no span yet.
    pub children: u32,
    /// Another span names it as its parent.
    pub named: bool,
    /// Open ones, in the order asked.
    pub tools: Vec<ToolId>,
    pub state: State,
    pub deadline: Option<Time>,
    pub error: Option<String>,
    pub counts: RunSpan,
    pub own: Sums,
    pub descendants: Sums,
    pub repeats: HashMap<Key, u32>,
    /// What `measure` last gave.
    pub measured: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    /// It ended so at that time, unless it is answered soon.
    Doubtful(RunEnd, Time),
    /// It ends so, once its calls have. With a time, its started tools lasted until then.
    Over(RunEnd, Option<Time>),
    /// It only waits for its sub-agents' totals.
    Closed,
}

#[derive(Clone, Copy)]
pub struct Parent {
    pub run: RunId,
    pub tool: Option<ToolId>,
}

/// What tells one agent from another on the wire.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Persona {
    pub system: Option<Hash>,
    pub tools: Option<Hash>,
}

/// Totals in the making.
#[derive(Clone, Copy, Default)]
pub struct Sums(Option<Totals>);

impl Persona {
    pub fn of(inference: &Inference) -> Self {
        Self { system: inference.system_hash, tools: inference.tools_hash }
    }

    /// One of the two often changes within an agent: a date in the prompt, or no tools for the last step.
    pub fn is_other(self, other: Self) -> bool {
        self.system != other.system && self.tools != other.tools
    }
}

impl Sums {
    pub fn plus(self, other: Self) -> Self {
        let (Some(a), Some(b)) = (self.0, other.0) else { return Self(self.0.or(other.0)) };
        let add = |a: Option<u64>, b| a?.checked_add(b?);
        Self(Some(Totals {
            input_tokens: add(a.input_tokens, b.input_tokens),
            output_tokens: add(a.output_tokens, b.output_tokens),
            cost_usd: a.cost_usd.zip(b.cost_usd).map(|(a, b)| a + b),
        }))
    }

    fn totals(self) -> Totals {
        let totals = self.0.unwrap_or_default();
        // Drops the noise of adding binary fractions.
        Totals { cost_usd: totals.cost_usd.map(|usd| (usd * 1e12).round() / 1e12), ..totals }
    }
}

impl Run {
    pub fn new(id: SpanId, origin: Origin, start: Time, process: Arc<Process>, session: Arc<str>) -> Self {
        Self {
            id,
            origin,
            parent: None,
            start,
            last: start,
            process,
            agent: Agent::default(),
            agent_id: None,
            role: Role::Client,
            session,
            persona: Persona::default(),
            opening: None,
            record: None,
            response: None,
            steps: 0,
            busy: 0,
            children: 0,
            named: false,
            tools: Vec::new(),
            state: State::Open,
            deadline: None,
            error: None,
            counts: RunSpan::default(),
            own: Sums::default(),
            descendants: Sums::default(),
            repeats: HashMap::default(),
            measured: 0,
        }
    }

    pub fn context(&self) -> SpanContext {
        SpanContext { trace: self.origin.trace, span: self.id }
    }

    pub fn owner_keys(&self) -> impl Iterator<Item = Key> {
        [Owner::Process].into_iter().chain(self.agent_id.map(Owner::Agent)).map(Key::of)
    }

    pub fn adopt(&mut self) {
        self.children += 1;
        self.named = true;
    }

    pub fn next_step(&mut self) -> u32 {
        self.state = State::Open;
        self.busy += 1;
        self.steps = self.steps.saturating_add(1);
        self.steps
    }

    /// Adds a finished call. True if it is the latest step, which decides how the run goes on.
    pub fn count(&mut self, step: u32, span: &mut Span) -> bool {
        let SpanKind::Model(model) = &span.kind else { return false };
        let inference = &model.inference;
        self.busy -= 1;
        self.named = true;
        self.start = self.start.min(span.start);
        self.last = self.last.max(span.end);
        if self.counts.model_calls == 0 {
            // Only now is it known which end of the call stands for it.
            (self.process, self.role, self.agent) = (span.process.clone(), span.role, span.agent.clone());
            self.counts.provider = Some(inference.provider.clone());
        }
        if span.agent.name.is_none() {
            span.agent.clone_from(&self.agent);
        }
        if let Some(id) = &inference.conversation_id
            && self.counts.conversation_id.is_none()
        {
            (self.session, self.counts.conversation_id) = (id.as_str().into(), Some(id.clone()));
        }
        self.counts.model_calls += 1;
        self.meter(model, span.error.is_some());
        inference.tool_calls.iter().for_each(|call| self.count_tool_call(call));
        if step != self.steps {
            return false;
        }
        self.response = inference.response_id.as_ref().map(Key::of);
        self.error = None;
        if inference.tool_calls.is_empty() {
            self.error.clone_from(&span.error);
            let end = match (&span.error, model.incomplete) {
                (Some(_), _) => RunEnd::Error,
                (None, Some(_)) if inference.finish_reasons.is_empty() => RunEnd::Incomplete,
                (None, _) => RunEnd::Answered,
            };
            self.state = State::Over(end, None);
        }
        true
    }

    pub fn uncount(&mut self, step: u32) {
        self.busy -= 1;
        self.steps -= u32::from(step == self.steps);
        if self.busy == 0 {
            self.state = State::Over(RunEnd::Incomplete, None);
        }
    }

    pub fn note_unanswered(&mut self, asked: Time, call: ToolCall) {
        if self.counts.unanswered.len() < MAX_UNANSWERED_EVENTS {
            self.counts.unanswered.push((asked, call));
        }
    }

    /// Gives a span of this run the run's labels.
    pub fn label(&self, span: Span) -> Span {
        Span { agent: self.agent.clone(), session: Some(self.session.to_string()), role: self.role, ..span }
    }

    pub fn into_span(mut self) -> Span {
        let (own, total) = (self.own.totals(), self.own.plus(self.descendants).totals());
        let kind = SpanKind::Run(Box::new(RunSpan { own, total, ..std::mem::take(&mut self.counts) }));
        let span = self.label(self.origin.span(self.id, self.start, self.last, self.process.clone(), kind));
        Span { error: self.error, ..span }
    }

    pub fn measure(&self) -> usize {
        let events =
            self.counts.unanswered.iter().map(|event| size_of_val(event) + size::of_tool_call(&event.1));
        // The constant is for its slots in the tables and its short strings. It may be the last to hold its process.
        size_of::<Self>()
            + size_of::<Process>()
            + 304
            + self.session.len()
            + self.tools.capacity() * size_of::<ToolId>()
            + self.repeats.capacity() * 20
            + events.sum::<usize>()
    }

    fn meter(&mut self, model: &ModelSpan, failed: bool) {
        let Inference { usage, usage_missing, cost, .. } = &model.inference;
        // A call that was refused is not billed, so it leaves the totals whole.
        if failed && !usage_missing && usage.input.is_none() && usage.output.is_none() {
            return;
        }
        self.counts.unmetered_calls += u64::from(usage.input.is_none() || usage.output.is_none());
        self.counts.unpriced_calls += u64::from(cost.is_none());
        let cost_usd = cost.as_ref().map(|cost| cost.usd);
        let call = Totals { input_tokens: usage.input, output_tokens: usage.output, cost_usd };
        self.own = self.own.plus(Sums(Some(call)));
    }

    fn count_tool_call(&mut self, call: &ToolCall) {
        self.counts.tool_calls += 1;
        self.counts.max_repeats = self.counts.max_repeats.max(1);
        let Some(arguments) = call.arguments_hash else { return };
        if self.repeats.len() >= MAX_DISTINCT_CALLS {
            self.repeats.retain(|_, count| *count > 1);
            if self.repeats.len() >= MAX_DISTINCT_CALLS / 2 {
                self.repeats.clear();
            }
        }
        let count = self.repeats.entry(Key::of((&call.name, arguments))).or_default();
        *count = count.saturating_add(1);
        self.counts.max_repeats = self.counts.max_repeats.max(u64::from(*count));
    }
}
