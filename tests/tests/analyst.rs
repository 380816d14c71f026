//! A file that is slow, hostile or changing costs only its own analysis, and no probe is without its guard.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use overhear_tests::*;
use tempfile::TempDir;

#[test]
fn the_analysis_runs_confined_and_one_that_hangs_or_crashes_costs_only_its_file() -> Result<()> {
    let (mock, dir) = (Mock::start(json!([]))?, TempDir::new()?);
    let mut run = run_shell(&mock, &dir)?;
    let hung = analysis_of(&mut run, &huge_library(&dir, "hangs")?)?;
    let status = fs::read_to_string(format!("/proc/{hung}/status"))?;
    for line in ["CapEff:\t0000000000000000", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }
    let limits = fs::read_to_string(format!("/proc/{hung}/limits"))?;
    assert!(limits.lines().any(|line| line.starts_with("Max data size") && !line.contains("unlimited")));
    // Standard output and error, which lead nowhere, the file and the socket for its answer.
    assert_eq!(fs::read_dir(format!("/proc/{hung}/fd"))?.count(), 4);
    call(&mut run, 1)?;

    let crashed = analysis_of(&mut run, &huge_library(&dir, "crashes")?)?;
    signal(crashed, libc::SIGKILL);
    call(&mut run, 2)?;

    // So does the end of the process that forks them.
    signal(descendants(run.prober()?)[0], libc::SIGKILL);
    let library = PrivateLibssl::new()?;
    run.send_line(&format!("export LD_LIBRARY_PATH={}", library.path().with_file_name("").display()))?;
    call(&mut run, 3)?;

    wait_until("the deadline", || !maps(hung, "hangs"))?;
    run.finish()?.success()?.spans.assert_matches(&mock.ledger());
    assert_eq!(mock.ledger().calls.len(), 3);
    Ok(())
}

