//! AgentSight, confined. It probes the system's libssl for every process, so it gets a system of its own: a chroot
//! of copied files, a PID namespace, and the benchmark's network namespace. Only its client maps that libssl.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use overhear_tests::{CommandExt, Process, cached, conda, descendants, wait_until};

const VERSION: &str = "1.0.35";
const LIBRARIES: &str = "lib/x86_64-linux-gnu";
/// What its sniffer reads about the kernel.
const KERNEL_FILES: [&str; 4] = [
    "/sys/kernel/btf/vmlinux",
    "/sys/bus/event_source/devices/uprobe/type",
    "/sys/bus/event_source/devices/uprobe/format/retprobe",
    "/sys/devices/system/cpu/possible",
];

/// Returns the chroot.
pub fn install() -> Result<PathBuf> {
    let installed = cached("agentsight", VERSION, |dir| {
        Command::new("cargo").args(["install", "agentsight", "--version", VERSION, "--root"]).arg(dir).run()
    })?;
    // Its sniffer needs a newer glibc than Debian 12 has.
    let glibc = conda("glibc", &["sysroot_linux-64=2.39"])?.join("x86_64-conda-linux-gnu/sysroot/lib64");
    cached("agentsight-root", (VERSION, fs::read("/proc/version")?), |root| {
        let copy = |from: &Path, to: &str| -> Result<()> {
            let to = root.join(to.trim_start_matches('/'));
            fs::create_dir_all(to.parent().unwrap_or(root))?;
            Ok(fs::copy(from, to).map(drop)?)
        };
        copy(&installed.join("bin/agentsight"), "bin/agentsight")?;
        copy(&glibc.join("ld-linux-x86-64.so.2"), "lib64/ld-linux-x86-64.so.2")?;
        for name in ["libc.so.6", "libm.so.6"] {
            copy(&glibc.join(name), &format!("lib64/{name}"))?;
        }
        for name in ["libelf.so.1", "libz.so.1", "libgcc_s.so.1", "libpcre2-8.so.0"] {
            copy(&Path::new("/").join(LIBRARIES).join(name), &format!("lib64/{name}"))?;
        }
        let libssl = format!("/{LIBRARIES}/libssl.so.3");
        for file in ["/bin/sh", "/bin/grep", "/sbin/ldconfig", &libssl] {
            copy(file.as_ref(), file)?;
        }
        for file in KERNEL_FILES {
            copy(file.as_ref(), file)?;
        }
        ["dev", "etc", "proc", "tmp"].iter().try_for_each(|name| fs::create_dir(root.join(name)))?;
        Command::new("mknod").arg(root.join("dev/null")).args(["c", "1", "3"]).run()?;
        Command::new("/sbin/ldconfig").arg("-r").arg(root).args(["/lib64", &format!("/{LIBRARIES}")]).run()
    })
}

/// Starts it, waits for its probes, and makes `client` load the library that has them.
pub fn start(endpoint: &str, client: &mut Command) -> Result<Process> {
    let root = install()?;
    client.env("LD_LIBRARY_PATH", root.join(LIBRARIES));
    // It unpacks its programs there, and is killed before it can remove them.
    fs::remove_dir_all(root.join("tmp"))?;
    fs::create_dir(root.join("tmp"))?;

    let mut command = Command::new("/usr/bin/unshare");
    command.env_clear().env("PATH", "/bin:/sbin").env("HOME", "/tmp");
    command.args(["--pid", "--kill-child", "--mount-proc", "--root"]).arg(root).arg("/bin/agentsight");
    command.args(["debug", "trace", "--process", "false", "--quiet", "--otel", "--otel-endpoint", endpoint]);
    let process = Process::start(&mut command)?;
    let maps_ring = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("bpf-map"))
            && fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().any(|entry| {
                fs::read_link(entry.path()).is_ok_and(|target| target.ends_with("anon_inode:[eventpoll]"))
            })
    };
    let mut polling = false;
    wait_until("AgentSight's probes", || {
        polling = descendants(process.pid()).iter().any(maps_ring);
        polling || process.stderr().contains("Error")
    })?;
    anyhow::ensure!(polling, "AgentSight failed:\n{}{}", process.stdout(), process.stderr());
    // It does not say when its last probe is in place.
    sleep(Duration::from_millis(500));
    Ok(process)
}
