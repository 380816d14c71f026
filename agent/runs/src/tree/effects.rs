//! Places processes, requests and queries when they start, and enters them in their tools' logs when they end.

use std::sync::Arc;
use std::time::Duration;

use overhear_model::activity::{Activity, Exec};
use overhear_model::call::{Call, CallKind};
use overhear_model::content::Text;
use overhear_model::leaf::{Leaf, names};
use overhear_model::link::{Evidence, Unjoined};
use overhear_model::process::{Birth, Process, ProcessId};
use overhear_model::time::Time;

use super::Tree;
use crate::effects::{Deed, Effect, EffectId, Placement, Standing, Surroundings, process};
use crate::matcher::{self, Location, World};
use crate::open::{Parent, Run, Tool};
use crate::text::{Chore, shell};

/// Agents start a tool while the response that asks for it is still streaming. So an effect waits this long for it.
const EARLY_START_WAIT: Duration = Duration::from_secs(120);
/// How many effects wait for the responses of one process.
const MAX_WAITING: usize = 4096;

impl Tree {
    pub fn surroundings(&mut self) -> &mut Surroundings {
        &mut self.effects.surroundings
    }

    pub fn activity(&mut self, activity: Activity<'_>) {
        match activity {
            Activity::Exec(exec) => self.exec(exec),
            Activity::Exit(exit) => {
                self.effects.surroundings.forget(exit.process);
                let id = EffectId::Process(exit.process);
                self.end_effect(id, exit.time, |leaf| process::ended(leaf, &exit));
            }
            Activity::ConnectFailed(failure) if self.may_work_for_a_tool(failure.lineage) => {
                let id = EffectId::Connection(failure.start);
                let deed = Deed::new(failure.start, failure.lineage, Text(failure.remote.to_string()));
                self.begin_effect(id, process::failed_connection(&failure), None, deed);
                self.end_effect(id, failure.end, |_| Some(failure.cause.to_owned()));
            }
            Activity::ConnectFailed(_) => {}
        }
    }

    /// For a request or a query.
    pub fn begin_call_effect(&mut self, call: &Call, leaf: &Leaf) {
        let process = &call.connection.process;
        if !self.open.has_tools() && !self.may_work_for_a_tool(&process.lineage) {
            return self.output.note_unjoined(Unjoined::OutsideRun, call);
        }
        let deed = Deed::of_call(call, self.families.scope_of_bystander(call));
        self.begin_effect(EffectId::Call(call.id), leaf.clone(), Some(process.clone()), deed);
    }

    pub fn note_response(&mut self, call: Call) {
        if let (Some(effect), CallKind::Leaf(leaf)) =
            (self.effects.live.get_mut(&EffectId::Call(call.id)), call.kind)
        {
            effect.leaf = leaf;
            effect.error = call.error;
            effect.responded = Some(call.end);
        }
    }

    pub fn end_call_effect(&mut self, call: Call) {
        let CallKind::Leaf(finished) = call.kind else { return };
        self.end_effect(EffectId::Call(call.id), call.end, |leaf| {
            *leaf = finished;
            call.error
        });
    }

    pub fn withdraw_effect(&mut self, id: EffectId) {
        let Some(effect) = self.effects.live.remove(&id) else { return };
        match effect.standing {
            Standing::Waiting { .. } => {}
            Standing::Placed(Placement { parent, .. }) => {
                let log = self.effects.log(parent);
                log.under_way.remove(&id);
                log.withdraw(effect.leaf.kind);
                self.review_straggler(parent.run);
            }
            Standing::Lingering { run, .. } => {
                self.effects.log(Parent { run, tool: None }).lingering.remove(&id);
                self.review_straggler(run);
            }
        }
    }

    /// Finds a deed's place, and remembers the words in it that no tool asked for.
    pub(super) fn locate(&mut self, deed: &Deed, may_wait: bool) -> Location {
        let world = World { open: &self.open, families: &self.families, effects: &self.effects };
        let mut location = matcher::locate(deed, world);
        location.awaits = location.awaits.filter(|_| may_wait);
        if let (None, Some((tenant, explained))) = (location.awaits, &location.read) {
            self.effects.chatter.note(*tenant, deed.words(), explained);
        }
        location
    }

