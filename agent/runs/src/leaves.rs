//! Leaves in flight: work inside a tool that is no model or MCP call.

use foldhash::HashMap;
use overhear_model::call::{Call, CallId, CallKind};
use overhear_model::link::Unjoined;
use overhear_model::memory::{Budget, Charge, hash_entry};
use overhear_model::span::{Span, SpanKind};

use crate::tree::{Place, Tree};

pub struct Leaves {
    /// A leaf is placed when it starts, since its tool may end before it does.
    places: HashMap<CallId, (Place, Charge)>,
    budget: Budget,
}

impl Leaves {
    pub fn new(budget: Budget) -> Self {
        Self { places: HashMap::default(), budget }
    }

    pub fn requested(&mut self, call: &Call, tree: &mut Tree) {
        // Past the budget a leaf is placed when it finishes.
        if !self.budget.is_exceeded() && !self.places.contains_key(&call.id) {
            let charge = Charge::forced(hash_entry::<CallId, (Place, Charge)>(), &self.budget);
            self.places.insert(call.id, (tree.begin(call), charge));
        }
    }

    pub fn finished(&mut self, call: Box<Call>, tree: &mut Tree) {
        let place = self.places.remove(&call.id).map_or_else(|| tree.begin(&call), |(place, _)| place);
        let leaf = match &call.kind {
            CallKind::Leaf(leaf) if leaf.stands_alone || place.is_inside_a_run() => leaf.clone(),
            _ => {
                tree.output.note_unjoined(Unjoined::OutsideRun, &call);
                return tree.abandon(place);
            }
        };
        let (process, kind) = (call.connection.process.clone(), SpanKind::Leaf(Box::new(leaf)));
        let span = place.origin.span(tree.output.span_id(), call.start, call.end, process, kind);
        let span = Span { agent: tree.output.agent(&call), error: call.error, ..span };
        tree.finish(place, span, &call.clues);
    }

    pub fn withdrawn(&mut self, id: CallId, tree: &mut Tree) {
        if let Some((place, _)) = self.places.remove(&id) {
            tree.abandon(place);
        }
    }

    /// Those that have not ended get no span.
    pub fn shutdown(&mut self, tree: &mut Tree) {
        self.places.drain().for_each(|(_, (place, _))| tree.abandon(place));
    }
}
