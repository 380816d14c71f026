use std::time::Instant;

use clap::Parser;
use kube::runtime::watcher::Event;
use overhear_model::process::{Agent, Process, ProcessId, Service};
use serde_json::{Value, json};

use super::*;
use crate::pod::Listed;
use crate::tracker::{LINGER, MAX_DELETED};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

fn settings(flags: &str) -> Settings {
    Flags::parse_from(["overhear"].into_iter().chain(flags.split_whitespace())).settings
}

/// Its uid is its name. `metadata` adds to what every pod has.
fn pod(namespace: &str, name: &str, mut metadata: Value) -> Listed {
    for (key, value) in [("namespace", namespace), ("name", name), ("uid", name)] {
        metadata[key] = value.into();
    }
    let restarted = json!({"terminated": {"containerID": "containerd://old"}});
    let status = json!({
        "containerStatuses": [{"name": "app", "containerID": "containerd://new", "lastState": restarted}],
        "initContainerStatuses": [{"name": "setup", "containerID": "cri-o://first"}, {"name": "waiting"}],
    });
    serde_json::from_value(json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": status}))
        .unwrap()
}

/// A tracker, and the pods that its news reaches as JSON.
struct Node {
    tracker: Tracker,
    sent: Snapshot,
    pods: Pods,
}

impl Node {
    fn new(settings: Settings, wider: Wider) -> Self {
        Self {
            pods: Pods::new(settings.clone(), Default::default()),
            tracker: Tracker::new(settings, wider),
            sent: Snapshot::default(),
        }
    }

    fn update(&mut self, updates: impl IntoIterator<Item = Update>, now: Instant) -> bool {
        let changed = self.tracker.update(updates, now);
        let news = serde_json::to_string(&self.tracker.snapshot().news_since(&self.sent)).unwrap();
        self.sent = self.tracker.snapshot();
        self.pods.learn(serde_json::from_str(&news).unwrap());
        changed
    }
}

fn send(node: &mut Node, events: impl IntoIterator<Item = Event<Listed>>) -> bool {
    node.update(events.into_iter().map(|event| Update { namespace: None, event }), Instant::now())
}

fn cluster(flags: &str, wider: Wider) -> Node {
    let mut node = Node::new(settings(flags), wider);
    let all = [
        pod("prod", "a", json!({"labels": {"llm": "yes"}})),
        pod("prod", "b", json!({"annotations": {"overhear/observe": "True"}})),
        pod("test", "c", json!({"labels": {"llm": "yes"}})),
        pod("prod", "d", json!({"labels": {"llm": "yes"}, "annotations": {"overhear/observe": "no"}})),
    ];
    send(&mut node, all.map(Event::Apply));
    node
}

/// Each call gives another process.
fn process(uid: Option<&str>, container: &str) -> Process {
    use std::hash::{BuildHasher, RandomState};
    Process {
        id: ProcessId(RandomState::new().hash_one(0)),
        pod_uid: uid.map(str::to_owned),
        container_id: Some(container.to_owned()),
        ..Process::default()
    }
}

fn rules(node: &Node) -> String {
    let text = |rule: Rule| format!("{}{}", if rule.allow { '+' } else { '-' }, rule.fragment);
    node.tracker.rules().into_iter().map(text).collect::<Vec<_>>().join(" ")
}

#[test]
fn only_a_flag_asks_for_the_api_server() {
    assert!(!settings("").is_on() && !settings("--node n").is_on());
    for flags in ["--namespace a", "--selector a", "--kubernetes", "--pod-label a", "--content-namespace a"] {
        assert!(settings(flags).is_on(), "{flags}");
    }
    for flag in ["--namespace=", "--namespace=a,b", "--namespace=../x", "--selector=", "--node=a,b=c"] {
        assert!(Flags::try_parse_from(["overhear", flag]).is_err(), "{flag}");
    }
}

#[test]
fn rules_allow_only_known_pods_that_are_in_scope() {
    for (flags, wider, expected) in [
        ("--namespace prod", Wider::Nothing, "+poda +podb -podd"),
        ("--selector llm", Wider::Nothing, "+poda +podc -podd"),
        ("--namespace prod --selector llm=yes", Wider::Nothing, "+poda -podd"),
        ("--all-namespaces", Wider::Nothing, "+poda +podb +podc -podd"),
        ("--kubernetes", Wider::Some, "-podd"),
        ("--kubernetes", Wider::All, "+poda +podb +podc -podd -kubepods"),
    ] {
        assert_eq!(rules(&cluster(flags, wider)), expected, "{flags}");
    }
    assert_eq!(rules(&Node::new(settings("--kubernetes"), Wider::All)), "-kubepods");
    assert_eq!(rules(&Node::new(settings("--all-namespaces"), Wider::Nothing)), "");
}

#[test]
fn unknown_and_opted_out_pods_are_hidden() {
    let node = cluster("--kubernetes", Wider::Some);
    let hidden = [Some("a"), Some("d"), Some("z"), None].map(|uid| node.pods.hides(&process(uid, "new")));
    assert_eq!(hidden, [false, true, true, false]);
    assert!(node.pods.hides(&Process::unidentified(ProcessId(1), 1)));
}

#[test]
fn content_limits_deny_all_that_is_not_known_to_pass() {
    let denied = |flags| {
        let mut node = cluster(flags, Wider::All);
        [Some("a"), Some("b"), Some("c"), Some("z"), None]
            .map(|uid| node.pods.name(&process(uid, "")).content_denied)
    };
    assert_eq!(denied("--kubernetes"), [false; 5]);
    assert_eq!(denied("--content-namespace prod"), [false, false, true, true, true]);
    assert_eq!(denied("--content-selector llm"), [false, true, false, true, true]);
    assert_eq!(denied("--content-namespace prod --content-selector llm"), [false, true, true, true, true]);
}

#[test]
fn what_was_said_while_content_was_denied_stays_denied() {
    let (mut node, b) = (cluster("--content-selector llm", Wider::All), process(Some("b"), ""));
    let earlier = node.pods.name(&b);
    send(&mut node, [Event::Apply(pod("prod", "b", json!({"labels": {"llm": "yes"}})))]);
    assert!(!node.pods.name(&b).content_denied && node.pods.name(&earlier).content_denied);
}

#[test]
fn kubernetes_overrides_claims_and_changes_show() {
    let mut node = Node::new(settings("--node n1 --pod-label team --pod-label tier"), Wider::All);
    let metadata = json!({
        "labels": {"team": "sre", "secret": "x", "app.kubernetes.io/name": "chart", "app.kubernetes.io/version": "1"},
        "annotations": {"overhear/agent-name": " triage "},
    });
    assert!(send(&mut node, [Event::Apply(pod("prod", "a", metadata.clone()))]));
    assert!(!send(&mut node, [Event::Apply(pod("prod", "a", metadata))]), "nothing changed");
    let mut claims = Service { name: "mine".to_owned(), ..Service::default() };
    for key in ["k8s.namespace.name", "k8s.deployment.name", "k8s.cluster.name", "host.name", "region"] {
        claims.set(key, "claim");
    }
    let named =
        node.pods.name(&Process { service: claims.into(), self_named: true, ..process(Some("a"), "new") });
    let attributes: Vec<_> =
        named.service.attributes.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let expected = "host.name=n1 k8s.cluster.name=claim k8s.container.name=app k8s.namespace.name=prod \
        k8s.node.name=n1 k8s.pod.label.team=sre k8s.pod.name=a k8s.pod.uid=a region=claim";
    assert_eq!((&*named.service.name, &*attributes.join(" ")), ("mine", expected));
    assert_eq!(named.agent, Agent { name: Some("triage".to_owned()), version: Some("1".to_owned()) });

    send(&mut node, [Event::Apply(pod("prod", "a", json!({"labels": {"tier": "web"}})))]);
    let again = node.pods.name(&named);
    assert_eq!(again.service.get("k8s.pod.label.tier"), Some("web"));
    assert_eq!((again.service.get("k8s.pod.label.team"), &again.agent), (None, &Agent::default()));
}

#[test]
fn containers_are_named_across_a_restart() {
    let mut node = cluster("--kubernetes", Wider::All);
    for (id, name) in [("new", Some("app")), ("old", Some("app")), ("first", Some("setup")), ("pause", None)]
    {
        assert_eq!(node.pods.name(&process(Some("a"), id)).service.get("k8s.container.name"), name);
    }
}

#[test]
fn the_workload_names_the_service() {
    for (kind, owner, service, key) in [
        ("ReplicaSet", "web-api-7d9f", "web-api", Some("k8s.deployment.name")),
        ("ReplicaSet", "web-api", "web-api", Some("k8s.replicaset.name")),
        ("StatefulSet", "db", "db", Some("k8s.statefulset.name")),
        ("DaemonSet", "logs", "logs", Some("k8s.daemonset.name")),
        ("Job", "nightly-29979360", "nightly", Some("k8s.cronjob.name")),
        ("Job", "backfill-20270101", "backfill-20270101", Some("k8s.job.name")),
        ("RayCluster", "ray", "ray", None),
    ] {
        let mut node = Node::new(settings("--kubernetes"), Wider::All);
        let metadata = json!({
            "creationTimestamp": "2027-01-01T00:00:02Z",
            "labels": {"pod-template-hash": "7d9f"},
            "ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": owner, "uid": "o", "controller": true}],
        });
        send(&mut node, [Event::Apply(pod("prod", "a", metadata))]);
        let named = node.pods.name(&process(Some("a"), ""));
        assert_eq!(named.service.name, service);
        assert!(key.is_none_or(|key| named.service.get(key) == Some(service)), "{:?}", named.service);
    }
    assert_eq!(cluster("--kubernetes", Wider::All).pods.name(&process(Some("b"), "")).service.name, "b");
}

