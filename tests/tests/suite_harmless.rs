//! CPython's and Go's own tests give the same results bare, under `run` and under `watch`.
//!
//! With `--nocapture` it prints how many tests ran, what overhear observed, and which tests were tried again.

#![cfg(feature = "suites")]

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::ensure;
use overhear_tests::*;

/// How often a test whose results differ is run again in each mode.
const RETRIES: usize = 5;
/// More differences than this in one run are not put down to chance.
const MAX_FLAKY: usize = 8;
const LONGEST_RUN: Duration = Duration::from_secs(20 * 60);
/// Waits for a line before it starts the tests, and for the end of its input after them.
const SHELL: &str = r#"read -r _; "$@" </dev/null >"$LOG" 2>&1; echo "ended with $?"; read -r _; true"#;

#[test]
fn cpython_ssl() -> Result<()> {
    compare(&Tests::cpython("test_ssl")?, 150)
}

#[test]
fn cpython_socket() -> Result<()> {
    compare(&Tests::cpython("test_socket")?, 400)
}

#[test]
fn cpython_subprocess() -> Result<()> {
    compare(&Tests::cpython("test_subprocess")?, 250)
}

#[test]
fn cpython_asyncio() -> Result<()> {
    compare(&Tests::cpython("test_asyncio")?, 2000)
}

#[test]
fn go_crypto_tls() -> Result<()> {
    compare(&Tests::go("crypto/tls")?, 500)
}

#[test]
fn go_net_http() -> Result<()> {
    compare(&Tests::go("net/http")?, 1000)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Bare,
    Run,
    Watch,
}

const MODES: [Mode; 3] = [Mode::Bare, Mode::Run, Mode::Watch];

