//! Finds the tool whose arguments are in a command line, a request or a query.

use std::cmp::Reverse;
use std::ops::Range;

use overhear_model::link::{Evidence, Unjoined};

use super::effect::{Location, World};
use super::parent::nearest_common;
use super::{MAX_CANDIDATES, narrow};
use crate::effects::Deed;
use crate::ids::ToolId;
use crate::index::Key;
use crate::open::{Sign, Tool};
use crate::tenants::Tenant;
use crate::text::{Cue, Phrase, Weight};

/// A text with more arguments in it than this is judged by the longest.
const MAX_HITS: usize = 32;

/// Who else, beside the tools of one run, may be behind what a process does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Company {
    None,
    /// The tools of other runs.
    Runs,
    /// Whoever sends it requests.
    Clients,
    /// It is not known to work for any tool at all.
    Strangers,
}

/// One deed's text, to be searched for the arguments of some tools.
pub struct Reading<'a> {
    pub deed: &'a Deed,
    pub tenant: Tenant,
    pub company: Company,
    /// All that may be at work, if they are few.
    pub tools: Option<&'a [(ToolId, &'a Tool)]>,
    pub world: World<'a>,
}

/// An argument in the text.
struct Hit {
    phrase: Phrase,
    range: Range<usize>,
    /// Empty if there are too many to tell apart.
    tools: Vec<ToolId>,
    /// The program has used these words when no tool asked for them.
    is_chatter: bool,
}

impl<'a> Reading<'a> {
    /// Fills in `found`, and returns whether that has a place by argument. `lookup` gives the tools with a sign.
    pub fn decide<I: Iterator<Item = ToolId>>(
        &self,
        lookup: impl Fn(Key) -> I,
        found: &mut Location,
    ) -> bool {
        let lookup = |phrase| {
            let is_possible = |id: &ToolId| self.tool(*id).is_some_and(|tool| tool.may_act(self.deed.start));
            lookup(Key::of(Sign::Cue(phrase)))
                .take(MAX_CANDIDATES + 1)
                .filter(is_possible)
                .collect::<Vec<_>>()
        };
        let mut hits = self.hits(&lookup);
        let mut explained: Vec<_> = hits.iter().map(|hit| hit.range.clone()).collect();
        let mut tools = self.by_command(&lookup);
        if tools.is_empty() {
            narrow(&mut hits, |hit| !hit.is_chatter);
            tools = self.by_argument(&hits);
        } else {
            explained.push(self.deed.words().all());
        }
        let open = self.world.open;
        let places = || tools.iter().filter_map(|&id| Some(open.tool(id)?.place(id)));
        // An argument that was handed down from tool to tool leads to the last of them.
        let above: Vec<_> = places().flat_map(|place| open.ancestry(place).skip(1)).collect();
        let parent = nearest_common(places().filter(|place| !above.contains(place)), open);
        match parent {
            Some(parent) => found.place = Some((parent, Evidence::Argument)),
            None if !tools.is_empty() => found.refusal = Some(Unjoined::Ambiguous),
            None if !explained.is_empty() => found.refusal = Some(Unjoined::CommonText),
            None => {}
        }
        if self.company != Company::Strangers || !explained.is_empty() {
            found.read.get_or_insert_with(|| (self.tenant, Vec::new())).1.extend(explained);
        }
        parent.is_some()
    }

    /// The tools whose scripts have this very command.
    fn by_command(&self, lookup: &impl Fn(Phrase) -> Vec<ToolId>) -> Vec<ToolId> {
        let words = self.deed.words();
        let is_chatter = || self.world.effects.chatter.has(self.tenant, words, &words.all());
        let mut tools = Vec::new();
        for command in self.deed.commands() {
            let mut ids = lookup(command);
            ids.extend(self.tools.unwrap_or_default().iter().map(|(id, _)| *id));
            let has_it = |id: &ToolId| {
                let Some(tool) = self.tool(*id) else { return false };
                let least = if self.is_quiet_for(tool) { Weight::Trifling } else { self.least_weight(tool) };
                tool.cues().iter().any(|cue| cue.phrase == command && cue.weight >= least)
            };
            tools.extend(ids.into_iter().filter(has_it));
        }
        tools.sort_unstable();
        tools.dedup();
        if tools.is_empty() || self.company != Company::None && is_chatter() { Vec::new() } else { tools }
    }

