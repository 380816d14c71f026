//! This node's pods as last heard of: which are in scope, and what their processes are called.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::runtime::watcher::Event;
use overhear_model::process::{Process, ProcessId};

use crate::pod::Pod;
use crate::settings::Settings;
use crate::watch::Update;

/// How long a deleted pod is remembered. Its processes may still run, and its last spans come later.
const LINGER: Duration = Duration::from_secs(300);
const MAX_DELETED: usize = 1024;
/// Far more than a kubelet runs. Further pods stay unknown.
const MAX_PODS: usize = 16_384;
const MAX_NAMED: usize = 4096;
/// In the name of the cgroup above all pods, with either cgroup driver.
const ALL_PODS: &str = "kubepods";

pub struct Pods {
    settings: Settings,
    wider: Wider,
    /// By uid, deleted ones included.
    known: BTreeMap<String, Pod>,
    /// Oldest first.
    deleted: VecDeque<(Instant, String)>,
    /// For each watch that is listing, the uids that it has yet to confirm.
    unconfirmed: HashMap<Option<String>, BTreeSet<String>>,
    unlisted: BTreeSet<Option<String>>,
    /// So that a process's spans share one copy. The flag is the original's `content_denied`.
    named: HashMap<(ProcessId, bool), Arc<Process>>,
}

/// What overhear's other scopes cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wider {
    Nothing,
    /// Processes or cgroups, which may be in any pod.
    Some,
    All,
}

/// Allows or denies the cgroups whose name holds `fragment`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub fragment: String,
    pub allow: bool,
}

impl Pods {
    pub fn new(settings: Settings, wider: Wider) -> Self {
        let (known, deleted, unconfirmed, unlisted, named) = Default::default();
        let mut pods = Self { settings, wider, known, deleted, unconfirmed, unlisted, named };
        pods.unlisted = pods.namespaces();
        pods
    }

    /// Takes in updates and forgets pods that are long gone. Returns whether any answer may have changed.
    pub fn update(&mut self, updates: impl IntoIterator<Item = Update>, now: Instant) -> bool {
        let mut changed = false;
        for update in updates {
            changed |= self.apply(update, now);
        }
        while let Some((since, uid)) = self.deleted.front()
            && (now.duration_since(*since) > LINGER || self.deleted.len() > MAX_DELETED)
        {
            changed |= self.known.remove(uid).is_some();
            self.deleted.pop_front();
        }
        if changed {
            self.named.clear();
        }
        changed
    }

    /// Whether the API server has given a whole list yet.
    pub fn is_listed(&self) -> bool {
        self.unlisted.is_empty()
    }

    /// The kernel's scope. No rule allows a pod that is unknown.
    pub fn rules(&self) -> Vec<Rule> {
        let is_all = self.wider == Wider::All;
        let ruled = self.known.values().filter(|pod| is_all || pod.selected || pod.opted_out);
        let own = ruled.map(|pod| Rule { fragment: format!("pod{}", pod.uid), allow: !pod.opted_out });
        own.chain(is_all.then(|| Rule { fragment: ALL_PODS.to_owned(), allow: false })).collect()
    }

    /// Whether nothing may be said of a process, also where a scope that names it has copied its bytes.
    pub fn hides(&self, process: &Process) -> bool {
        process.pod_uid.as_ref().is_some_and(|uid| self.known.get(uid).is_none_or(|pod| pod.opted_out))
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

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What to watch; `None` is the whole cluster. A scope of namespaces needs rights in those alone.
    pub(crate) fn namespaces(&self) -> BTreeSet<Option<String>> {
        if self.wider == Wider::Nothing && !self.settings.namespaces.is_empty() {
            self.settings.namespaces.iter().cloned().map(Some).collect()
        } else {
            [None].into()
        }
    }

    fn apply(&mut self, Update { namespace, event }: Update, now: Instant) -> bool {
        let is_deletion = matches!(event, Event::Delete(_));
        match event {
            Event::Init => {
                let is_covered = |pod: &&Pod| namespace.as_ref().is_none_or(|name| *name == pod.namespace);
                let uids = self.known.values().filter(is_covered).map(|pod| pod.uid.clone()).collect();
                self.unconfirmed.insert(namespace, uids);
                false
            }
            Event::InitDone => {
                for uid in self.unconfirmed.remove(&namespace).unwrap_or_default() {
                    self.deleted.push_back((now, uid));
                }
                self.unlisted.remove(&namespace)
            }
            Event::InitApply(listed) | Event::Apply(listed) | Event::Delete(listed) => {
                let Some(pod) = Pod::read(listed, &self.settings) else { return false };
                if let Some(uids) = self.unconfirmed.get_mut(&namespace) {
                    uids.remove(&pod.uid);
                }
                // A list from an API server that was behind may have left it out.
                self.deleted.retain(|(_, uid)| *uid != pod.uid);
                self.deleted.extend(is_deletion.then(|| (now, pod.uid.clone())));
                let is_news = self.known.get(&pod.uid).map_or(self.known.len() < MAX_PODS, |old| *old != pod);
                if is_news {
                    self.known.insert(pod.uid.clone(), pod);
                }
                is_news
            }
        }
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

#[cfg(test)]
mod tests;
