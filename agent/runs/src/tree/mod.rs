//! The open runs and tools, and the life of a call among them.

mod answer;
mod close;
mod parent;
mod run;
mod tool;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use overhear_model::call::{Call, Inference, Operation};
use overhear_model::hash::Hash;
use overhear_model::health::Health;
use overhear_model::process::ProcessId;
use overhear_model::span::{Pending, RunEnd, Span, SpanKind};
use overhear_model::time::Time;

use self::run::{Parent, Persona, Run};
pub use self::tool::Claim;
use self::tool::Tool;
use crate::Settings;
use crate::history::{Chain, History, Mark, Summary};
use crate::index::{Index, Key};
use crate::output::{Origin, Output};
use crate::sessions::{Earlier, Ended, Sessions};

pub type RunId = u64;
pub type ToolId = u64;

pub struct Tree {
    pub output: Output,
    runs: HashMap<RunId, Box<Run>>,
    tools: HashMap<ToolId, Box<Tool>>,
    /// Runs by what their last step left to go on from.
    asks: Index,
    /// Runs by `Owner`.
    owners: Index,
    /// Open tools by `tool::Sign`.
    signs: Index,
    /// When each run that waits will be closed.
    deadlines: BTreeSet<(Time, RunId)>,
    sessions: Sessions,
    last_id: u64,
    /// Calls of runs that have begun and have no span yet.
    busy: usize,
    /// Of the runs and tools themselves.
    bytes: usize,
    budget: usize,
    timeout: Duration,
    grace: Duration,
    health: Arc<Health>,
}

/// Where a call belongs. Must be handed back to `finish` or `abandon`, since its run waits for it.
pub struct Place {
    pub origin: Origin,
    /// The run and the call's position in it.
    step: Option<(RunId, u32)>,
    /// `None` for what is no conversation.
    session: Option<Arc<str>>,
    history: Summary,
}

#[derive(Hash)]
enum Owner {
    /// The index holds the process beside each key.
    Process,
    Agent(Hash),
}

/// The history of a step that failed, which the program may send again as a call of its own.
#[derive(Hash)]
struct Resent(Chain);

impl Tree {
    pub fn new(settings: &Settings, output: Output, budget: usize, health: Arc<Health>) -> Self {
        Self {
            output,
            runs: HashMap::default(),
            tools: HashMap::default(),
            asks: Index::default(),
            owners: Index::default(),
            signs: Index::default(),
            deadlines: BTreeSet::new(),
            sessions: Sessions::new(budget / 4),
            last_id: 0,
            busy: 0,
            bytes: 0,
            budget,
            timeout: settings.run_timeout,
            grace: settings.run_grace,
            health,
        }
    }

    /// Finds the place of a call from its request, and ends the tools that it answers.
    pub fn begin(&mut self, call: &Call, inference: &Inference) -> Place {
        let traceparent = call.clues.traceparent;
        if matches!(inference.operation, Operation::Embeddings | Operation::Rerank) {
            let origin = self.output.origin(traceparent);
            return Place { origin, step: None, session: None, history: Summary::default() };
        }
        let history = History::new(&call.clues);
        let summary = history.summary();
        let place = match self.answer(call, Persona::of(inference), &history) {
            Some(id) => self.go_on(id, call, inference, summary),
            None => self.start(call, inference, &history),
        };
        place.unwrap_or_else(|| self.alone(call, None, summary))
    }

    /// Keeps the run open to the same request as a new call, while the failed one waits for a retry.
    pub fn may_be_resent(&mut self, place: &Place, process: ProcessId) {
        // A first step has no history of its own: another user may send the same.
        if let Some((id, 2..)) = place.step {
            self.asks.set(id, process, [Key::of(Resent(place.history.whole))]);
        }
    }

