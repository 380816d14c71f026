//! Helm, and the chart.

use std::process::Command;

use overhear_tests::*;

/// `helm VERB overhear CHART`, with each of `values` set. It knows no cluster unless it is told of one.
pub fn helm(verb: &str, values: &[&str]) -> Result<Command> {
    let mut command = Command::new(conda("helm", &["kubernetes-helm=4.2.0"])?.join("bin/helm"));
    command.args([verb, "overhear"]).arg(project_dir().join("deploy/chart")).arg("--namespace=overhear");
    command.args(values.iter().map(|value| format!("--set={value}"))).env("KUBECONFIG", "/dev/null");
    Ok(command)
}
