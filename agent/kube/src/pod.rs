//! What is kept of a pod. Its spec, which can hold secrets, is not even decoded.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{NotUsed, Object};
use overhear_model::process::Agent;
use serde::{Deserialize, Serialize};

use crate::selector::Selector;
use crate::settings::Settings;

const OBSERVE: &str = "overhear/observe";
/// An annotation can be 256 KiB long.
const MAX_TEXT: usize = 256;
/// How long after its Job was due a CronJob's pod may be made, in minutes.
const MAX_JOB_AGE: i64 = 30 * 24 * 60;

/// A pod as the API server sends it.
pub type Listed = Object<NotUsed, Status>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Deserialize)]
struct Container {
    name: String,
    /// Such as `containerd://ID`.
    #[serde(rename = "containerID")]
    id: Option<String>,
    #[serde(default, rename = "lastState")]
    last_state: LastState,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct LastState {
    terminated: Option<Terminated>,
}

#[derive(Clone, Debug, Deserialize)]
struct Terminated {
    #[serde(rename = "containerID")]
    id: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub workload: String,
    pub attributes: Vec<(String, String)>,
    /// Names by id, also of each container's run before its last restart.
    pub containers: BTreeMap<String, String>,
    pub agent: Agent,
    pub opted_out: bool,
    /// By `--namespace`, `--selector` or `--all-namespaces`.
    pub selected: bool,
    pub content_allowed: bool,
}

impl Pod {
    /// `None` without a uid, which the API server always gives.
    pub fn read(listed: Listed, settings: &Settings) -> Option<Self> {
        let owners = owners(&listed.metadata);
        let ObjectMeta { uid, name, namespace, labels, annotations, .. } = listed.metadata;
        let (uid, name, namespace) = (uid.filter(|uid| !uid.is_empty())?, name?, namespace?);
        let (labels, annotations) = (labels.unwrap_or_default(), annotations.unwrap_or_default());

        let mut attributes = vec![
            ("k8s.namespace.name".to_owned(), namespace.clone()),
            ("k8s.pod.name".to_owned(), name.clone()),
            ("k8s.pod.uid".to_owned(), uid.clone()),
        ];
        attributes.extend(owners.iter().filter_map(|(key, name)| Some(((*key)?.to_owned(), name.clone()))));
        let copied = |key| Some((format!("k8s.pod.label.{key}"), labels.get(key)?.clone()));
        attributes.extend(settings.pod_labels.iter().filter_map(copied));

        let first_of = |annotation: &str, label: &str| {
            let texts = [annotations.get(annotation), labels.get(label)].into_iter().flatten();
            let text = texts.map(|text| text.trim()).find(|text| !text.is_empty())?;
            Some(text.chars().take(MAX_TEXT).collect())
        };
        let passes = |namespaces: &[String], selectors: &[Selector]| {
            (namespaces.is_empty() || namespaces.contains(&namespace))
                && (selectors.is_empty() || selectors.iter().any(|selector| selector.matches(&labels)))
        };
        Some(Self {
            agent: Agent {
                name: first_of("overhear/agent-name", "app.kubernetes.io/name"),
                version: first_of("overhear/agent-version", "app.kubernetes.io/version"),
            },
            // Whoever wrote "no" or "off" meant to opt out too.
            opted_out: annotations.get(OBSERVE).is_some_and(|text| !text.trim().eq_ignore_ascii_case("true")),
            selected: settings.has_scope() && passes(&settings.namespaces, &settings.selectors),
            content_allowed: passes(&settings.content_namespaces, &settings.content_selectors),
            containers: containers(listed.status.unwrap_or_default()),
            workload: owners.last().map_or(name, |(_, owner)| owner.clone()),
            attributes,
            namespace,
            uid,
        })
    }
}

/// The pod's controller and then that one's, each with its attribute if there is one.
///
/// The second is told from the name that it gives its children, which takes no right to read it.
fn owners(pod: &ObjectMeta) -> Vec<(Option<&'static str>, String)> {
    let Some(owner) = pod.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
    else {
        return Vec::new();
    };
    let key = match owner.kind.as_str() {
        "ReplicaSet" => Some("k8s.replicaset.name"),
        "ReplicationController" => Some("k8s.replicationcontroller.name"),
        "StatefulSet" => Some("k8s.statefulset.name"),
        "DaemonSet" => Some("k8s.daemonset.name"),
        "Job" => Some("k8s.job.name"),
        _ => None,
    };
    let parent = owner.name.rsplit_once('-').and_then(|(stem, suffix)| {
        let is_label = |key| pod.labels.as_ref().and_then(|all| all.get(key)).is_some_and(|it| it == suffix);
        let is_schedule = || {
            let created = pod.creation_timestamp.as_ref()?.0.as_second() / 60;
            Some((0..MAX_JOB_AGE).contains(&(created - i64::from(suffix.parse::<u32>().ok()?))))
        };
        let key = match owner.kind.as_str() {
            "ReplicaSet" if is_label("pod-template-hash") => Some("k8s.deployment.name"),
            "ReplicaSet" if is_label("rollouts-pod-template-hash") => None,
            "Job" if is_schedule()? => Some("k8s.cronjob.name"),
            _ => return None,
        };
        Some((key, stem.to_owned()))
    });
    [(key, owner.name.clone())].into_iter().chain(parent).collect()
}

fn containers(status: Status) -> BTreeMap<String, String> {
    let all =
        [status.container_statuses, status.init_container_statuses, status.ephemeral_container_statuses];
    let mut names = BTreeMap::new();
    for Container { name, id, last_state } in all.into_iter().flatten() {
        for url in [id, last_state.terminated.and_then(|last| last.id)].into_iter().flatten() {
            names.extend(url.split_once("://").map(|(_, id)| (id.to_owned(), name.clone())));
        }
    }
    names
}