#[test]
fn a_file_that_shrinks_while_it_is_read_ends_only_that_analysis() -> Result<()> {
    let (mock, dir) = (Mock::start(json!([]))?, TempDir::new()?);
    let mut run = run_shell(&mock, &dir)?;
    let library = huge_library(&dir, "shrinks")?;
    let child = analysis_of(&mut run, &library)?;
    File::options().write(true).open(library)?.set_len(0)?;
    signal(child, libc::SIGCONT);
    wait_until("its end", || !maps(child, "shrinks"))?;
    call(&mut run, 1)?;
    run.finish()?.success()?.spans.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn a_library_of_indirect_jumps_is_refused_and_its_process_is_still_read() -> Result<()> {
    let (mock, dir) = (echo_mock()?, TempDir::new()?);
    let function = |name| {
        format!(
            ".globl {name}\n.type {name}, @function\n{name}:\n.cfi_startproc\npush %rbx\n\
             .rept 19000\njmp *%rax\n.endr\n.cfi_endproc\n.size {name}, . - {name}\n"
        )
    };
    fs::write(dir.path().join("jumps.s"), ["SSL_read", "SSL_write", "SSL_free"].map(function).concat())?;
    Command::new("cc")
        .args(["-shared", "-Wl,-z,noexecstack", "-o", "jumps.so", "jumps.s"])
        .current_dir(&dir)
        .run()?;
    let library = dir.path().join("jumps.so");

    let doctor = Process::start(overhear().args(["doctor", "--exe"]).arg(&library))?.wait()?;
    assert!(doctor.stdout.contains("cannot confirm safe hooks"), "{}", doctor.stdout);

    // The real library comes first, so the program uses that.
    let mut client = openssl_client(&mock, "--calls 2")?;
    client.env("LD_PRELOAD", format!("libssl.so.3 {}", library.display()));
    let seen = Observer::new().run(wrap(&mut Command::new("env"), &client))?;
    seen.spans.assert_matches(&mock.ledger());
    assert_eq!(seen.spans.models().len(), 2);
    Ok(())
}

#[test]
fn without_inotify_no_probe_is_placed_and_the_warning_says_why() -> Result<()> {
    for (call, error, remedy) in [
        ("inotify_init1", "EMFILE", "max_user_instances"),
        ("inotify_add_watch", "ENOSPC", "max_user_watches"),
    ] {
        let (mock, library) = (echo_mock()?, PrivateLibssl::new()?);
        let mut client = Process::start(openssl_client(&mock, "--stepwise")?.envs(library.env()))?;
        let [trace, inject] = [format!("--trace={call}"), format!("--inject={call}:error={error}")];
        let strace = ["strace", "-f", "--seccomp-bpf", "-o", "/dev/null", &trace, &inject];
        let watch = Observer::new().launcher(strace).watch(["--pid", &client.pid().to_string()])?;
        client.send_line("")?;
        client.wait_for("answer 1.")?;
        wait_until("the warning", || watch.stderr().contains(remedy))?;
        assert_eq!(breakpoints(client.pid(), &library.path())?, 0);
        client.wait()?.success()?;
        assert!(watch.finish()?.success()?.spans.is_empty());
    }
    Ok(())
}

/// A shell that takes commands on standard input. `"$@"` is a call by a curl that gives up after a second.
fn run_shell(mock: &Mock, dir: &TempDir) -> Result<Session> {
    let mut shell = Command::new("sh");
    shell.args(["-s", "--"]).current_dir(dir);
    wrap(&mut shell, curl_chat(mock, "m").args(["--connect-timeout", "1", "--output", "/dev/null"]));
    let mut run = Observer::new().spawn(&shell)?;
    run.send_line("echo ready.")?;
    run.wait_for("ready.")?;
    Ok(run)
}

fn call(run: &mut Session, number: usize) -> Result<()> {
    run.send_line(&format!(r#""$@" && echo answer {number}. || exit"#))?;
    run.wait_for(&format!("answer {number}."))
}

/// Has the shell start a process that maps the file and makes a handshake. Returns the analysis, stopped.
fn analysis_of(run: &mut Session, library: &Path) -> Result<u32> {
    let script = "import mmap, os, socket, ssl, sys, time; file = open(sys.argv[1]); \
        code = mmap.mmap(file.fileno(), 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC); \
        connection = socket.create_connection(('localhost', os.environ['MOCK_URL'].split(':')[2]), 1); \
        ssl._create_unverified_context().wrap_socket(connection); time.sleep(60)";
    run.send_line(&format!("/usr/bin/python3 -c \"{script}\" {} &", library.display()))?;
    let name = library.to_string_lossy();
    let is_confined = |pid: u32| {
        fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|it| it.contains("Seccomp:\t2"))
    };
    let prober = run.prober()?;
    let mut child = None;
    wait_until("its analysis", || {
        child = descendants(prober).into_iter().find(|pid| maps(*pid, &name) && is_confined(*pid));
        child.is_some()
    })?;
    child.inspect(|child| signal(*child, libc::SIGSTOP)).context("no analysis")
}

fn maps(pid: u32, name: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains(name))
}

/// One segment of 1.7 GB, all of it a hole that is not in memory, so that its analysis takes seconds.
fn huge_library(dir: &TempDir, name: &str) -> Result<PathBuf> {
    const SIZE: u64 = 1_700_000_000;
    let header = [0x01_0102_464c_457f, 0, 1 << 32 | 62 << 16 | 3, 0, 64, 0, 56 << 48 | 64 << 32, 1];
    let segment = [5 << 32 | 1, 0, 0, 0, SIZE, SIZE, 4096];
    let path = dir.path().join(name);
    let mut file = File::create(&path)?;
    file.write_all(&header.into_iter().chain(segment).flat_map(u64::to_le_bytes).collect::<Vec<_>>())?;
    file.set_len(SIZE)?;
    Ok(path)
}
