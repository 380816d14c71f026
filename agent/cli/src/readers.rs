//! Hands each exchange to the stages that may make a call of it.

use std::collections::VecDeque;

use overhear_effects::Effects;
use overhear_genai::Genai;
use overhear_model::call::CallEvent;
use overhear_model::http::{HttpEvent, HttpSink, Interest};
use overhear_model::query::QueryEvent;
use overhear_stores::Stores;

/// An exchange is a plain request only if neither `genai` nor `stores` makes a call of it.
pub struct Readers {
    pub genai: Genai,
    stores: Stores,
    /// `None` under `--no-effects`.
    effects: Option<Effects>,
    events: VecDeque<CallEvent>,
}

impl Readers {
    pub fn new(genai: Genai, stores: Stores, effects: Option<Effects>) -> Self {
        Self { genai, stores, effects, events: VecDeque::new() }
    }

    pub fn poll(&mut self) -> Option<CallEvent> {
        self.events.pop_front().or_else(|| self.genai.poll()).or_else(|| self.effects.as_mut()?.poll())
    }
}

impl HttpSink for Readers {
    fn event(&mut self, event: HttpEvent<'_>) -> Interest {
        let interest = self.genai.event(event).max(self.stores.event(event));
        let mut claimed = None;
        while let Some(yielded) = self.genai.poll().or_else(|| self.stores.poll()) {
            match yielded {
                CallEvent::Requested(_) => claimed = Some(true),
                CallEvent::Withdrawn(_) => claimed = Some(false),
                _ => {}
            }
            self.events.push_back(yielded);
        }
        let Some(effects) = &mut self.effects else { return interest };
        if let Some(claimed) = claimed {
            effects.set_claimed(event.exchange, claimed);
        }
        let interest = interest.max(effects.event(event));
        self.events.extend(std::iter::from_fn(|| effects.poll()));
        interest
    }

    fn wants_queries(&self) -> bool {
        self.effects.is_some()
    }

    fn query(&mut self, event: QueryEvent<'_>) {
        if let Some(effects) = &mut self.effects {
            effects.query(event);
        }
    }
}
