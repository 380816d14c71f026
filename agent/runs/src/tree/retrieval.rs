//! Calls that take part in no conversation: embeddings, searches and the like. Their data joins them to others.

use overhear_model::call::{Call, CallKind, Clues};
use overhear_model::leaf::{LeafKind, Trail};
use overhear_model::link::{Evidence, Unjoined};
use overhear_model::span::{RunEnd, Span, SpanKind, TraceId};
use overhear_model::time::Time;

use super::{Place, Seat, Tree};
use crate::effects::Deed;
use crate::history::Summary;
use crate::ids::RetrievalId;
use crate::matcher::{self, Request, Uptake};
use crate::open::{Heading, Held, Identity, Ledger, Parent, Retrieval, Run, Tool, opening};
use crate::output::Origin;
use crate::text::Phrase;

/// The seat of such a call.
#[derive(Default)]
pub struct Aside {
    /// The tool that made it, if that is known.
    pub parent: Option<Parent>,
    /// The retrieval that it goes on with.
    follows: Option<RetrievalId>,
    question: Option<Phrase>,
    /// The kind under which its tool's log counts it.
    counted_as: Option<LeafKind>,
}

impl Tree {
    pub(super) fn begin_aside(&mut self, request: &Request, trace: Option<TraceId>) -> Place {
        let call = request.call;
        let trail = call.clues.trail.as_deref();
        let kind = if let CallKind::Leaf(leaf) = &call.kind { Some(leaf.kind) } else { None };
        let uptake = match kind {
            Some(_) => {
                matcher::by_vector(trail.map_or(&[], |trail| &trail.vectors), request.scope, &self.open)
            }
            None if request.is_reranking() => matcher::by_documents(request, &self.open),
            None => Uptake::default(),
        };
        self.note_tie(&uptake, call);
        let follows = uptake.used.first().copied();
        let found = match (uptake.parent(&self.open), kind) {
            (Some(parent), _) => Ok((parent, Evidence::Data)),
            (None, Some(_)) => self.tool_of_leaf(call, follows),
            (None, None) => matcher::enclosing(request, &self.open),
        };
        let parent = found.ok().map(|(parent, _)| parent);
        let (origin, session) = match found {
            Ok((parent, _)) => {
                self.take_up(follows, parent);
                self.adopt(parent);
                kind.into_iter().for_each(|kind| self.effects.log(parent).begin_apart(kind, call.start));
                let (origin, session) = self.inside(parent, call);
                (origin, Some(session))
            }
            Err(refusal) => {
                if matches!(kind, None | Some(LeafKind::Unread)) {
                    self.note_stray(refusal, request);
                }
                (self.output.origin(call.clues.traceparent, trace), None)
            }
        };
        let question =
            opening(trail.map_or(request.news(), |trail| trail.text.0.lines().next().unwrap_or_default()));
        Place {
            origin,
            seat: Seat::Aside(Box::new(Aside { parent, follows, question, counted_as: kind })),
            evidence: found.ok().map(|(_, evidence)| evidence),
            owner: request.scope.owner,
            session,
            history: Summary::default(),
            stem: None,
            is_named: false,
        }
    }

    pub(super) fn finish_aside(&mut self, aside: &Aside, place: &Place, span: Span, clues: &Clues) {
        let trail = clues.trail.as_deref();
        let is_search = matches!(aside.counted_as, Some(LeafKind::Retrieval | LeafKind::Memory));
        // Many vectors at once are documents on their way into a store.
        let leads_on = trail.is_some_and(|trail| match is_search {
            true => !trail.documents.is_empty(),
            false => (1..Trail::MAX_VECTORS).contains(&trail.vectors.len()),
        });
        let followed = aside.follows.and_then(|id| Some((id, self.open.retrievals.take(id)?)));
        let mut retrieval = followed.or_else(|| {
            leads_on.then(|| (self.open.retrievals.new_id(), Retrieval::new(place.owner, span.start)))
        });
        if let Some((_, retrieval)) = &mut retrieval {
            retrieval.parent = aside.parent;
            retrieval.question = retrieval.question.or(aside.question);
            retrieval.has_search |= is_search;
            retrieval.extend(trail, span.end);
        }
        match (aside.parent, &mut retrieval) {
            (Some(parent), _) => self.finish_inside(parent, span),
            (None, Some((_, retrieval))) => retrieval.held.push(Held { span, is_named: place.is_named }),
            (None, None) => self.push_alone(span),
        }
        if let Some((id, retrieval)) = retrieval {
            self.open.retrievals.insert(id, retrieval);
            self.release_retrievals(Time(0));
        }
    }

    pub(super) fn abandon_aside(&mut self, aside: &Aside) {
        let Some(parent) = aside.parent else { return };
        if let (Some(kind), Some(log)) = (aside.counted_as, self.effects.logs.get_mut(&parent)) {
            log.withdraw(kind);
        }
        self.release(parent, Time(0), |_| {});
        self.emit(parent.run);
    }

    /// The trace that the first of these retrievals has begun, for the run that forms around it.
    pub(super) fn trace_of(&self, uptake: &Uptake) -> Option<TraceId> {
        let first = self.open.retrievals.get(*uptake.used.first()?)?.held.first()?;
        first.span.parent.is_none().then_some(first.span.context.trace)
    }

