//! Processes, requests and queries, from their start to their spans.
//!
//! An [`Effect`] is placed when it starts, by its [`Deed`]. When it ends, it goes into the [`Log`] of its tool,
//! which keeps a bounded number of spans until the tool closes. `matcher::locate` decides, and `tree` applies that.

mod deed;
mod log;
pub mod process;
mod surroundings;

use std::sync::Arc;

use foldhash::HashMap;
use overhear_model::call::CallId;
use overhear_model::leaf::Leaf;
use overhear_model::link::Evidence;
use overhear_model::memory::{Budget, Charge, HeapSize, allocation, hash_entry};
use overhear_model::process::{Birth, Process, ProcessId};
use overhear_model::span::{Span, SpanContext, SpanId, SpanKind};
use overhear_model::time::Time;

pub use self::deed::Deed;
pub use self::log::Log;
pub use self::surroundings::{McpWork, Surroundings};
use crate::ids::RunId;
use crate::open::{Parent, Run};
use crate::output::Origin;
use crate::text::Chatter;

pub struct Effects {
    /// Those that are under way inside a run, or that wait for a place.
    pub live: HashMap<EffectId, Effect>,
    /// Those that wait, in the order of their start, by the process whose response they wait for.
    pub waiting: HashMap<ProcessId, Vec<EffectId>>,
    pub logs: HashMap<Parent, Log>,
    /// Closed runs that wait to hear the end of a request or a query, and until when.
    pub stragglers: HashMap<RunId, Time>,
    pub surroundings: Surroundings,
    pub chatter: Chatter,
    /// Of `live` and `logs`.
    pub budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EffectId {
    Call(CallId),
    Process(Birth),
    /// A failed connection, by the time of its attempt.
    Connection(Time),
}

pub struct Effect {
    pub leaf: Leaf,
    pub start: Time,
    /// `None` until it has ended.
    pub end: Option<Time>,
    /// When a request's response began. That counts as its end if its client never reads the rest.
    pub responded: Option<Time>,
    pub error: Option<String>,
    /// Who did it, if that is known in full. Else its span has the process of its run.
    pub process: Option<Arc<Process>>,
    pub standing: Standing,
    charge: Charge,
}

pub enum Standing {
    /// A response that is still streaming may turn out to ask for it.
    Waiting {
        deed: Box<Deed>,
        host: ProcessId,
    },
    Placed(Placement),
    /// It has outlasted this tool of this run, which ended at `since`.
    Lingering {
        run: RunId,
        tool: SpanContext,
        since: Time,
        evidence: Evidence,
    },
}

#[derive(Clone, Copy)]
pub struct Placement {
    pub parent: Parent,
    pub evidence: Evidence,
    /// The latest step of the parent's run when it started.
    pub step: u32,
    /// It is one of its parent's first, which always get a span.
    pub is_early: bool,
}

impl Effects {
    pub fn new(whole: &Budget, sees_servers: bool) -> Self {
        Self {
            live: HashMap::default(),
            waiting: HashMap::default(),
            logs: HashMap::default(),
            stragglers: HashMap::default(),
            surroundings: Surroundings::new(whole.part(whole.limit() / 64), sees_servers),
            chatter: Chatter::new(whole.part(whole.limit() / 32)),
            budget: whole.part(whole.limit() / 4),
        }
    }

    pub fn insert(&mut self, id: EffectId, mut effect: Effect) {
        let deed = match &effect.standing {
            Standing::Waiting { deed, .. } => allocation(size_of::<Deed>()) + deed.heap_size(),
            Standing::Placed(_) | Standing::Lingering { .. } => 0,
        };
        // Its id also stands in a log or a waiting list.
        let entries = hash_entry::<EffectId, Effect>() + hash_entry::<EffectId, ()>();
        effect.charge.force(entries + effect.leaf.heap_size() + deed, &self.budget);
        self.live.insert(id, effect);
    }

    pub fn log(&mut self, parent: Parent) -> &mut Log {
        self.logs.entry(parent).or_insert_with(|| Log::new(&self.budget))
    }

    /// Whether a request or a query in a run has not ended, though the run's tools have.
    pub fn has_open_calls(&self, run: RunId) -> bool {
        let log = self.logs.get(&Parent { run, tool: None });
        let mut ids = log.into_iter().flat_map(|log| log.under_way.iter().chain(&log.lingering));
        ids.any(|id| matches!(id, EffectId::Call(_)))
    }

    pub fn is_fed_shell(&self, id: EffectId) -> bool {
        matches!(id, EffectId::Process(process) if self.surroundings.is_fed_shell(process))
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty() && self.waiting.is_empty() && self.logs.is_empty() && self.stragglers.is_empty()
    }
}

impl Effect {
    pub fn new(leaf: Leaf, start: Time, process: Option<Arc<Process>>, standing: Standing) -> Self {
        Self {
            leaf,
            start,
            end: None,
            responded: None,
            error: None,
            process,
            standing,
            charge: Charge::default(),
        }
    }

    pub fn into_span(self, id: SpanId, parent: SpanContext, evidence: Evidence, run: &Run) -> Span {
        let process = self.process.unwrap_or_else(|| run.heading().process.clone());
        let (end, kind) = (self.end.unwrap_or(self.start), SpanKind::Leaf(Box::new(self.leaf)));
        let span = Origin::under(parent, None).span(id, self.start, end, process, kind);
        Span { error: self.error, evidence: Some(evidence), ..span }
    }
}
