//! The ways in which a run ends.

use overhear_model::call::Call;
use overhear_model::process::ProcessId;
use overhear_model::span::RunEnd;
use overhear_model::time::Time;

use super::run::State;
use super::tool::Outcome;
use super::{Owner, RunId, Tree};
use crate::index::Key;

impl Tree {
    pub fn process_exit(&mut self, process: ProcessId, time: Time) {
        let ids: Vec<_> = self.owners.within(Key::of(Owner::Process), process).collect();
        for id in ids {
            self.doubt(id, RunEnd::ProcessExit, time);
        }
    }

    pub fn tick(&mut self, now: Time) {
        let due: Vec<_> = self.deadlines.range(..=(now, RunId::MAX)).map(|&(_, id)| id).collect();
        for id in due {
            if self.has_working_sub_agent(id) {
                self.set_deadline(id, Some(now + self.grace));
            } else {
                self.give_up(id, RunEnd::Timeout, None);
            }
        }
    }

    /// Makes all fit beside `calls` bytes. Old sessions go first, then the runs nearest their deadlines.
    pub fn evict(&mut self, calls: usize) {
        let used =
            |tree: &Self| calls + tree.bytes + tree.asks.bytes() + tree.owners.bytes() + tree.signs.bytes();
        self.sessions.shrink_to(self.budget.saturating_sub(used(self)).max(self.budget / 16));
        while used(self) + self.sessions.bytes() > self.budget
            && let Some(&(_, id)) = self.deadlines.first()
        {
            self.health.runs_evicted.add(1);
            self.give_up(id, RunEnd::Evicted, None);
        }
    }

    /// Every call must have ended.
    pub fn shutdown(&mut self, now: Time) {
        // Sub-agents are newer than their parents, and go first so that their tools can cover them.
        let mut ids: Vec<_> = self.runs.keys().copied().collect();
        ids.sort_unstable();
        for id in ids.into_iter().rev() {
            self.give_up(id, RunEnd::Shutdown, Some(now));
        }
        self.output.shutdown();
    }

    /// Closes a run that is over, or sets how long it waits.
    pub(super) fn review(&mut self, id: RunId) {
        let Some(run) = self.runs.get(&id).filter(|run| run.busy == 0) else { return };
        match run.state {
            State::Open => self.set_deadline(id, Some(run.last + self.timeout)),
            State::Doubtful(_, since) => self.set_deadline(id, Some(since + self.grace)),
            State::Over(..) if self.is_resting(id) => {}
            State::Over(end, time) => self.close(id, end, time),
            State::Closed => {}
        }
    }

    pub(super) fn end_at(&mut self, id: RunId, end: RunEnd, time: Time) {
        if let Some(run) = self.runs.get_mut(&id).filter(|run| run.state != State::Closed) {
            run.state = State::Over(end, Some(time));
            self.review(id);
        }
    }

    /// A new user message came on the history of a run that waits for tools. It may be only a side call,
    /// such as for a title, so the run can still be answered.
    pub(super) fn interrupt(&mut self, id: RunId, by: &Call) {
        if self.runs.get(&id).is_some_and(|run| run.busy == 0 && run.process.id == by.connection.process.id) {
            self.doubt(id, RunEnd::Interrupted, by.start);
        }
    }

    /// Closes a sub-agent if it only waited for its tool to end.
    pub(super) fn dismiss(&mut self, id: RunId) {
        if let Some(run) = self.runs.get(&id).filter(|run| run.busy == 0)
            && let State::Over(end, time) = run.state
        {
            self.close(id, end, time);
        }
    }

    pub(super) fn set_deadline(&mut self, id: RunId, deadline: Option<Time>) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        if let Some(old) = std::mem::replace(&mut run.deadline, deadline) {
            self.deadlines.remove(&(old, id));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, id)));
    }

    fn doubt(&mut self, id: RunId, end: RunEnd, time: Time) {
        if let Some(run) = self.runs.get_mut(&id).filter(|run| run.state == State::Open) {
            run.state = State::Doubtful(end, time);
            self.review(id);
        }
    }

    fn has_working_sub_agent(&self, id: RunId) -> bool {
        let tools = self.runs.get(&id).into_iter().flat_map(|run| &run.tools);
        let mut guests = tools.filter_map(|id| self.tools.get(id)).flat_map(|tool| &tool.guests);
        guests.any(|&(_, guest)| self.runs.contains_key(&guest) && !self.is_resting(guest))
    }

    /// Closes a run now, for the reason that it already has or else for this one.
    fn give_up(&mut self, id: RunId, end: RunEnd, time: Option<Time>) {
        match self.runs.get(&id).map(|run| run.state) {
            Some(State::Open) => self.close(id, end, time),
            Some(State::Doubtful(end, time)) => self.close(id, end, Some(time)),
            Some(State::Over(end, time)) => self.close(id, end, time),
            Some(State::Closed) | None => {}
        }
    }

    fn close(&mut self, id: RunId, end: RunEnd, time: Option<Time>) {
        self.set_deadline(id, None);
        self.asks.remove(id);
        self.owners.remove(id);
        let Some(run) = self.runs.get_mut(&id) else { return };
        for tool in std::mem::take(&mut run.tools) {
            self.close_tool(tool, Outcome::Unanswered(time));
        }
        self.change(id, |run| (run.state, run.counts.end, run.record) = (State::Closed, end, None));
        self.emit(id);
    }

    /// Emits a closed run that has no sub-agent left, and then each ancestor that waited only for it.
    fn emit(&mut self, mut id: RunId) {
        while self.runs.get(&id).is_some_and(|run| run.state == State::Closed && run.children == 0)
            && let Some(run) = self.runs.remove(&id)
        {
            self.bytes -= run.measured;
            let (parent, last, sums) = (run.parent, run.last, run.own.plus(run.descendants));
            if run.named {
                self.output.push(run.into_span());
            }
            let Some(parent) = parent else { return };
            if let Some(tool) = parent.tool.and_then(|tool| self.tools.get_mut(&tool)) {
                tool.last = tool.last.max(last);
            }
            if let Some(above) = self.runs.get_mut(&parent.run) {
                above.children -= 1;
                above.last = above.last.max(last);
                above.descendants = above.descendants.plus(sums);
            }
            id = parent.run;
        }
    }
}
