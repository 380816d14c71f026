//! Plays the kubelet: starts clients in pod-shaped cgroups.

#![allow(dead_code, reason = "each test file uses a part of it")]

use std::fs;
use std::path::Path;
use std::process::Command;

use overhear_tests::*;

const SERVER: &str = "https://127.0.0.1:6443";

pub struct Node {
    pub mock: Mock,
    pub cgroup: Cgroup,
}

/// A client with one connection and a libssl of its own, which asks for a model named as it is.
pub struct Container {
    pub name: &'static str,
    pub client: Process,
    pub library: PrivateLibssl,
    calls: usize,
}

impl Node {
    pub fn start(&self, name: &'static str, uid: &str) -> Result<Container> {
        let (pod, id) = (uid.replace('-', "_"), container_id(uid));
        let path = format!("kubepods.slice/kubepods-pod{pod}.slice/cri-containerd-{id}.scope");
        let (folder, library) = (self.cgroup.path().join(path), PrivateLibssl::new()?);
        fs::create_dir_all(&folder)?;
        let mut client = openssl_client(&self.mock, &format!("--stepwise --calls 99 --model {name}"))?;
        client.envs(library.env()).env("OTEL_RESOURCE_ATTRIBUTES", "k8s.namespace.name=claimed");
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo 0 >"$0/cgroup.procs" && exec "$@""#]).arg(folder);
        let mut client = Process::start(wrap(&mut shell, &client))?;
        client.wait_for("ready.")?;
        Ok(Container { name, client, library, calls: 0 })
    }
}

impl Container {
    pub fn call(&mut self) -> Result<()> {
        self.calls += 1;
        self.client.send_line("")?;
        self.client.wait_for(&format!("answer {}.", self.calls))
    }

    pub fn observed_call(&mut self, watch: &Session) -> Result<Span> {
        // One that came into the scope with its connection open gets its probes a moment later.
        wait_until("probes", || self.calls == 0 || self.probes().is_ok_and(|count| count > 0))
            .with_context(|| watch.stderr())?;
        let before = watch.spans()?.models().len();
        self.call()?;
        Ok(watch.wait_for_models(before + 1)?.models()[before].clone())
    }

    pub fn probes(&self) -> Result<usize> {
        breakpoints(self.client.pid(), &self.library.path())
    }
}

pub fn kubeconfig_text(authority: &Path, token: &str) -> String {
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": SERVER, "certificate-authority": authority}}],
        "users": [{"name": "u", "user": {"token": token}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    });
    config.to_string()
}

pub fn container_id(uid: &str) -> String {
    uid.replace('-', "").repeat(2)
}
