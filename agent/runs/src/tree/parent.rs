//! Finds the tool or run that started a sub-agent.

use overhear_model::call::{Call, Inference};
use overhear_model::hash::Hash;
use overhear_model::span::RunEnd;

use super::run::{Parent, Persona, State};
use super::tool::{Sign, Tool, is_one_run, narrow};
use super::{Owner, RunId, ToolId, Tree};
use crate::history::History;
use crate::index::Key;
use crate::output::Origin;

/// How many of a request's texts are looked for among the open tools' arguments.
const MAX_TEXTS: usize = 16;
/// How many sub-agents of one tool can still go on.
const MAX_GUESTS: usize = 64;

impl Tree {
    /// The run for a call that a tool or another agent made, new or resting.
    pub(super) fn sub_agent(
        &mut self,
        call: &Call,
        inference: &Inference,
        history: &History,
        known_session: bool,
    ) -> Option<RunId> {
        let first = history.first_user_turn();
        let persona = Persona::of(inference);
        let own_id = call.clues.agent_id.filter(|&id| Some(id) != call.clues.parent_agent_id);
        let who = own_id.map_or_else(|| Key::of((persona, first.map(|turn| turn.hash))), Key::of);
        // The first message of a conversation that we have followed was not written by a tool that is open now.
        let turns =
            history.fresh_user_turns().rev().chain(first.filter(|_| !known_session && history.news > 0));
        let texts = turns.flat_map(|turn| turn.texts.iter().rev()).take(MAX_TEXTS).copied();
        let parent = match self.by_argument(call, persona, who, texts) {
            Some(parent) => parent,
            None => self.by_header(call, who)?,
        };

        let above = self.runs.get(&parent.run)?;
        let tool = parent.tool.and_then(|id| self.tools.get(&id));
        let mut guests = tool.into_iter().flat_map(|tool| &tool.guests);
        if let Some(&(_, id)) = guests.find(|&&(guest, id)| guest == who && self.is_resting(id)) {
            return Some(id);
        }
        let origin =
            Origin::under(tool.map_or(above.context(), |tool| tool.context()), call.clues.traceparent);
        let id = self.open_run(call, inference, origin, above.session.clone(), Some(parent));
        if let Some(tool) = parent.tool.and_then(|id| self.tools.get_mut(&id)) {
            tool.guests.push((who, id));
            if tool.guests.len() > MAX_GUESTS {
                let (_, oldest) = tool.guests.remove(0);
                self.dismiss(oldest);
            }
        }
        Some(id)
    }

    /// Whether a sub-agent has answered while its tool is still open. No person speaks inside a tool,
    /// so a further call of the same agent belongs to the same run.
    pub(super) fn is_resting(&self, id: RunId) -> bool {
        self.runs.get(&id).is_some_and(|run| {
            let tool = run.parent.and_then(|parent| self.tools.get(&parent.tool?));
            run.busy == 0
                && run.state == State::Over(RunEnd::Answered, None)
                && tool.is_some_and(|tool| tool.guests.iter().any(|&(_, guest)| guest == id))
        })
    }

    /// Whether a run has asked for a handoff. Google's ADK never answers that call: it retells it as text.
    pub(super) fn is_transferring(&self, id: RunId) -> bool {
        let mut open =
            self.runs.get(&id).into_iter().flat_map(|run| &run.tools).filter_map(|id| self.tools.get(id));
        open.any(|tool| tool.call.name.starts_with("transfer_to") || tool.call.name.contains("handoff"))
    }

    fn by_argument(
        &self,
        call: &Call,
        persona: Persona,
        who: Key,
        texts: impl Iterator<Item = Hash>,
    ) -> Option<Parent> {
        let mut tools = self.candidates(texts.flat_map(|text| self.signs.all(Key::of(Sign::Text(text)))))?;
        let opening = call.clues.history.last().map(|turn| turn.hash);
        tools.retain(|(_, tool)| {
            self.runs.get(&tool.run).is_some_and(|run| match call.clues.parent_agent_id {
                Some(parent) => run.agent_id.is_none_or(|id| id == parent),
                // A model often passes the user's question on. Another user may ask the same agent the same.
                None => run.opening != opening || run.persona.tools != persona.tools,
            })
        });
        narrow(&mut tools, |tool| tool.process.id == call.connection.process.id);
        narrow(&mut tools, |tool| !has_guest(tool, who));
        if !is_one_run(&tools) {
            return None;
        }
        narrow(&mut tools, |tool| tool.guests.is_empty());
        let (id, tool) = tools.into_iter().min_by_key(|&(id, _)| id)?;
        Some(Parent { run: tool.run, tool: Some(id) })
    }

    /// Under the parent's one tool that fits, or else directly under the parent's run.
    fn by_header(&self, call: &Call, who: Key) -> Option<Parent> {
        let key = Key::of(Owner::Agent(call.clues.parent_agent_id?));
        let runs = self.owners.nearest(key, call.connection.process.id).rev().take(MAX_GUESTS);
        let runs = runs.filter_map(|id| Some((id, self.runs.get(&id)?)));
        let (id, run) = runs.min_by_key(|(_, run)| (run.state != State::Open, run.tools.is_empty()))?;
        let mut tools: Vec<(ToolId, &Tool)> = self.candidates(run.tools.iter().copied()).unwrap_or_default();
        narrow(&mut tools, |tool| has_guest(tool, who));
        narrow(&mut tools, |tool| tool.step == run.steps);
        narrow(&mut tools, |tool| tool.guests.is_empty());
        let tool = if let [(tool, _)] = tools[..] { Some(tool) } else { None };
        Some(Parent { run: id, tool })
    }
}

fn has_guest(tool: &Tool, who: Key) -> bool {
    tool.guests.iter().any(|&(guest, _)| guest == who)
}