#[test]
fn a_deleted_pod_is_remembered_for_a_while() {
    let mut node = cluster("--selector llm", Wider::Nothing);
    send(&mut node, [Event::Delete(pod("prod", "a", json!({"labels": {"llm": "yes"}})))]);
    assert_eq!(rules(&node), "+poda +podc -podd");
    assert_eq!(node.pods.name(&process(Some("a"), "")).service.name, "a");
    assert!(node.update([], Instant::now() + 2 * LINGER));
    assert_eq!(rules(&node), "+podc -podd");
    assert!(node.pods.hides(&process(Some("a"), "")));
}

#[test]
fn only_a_whole_list_removes_pods() {
    let mut node = cluster("--all-namespaces", Wider::Nothing);
    let listing = || [Event::Init, Event::InitApply(pod("prod", "b", json!({})))];
    send(&mut node, listing());
    node.update([], Instant::now() + 2 * LINGER);
    assert_eq!((&*rules(&node), node.tracker.is_listed()), ("+poda +podb +podc -podd", false));
    send(&mut node, listing().into_iter().chain([Event::InitDone]));
    node.update([], Instant::now() + 2 * LINGER);
    assert_eq!((&*rules(&node), node.tracker.is_listed()), ("+podb", true));
}

#[test]
fn each_namespace_has_its_own_list() {
    let mut node = cluster("--namespace prod --namespace test", Wider::Nothing);
    let empty =
        [Event::Init, Event::InitDone].map(|event| Update { namespace: Some("test".to_owned()), event });
    node.update(empty, Instant::now());
    node.update([], Instant::now() + 2 * LINGER);
    assert_eq!((&*rules(&node), node.tracker.is_listed()), ("+poda +podb -podd", false));
    assert_eq!(Node::new(settings("--namespace prod"), Wider::All).tracker.namespaces(), [None].into());
}

#[test]
fn deleted_pods_are_capped() {
    let mut node = Node::new(settings("--all-namespaces"), Wider::Nothing);
    send(&mut node, (0..MAX_DELETED + 9).map(|at| Event::Delete(pod("jobs", &at.to_string(), json!({})))));
    assert_eq!(node.tracker.rules().len(), MAX_DELETED);
}
