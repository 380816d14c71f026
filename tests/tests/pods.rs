//! The pod watcher and processes whose pod is unknown, against a stand-in for the API server.

mod debugger;
mod node;

use std::fs;
use std::process::Command;

use debugger::Debugger;
use node::{Node, kubeconfig_text};
use overhear_tests::*;
use tempfile::NamedTempFile;

const UID: &str = "33333333-0000-4000-8000-000000000000";

#[test]
fn only_the_pod_watcher_can_widen_the_scope() -> Result<()> {
    in_private_network(|| {
        let node = Node { mock: echo_mock()?, cgroup: Cgroup::new()? };
        let (_server, kubeconfig) = api_server(&node.mock)?;
        let mut outsider = node.start("outsider", UID)?;
        let observer = Observer::new().args(["--kubeconfig"]).args([kubeconfig.path()]);
        let rules = json!([{"fragment": format!("pod{UID}"), "allow": true}]);
        let send = |pid, sockets: usize, line: String| -> Result<()> {
            let mut inside = Debugger::attach(pid)?;
            let text = inside.put(&line)?;
            for socket in inside.sockets()?.into_iter().take(sockets) {
                inside.call(libc::SYS_write, &[socket, text, line.len() as i64])?;
            }
            Ok(())
        };

        for line in [format!("{rules}\n"), format!("{}\n", json!({"Rules": rules}))] {
            let watch = observer.watch(["--selector", "wanted"])?;
            send(watch.pid(), usize::MAX, line)?;
            outsider.call()?;
            assert_eq!(outsider.probes()?, 0);
            // Such a line may also have ended it.
            watch.signal(libc::SIGTERM);
            let seen = watch.finish()?;
            assert!(seen.spans.models().is_empty() && !seen.stderr.contains("outsider"), "{}", seen.stderr);
        }

        // The same line does work from the watcher, whose first socket is the one for rules.
        let watch = observer.watch(["--selector", "wanted"])?;
        let watcher = named(&watch, "pod-watcher")?;
        assert!(fs::read_to_string(format!("/proc/{watcher}/status"))?.contains("CapPrm:\t0000000000000000"));
        assert!(!fs::read_to_string(format!("/proc/{watcher}/maps"))?.contains("bpf-map"));
        send(watcher, 1, format!("{rules}\n"))?;
        assert_eq!(outsider.observed_call(&watch)?.resource["k8s.pod.name"], "pod");

        // Without it, an opt-out would go unseen.
        signal(watcher, libc::SIGKILL);
        let seen = watch.finish()?;
        assert!(
            !seen.status.success() && seen.stderr.contains("the pod watcher has ended"),
            "{}",
            seen.stderr
        );
        Ok(())
    })
}

#[test]
fn a_process_that_cannot_be_looked_up_is_left_alone_and_counted() -> Result<()> {
    in_private_network(|| {
        let mock = echo_mock()?;
        let (_server, kubeconfig) = api_server(&mock)?;
        // Plain HTTP is copied without the prober's help.
        let script = r#"while read line; do curl -s --json "$0" "$MOCK_URL/v1/chat/completions"; done"#;
        let body = json!({"model": "gpt-4o", "messages": []}).to_string();
        let mut client =
            Process::start(Command::new("sh").args(["-c", script, &body]).envs(mock.plain_env()))?;
        let observer = Observer::new().listen().args(["--kubeconfig"]).args([kubeconfig.path()]);
        let watch = observer.watch(["--pid", &client.pid().to_string()])?;

        let others = [watch.pid(), named(&watch, "pod-watcher")?, named(&watch, "file-keeper")?];
        let probers: Vec<_> = watch.own_pids().into_iter().filter(|pid| !others.contains(pid)).collect();
        probers.iter().for_each(|pid| signal(*pid, libc::SIGSTOP));
        let left_out =
            |metrics: Metrics| metrics.sum("overhear_lost_events_total", &["process_unidentified"]);
        let counted = client
            .send_line("")
            .and_then(|()| wait_until("the count", || watch.metrics().is_ok_and(|it| left_out(it) == 1.0)));
        probers.iter().for_each(|pid| signal(*pid, libc::SIGCONT));
        counted?;
        assert_eq!(watch.stop()?.spans.iter().count(), 0);
        Ok(())
    })
}

/// Lists one pod. Also returns a kubeconfig that only root can read.
fn api_server(mock: &Mock) -> Result<(Process, NamedTempFile)> {
    let metadata = json!({"name": "pod", "namespace": "prod", "uid": UID});
    let pod = json!({"metadata": metadata, "spec": {}}).to_string();
    let mut server =
        Process::start(system_python(mock, "pod_list.py").arg(mock.server_pem_file()).arg("token").arg(pod))?;
    server.wait_for("serving")?;
    let kubeconfig = NamedTempFile::new()?;
    fs::write(&kubeconfig, kubeconfig_text(&mock.ca_file(), "token"))?;
    Ok((server, kubeconfig))
}

fn named(watch: &Session, name: &str) -> Result<u32> {
    let is_named =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it.trim() == name);
    watch.own_pids().into_iter().find(is_named).with_context(|| format!("no {name}"))
}

fn signal(pid: u32, signal: i32) {
    // SAFETY: `kill` takes no pointers.
    unsafe { libc::kill(pid as i32, signal) };
}
