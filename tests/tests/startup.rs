//! Who may start overhear, and what it says when it cannot start.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use overhear_tests::*;

const USER_ID: u32 = 47_113;

#[test]
fn a_user_with_sudo_rights_stays_that_user() -> Result<()> {
    with_user(true, |home| {
        let mock = echo_mock()?;
        let script =
            r#"id; pwd; echo "$HOME $PATH $KEPT"; grep CapEff /proc/self/status; ./client >/dev/null"#;
        let run = |words: &[&str]| {
            let mut command = as_user(home);
            command
                .args(["KEPT=kept", &format!("MOCK_URL={}", mock.url())])
                .args(words)
                .args(["sh", "-c", script]);
            Process::start(&mut command)?.wait()?.success()
        };
        let observed = run(&["./overhear", "run", "--out", "spans", "--"])?;
        Spans::parse(&fs::read_to_string(home.join("spans"))?)?.assert_matches(&mock.ledger());
        let file = fs::metadata(home.join("spans"))?;
        assert_eq!((file.uid(), file.mode() & 0o777), (USER_ID, 0o600));
        assert_eq!(observed.stdout, run(&[])?.stdout);
        assert!(observed.stdout.starts_with(&format!("uid={USER_ID}(")), "{}", observed.stdout);
        Ok(())
    })
}

#[test]
fn under_sudo_the_command_runs_as_the_invoking_user() -> Result<()> {
    with_user(true, |home| {
        let mock = echo_mock()?;
        let script =
            format!("id; grep CapEff /proc/self/status; MOCK_URL={} ./client >/dev/null", mock.url());
        let run = |words: &[&str]| {
            Process::start(as_user(home).args(words).args(["sh", "-c", &script]))?.wait()?.success()
        };
        let observed = run(&["sudo", "./overhear", "run", "--out", "spans", "--"])?;
        Spans::parse(&fs::read_to_string(home.join("spans"))?)?.assert_matches(&mock.ledger());
        assert_eq!(observed.stdout, run(&[])?.stdout);
        Ok(())
    })
}

#[test]
fn without_privileges() -> Result<()> {
    with_user(false, |home| {
        refused(as_user(home).args(["./overhear", "run"]).args(COMMAND), &["root", "sudo"])?;
        refused(as_user(home).args(["PATH=/nowhere", "./overhear", "run"]).args(COMMAND), &["root"])?;
        refused(as_user(home).args(["./overhear", "watch", "--exe"]).arg(home.join("client")), &["root"])
    })
}

#[test]
fn on_an_old_kernel() -> Result<()> {
    refused(
        Command::new("setarch").arg("--uname-2.6").arg(overhear_path()).arg("run").args(COMMAND),
        &["5.10"],
    )
}

#[test]
fn on_a_kernel_without_btf() -> Result<()> {
    in_private_mounts(|| {
        Command::new("mount").args(["-t", "tmpfs", "none", "/sys/kernel/btf"]).run()?;
        refused(overhear().arg("run").args(COMMAND), &["BTF"])
    })
}

#[test]
fn with_a_bad_flag_or_endpoint() -> Result<()> {
    for (flags, named) in [
        (&["--otpl", "x"][..], &["--otpl", "--otlp"][..]),
        (&["--max-memory", "lots"], &["--max-memory"]),
        (&["--otlp", "localhost:4317"], &["http://"]),
        (&["--otlp", "ftp://127.0.0.1"], &["http://"]),
        (&["--otlp", "http://127.0.0.1:99999"], &["--otlp"]),
        (&["--out", "/nowhere/spans"], &["/nowhere/spans"]),
        (&["--config", "/nowhere/overhear.toml"], &["/nowhere/overhear.toml"]),
    ] {
        refused(overhear().arg("run").args(flags).args(COMMAND), named)?;
    }
    let unknown =
        [("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "smoke")];
    refused(overhear().arg("run").args(COMMAND).envs(unknown), &["OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"])
}

#[test]
fn with_an_endpoint_where_nothing_listens() -> Result<()> {
    in_private_network(|| {
        refused(
            overhear().args(["run", "--otlp", "http://127.0.0.1:4318"]).args(COMMAND),
            &["127.0.0.1:4318"],
        )
    })
}

#[test]
fn with_a_missing_command_or_scope() -> Result<()> {
    refused(overhear().args(["run", "--", "/nowhere/agent"]), &["agent", "No such file"])?;
    refused(overhear().arg("watch"), &["--pid"])?;
    refused(overhear().args(["watch", "--pid", "2147483647"]), &["2147483647"])?;
    refused(overhear().args(["watch", "--cgroup", "/nowhere"]), &["/nowhere"])
}

const COMMAND: [&str; 3] = ["--", "/bin/echo", "started"];

/// It fails with a short message that has each of `words`, and the command never starts.
fn refused(overhear: &mut Command, words: &[&str]) -> Result<()> {
    let Ended { status, stdout, stderr } = Process::start(overhear)?.wait()?;
    let case = format!("{:?}: {status}\n{stdout}{stderr}", overhear.get_args().collect::<Vec<_>>());
    assert!(status.code() > Some(0) && stdout.is_empty(), "{case}");
    assert!(words.iter().all(|word| stderr.contains(word)), "{words:?} missing from {case}");
    assert!(stderr.lines().count() <= 10 && !stderr.contains("panicked"), "{case}");
    Ok(())
}

/// Adds a user whose home has `overhear` and `client`. Overlays keep the account and sudo's files off the machine.
fn with_user(sudoer: bool, test: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    const SETUP: &str = r#"
        mount -t tmpfs none "$SCRATCH"
        cd "$SCRATCH"
        mkdir home
        cp "$OVERHEAR" home/overhear
        cp "$CLIENT" home/client
        for dir in etc var; do
            mkdir $dir $dir.work
            mount -t overlay -o lowerdir=/$dir,upperdir=$dir,workdir=$dir.work none /$dir
        done
        mount -t tmpfs none /run
        /usr/sbin/useradd --no-log-init --uid "$USER_ID" --groups users --home-dir "$SCRATCH/home" overhear-test
        chown -R overhear-test: home
        echo "$SUDOERS" >/etc/sudoers.d/overhear-test"#;
    let scratch = tempfile::tempdir()?;
    let client = openssl_client_path()?;
    in_private_mounts(|| {
        Command::new("sh")
            .args(["-ec", SETUP])
            .envs([("SCRATCH", scratch.path()), ("OVERHEAR", &overhear_path()), ("CLIENT", &client)])
            .env("USER_ID", USER_ID.to_string())
            .env("SUDOERS", if sudoer { "overhear-test ALL=(ALL) NOPASSWD: ALL" } else { "" })
            .read()?;
        test(&scratch.path().join("home"))
    })
}

/// Ends in `env`, so variables and a command follow. It has no terminal at which sudo could ask for a password.
fn as_user(home: &Path) -> Command {
    let mut command = Command::new("setsid");
    command.args(["--wait", "setpriv", "--reuid=overhear-test", "--regid=overhear-test", "--init-groups"]);
    command
        .args(["env", "-i", "PATH=/usr/bin:/bin:/opt/of-the-user"])
        .arg(format!("HOME={}", home.display()));
    command.current_dir(home);
    command
}
