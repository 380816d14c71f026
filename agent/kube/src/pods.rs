//! What the parser knows of this node's pods: what their processes are called, and which are left alone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use overhear_model::health::Health;
use overhear_model::ignored::Ignored;
use overhear_model::process::{Process, ProcessId};
use serde::{Deserialize, Serialize};

use crate::pod::Pod;
use crate::settings::Settings;

const MAX_NAMED: usize = 4096;

pub struct Pods {
    settings: Settings,
    health: Arc<Health>,
    /// By uid, deleted ones included.
    known: BTreeMap<String, Arc<Pod>>,
    /// So that a process's spans share one copy. The flag is the original's `content_denied`.
    named: HashMap<(ProcessId, bool), Arc<Process>>,
}

/// The pods that a [`crate::Tracker`] knew at one moment, by uid.
#[derive(Default)]
pub struct Snapshot(pub(crate) BTreeMap<String, Arc<Pod>>);

/// What differs between two snapshots, for [`Pods::learn`].
#[derive(Serialize, Deserialize)]
pub struct News {
    changed: Vec<Arc<Pod>>,
    forgotten: Vec<String>,
}

impl Snapshot {
    pub fn news_since(&self, earlier: &Self) -> News {
        let is_changed = |pod: &&Arc<Pod>| earlier.0.get(&pod.uid).is_none_or(|old| !Arc::ptr_eq(old, pod));
        News {
            changed: self.0.values().filter(is_changed).cloned().collect(),
            forgotten: earlier.0.keys().filter(|uid| !self.0.contains_key(*uid)).cloned().collect(),
        }
    }
}

impl Pods {
    pub fn new(settings: Settings, health: Arc<Health>) -> Self {
        Self { settings, health, known: BTreeMap::new(), named: HashMap::new() }
    }

    pub fn learn(&mut self, News { changed, forgotten }: News) {
        for uid in forgotten {
            self.known.remove(&uid);
        }
        self.known.extend(changed.into_iter().map(|pod| (pod.uid.clone(), pod)));
        self.named.clear();
    }

    /// Whether nothing may be said of a process, also where a scope that names it has copied its bytes.
    pub fn hides(&self, process: &Process) -> bool {
        let is_unknown_or_out = |uid| self.known.get(uid).is_none_or(|pod: &Arc<Pod>| pod.opted_out);
        process.unidentified || process.pod_uid.as_ref().is_some_and(is_unknown_or_out)
    }

    /// Counts a finished call of a hidden process, and as a loss too if it may be one that was wanted.
    pub fn count_hidden(&self, process: &Process) {
        self.health.ignore(Ignored::PodLeftAlone, "a call");
        self.health.calls_unidentified.add(process.unidentified.into());
    }

    /// The process with what is now known of its pod. It may have been named before.
    pub fn name(&mut self, process: &Process) -> Arc<Process> {
        let key = (process.id, process.content_denied);
        if let Some(named) = self.named.get(&key) {
            return named.clone();
        }
        if self.named.len() >= MAX_NAMED {
            self.named.clear();
        }
        let named = Arc::new(self.describe(process.clone()));
        self.named.insert(key, named.clone());
        named
    }

    fn describe(&self, mut process: Process) -> Process {
        let pod = process.pod_uid.as_ref().and_then(|uid| self.known.get(uid));
        process.content_denied |=
            self.settings.limits_content() && !pod.is_some_and(|pod| pod.content_allowed);
        let service = Arc::make_mut(&mut process.service);
        if let Some(pod) = pod {
            // Claims go, and so do labels that the pod has lost. Only the cluster's name is not ours to know.
            service.attributes.retain(|(key, _)| !key.starts_with("k8s.") || key.starts_with("k8s.cluster."));
            for (key, value) in &pod.attributes {
                service.set(key, value);
            }
            if let Some(name) = process.container_id.as_ref().and_then(|id| pod.containers.get(id)) {
                service.set("k8s.container.name", name);
            }
            if !process.self_named {
                service.name.clone_from(&pod.workload);
            }
            process.agent = pod.agent.clone();
        }
        if let Some(node) = &self.settings.node {
            // In a pod, overhear's own host name is the pod's.
            service.set("host.name", node);
            service.set("k8s.node.name", node);
        }
        process
    }
}