    /// Completes and emits a call's span, then opens the tools that it asks for or ends its run.
    pub fn finish(&mut self, mut place: Place, mut span: Span, outputs: &[Hash]) {
        let SpanKind::Model(model) = &mut span.kind else { return };
        let inference = &model.inference;
        if let Some(id) = &inference.conversation_id {
            place.session = Some(id.as_str().into());
        }
        // Tools that were offered in a way that we don't read, such as in a stored prompt.
        if place.step.is_none() && !inference.tool_calls.is_empty() {
            let session = place.session.clone().unwrap_or_else(|| self.output.session_id());
            let run =
                Run::new(self.output.span_id(), place.origin, span.start, span.process.clone(), session);
            let id = self.insert(Run { persona: Persona::of(inference), ..run });
            place = self.step(id, None, place.history).unwrap_or(place);
            (span.parent, span.root, span.links) = (place.origin.parent, false, Vec::new());
        }
        span.session = place.session.as_deref().map(str::to_owned);
        model.step = place.step.map(|(_, step)| step);
        let record = place.session.filter(|_| span.error.is_none()).map(|session| {
            let (run, process) = (place.step.map(|(id, _)| id), span.process.id);
            let inference = &model.inference;
            self.sessions.remember(Ended {
                session,
                run,
                process,
                history: place.history,
                outputs,
                inference,
            })
        });
        let Some((id, step)) = place.step else { return self.output.push(span) };
        self.busy -= 1;
        if let Some(record) = record
            && let Some(superseded) = self.change(id, |run| run.record.replace(record)).flatten()
        {
            self.sessions.forget(superseded);
        }
        if self.change(id, |run| run.count(step, &mut span)) == Some(true) {
            self.await_answer(id, &span, place.history, outputs);
        }
        self.open_tools(id, step, &span);
        self.output.push(span);
        self.review(id);
    }

    /// For a call that gets no span here after all.
    pub fn abandon(&mut self, place: Place) {
        if let Some((id, step)) = place.step {
            self.busy -= 1;
            self.change(id, |run| run.uncount(step));
            self.review(id);
        }
    }

