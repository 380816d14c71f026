//! Leaves in flight. Requests and queries go to their tool's log. Searches get a place, as model calls do.

use foldhash::HashMap;
use overhear_model::call::{Call, CallId, CallKind};
use overhear_model::leaf::{Leaf, LeafKind};
use overhear_model::memory::{Budget, Charge, HeapSize, hash_entry};
use overhear_model::span::{Span, SpanKind};

use crate::effects::EffectId;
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
        let CallKind::Leaf(leaf) = &call.kind else { return };
        if is_effect(leaf) {
            tree.begin_call_effect(call, leaf);
        } else if !self.budget.is_exceeded() && !self.places.contains_key(&call.id) {
            // Past the budget a leaf is placed when it finishes.
            let place = tree.begin(call);
            let charge =
                Charge::forced(hash_entry::<CallId, (Place, Charge)>() + place.heap_size(), &self.budget);
            self.places.insert(call.id, (place, charge));
        }
    }

    pub fn finished(&mut self, call: Box<Call>, tree: &mut Tree) {
        let place = self.places.remove(&call.id).map(|(place, _)| place);
        if place.is_none() && matches!(&call.kind, CallKind::Leaf(leaf) if is_effect(leaf)) {
            return tree.end_call_effect(*call);
        }
        let place = place.unwrap_or_else(|| tree.begin(&call));
        let agent = tree.output.agent(&call);
        let Call { connection, start, end, error, clues, kind: CallKind::Leaf(leaf), .. } = *call else {
            return tree.abandon(place);
        };
        let (process, kind) = (connection.process.clone(), SpanKind::Leaf(Box::new(leaf)));
        let span = place.origin.span(tree.output.span_id(), start, end, process, kind);
        tree.finish(place, Span { agent, error, ..span }, &clues);
    }

    pub fn withdrawn(&mut self, id: CallId, tree: &mut Tree) {
        match self.places.remove(&id) {
            Some((place, _)) => tree.abandon(place),
            None => tree.withdraw_effect(EffectId::Call(id)),
        }
    }

    /// Those that have not ended get no span.
    pub fn shutdown(&mut self, tree: &mut Tree) {
        self.places.drain().for_each(|(_, (place, _))| tree.abandon(place));
    }
}

fn is_effect(leaf: &Leaf) -> bool {
    matches!(leaf.kind, LeafKind::Process | LeafKind::Request | LeafKind::Connection | LeafKind::Query)
}
