//! The command runs as it would without overhear, whatever happens to overhear.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::Duration;

use overhear_tests::*;

#[test]
fn the_prober_and_the_parser_are_each_stopped_resumed_and_killed_at_200_random_moments() -> Result<()> {
    const WORKERS: usize = 4;
    let mock = &echo_mock()?;
    scope(|threads| {
        let work = |first| move || (first..400).step_by(WORKERS).try_for_each(|trial| strike(mock, trial));
        let workers: Vec<_> = (0..WORKERS).map(|first| threads.spawn(work(first))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no panic"))
    })
}

/// Signals one of the two while a shell starts new clients, each of which has a timeout and checks its answers.
fn strike(mock: &Mock, trial: usize) -> Result<()> {
    let pause = |purpose: &str, longest_ms: u64| {
        let mut hasher = DefaultHasher::new();
        (trial, purpose).hash(&mut hasher);
        sleep(Duration::from_micros(hasher.finish() % (longest_ms * 1000)));
    };
    let (dir, cgroup) = (tempfile::tempdir()?, Cgroup::new()?);
    let struck = dir.path().join("struck");
    let script =
        r#"echo started.; until [ -e "$0" ]; do "$@" || exit; sleep 0.02; done; "$@" && echo finished."#;
    let mut command = Command::new("sh");
    command.args(["-c", &format!("({script}) || echo failed.")]).arg(&struck);
    wrap(
        &mut command,
        &openssl_client(mock, "--timeout 1000 --calls 2 --reconnect --size 5000 --piece 2000")?,
    );
    // The cgroup ends whatever a trial leaves.
    let enter = ["sh", "-c", r#"echo 0 >"$0/cgroup.procs" && exec "$@""#, &cgroup.path().to_string_lossy()];
    let observer = Observer::new().launcher(enter);
    let watched = (trial % 4 < 2).then(|| Process::start(&mut command)).transpose()?;
    let session = match &watched {
        Some(shell) => observer.watch(["--pid", &shell.pid().to_string()])?,
        None => observer.spawn(&command)?,
    };
    let shell = watched.as_ref().unwrap_or(&session);
    wait_until("the command", || shell.stdout().contains("started."))?;

    let victim = if trial.is_multiple_of(2) { session.prober()? } else { session.pid() };
    pause("stop", 50);
    signal(victim, libc::SIGSTOP);
    // Now and then for longer than a client would wait.
    pause("resume", if trial % 40 < 4 { 2000 } else { 300 });
    signal(victim, libc::SIGCONT);
    pause("kill", 50);
    signal(victim, libc::SIGKILL);
    fs::write(&struck, "")?;

    let ended =
        wait_until("the command", || ["finished.", "failed."].iter().any(|end| shell.stdout().contains(end)));
    let output = shell.stdout() + &shell.stderr();
    assert!(ended.is_ok() && output.contains("finished."), "trial {trial}:\n{output}");
    let members = cgroup.path().join("cgroup.procs");
    wait_until("overhear's other processes to end", || fs::read(&members).is_ok_and(|list| list.is_empty()))
}

#[test]
fn node_survives_its_move_to_huge_pages_and_the_warning_names_that() -> Result<()> {
    let mock = Mock::start(json!([]))?;
    let call = r#"fetch(process.env.OPENAI_BASE_URL + "/chat/completions", {
        method: "POST", body: JSON.stringify({model: "m", messages: [{role: "user", content: "Hello"}]})
    }).then(response => response.text())"#;
    // The first has probes, as another Node on the machine may.
    let script =
        r#"read -r _; for pages in off on on on; do node --use-largepages=$pages --eval "$0" || exit; done"#;
    let mut shell = Process::start(Command::new("sh").args(["-c", script, call]).envs(mock.env()))?;
    let watch = Observer::new().watch(["--pid", &shell.pid().to_string()])?;
    let node = shell.wait()?.success()?;
    assert_eq!(mock.ledger().calls.len(), 4);
    let seen = watch.finish()?.success()?;
    // Node moves nothing on a machine without transparent huge pages, and says so.
    let moved = !node.stderr.contains("Large pages are not");
    assert_eq!(seen.stderr.contains("runs a copy of its TLS code"), moved, "{}{}", node.stderr, seen.stderr);
    Ok(())
}

#[test]
fn releasing_a_hello_keeps_no_other_socket_open() -> Result<()> {
    let seen = in_private_network(|| {
        let mock = Mock::start(json!([]))?;
        Observer::new().run(&system_python(&mock, "busy_sockets.py"))
    })?;
    let report: Value = serde_json::from_str(&seen.stdout)?;
    assert!(report["binds"].as_u64() > Some(1000), "{report}");
    assert_eq!((&report["in_use"], &report["stale_events"]), (&json!(0), &json!(0)));
    Ok(())
}