    /// Tries the effects again that wait for a process's responses. Those that `may_wait` denies get a place or none.
    pub(super) fn place_waiting(&mut self, host: ProcessId, may_wait: impl Fn(&mut Deed) -> bool) {
        for id in self.effects.waiting.remove(&host).unwrap_or_default() {
            let Some(mut effect) = self.effects.live.remove(&id) else { continue };
            let Standing::Waiting { deed, .. } = &mut effect.standing else { continue };
            let may_wait = may_wait(deed);
            let location = self.locate(deed, may_wait);
            self.settle(id, effect, location);
        }
    }

    pub(super) fn end_long_waits(&mut self, now: Time) {
        let is_due = |ids: &[EffectId]| {
            let oldest = ids.iter().find_map(|id| self.effects.live.get(id));
            oldest.is_none_or(|effect| effect.start + EARLY_START_WAIT <= now)
        };
        let due = self.effects.waiting.iter().filter(|(_, ids)| is_due(ids));
        for host in due.map(|(host, _)| *host).collect::<Vec<_>>() {
            self.place_waiting(host, |deed| deed.start + EARLY_START_WAIT > now);
        }
    }

    fn exec(&mut self, exec: Exec<'_>) {
        let Some((&process, ancestors @ [parent, ..])) = exec.lineage.split_first() else { return };
        let executable = String::from_utf8_lossy(exec.executable);
        let command_line = String::from_utf8_lossy(exec.command_line);
        self.effects.surroundings.set_fed_shell(process, shell::is_fed_shell(&executable, &command_line));
        let id = EffectId::Process(process);
        let chore = Chore::of(*parent, exec.command_line);
        if let Some(mut effect) = self.effects.live.remove(&id) {
            // A wrapper has made way for the real program, which names the span.
            effect.leaf = process::started(&executable, exec.lineage);
            let deed = Deed::of_command(effect.start, ancestors, command_line.into_owned(), chore);
            self.review_successor(id, effect, deed);
        } else if self.may_work_for_a_tool(ancestors) {
            let mut deed = Deed::of_command(exec.time, ancestors, command_line.into_owned(), chore);
            deed.needs_argument = self.effects.chatter.is_chore(chore);
            self.begin_effect(id, process::started(&executable, exec.lineage), None, deed);
        } else {
            self.effects.chatter.note_chore(chore);
        }
    }

    /// A process's new command line may tell its tool, where the wrapper's did not.
    fn review_successor(&mut self, id: EffectId, mut effect: Effect, successor: Deed) {
        match &mut effect.standing {
            Standing::Waiting { deed, .. } => deed.succeed(successor),
            &mut Standing::Placed(Placement { parent: old @ Parent { tool: None, .. }, .. }) => {
                let location = self.locate(&successor, false);
                if matches!(location.place, Some((Parent { run, tool: Some(_) }, Evidence::Argument)) if run == old.run)
                {
                    let log = self.effects.log(old);
                    log.under_way.remove(&id);
                    log.withdraw(effect.leaf.kind);
                    return self.settle(id, effect, location);
                }
            }
            Standing::Placed(_) | Standing::Lingering { .. } => {}
        }
        self.effects.insert(id, effect);
    }

    /// A quick test, which most processes of a machine fail.
    fn may_work_for_a_tool(&self, lineage: &[Birth]) -> bool {
        lineage.iter().any(|&process| {
            self.effects.live.contains_key(&EffectId::Process(process))
                || self.families.owner_of_kin(process, None).is_some()
                || !self.effects.surroundings.mcp_work(process).is_empty()
        })
    }