    /// The tools that fit best, if that is well enough.
    fn by_argument(&self, hits: &[Hit]) -> Vec<ToolId> {
        let mut tools: Vec<_> = hits.iter().flat_map(|hit| &hit.tools).copied().collect();
        tools.sort_unstable();
        tools.dedup();
        let cue_of = |id, hit: &Hit| self.arguments(id).find(|cue| cue.phrase == hit.phrase);
        narrow(&mut tools, |&id| hits.iter().all(|hit| cue_of(id, hit).is_some()));
        let is_whole = |id| self.arguments(id).all(|cue| self.deed.words().contains(cue.phrase));
        let is_enough = |&id: &ToolId| {
            let telling = hits.iter().filter(|hit| self.company == Company::None || !hit.is_chatter);
            let weight = telling.filter_map(|hit| Some(cue_of(id, hit)?.weight)).max();
            let (Some(weight), Some(tool)) = (weight, self.tool(id)) else { return false };
            // Where others are at work, one plain word of several may be a unit or a language that they use too.
            weight == Weight::Strong
                || weight >= self.least_weight(tool) && (self.company == Company::None || is_whole(id))
        };
        if !tools.iter().any(is_enough) {
            return Vec::new();
        }
        // What was found may be only a folder or an option, beside another tool's argument that is too short to seek.
        if self.company == Company::None && !tools.iter().all(|&id| is_whole(id)) {
            let has_trifle = |id: &ToolId| {
                let mut cues = self.arguments(*id);
                cues.next().is_some_and(|best| !best.is_indexed() && self.deed.words().contains(best.phrase))
            };
            tools.extend(self.tools.unwrap_or_default().iter().map(|(id, _)| *id).filter(has_trifle));
        }
        tools
    }

    /// Longest first, and without those that are only a part of a longer one.
    fn hits(&self, lookup: &impl Fn(Phrase) -> Vec<ToolId>) -> Vec<Hit> {
        let cues = self.world.open.cues();
        if cues.is_empty() {
            return Vec::new();
        }
        let words = self.deed.words();
        let mut ranges: Vec<_> = cues.search(words).chain(cues.search_single(words)).collect();
        ranges.sort_by_key(|range| Reverse(range.len()));
        let mut hits: Vec<Hit> = Vec::new();
        for range in ranges {
            if hits.iter().any(|hit| hit.range.start <= range.start && range.end <= hit.range.end) {
                continue;
            }
            let phrase = words.phrase(range.clone());
            let mut tools = lookup(phrase);
            tools.retain(|&id| self.arguments(id).any(|cue| cue.phrase == phrase));
            if tools.is_empty() {
                continue;
            }
            tools.truncate(if tools.len() > MAX_CANDIDATES { 0 } else { MAX_CANDIDATES });
            let is_chatter = self.world.effects.chatter.has(self.tenant, words, &range);
            hits.push(Hit { phrase, range, tools, is_chatter });
            if hits.len() == MAX_HITS {
                break;
            }
        }
        hits
    }

    fn least_weight(&self, tool: &Tool) -> Weight {
        match self.company {
            Company::Strangers => Weight::Strong,
            Company::None | Company::Runs if tool.asked() <= self.deed.start => Weight::Weak,
            // What starts before the response has ended may as well be the agent's own housekeeping.
            Company::None | Company::Runs | Company::Clients => Weight::Fair,
        }
    }

    fn is_quiet_for(&self, tool: &Tool) -> bool {
        self.company == Company::None && tool.asked() <= self.deed.start
    }

    /// The weightiest first.
    fn arguments(&self, id: ToolId) -> impl Iterator<Item = &'a Cue> + use<'a> {
        self.tool(id).into_iter().flat_map(Tool::cues).filter(|cue| !cue.is_command)
    }

    fn tool(&self, id: ToolId) -> Option<&'a Tool> {
        self.world.open.tool(id)
    }
}
