//! Puts what Kubernetes says on requests, calls and spans.
//!
//! Each is named afresh, since a connection outlives label changes and a container's name comes after its start.

use std::sync::Arc;

use overhear_genai::Genai;
use overhear_kube::Pods;
use overhear_model::call::CallEvent;
use overhear_model::chunk::Connection;
use overhear_model::http::{HttpEvent, HttpEventKind, HttpSink, Interest, Request};
use overhear_model::process::Process;

/// The stage that turns exchanges into calls. Without `pods` it changes nothing.
pub struct Naming {
    pub genai: Genai,
    pub pods: Option<Pods>,
}

impl Naming {
    pub fn poll(&mut self) -> Option<CallEvent> {
        let mut event = self.genai.poll()?;
        let is_finished = matches!(event, CallEvent::Finished(_));
        if let (Some(pods), CallEvent::Requested(call) | CallEvent::Finished(call)) =
            (&mut self.pods, &mut event)
        {
            if pods.hides(&call.connection.process) {
                if is_finished {
                    pods.count_hidden(&call.connection.process);
                }
                return Some(CallEvent::Withdrawn(call.id));
            }
            call.connection = named(pods, &call.connection);
        }
        Some(event)
    }

    pub fn rename(&mut self, process: &mut Arc<Process>) {
        if let Some(pods) = &mut self.pods {
            *process = pods.name(process);
        }
    }
}

impl HttpSink for Naming {
    fn event(&mut self, event: HttpEvent<'_>) -> Interest {
        let (Some(pods), HttpEventKind::Request(request)) = (&mut self.pods, event.kind) else {
            return self.genai.event(event);
        };
        // Here, so that content which is denied is never collected.
        let request = Request { connection: &named(pods, request.connection), ..*request };
        self.genai.event(HttpEvent { kind: HttpEventKind::Request(&request), ..event })
    }
}

fn named(pods: &mut Pods, connection: &Connection) -> Arc<Connection> {
    Arc::new(Connection { process: pods.name(&connection.process), ..*connection })
}