    fn begin_effect(&mut self, id: EffectId, leaf: Leaf, process: Option<Arc<Process>>, deed: Deed) {
        let location = self.locate(&deed, !self.effects.budget.is_exceeded());
        let start = deed.start;
        let standing = Standing::Waiting { deed: Box::new(deed), host: ProcessId::default() };
        self.settle(id, Effect::new(leaf, start, process, standing), location);
    }

    /// Gives an effect that waits its place, or lets it wait on.
    fn settle(&mut self, id: EffectId, mut effect: Effect, location: Location) {
        if let (Some(awaited), Standing::Waiting { host, .. }) = (location.awaits, &mut effect.standing) {
            let waiting = self.effects.waiting.entry(awaited).or_default();
            if waiting.len() < MAX_WAITING {
                *host = awaited;
                waiting.push(id);
                return self.effects.insert(id, effect);
            }
        }
        let Some((parent, evidence)) = location.place else {
            if let (None, Standing::Waiting { deed, .. }) = (location.refusal, &effect.standing)
                && let Some(chore) = deed.chore
            {
                self.effects.chatter.note_chore(chore);
            }
            let reason = location.refusal.unwrap_or(Unjoined::OutsideRun);
            return self.output.note_unjoined_leaf(reason, effect.leaf.kind);
        };
        // Being alone does not show that a tool ran: the program may never mean to answer it.
        if let (Some(tool), Evidence::Argument) = (parent.tool, evidence) {
            self.open.change_tool(tool, Tool::adopt);
        }
        let step = self.open.run(parent.run).map_or(0, Run::steps);
        let has_room = !self.effects.budget.is_exceeded();
        let log = self.effects.log(parent);
        let is_early = log.begin(effect.leaf.kind, effect.start);
        let placement = Placement { parent, evidence, step, is_early };
        if effect.end.is_some() {
            self.enter(effect, placement);
        } else if has_room {
            log.under_way.insert(id);
            effect.standing = Standing::Placed(placement);
            self.effects.insert(id, effect);
        } else {
            log.end(effect.leaf.kind, effect.start, false);
            log.omit(effect.leaf.kind);
        }
    }

    /// `complete` adds the outcome to the leaf, and gives the `error.type`.
    fn end_effect(&mut self, id: EffectId, end: Time, complete: impl FnOnce(&mut Leaf) -> Option<String>) {
        let Some(mut effect) = self.effects.live.remove(&id) else { return };
        effect.end = Some(end);
        effect.error = complete(&mut effect.leaf);
        match effect.standing {
            Standing::Waiting { .. } => self.effects.insert(id, effect),
            Standing::Placed(placement) => {
                self.effects.log(placement.parent).under_way.remove(&id);
                self.enter(effect, placement);
                self.review_straggler(placement.parent.run);
            }
            Standing::Lingering { run, tool, since, evidence } => {
                // A response that is left unread ends only when its connection is closed, which says nothing.
                if end > since && effect.leaf.get(names::RESPONSE_SIZE).is_none() {
                    effect.end = effect.responded.or(effect.end);
                }
                let Some(open) = self.open.run(run) else { return };
                self.effects.log(Parent { run, tool: None }).lingering.remove(&id);
                let own = self.output.span_id();
                self.output.push(open.label(effect.into_span(own, tool, evidence, open)));
                self.review_straggler(run);
            }
        }
    }

    /// Puts an effect that has ended into its parent's log.
    pub(super) fn enter(&mut self, effect: Effect, Placement { parent, evidence, is_early, .. }: Placement) {
        let Some(run) = self.open.run(parent.run) else {
            return debug_assert!(false, "an effect is placed only while its run is open");
        };
        let above = parent.tool.and_then(|id| self.open.tool(id)).map_or(run.context(), Tool::context);
        let kind = effect.leaf.kind;
        let span = effect.into_span(self.output.span_id(), above, evidence, run);
        if let Some(tool) = parent.tool {
            self.open.note_tool_activity(tool, span.end);
        }
        let log = self.effects.log(parent);
        log.end(kind, span.end, span.error.is_some());
        log.offer(span, is_early);
    }
}
