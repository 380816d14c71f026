//! Names a process and its service. Of its environment and command line, nothing else is kept.

use std::path::Path;
use std::process;
use std::sync::{Arc, LazyLock};

use overhear_ebpf_common::GENERATIONS;
use overhear_model::process::{Birth, Process, ProcessId, Service};
use percent_encoding::percent_decode_str;

use super::{executable, parent, read};

/// A process can claim anything, so its claims are bounded.
const MAX_ATTRIBUTES: usize = 64;
const MAX_TEXT: usize = 256;

static OWN_CGROUPS: LazyLock<String> = LazyLock::new(|| read(process::id(), "cgroup").unwrap_or_default());

/// What is known of a process. If it is gone or hidden, that is little more than its pid.
pub fn describe(pid: u32, id: ProcessId) -> Process {
    let file_name = executable(pid).and_then(|path| file_name(&path));
    let executable = file_name.or_else(|| Some(read(pid, "comm").ok()?.trim_end().to_owned()));
    let mut service = claims(&read(pid, "environ").unwrap_or_default());
    let self_named = !service.name.is_empty();
    let cgroups = read(pid, "cgroup").unwrap_or_default();
    let place = Place::parse(&cgroups);
    if !self_named {
        // A container or unit that overhear shares, such as a dev box's, says nothing about the program.
        let outer = place.name().filter(|_| cgroups != *OWN_CGROUPS);
        let is_file = |path: &str| {
            let base = if path.starts_with('/') { "root" } else { "cwd" };
            Path::new(&format!("/proc/{pid}/{base}/{path}")).is_file()
        };
        let inner = || script(executable.as_deref()?, &read(pid, "cmdline").ok()?, is_file);
        service.name = outer.or_else(inner).or_else(|| executable.clone()).unwrap_or_default();
    }
    if let Ok(host) = nix::unistd::gethostname() {
        service.set("host.name", host.to_string_lossy());
    }
    for (key, value) in [("container.id", &place.container), ("k8s.pod.uid", &place.pod)] {
        if let Some(value) = value {
            service.set(key, value);
        }
    }
    Process {
        id,
        pid: Some(pid),
        parent_pid: parent(pid),
        lineage: lineage(pid),
        executable,
        service: Arc::new(service),
        self_named,
        pod_uid: place.pod,
        container_id: place.container,
        unidentified: cgroups.is_empty(),
        ..Process::default()
    }
}

/// The process, then its ancestors but for init.
fn lineage(mut pid: u32) -> Vec<Birth> {
    let mut lineage = Vec::new();
    while pid > 1
        && lineage.len() < GENERATIONS
        && let Some((parent, tick)) = read(pid, "stat").ok().as_deref().and_then(parent_and_start)
    {
        lineage.push(Birth { pid, tick: tick as u32 });
        pid = parent;
    }
    lineage
}

/// Fields 4 and 22 of `/proc/PID/stat`. Field 2 is the name, which may hold spaces and brackets.
fn parent_and_start(stat: &str) -> Option<(u32, u64)> {
    let mut fields = stat.rsplit_once(')')?.1.split_ascii_whitespace();
    Some((fields.nth(1)?.parse().ok()?, fields.nth(17)?.parse().ok()?))
}

/// From `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES`.
pub(crate) fn claims(environment: &str) -> Service {
    let variable = |name| environment.split('\0').find_map(|entry| entry.strip_prefix(name));
    let bounded = |text: &str| text.trim().chars().take(MAX_TEXT).collect::<String>();
    let decoded = |text| bounded(&percent_decode_str(text).decode_utf8_lossy());
    let mut service = Service::default();
    let pairs = variable("OTEL_RESOURCE_ATTRIBUTES=").unwrap_or_default().split(',');
    for (key, value) in pairs.filter_map(|pair| pair.split_once('=')).take(MAX_ATTRIBUTES) {
        match decoded(key).as_str() {
            "" => {}
            "service.name" => service.name = decoded(value),
            key => service.set(key, decoded(value)),
        }
    }
    if let Some(name) = variable("OTEL_SERVICE_NAME=").map(bounded).filter(|name| !name.is_empty()) {
        service.name = name;
    }
    service
}

/// An interpreter's script or module. Only a word that names a file can be one: others may be secrets.
pub(crate) fn script(executable: &str, command_line: &str, is_file: impl Fn(&str) -> bool) -> Option<String> {
    const INTERPRETERS: [&str; 9] =
        ["python", "pypy", "node", "nodejs", "bun", "deno", "ruby", "perl", "php"];
    let family = executable.split(|c: char| !c.is_ascii_alphabetic()).next()?;
    if !INTERPRETERS.contains(&family) {
        return None;
    }
    let mut words = command_line.split('\0').skip(1);
    while let Some(word) = words.next() {
        match word {
            "-c" | "-e" | "-p" | "--eval" | "--print" | "-" => break,
            "-m" => {
                let is_module = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
                return words.next().filter(is_module).map(str::to_owned);
            }
            "-r" | "--require" | "--import" | "--loader" | "--env-file" => drop(words.next()),
            _ if !word.starts_with('-') && is_file(word) => return file_name(Path::new(word)),
            _ => {}
        }
    }
    None
}

