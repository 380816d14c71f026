//! Counts the requests that each process is serving. They give no span, so this is all that a server pays.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use overhear_model::call::{CallEvent, Serving};
use overhear_model::http::{ExchangeId, HttpEvent, HttpEventKind, Interest, Request};
use overhear_model::process::Birth;
use overhear_model::time::Time;

use crate::output::Output;

/// Its entries are not charged: `wire` charges far more for each open exchange, and so bounds their number.
#[derive(Default)]
pub struct Servers {
    exchanges: HashMap<ExchangeId, Birth>,
    /// Those with a request open.
    processes: HashMap<Birth, Serving>,
}

impl Servers {
    pub fn open(
        &mut self,
        exchange: ExchangeId,
        request: &Request,
        now: Time,
        output: &mut Output,
    ) -> Interest {
        let Some(&process) = request.connection.process.lineage.first() else { return Interest::Ignore };
        self.exchanges.insert(exchange, process);
        let serving = self.processes.entry(process).or_insert(Serving { process, open: 0, last_start: now });
        serving.open += 1;
        serving.last_start = serving.last_start.max(now);
        output.events.push_back(CallEvent::Serving(*serving));
        Interest::Heads
    }

    /// `None` if the exchange is not among those served.
    pub fn event(&mut self, event: HttpEvent, output: &mut Output) -> Option<Interest> {
        if !matches!(event.kind, HttpEventKind::Finish(_)) {
            return self.exchanges.contains_key(&event.exchange).then_some(Interest::Heads);
        }
        if let Entry::Occupied(mut entry) = self.processes.entry(self.exchanges.remove(&event.exchange)?) {
            entry.get_mut().open -= 1;
            let serving = if entry.get().open == 0 { entry.remove() } else { *entry.get() };
            output.events.push_back(CallEvent::Serving(serving));
        }
        Some(Interest::Ignore)
    }
}
