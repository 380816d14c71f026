//! The command runs as it would without overhear, whatever happens to overhear.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::Duration;

use overhear_tests::*;

#[test]
fn killed_or_stopped_at_a_hundred_random_moments() -> Result<()> {
    const WORKERS: usize = 5;
    let mock = &echo_mock()?;
    scope(|threads| {
        let work = |first| move || (first..100).step_by(WORKERS).try_for_each(|trial| strike(mock, trial));
        let workers: Vec<_> = (0..WORKERS).map(|first| threads.spawn(work(first))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no panic"))
    })
}

/// Signals some or all of overhear while the command starts new clients, each of which checks its answers.
fn strike(mock: &Mock, trial: usize) -> Result<()> {
    let random = |purpose: &str| {
        let mut hasher = DefaultHasher::new();
        (trial, purpose).hash(&mut hasher);
        hasher.finish()
    };
    let (dir, cgroup) = (tempfile::tempdir()?, Cgroup::new()?);
    let struck = dir.path().join("struck");
    let script = r#"echo started.; until [ -e "$0" ]; do "$@" || exit; done; "$@" && echo finished."#;
    let mut command = Command::new("sh");
    command.args(["-c", &format!("({script}) || echo failed.")]).arg(&struck);
    wrap(&mut command, &openssl_client(mock, "--calls 3 --reconnect --size 20000 --piece 2000")?);
    // The cgroup ends whatever a trial leaves.
    let enter = ["sh", "-c", r#"echo 0 >"$0/cgroup.procs" && exec "$@""#, &cgroup.path().to_string_lossy()];
    let run = Observer::new().launcher(enter).spawn(&command)?;
    wait_until("the command", || run.stdout().contains("started."))?;

    let signal = if trial.is_multiple_of(2) { libc::SIGKILL } else { libc::SIGSTOP };
    let mut victims = run.own_pids();
    if let Some(&one) = victims.get(random("victim") as usize % (victims.len() + 1)) {
        victims = vec![one];
    }
    sleep(Duration::from_micros(random("moment") % 300_000));
    for &pid in &victims {
        // SAFETY: `kill` takes no pointers.
        unsafe { libc::kill(pid as i32, signal) };
    }
    fs::write(&struck, "")?;

    let ended =
        wait_until("the command", || ["finished.", "failed."].iter().any(|end| run.stdout().contains(end)));
    let output = run.stdout() + &run.stderr();
    assert!(ended.is_ok() && output.contains("finished."), "trial {trial}, signal {signal}:\n{output}");
    if signal == libc::SIGSTOP {
        run.signal_group(libc::SIGCONT);
        for &pid in &victims {
            // SAFETY: as above.
            unsafe { libc::kill(pid as i32, libc::SIGCONT) };
        }
        run.finish()?.success()?;
    }
    let members = cgroup.path().join("cgroup.procs");
    wait_until("overhear's other processes to end", || fs::read(&members).is_ok_and(|list| list.is_empty()))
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