enum Tests {
    CPython { python: PathBuf, module: &'static str },
    Go { binary: PathBuf, source: PathBuf },
}

struct Results {
    /// `PASS`, `FAIL` or `SKIP`, by the test's name.
    outcomes: BTreeMap<String, String>,
    observed_bytes: u64,
    time: Duration,
    log: String,
}

/// At least `least_passed` tests must pass bare, since tests that cannot run are equal in any mode.
fn compare(tests: &Tests, least_passed: usize) -> Result<()> {
    let first = run_in_each_mode(tests, &BTreeSet::new())?;
    for (mode, results) in MODES.iter().zip(&first) {
        let [passed, failed, skipped] = ["PASS", "FAIL", "SKIP"].map(|outcome| results.count(outcome));
        let Results { observed_bytes: bytes, time, .. } = results;
        println!(
            "{mode:?}: {passed} passed, {failed} failed, {skipped} skipped in {time:.0?}; {bytes} bytes observed"
        );
        ensure!(*mode == Mode::Bare || *bytes > 0, "{mode:?} observed nothing");
    }
    ensure!(first[0].count("PASS") >= least_passed, "too few tests pass bare:\n{}", first[0].log);

    let names = first.iter().flat_map(|results| results.outcomes.keys());
    let differs = |name: &&String| first.iter().any(|results| results.of(name) != first[0].of(name));
    let differing: BTreeSet<&str> = names.filter(differs).map(String::as_str).collect();
    if differing.is_empty() {
        return Ok(());
    }
    // Go names a subtest `Test/sub`, and runs it only with its test.
    let again: BTreeSet<&str> = differing.iter().filter_map(|name| name.split('/').next()).collect();
    ensure!(again.len() <= MAX_FLAKY, "many results differ: {again:#?}");
    let retries: Vec<_> = (0..RETRIES).map(|_| run_in_each_mode(tests, &again)).collect::<Result<_>>()?;

    let mut harmed = Vec::new();
    // A subtest may have a random name. Its test's result includes its own.
    for name in again.iter().copied() {
        let rounds = || [&first].into_iter().chain(&retries);
        let [bare, run, watch] =
            [0, 1, 2].map(|mode| rounds().map(|all| all[mode].of(name)).collect::<Vec<_>>());
        println!("{name}\n  Bare  {bare:?}\n  Run   {run:?}\n  Watch {watch:?}");
        // Once may be chance. A result that comes back under overhear, and never without it, is not.
        let is_new = |outcome: &&&str| **outcome != "PASS" && !bare.contains(outcome);
        if [run, watch].iter().any(|outcomes| outcomes.iter().filter(is_new).count() > 1) {
            harmed.push(name);
        }
    }
    let logs = retries.last().into_iter().flatten().map(|results| results.log.as_str());
    ensure!(harmed.is_empty(), "overhear changes the results of {harmed:#?}\n{}", logs.collect::<String>());
    Ok(())
}

/// The modes run side by side, each in its own network and folder, since these tests mostly wait.
fn run_in_each_mode(tests: &Tests, only: &BTreeSet<&str>) -> Result<Vec<Results>> {
    thread::scope(|scope| {
        let threads = MODES.map(|mode| {
            scope.spawn(move || in_private_network(|| run(tests, only, mode)).context(format!("{mode:?}")))
        });
        threads.into_iter().map(|thread| thread.join().expect("the run does not panic")).collect()
    })
}

fn run(tests: &Tests, only: &BTreeSet<&str>, mode: Mode) -> Result<Results> {
    let (mock, folder) = (Mock::start(json!([]))?, tempfile::tempdir()?);
    let log = folder.path().join("log");
    let mut shell = Command::new("sh");
    shell.args(["-c", SHELL, "sh"]).env("LOG", &log).current_dir(&folder);
    wrap(&mut shell, &tests.command(only, &mock));

    let started = Instant::now();
    let observer = Observer::new().args(["--quiet"]).listen();
    let observed_bytes = match mode {
        Mode::Bare => run_to_end(&mut Process::start(&mut shell)?).map(|()| 0)?,
        Mode::Run => {
            let mut session = observer.spawn(&shell)?;
            run_to_end(&mut session)?;
            observed_bytes(session, &mock, Session::finish)?
        }
        Mode::Watch => {
            let mut shell = Process::start(&mut shell)?;
            let session = observer.watch(["--pid", &shell.pid().to_string()])?;
            run_to_end(&mut shell)?;
            observed_bytes(session, &mock, Session::stop)?
        }
    };
    Results::parse(String::from_utf8_lossy(&fs::read(log)?).into_owned(), observed_bytes, started.elapsed())
}

fn run_to_end(shell: &mut Process) -> Result<()> {
    shell.send_line("")?;
    let started = Instant::now();
    while !shell.stdout().contains("ended with") {
        ensure!(started.elapsed() < LONGEST_RUN, "the tests hang\n{}", shell.stderr());
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// Also checks that the call with which CPython's process ends has its span.
fn observed_bytes(session: Session, mock: &Mock, end: fn(Session) -> Result<Observed>) -> Result<u64> {
    session.wait_for_models(mock.ledger().calls.len())?;
    let bytes = session.metrics()?.sum("overhear_observed_bytes_total", &[]);
    print!("{}", end(session)?.success()?.stderr);
    Ok(bytes as u64)
}

impl Tests {
    /// Debian's interpreter is unpacked with its tests, since they must be of one version.
    fn cpython(module: &'static str) -> Result<Self> {
        let packages =
            "python3.11-minimal libpython3.11-minimal libpython3.11-stdlib libpython3.11-testsuite";
        let dir = cached("cpython-tests", packages, |dir| {
            let unpack =
                "apt-get download $0 && for deb in *.deb; do dpkg-deb --extract $deb . && rm $deb; done";
            Command::new("sh").args(["-ec", unpack, packages]).current_dir(dir).read()?;
            // Debian does this on installing. The tests start hundreds of interpreters.
            let mut compile = Command::new(dir.join("usr/bin/python3.11"));
            compile
                .args(["-m", "compileall", "-q", "-x", "/tests?/"])
                .arg(dir.join("usr/lib/python3.11"))
                .run()
        })?;
        Ok(Self::CPython { python: dir.join("usr/bin/python3.11"), module })
    }

    fn go(package: &str) -> Result<Self> {
        let go = go()?;
        let dir = cached("go-tests", (&go, package), |dir| {
            let mut build = Command::new(&go);
            build.args(["test", "-c", "-vet=off", "-o", "go.test", package]).current_dir(dir);
            build.env("CGO_ENABLED", "0").env("GOTOOLCHAIN", "local").run()
        })?;
        let root = Command::new(&go).args(["env", "GOROOT"]).read()?;
        Ok(Self::Go { binary: dir.join("go.test"), source: [root.trim(), "src", package].iter().collect() })
    }

    /// Runs the tests in `only`, or all if it is empty.
    fn command(&self, only: &BTreeSet<&str>, mock: &Mock) -> Command {
        match self {
            Self::CPython { python, module } => {
                let mut command = Command::new(python);
                command.arg(project_dir().join("tests/clients/cpython_tests.py")).arg(module).args(only);
                command.envs(mock.env());
                command
            }
            Self::Go { binary, source } => {
                let names: Vec<_> = only.iter().map(|name| format!("^{name}$")).collect();
                let mut command = Command::new(binary);
                // The short mode is the one that Go's own build runs. It uses no outside network.
                command.args(["-test.v", "-test.short", "-test.run", &names.join("|")]).current_dir(source);
                command
            }
        }
    }
}

impl Results {
    /// A process that died halfway is an error at once, since its tests may well pass one by one.
    fn parse(log: String, observed_bytes: u64, time: Duration) -> Result<Self> {
        ensure!(log.lines().any(|line| matches!(line, "PASS" | "FAIL")), "the tests broke off:\n{log}");
        let outcome = |line: &str| {
            let (outcome, name) = line.trim_start().strip_prefix("--- ")?.split_once(": ")?;
            Some((name.split(' ').next()?.to_owned(), outcome.to_owned()))
        };
        Ok(Self { outcomes: log.lines().filter_map(outcome).collect(), observed_bytes, time, log })
    }

    fn of(&self, name: &str) -> &str {
        self.outcomes.get(name).map_or("not run", String::as_str)
    }

    fn count(&self, outcome: &str) -> usize {
        self.outcomes.values().filter(|known| *known == outcome).count()
    }
}