#[test]
fn strace_works_inside() -> Result<()> {
    let traced = inside(Command::new("strace").args(["-f", "-e", "trace=connect"]), "--calls 3")?;
    assert!(traced.stderr.contains("connect(") && !traced.stderr.contains("SIGTRAP"), "{}", traced.stderr);
    Ok(())
}

#[test]
fn gdb_works_inside() -> Result<()> {
    let mut gdb = Command::new("gdb");
    gdb.args(["-batch", "-nx", "-return-child-result"]);
    for step in ["break SSL_new", "run", "backtrace", "stepi", "continue", "finish", "delete", "continue"] {
        gdb.args(["-ex", step]);
    }
    let debugged = inside(gdb.arg("--args"), "--calls 3 --reconnect")?;
    assert_eq!(debugged.stdout.matches("Breakpoint 1, ").count(), 2, "{}", debugged.stdout);
    assert!(debugged.stdout.contains("exited normally"), "{}", debugged.stdout);
    Ok(())
}

#[test]
fn a_default_deny_seccomp_filter_works_inside() -> Result<()> {
    inside(&mut Command::new("env"), "--calls 3 --reconnect --sandbox").map(drop)
}

fn inside(tool: &mut Command, options: &str) -> Result<Observed> {
    let mock = echo_mock()?;
    let seen = Observer::new().run(wrap(tool, &openssl_client(&mock, options)?))?;
    assert_eq!(mock.ledger().calls.len(), 3);
    seen.spans.assert_matches(&mock.ledger());
    Ok(seen)
}

#[test]
fn ctrl_z_and_ctrl_c_reach_the_command() -> Result<()> {
    let (mock, dir) = (echo_mock()?, tempfile::tempdir()?);
    let mut shell = Command::new("script");
    shell.args(["--quiet", "--flush", "--command", "bash --norc --noediting -i", "/dev/null"]);
    shell.env("OVERHEAR", overhear_path()).env("CLIENT", openssl_client_path()?).env("HISTFILE", "");
    let mut terminal = Process::start(shell.envs(mock.env()).current_dir(&dir))?;
    let mut enter = |keys: &str, reply: &str| terminal.send(keys).and_then(|()| terminal.wait_for(reply));

    enter("\"$OVERHEAR\" run --out spans -- \"$CLIENT\" --stepwise --calls 9\n", "ready.")?;
    enter("\n", "answer 1.")?;
    enter("\x1a", "Stopped")?;
    // A command that still ran would take this line.
    enter("echo $((6 * 7)) from the shell; fg; echo status $?.\n", "42 from the shell")?;
    enter("\n", "answer 2.")?;
    enter("\x03", "gpt-4o")?;
    // bash gives up the rest of a line whose job dies of SIGINT, so the status may have to be asked for again.
    enter("echo status $?.\n", "status 130.")?;
    Spans::parse(&fs::read_to_string(dir.path().join("spans"))?)?.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn the_command_inherits_what_it_would_without_overhear() -> Result<()> {
    let script =
        "pwd; umask; nice; ulimit -a; env | sort | cksum; ls /proc/$$/fd; cat /proc/self/cgroup; read line; echo $line
        exec grep -E '^(Sig(Blk|Ign)|Cap|NoNewPrivs|Seccomp|[UG]id|Groups)' /proc/self/status";
    let state = |observer: &[std::path::PathBuf]| -> Result<String> {
        let mut command = Command::new("sh");
        command.args(["-c", r#"umask 027; ulimit -Sn 777; trap '' HUP; exec "$@" 7</dev/null"#, "-"]);
        let mut process =
            Process::start(command.args(observer).args(["sh", "-c", script]).current_dir("/usr"))?;
        process.send_line("a line of input")?;
        Ok(process.wait()?.success()?.stdout)
    };
    let (with, without) = (state(&[overhear_path(), "run".into(), "--".into()])?, state(&[])?);
    assert_eq!(with, without);
    assert!(with.contains("a line of input"));
    Ok(())
}

#[test]
fn the_commands_status_is_overhears() -> Result<()> {
    let status = |script: &str| -> Result<String> {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#""$0" run -- sh -c "$1"; echo $?"#]).arg(overhear_path()).arg(script);
        Ok(Process::start(&mut shell)?.wait()?.stdout)
    };
    assert_eq!(status("exit 42")?, "42\n");
    assert_eq!(status("kill -KILL $$")?, "137\n");
    Ok(())
}

#[test]
fn sigterm_is_passed_to_the_command() -> Result<()> {
    let script = "trap 'echo asked to stop; exit 3' TERM; echo ready.; while sleep 0.05; do :; done";
    let mut run = Observer::new().spawn(Command::new("sh").args(["-c", script]))?;
    run.wait_for("ready.")?;
    run.signal(libc::SIGTERM);
    let seen = run.finish()?;
    assert_eq!((seen.status.code(), &*seen.stdout), (Some(3), "ready.\nasked to stop\n"));
    Ok(())
}
