//! Finds the run that a request answers, and pairs its results with that run's open tools.

use overhear_model::call::{Call, ToolCall, ToolResult};

use overhear_model::span::RunEnd;

use super::run::Persona;
use super::tool::{Outcome, Sign};
use super::{Resent, RunId, ToolId, Tree};
use crate::history::{History, Mark};
use crate::index::{Key, Pick};

impl Tree {
    /// Ends the tools that a request answers. Gives the run that it continues.
    pub(super) fn answer(&mut self, call: &Call, persona: Persona, history: &History) -> Option<RunId> {
        let certain = self.by_unique_ids(&call.clues.results);
        let id = match certain.first() {
            Some((tool, _)) => self.tools.get(tool)?.run,
            None => self.by_history(call, persona, history)?,
        };
        // A forked sub-agent starts from its parent's history, with stand-ins for the results.
        let parent = call.clues.parent_agent_id.filter(|&parent| Some(parent) != call.clues.agent_id);
        if parent.is_some() && parent == self.runs.get(&id)?.agent_id {
            return None;
        }
        let paired = self.pair(id, history.fresh_results());
        for (tool, result) in paired.into_iter().chain(certain.into_iter().rev()) {
            let Some(owner) = self.tools.get(&tool).map(|tool| tool.run) else { continue };
            self.close_tool(tool, Outcome::Answered(call.start, result));
            // A program that merges two conversations goes on with only one of their runs.
            if owner != id && self.runs.get(&owner).is_some_and(|run| run.tools.is_empty()) {
                self.end_at(owner, RunEnd::Handoff, call.start);
            }
        }
        Some(id)
    }

    /// The results, newest first, whose ids prove which open tool they answer, wherever in the history they stand.
    fn by_unique_ids<'a>(&self, results: &'a [ToolResult]) -> Vec<(ToolId, &'a ToolResult)> {
        let find = |result: &'a ToolResult| {
            let id = result.call_id.as_deref()?;
            let mut open = self.signs.all(Key::of(Sign::Id(id)));
            let tool = open.next().filter(|_| open.next().is_none())?;
            is_unique(id, &self.tools.get(&tool)?.call.name).then_some((tool, result))
        };
        if self.signs.is_empty() { Vec::new() } else { results.iter().rev().filter_map(find).collect() }
    }

    /// Tries the strongest evidence first, and gives up at the first that fits several runs.
    fn by_history(&self, call: &Call, persona: Persona, history: &History) -> Option<RunId> {
        let process = call.connection.process.id;
        if let Some(response) = &call.clues.previous_response {
            match self.asks.pick(Mark::Response(response).key(), process) {
                Pick::One(id) | Pick::Several(id, _) => return Some(id),
                Pick::None => {}
            }
        }
        if let Some(id) = self.asks.within(Key::of(Resent(history.summary().whole)), process).next() {
            return Some(id);
        }
        let fresh = history.fresh_results();
        let fits = |id| !self.pair(id, fresh).is_empty();
        if let Some((at, output)) = history.reply().filter(|_| !fresh.is_empty()) {
            // Without the response, only the request is the same, so the agent must be too.
            let same_agent = |id| self.runs.get(&id).is_some_and(|run| !run.persona.is_other(persona));
            let marks = [
                (Mark::Chain(history.prefix(at + 1)), true),
                (Mark::Output(output), true),
                (Mark::Chain(history.prefix(at)), false),
            ];
            for (mark, has_response) in marks {
                match self.asks.pick(mark.key(), process) {
                    Pick::One(id) if (has_response || same_agent(id)) && fits(id) => return Some(id),
                    // Equal histories can still differ in their call ids.
                    Pick::Several(..) => break,
                    Pick::One(_) | Pick::None => {}
                }
            }
        }
        let run = |tool| self.tools.get(&tool).map(|tool| tool.run);
        fresh.iter().find_map(|result| {
            match self.signs.pick(Key::of(Sign::Id(result.call_id.as_deref()?)), process) {
                Pick::None => None,
                Pick::One(tool) => run(tool),
                Pick::Several(newest, other) => {
                    let (newest, other) = (run(newest)?, run(other)?);
                    (newest == other || self.is_same_response(newest, other)).then_some(newest)
                }
            }
        })
    }

    /// Whether a cache gave both runs the very same response. They are then alike in all but time.
    fn is_same_response(&self, a: RunId, b: RunId) -> bool {
        let response = |id| self.runs.get(&id).and_then(|run| run.response);
        response(a).is_some() && response(a) == response(b)
    }

    /// Pairs by id. Where either side has none, by name and order within the latest step.
    fn pair<'a>(&self, run: RunId, results: &'a [ToolResult]) -> Vec<(ToolId, &'a ToolResult)> {
        let Some(run) = self.runs.get(&run) else { return Vec::new() };
        let mut open: Vec<_> = run.tools.iter().filter_map(|id| Some((*id, self.tools.get(id)?))).collect();
        open.sort_by_key(|(_, tool)| tool.step != run.steps);
        let mut pairs = Vec::new();
        let mut rest = Vec::new();
        for result in results {
            match open.iter().position(|(_, tool)| result.call_id.is_some() && tool.call.id == result.call_id)
            {
                Some(at) => pairs.push((open.remove(at).0, result)),
                None => rest.push(result),
            }
        }
        open.retain(|(_, tool)| tool.step == run.steps);
        for result in rest {
            if let Some(at) = open.iter().position(|(_, tool)| may_answer(result, &tool.call)) {
                pairs.push((open.remove(at).0, result));
            }
        }
        pairs
    }
}

/// Clients make ids up where the API has none, and drop those that they don't know of.
fn may_answer(result: &ToolResult, call: &ToolCall) -> bool {
    (result.call_id.is_none() || call.id.is_none())
        && result.name.as_ref().is_none_or(|name| *name == call.name)
}

/// Some servers count ids (`call_0`, `functions.search:1`), so that other conversations have them too.
fn is_unique(id: &str, tool: &str) -> bool {
    let own = id.replacen(tool, "", 1);
    let own = own.trim_start_matches("functions.").trim_start_matches("call_").trim_start_matches("tool_");
    own.len() >= 8
}
