//! Chooses the cheapest instructions that stand for a function's entry and for its exits.

use std::collections::{BTreeMap, BTreeSet};

use super::flow::Step;
use super::{Flow, Function, Register, Trap, Value};

/// Which returns need a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exits {
    /// Those that may return a positive C `int`.
    Positive,
    All,
}

impl Function {
    /// An instruction that every call passes while `arguments` still hold what the caller put there.
    pub fn entry_site(&self, arguments: &[Register]) -> Option<u64> {
        self.first_site(self.entry, |step| arguments.iter().all(|&r| step.value(r) == Value::Entry(r, 0)))
    }

    /// The cheapest instruction that suits, in the straight line from `start`.
    pub fn first_site(&self, start: u64, suits: impl Fn(&Step) -> bool) -> Option<u64> {
        let line = std::iter::successors(self.steps.get(&start), |step| {
            (step.instruction.flow == Flow::Next).then(|| self.steps.get(&step.instruction.end()))?
        });
        let usable = line.filter(|step| step.instruction.trap != Trap::Refused && suits(step));
        usable.map(|step| step.instruction).min_by_key(|it| it.trap).map(|it| it.address)
    }

    /// Instructions of which every such return passes one, after its result and its stores are final.
    ///
    /// `None` if the function can leave unseen.
    pub fn exit_sites(&self, exits: Exits) -> Option<BTreeSet<u64>> {
        if self.escapes {
            return None;
        }
        let mut predecessors = BTreeMap::<u64, Vec<&Step>>::new();
        for step in self.steps() {
            for &next in &step.successors {
                predecessors.entry(next).or_default().push(step);
            }
        }
        // A failure that passes no site leaves its entry pending, for a stranger's exit to complete.
        let skip_failures = exits == Exits::Positive && !self.has_table && !self.has_tail_call;
        let search = Search { function: self, predecessors, skip_failures };
        let mut sites = BTreeSet::new();
        for step in self.steps().filter(|step| step.instruction.flow == Flow::Return) {
            // At another depth it is the next function's, reached through a call that never returns.
            if step.depth(self.arch).is_some_and(|depth| depth != 0) || search.fails(step) {
                continue;
            }
            let before = |limit| (!self.has_table).then(|| search.cover(step, limit, 0)).flatten();
            let own = (step.instruction.trap != Trap::Refused).then(|| vec![step.instruction.address]);
            sites.extend(before(Trap::Emulated).or(own).or_else(|| before(Trap::Stepped))?);
        }
        (!sites.is_empty()).then_some(sites)
    }
}

/// How far before a return a site may be, in instructions.
const MAX_DISTANCE: usize = 24;
/// How many sites may replace one return.
const MAX_SITES: usize = 3;

struct Search<'a> {
    function: &'a Function,
    predecessors: BTreeMap<u64, Vec<&'a Step>>,
    skip_failures: bool,
}

impl Search<'_> {
    /// Sites no dearer than `limit`, at `step` or before it, that no path to `step` avoids.
    fn cover(&self, step: &Step, limit: Trap, distance: usize) -> Option<Vec<u64>> {
        let address = step.instruction.address;
        if self.fails(step) {
            return Some(Vec::new());
        }
        if !self.settled(step, &mut { MAX_DISTANCE * 4 }) || distance > MAX_DISTANCE {
            return None;
        }
        if step.instruction.trap <= limit {
            return Some(vec![address]);
        }
        let before = self.predecessors.get(&address).filter(|_| address != self.function.entry)?;
        let mut sites = Vec::new();
        for step in before {
            sites.extend(self.cover(step, limit, distance + before.len())?);
        }
        (sites.len() <= MAX_SITES).then_some(sites)
    }

    /// Whether every return from here on gives the result and the memory as they are now.
    fn settled(&self, step: &Step, budget: &mut usize) -> bool {
        let Some(left) = budget.checked_sub(1) else { return false };
        *budget = left;
        let instruction = step.instruction;
        let mut following = step.successors.iter().filter_map(|next| self.function.steps.get(next));
        match instruction.flow {
            Flow::Return | Flow::Stop => true,
            // Such as the stack protector's, which never returns.
            Flow::Call(_) => following.all(|next| next.instruction.flow == Flow::Stop),
            _ if instruction.stores || instruction.changes(self.function.arch.result()) => false,
            _ => following.all(|next| self.settled(next, budget)),
        }
    }

    /// Whether the result is a known failure once `step` has run.
    fn fails(&self, step: &Step) -> bool {
        let result = self.function.arch.result();
        self.skip_failures && matches!(step.value_after(result), Value::Constant(value) if value as i32 <= 0)
    }
}