    /// Whether a response that may ask for tools is still to end.
    pub fn is_asking(&self) -> bool {
        self.busy > 0
    }

    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        self.tools.values().filter_map(|tool| tool.pending())
    }

    /// The next step of a run, or the first of the run that it hands off to.
    fn go_on(&mut self, id: RunId, call: &Call, inference: &Inference, history: Summary) -> Option<Place> {
        let persona = Persona::of(inference);
        // With state on the server, a client need not repeat its instructions.
        let unstated = call.clues.previous_response.is_some() && persona.system.is_none();
        if !unstated && self.runs.get(&id)?.persona.is_other(persona) {
            return self.hand_off(id, call, inference, history);
        }
        self.step(id, Some(call), history)
    }

    fn hand_off(
        &mut self,
        from: RunId,
        call: &Call,
        inference: &Inference,
        history: Summary,
    ) -> Option<Place> {
        let old = self.runs.get(&from)?;
        let origin = Origin { link: Some(old.context()), ..old.origin };
        let (session, parent, record) = (old.session.clone(), old.parent, old.record);
        record.into_iter().for_each(|record| self.sessions.spend(record));
        let id = self.open_run(call, inference, origin, session, parent);
        if let Some(tool) = parent.and_then(|parent| self.tools.get_mut(&parent.tool?)) {
            tool.guests.iter_mut().filter(|(_, guest)| *guest == from).for_each(|(_, guest)| *guest = id);
        }
        self.end_at(from, RunEnd::Handoff, call.start);
        self.step(id, Some(call), history)
    }

    /// Places a call that answers no run.
    fn start(&mut self, call: &Call, inference: &Inference, history: &History) -> Option<Place> {
        let (clues, process, summary) = (&call.clues, call.connection.process.id, history.summary());
        let earlier = self.sessions.find(history, clues.previous_response.as_deref(), process);
        let mut earlier_run = None;
        if let Some(Earlier { record, run, .. }) = earlier {
            self.sessions.spend(record);
            earlier_run = run.filter(|id| self.runs.get(id).is_some_and(|run| run.record == Some(record)));
        }
        if let Some(id) = earlier_run.filter(|&id| self.is_resting(id)) {
            return self.step(id, Some(call), summary);
        }
        let named = inference.conversation_id.as_deref().map(Arc::from);
        if let Some(id) = self.sub_agent(call, inference, history, earlier.is_some()) {
            if let Some(named) = named {
                self.runs.get_mut(&id)?.session = named;
            }
            return self.step(id, Some(call), summary);
        }
        // Results that answered nothing are another conversation's, which only began alike.
        if let Some(id) = earlier_run.filter(|_| history.fresh_results().is_empty()) {
            if self.is_transferring(id) && self.runs.get(&id)?.persona.is_other(Persona::of(inference)) {
                return self.hand_off(id, call, inference, summary);
            }
            self.interrupt(id, call);
        }
        let session = named.or(earlier.map(|earlier| earlier.session));
        if !clues.offers_tools && clues.results.is_empty() {
            return Some(self.alone(call, session, summary));
        }
        let session = session.unwrap_or_else(|| self.output.session_id());
        let origin = self.output.origin(clues.traceparent);
        let id = self.open_run(call, inference, origin, session, None);
        self.step(id, Some(call), summary)
    }

    fn alone(&mut self, call: &Call, session: Option<Arc<str>>, history: Summary) -> Place {
        let session = session.unwrap_or_else(|| self.output.session_id());
        Place {
            origin: self.output.origin(call.clues.traceparent),
            step: None,
            session: Some(session),
            history,
        }
    }

    fn open_run(
        &mut self,
        call: &Call,
        inference: &Inference,
        origin: Origin,
        session: Arc<str>,
        parent: Option<Parent>,
    ) -> RunId {
        if let Some(parent) = parent {
            self.change(parent.run, Run::adopt);
        }
        let run =
            Run::new(self.output.span_id(), origin, call.start, call.connection.process.clone(), session);
        self.insert(Run {
            parent,
            agent: self.output.agent(call),
            agent_id: call.clues.agent_id,
            persona: Persona::of(inference),
            opening: call.clues.history.last().map(|turn| turn.hash),
            ..run
        })
    }

    fn insert(&mut self, mut run: Run) -> RunId {
        self.last_id += 1;
        run.measured = run.measure();
        self.bytes += run.measured;

        self.runs.insert(self.last_id, Box::new(run));
        self.last_id
    }

    fn step(&mut self, id: RunId, call: Option<&Call>, history: Summary) -> Option<Place> {
        self.asks.remove(id);
        self.set_deadline(id, None);
        let run = self.runs.get_mut(&id)?;
        let step = run.next_step();
        self.busy += 1;
        if let Some(call) = call {
            self.owners.set(id, call.connection.process.id, run.owner_keys());
        }
        // The run itself hangs under the `traceparent` of its first call, or links to it.
        let link = call.and_then(|call| call.clues.traceparent).filter(|_| step > 1);
        let origin = Origin::under(run.context(), link);
        Some(Place { origin, step: Some((id, step)), session: Some(run.session.clone()), history })
    }

    /// Indexes a run by its latest step.
    fn await_answer(&mut self, id: RunId, span: &Span, history: Summary, outputs: &[Hash]) {
        let (Some(run), SpanKind::Model(model)) = (self.runs.get(&id), &span.kind) else { return };
        self.owners.set(id, span.process.id, run.owner_keys());
        if model.inference.tool_calls.is_empty() {
            return self.asks.remove(id);
        }
        let after = |&output| [Mark::Chain(history.whole.then(output)), Mark::Output(output)];
        let marks = outputs.iter().flat_map(after).chain([Mark::Chain(history.whole)]);
        let marks = marks.chain(model.inference.response_id.as_deref().map(Mark::Response));
        self.asks.set(id, span.process.id, marks.map(Mark::key));
    }

    /// Changes a run, and keeps count of its memory.
    fn change<T>(&mut self, id: RunId, change: impl FnOnce(&mut Run) -> T) -> Option<T> {
        let run = self.runs.get_mut(&id)?;
        let result = change(run);
        let bytes = run.measure();
        self.bytes = self.bytes + bytes - std::mem::replace(&mut run.measured, bytes);
        Some(result)
    }
}
