//! The user's settings for Kubernetes.

use std::path::PathBuf;

use crate::selector::{self, Selector};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Kubernetes")]
#[group(id = "kube")]
pub struct Settings {
    /// This node's pods in a Kubernetes namespace
    #[arg(long = "namespace", value_name = "NAME", value_parser = namespace, help_heading = "Scope")]
    pub(crate) namespaces: Vec<String>,
    /// This node's pods whose labels match, as for kubectl. With --namespace, only those in it
    #[arg(long = "selector", value_name = "LABELS", help_heading = "Scope")]
    pub(crate) selectors: Vec<Selector>,
    /// This node's pods in every namespace
    #[arg(long, conflicts_with = "namespaces", help_heading = "Scope")]
    pub(crate) all_namespaces: bool,

    /// Name pods and honour their opt-out under other scopes too. Each flag here but --node implies it
    #[arg(long)]
    pub(crate) kubernetes: bool,
    /// How to reach the API server [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// This node's name in the cluster [default: the host name]
    #[arg(long, value_name = "NAME", env = "OVERHEAR_NODE", value_parser = node)]
    pub(crate) node: Option<String>,
    /// Copy this pod label to the resource, as k8s.pod.label.KEY (repeatable)
    #[arg(long = "pod-label", value_name = "KEY", value_parser = selector::key)]
    pub(crate) pod_labels: Vec<String>,
    /// Limit --content to pods in this namespace (repeatable)
    #[arg(long = "content-namespace", value_name = "NAME", value_parser = namespace)]
    pub(crate) content_namespaces: Vec<String>,
    /// Limit --content to pods whose labels match (repeatable)
    #[arg(long = "content-selector", value_name = "LABELS")]
    pub(crate) content_selectors: Vec<Selector>,
}

impl Settings {
    /// Whether a flag asks for the API server. Nothing in the environment does.
    pub fn is_on(&self) -> bool {
        self.has_scope()
            || self.limits_content()
            || self.kubernetes
            || self.kubeconfig.is_some()
            || !self.pod_labels.is_empty()
    }

    pub fn has_scope(&self) -> bool {
        self.all_namespaces || !self.namespaces.is_empty() || !self.selectors.is_empty()
    }

    pub(crate) fn limits_content(&self) -> bool {
        !self.content_namespaces.is_empty() || !self.content_selectors.is_empty()
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid = is_dns_name(text) && text.len() <= 63 && !text.contains('.');
    is_valid.then(|| text.to_owned()).ok_or("expected one name of lower-case letters, digits and dashes")
}

fn node(text: &str) -> Result<String, &'static str> {
    is_dns_name(text).then(|| text.to_owned()).ok_or("expected a name as `kubectl get nodes` prints it")
}

fn is_dns_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}