fn file_name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into_owned())
}

/// What a process's cgroups say, in the layouts of systemd, Docker, Podman, containerd and CRI-O.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Place {
    pod: Option<String>,
    container: Option<String>,
    unit: Option<String>,
}

impl Place {
    pub(crate) fn parse(cgroups: &str) -> Self {
        let mut place = Self::default();
        for path in cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2)) {
            // The outermost wins: what runs in a container can name the cgroups below it.
            for name in path.split(['/', ':']) {
                place.pod = place.pod.or_else(|| pod_uid(name).filter(|_| place.container.is_none()));
                place.container = place.container.or_else(|| container_id(name));
            }
            place.unit =
                place.unit.or_else(|| Some(path.rsplit('/').next()?.strip_suffix(".service")?.to_owned()));
        }
        place
    }

    pub(crate) fn name(&self) -> Option<String> {
        self.container.as_ref().map(|id| id[..12].to_owned()).or_else(|| self.unit.clone())
    }
}

fn pod_uid(name: &str) -> Option<String> {
    let uid = name.trim_end_matches(".slice").rsplit_once("pod")?.1.replace('_', "-");
    // A static pod's has no dashes.
    (matches!(uid.len(), 32 | 36) && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-'))
        .then_some(uid)
}

fn container_id(name: &str) -> Option<String> {
    let id = name.trim_end_matches(".scope").rsplit('-').next()?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_s_layout_gives_the_pod_and_container() {
        let (id, uid) = ("0123456789abcdef".repeat(4), "5f0c3a52-7d1e-4b6a-9c08-2e4f6a8b0c1d");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for cgroups in [
            format!("0::/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"),
            format!("0::/../../{slice}/crio-{id}.scope/container"),
            format!("5:pids:/kubepods/besteffort/pod{uid}/{id}\n0::/"),
            format!("0::/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
            format!("0::/kubepods/pod{uid}/{id}/pod{}/{}", "f".repeat(32), "f".repeat(64)),
        ] {
            let expected = Place { pod: Some(uid.to_owned()), container: Some(id.clone()), unit: None };
            assert_eq!(Place::parse(&cgroups), expected, "{cgroups}");
        }
        assert_eq!(
            Place::parse(&format!("0::/system.slice/docker-{id}.scope")).name().unwrap(),
            "0123456789ab"
        );
        assert_eq!(Place::parse("0::/system.slice/triage.service").name().unwrap(), "triage");
        assert_eq!(Place::parse("0::/user.slice/user@1000.service/app.slice/term.scope").name(), None);
    }

    #[test]
    fn a_lineage_goes_from_a_process_to_its_parent() {
        let pids: Vec<_> = lineage(process::id()).iter().map(|birth| birth.pid).take(2).collect();
        let expected = [process::id(), std::os::unix::process::parent_id()];
        assert_eq!(pids, expected.into_iter().filter(|&pid| pid > 1).collect::<Vec<_>>());
        let stat = "7 (a) b) S 3 7 7 0 -1 4194304 1 0 0 0 0 0 0 0 20 0 1 0 4711 100 5";
        assert_eq!(parent_and_start(stat), Some((3, 4711)));
    }

    #[test]
    fn only_a_file_or_module_names_a_service() {
        let name =
            |executable, line: &str| script(executable, &line.replace(' ', "\0"), |word| word.contains('.'));
        assert_eq!(name("python3.12", "python -X dev src/agent.py --key k.pem").unwrap(), "agent.py");
        assert_eq!(name("python3", "python -u -m triage.main secret").unwrap(), "triage.main");
        assert_eq!(name("node", "node --require hook.js app.mjs").unwrap(), "app.mjs");
        assert_eq!(name("python3", "python -c print(secret) data.txt"), None);
        assert_eq!(name("curl", "curl secret.txt"), None);
    }

    #[test]
    fn claims_come_from_two_variables() {
        let service = claims(
            "KEY=secret\0OTEL_RESOURCE_ATTRIBUTES=team=a%2Cb, service.name=x,bad\0OTEL_SERVICE_NAME=y\0",
        );
        assert_eq!(service, Service { name: "y".into(), attributes: vec![("team".into(), "a,b".into())] });
        assert_eq!(claims("OTEL_SERVICE_NAME=\0OTEL_RESOURCE_ATTRIBUTES=service.name=x").name, "x");
    }
}