    /// Emits the held spans of retrievals under a parent. One that has none left is forgotten, unless it is in a tool.
    pub(super) fn take_up(&mut self, ids: impl IntoIterator<Item = RetrievalId>, parent: Parent) {
        for id in ids {
            let Some(mut retrieval) = self.open.retrievals.take(id) else { continue };
            self.move_under(parent, std::mem::take(&mut retrieval.held));
            retrieval.parent = retrieval.parent.or(parent.tool.map(|_| parent));
            if retrieval.parent.is_some() {
                self.open.retrievals.insert(id, retrieval);
            }
        }
    }

    /// Once as many calls as retrievals have tied, none is left to come for them.
    pub(super) fn note_tie(&mut self, uptake: &Uptake, call: &Call) {
        if !uptake.tied.is_empty() {
            self.output.note_unjoined(Unjoined::Ambiguous, call);
        }
        for &id in &uptake.tied {
            let Some(mut retrieval) = self.open.retrievals.take(id) else { continue };
            retrieval.ties += 1;
            if retrieval.ties < uptake.tied.len() {
                self.open.retrievals.insert(id, retrieval);
            } else {
                self.release_retrieval(retrieval);
            }
        }
    }

    /// Emits what has waited long enough, and what there is no room for.
    pub(super) fn release_retrievals(&mut self, now: Time) {
        while let Some(retrieval) = self.open.retrievals.take_due(now) {
            self.release_retrieval(retrieval);
        }
    }

    /// No prompt took it up. An embedding and its search are a run all the same.
    fn release_retrieval(&mut self, Retrieval { held, .. }: Retrieval) {
        let [Held { span: first, .. }, _, ..] = &held[..] else {
            return held.into_iter().for_each(|held| self.push_alone(held.span));
        };
        let heading = Heading {
            id: self.output.span_id(),
            origin: Origin::of(first),
            evidence: None,
            sources: Vec::new(),
            start: first.start,
            process: first.process.clone(),
            session: self.output.session_id(),
        };
        let run = Run::new(heading, Identity::default(), None, Ledger::new(None, false));
        let run = self.open.insert_run(run.by_agent(first.agent.clone()));
        self.move_under(Parent { run, tool: None }, held);
        self.end_at(run, RunEnd::Answered, Time(0));
    }

    fn move_under(&mut self, parent: Parent, spans: Vec<Held>) {
        for Held { mut span, is_named } in spans {
            let Some(run) = self.open.run(parent.run) else { return self.push_alone(span) };
            let tool = parent.tool.and_then(|id| self.open.tool(id));
            let above = tool.map_or(run.context(), Tool::context);
            span.evidence = Some(Evidence::Data);
            if is_named && span.context.trace != above.trace {
                span.links.push(above);
                self.output.push(span);
                continue;
            }
            // While it had no place, it counted as a call that the tool may have made.
            let was_stray = span.model().is_some() && tool.is_some_and(|tool| tool.asked() <= span.start);
            span.session = Some(run.heading().session.to_string());
            span.context.trace = above.trace;
            span.parent = Some(above.span);
            span.root = false;
            self.adopt(parent);
            self.open.change_run(parent.run, |run| {
                run.begin_by(span.start);
                run.ledger.count_placed(was_stray.into());
            });
            if let SpanKind::Leaf(leaf) = &span.kind {
                self.effects.log(parent).begin_apart(leaf.kind, span.start);
            }
            self.finish_inside(parent, span);
        }
    }

    /// Where the rules for effects put a search. It began with its embedding, if it `follows` one.
    fn tool_of_leaf(
        &mut self,
        call: &Call,
        follows: Option<RetrievalId>,
    ) -> Result<(Parent, Evidence), Option<Unjoined>> {
        let mut deed = Deed::of_call(call, self.families.scope_of_bystander(call));
        deed.start = follows.and_then(|id| self.open.retrievals.get(id)).map_or(call.start, |it| it.start);
        let location = self.locate(&deed, false);
        // Its span would make a tool count as started that may only carry an answer.
        let is_sound = |&(parent, evidence): &(Parent, Evidence)| {
            evidence == Evidence::Argument
                || parent.tool.and_then(|id| self.open.tool(id)).is_none_or(Tool::is_real)
        };
        location.place.filter(is_sound).ok_or(None)
    }

    /// Makes a parent wait for one more span.
    fn adopt(&mut self, parent: Parent) {
        self.open.change_run(parent.run, Run::adopt);
        if let Some(tool) = parent.tool {
            self.open.change_tool(tool, Tool::adopt);
        }
    }

    fn finish_inside(&mut self, parent: Parent, span: Span) {
        let failed = span.error.is_some();
        if let (SpanKind::Leaf(leaf), Some(log)) = (&span.kind, self.effects.logs.get_mut(&parent)) {
            log.end(leaf.kind, span.end, failed);
        }
        self.release(parent, span.end, |ledger| match &span.kind {
            SpanKind::Model(model) => ledger.count_inner_call(model, failed),
            SpanKind::Leaf(leaf) if leaf.kind == LeafKind::Unread => ledger.count_unread_call(),
            _ => {}
        });
        self.output.push(span);
        self.emit(parent.run);
    }

    fn push_alone(&mut self, span: Span) {
        match &span.kind {
            SpanKind::Leaf(leaf) if !leaf.stands_alone => {
                self.output.note_unjoined_leaf(Unjoined::OutsideRun, leaf.kind);
            }
            _ => self.output.push(span),
        }
    }
}
