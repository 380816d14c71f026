//! A session whose sink is the stage that makes leaves of requests and queries.

use std::collections::HashMap;

use overhear_effects::Effects;
use overhear_model::call::{Call, CallEvent, CallKind};
use overhear_model::chunk::Transport;
use overhear_model::leaf::{Leaf, Trail, names};
use overhear_model::limits::Limits;

use super::Session;

/// A call that finished, and the evidence that it was announced with.
pub struct Finished {
    pub call: Box<Call>,
    pub leaf: Leaf,
    pub asked: Trail,
}

impl Session<Effects> {
    pub fn with_effects() -> Self {
        let limits = Limits::default();
        Self::with_sink(limits, Transport::Tls, |health| Effects::new(true, limits, health))
    }

    /// Takes the calls so far. Each that was announced must have ended.
    #[track_caller]
    pub fn leaves(&mut self) -> Vec<Finished> {
        let mut open = HashMap::new();
        let mut finished = Vec::new();
        while let Some(event) = self.sink.poll() {
            match event {
                CallEvent::Requested(call) => assert!(open.insert(call.id, call.clues.trail).is_none()),
                CallEvent::Responded(call) => assert!(open.contains_key(&call.id)),
                CallEvent::Withdrawn(id) => assert!(open.remove(&id).is_some()),
                CallEvent::Finished(call) => {
                    let CallKind::Leaf(leaf) = call.kind.clone() else { panic!("it is no leaf") };
                    finished.push(Finished { asked: *open.remove(&call.id).flatten().unwrap(), leaf, call });
                }
                CallEvent::Serving(_) => {}
            }
        }
        assert_eq!((open.len(), self.sink.size()), (0, 0));
        finished
    }

    #[track_caller]
    pub fn outline(&mut self) -> String {
        self.leaves().iter().map(Finished::outline).collect::<Vec<_>>().join(", ")
    }
}

impl Finished {
    /// Its name, its status or rows, and its error.
    pub fn outline(&self) -> String {
        let number =
            [names::STATUS, names::ROWS, names::DOCUMENTS].iter().find_map(|name| self.leaf.get(name));
        let error = self.call.error.as_ref().map(|error| format!("!{error}"));
        [Some(self.leaf.name.clone()), number.map(ToString::to_string), error]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn asked_for(&self, text: &str) -> bool {
        self.asked.text.0.contains(text)
    }
}
