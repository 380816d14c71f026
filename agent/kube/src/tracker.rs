//! This node's pods as last heard of: when they come and go, and which are in scope.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::runtime::watcher::Event;

use crate::pod::Pod;
use crate::pods::Snapshot;
use crate::settings::Settings;
use crate::watch::Update;

/// How long a deleted pod is remembered. Its processes may still run, and its last spans come later.
pub(crate) const LINGER: Duration = Duration::from_secs(300);
pub(crate) const MAX_DELETED: usize = 1024;
/// Far more than a kubelet runs. Further pods stay unknown.
const MAX_PODS: usize = 16_384;
/// In the name of the cgroup above all pods, with either cgroup driver.
const ALL_PODS: &str = "kubepods";

pub struct Tracker {
    settings: Settings,
    wider: Wider,
    /// By uid, deleted ones included.
    known: BTreeMap<String, Arc<Pod>>,
    /// Oldest first.
    deleted: VecDeque<(Instant, String)>,
    /// For each watch that is listing, the uids that it has yet to confirm.
    unconfirmed: HashMap<Option<String>, BTreeSet<String>>,
    unlisted: BTreeSet<Option<String>>,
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

impl Tracker {
    pub fn new(settings: Settings, wider: Wider) -> Self {
        let mut tracker = Self {
            settings,
            wider,
            known: BTreeMap::new(),
            deleted: VecDeque::new(),
            unconfirmed: HashMap::new(),
            unlisted: BTreeSet::new(),
        };
        tracker.unlisted = tracker.namespaces();
        tracker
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

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.known.clone())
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
                let is_covered =
                    |pod: &&Arc<Pod>| namespace.as_ref().is_none_or(|name| *name == pod.namespace);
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
                let is_news =
                    self.known.get(&pod.uid).map_or(self.known.len() < MAX_PODS, |old| **old != pod);
                if is_news {
                    self.known.insert(pod.uid.clone(), Arc::new(pod));
                }
                is_news
            }
        }
    }
}
