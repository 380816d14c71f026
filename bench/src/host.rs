//! What overhear costs apart from model calls: idling, starting, handshakes, other traffic and other processes.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{self, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use overhear_tests::{
    CommandExt, Mock, Process, Value, echo_mock, has_link, json, openssl_client, overhear, overhear_pids,
    project_dir, wait_until, wrap,
};

use crate::table::{Samples, print_head, print_row};
use crate::{Args, usage};

/// Given the number of rounds, returns what it measured.
type Case = fn(u32) -> Result<Figures>;

#[derive(Default)]
struct Figures(Vec<(String, Samples)>);

const CASES: [(&str, Case); 7] = [
    ("host/idle", idle),
    ("host/start", start),
    ("host/handshake", handshake),
    ("host/outsider", outsider),
    ("host/outsider-socket", |rounds| outsider_bytes(rounds, 1_000_000, UnixStream::pair)),
    ("host/outsider-packets", |rounds| outsider_bytes(rounds, 200_000, tcp_pair)),
    ("host/download", download),
];

pub fn measure(args: &Args) -> Result<()> {
    for (index, (name, case)) in CASES.iter().filter(|case| args.selects(case.0)).enumerate() {
        if index == 0 {
            print_head("Apart from model calls", ["Case", "Figure", "Value"]);
        }
        for (figure, samples) in case(args.rounds)?.0 {
            print_row([name.to_string(), figure, samples.to_string()]);
        }
    }
    Ok(())
}

impl Figures {
    fn push(&mut self, name: &str, value: f64) {
        let index = self.0.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            self.0.push((name.to_owned(), Samples::default()));
            self.0.len() - 1
        });
        self.0[index].1.push(value);
    }
}

fn idle(rounds: u32) -> Result<Figures> {
    const SECONDS: u64 = 3;
    let sleeper = Process::start(Command::new("sleep").arg("infinity"))?;
    let mut watch = Process::start(overhear().args(["watch", "--pid", &sleeper.pid().to_string()]))?;
    watch.wait_for("watching")?;
    let observers = [("run", observe("exec sleep infinity")?), ("watch", watch)];
    let pids = observers.each_ref().map(|(_, process)| overhear_pids(process.pid()));
    usage::settle(&pids.concat())?;

    let mut figures = Figures::default();
    for _ in 0..rounds {
        let before = pids.each_ref().map(|pids| usage::cpu(pids));
        sleep(Duration::from_secs(SECONDS));
        for (((name, _), pids), before) in observers.iter().zip(&pids).zip(before) {
            figures
                .push(&format!("`{name}`, % of a core"), (usage::cpu(pids) - before) / 10.0 / SECONDS as f64);
        }
    }
    figures.push("`watch`, MiB", usage::peak_memory(&pids[1]));
    Ok(figures)
}

fn start(rounds: u32) -> Result<Figures> {
    let mut figures = Figures::default();
    for _ in 0..10 * rounds {
        let bare = elapsed_ms(&mut Command::new("true"))?;
        let added = elapsed_ms(overhear().args(["run", "--quiet", "--", "true"]))? - bare;
        let python = elapsed_ms(Command::new("/usr/bin/python3").args(["-c", "pass"]))?;
        figures.push("Added by `overhear run -- true`, ms", added);
        figures.push("`python3 -c pass`, ms", python);
        figures.push("Ratio", added / python);
    }
    Ok(figures)
}

/// The first handshake of a new process, which is held until that has its probes.
fn handshake(rounds: u32) -> Result<Figures> {
    let mock = echo_mock()?;
    let client = openssl_client(&mock, "")?;
    let start_shell = |mut outer: Command| {
        let script = ["-c", r#"while read -r _; do "$@"; done"#, "-"];
        Process::start(wrap(&mut outer, wrap(Command::new("sh").args(script), &client)))
    };
    let mut run = overhear();
    run.args(["run", "--quiet", "--"]);
    let mut shells =
        [start_shell(Command::new("env"))?, start_shell(run)?, start_shell(Command::new("env"))?];
    let mut watch =
        Process::start(overhear().args(["watch", "--quiet", "--pid", &shells[2].pid().to_string()]))?;
    watch.wait_for("watching")?;

    let mut figures = Figures::default();
    for done in 0..20 * rounds as usize {
        let mut times = Vec::new();
        for shell in &mut shells {
            // Programs seldom start back to back, and the kernel is slower to attach after a pause.
            sleep(Duration::from_millis(100));
            shell.send_line("")?;
            wait_until("a handshake", || shell.stdout().matches('\n').count() > done)?;
            let report: Value = shell.stdout().lines().last().unwrap_or_default().parse()?;
            times.push(report["longest_handshake_us"].as_f64().context("no time")? / 1e3);
        }
        figures.push("Unobserved, ms", times[0]);
        figures.push("Added by `run`, ms", times[1] - times[0]);
        figures.push("Added by `watch`, ms", times[2] - times[0]);
    }
    Ok(figures)
}

fn outsider(rounds: u32) -> Result<Figures> {
    let copy_bytewise = || {
        in_slices(500_000, |count| {
            let words = ["if=/dev/zero", "of=/dev/null", "bs=1", "status=none", &format!("count={count}")];
            usage::children_cpu(|| Command::new("dd").args(words).run())
        })
    };
    let cases: [(&str, Observe); 3] = [
        ("`run`", || Ok(vec![observe("exec sleep infinity")?])),
        // The middle `cat` has read nothing from its pipe, so it may yet prove to be an MCP server.
        ("`run` with a possible MCP server", || Ok(vec![observe("sleep infinity | cat | cat")?])),
        ("`watch` with an MCP server", watch_a_server),
    ];
    let mut figures = Figures::default();
    for _ in 0..5 * rounds {
        for (name, start) in cases {
            let before = copy_bytewise()?;
            let observer = start()?;
            usage::settle(&overhear_pids(observer[0].pid()))?;
            let beside = copy_bytewise()?;
            drop(observer);
            sleep(Duration::from_millis(300));
            let alone = (before + copy_bytewise()?) / 2.0;
            figures.push("A million system calls, CPU ms", alone);
            figures.push(&format!("Added beside {name}, %"), (beside / alone - 1.0) * 100.0);
        }
    }
    Ok(figures)
}

/// The time of `count` steps, at the pace of their median slice. A shared machine is slow for moments at a time.
fn in_slices(count: u32, mut time: impl FnMut(u32) -> Result<f64>) -> Result<f64> {
    const SLICES: u32 = 50;
    let mut times = Samples::default();
    for _ in 0..SLICES {
        times.push(time(count / SLICES)?);
    }
    Ok(times.median() * f64::from(SLICES))
}

/// Starts overhear, which is the first of the processes, and what it observes.
type Observe = fn() -> Result<Vec<Process>>;

fn watch_a_server() -> Result<Vec<Process>> {
    let [client, server] =
        ["client.py", "server.py"].map(|it| project_dir().join("tests/clients/stdio").join(it));
    let mut client =
        Process::start(Command::new("python3").arg(client).args(["pipe", "python3"]).arg(server))?;
    client.wait_for("ready.")?;
    let mut watch = Process::start(overhear().args(["watch", "--pid", &client.pid().to_string()]))?;
    watch.wait_for("watching")?;
    let is_probed = |pid| has_link(pid, "uprobe_multi");
    wait_until("the server's probes", || overhear_pids(watch.pid()).into_iter().any(is_probed))?;
    Ok(vec![watch, client])
}

/// Traffic on a pair of sockets outside the scope.
fn outsider_bytes<S: Read + Write>(
    rounds: u32,
    count: u32,
    pair: fn() -> io::Result<(S, S)>,
) -> Result<Figures> {
    let exchange = || -> Result<f64> {
        let (mut near, mut far) = pair()?;
        in_slices(count, |count| {
            let before = usage::cpu(&[process::id()]);
            for _ in 0..count {
                near.write_all(&[0])?;
                far.read_exact(&mut [0])?;
            }
            Ok(usage::cpu(&[process::id()]) - before)
        })
    };
    let mut figures = Figures::default();
    for _ in 0..3 * rounds {
        let before = exchange()?;
        let observer = observe("exec sleep infinity")?;
        usage::settle(&overhear_pids(observer.pid()))?;
        let beside = exchange()?;
        drop(observer);
        sleep(Duration::from_millis(300));
        let alone = (before + exchange()?) / 2.0;
        figures.push(&format!("{count} bytes sent and received one by one, CPU ms"), alone);
        figures.push("Added beside `run`, %", (beside / alone - 1.0) * 100.0);
    }
    Ok(figures)
}

fn tcp_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    near.set_nodelay(true)?;
    Ok((near, listener.accept()?.0))
}

/// It takes 17 s each way, so there is one for every two rounds.
fn download(rounds: u32) -> Result<Figures> {
    const BYTES: u64 = 2 << 30;
    let mock = Mock::start(json!([]))?;
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--fail",
        "--http1.1",
        "--output",
        "/dev/null",
        "--write-out",
        "%{speed_download}",
    ]);
    curl.args(["--limit-rate", "125000000"]).arg(format!("{}/download/{BYTES}", mock.url())).envs(mock.env());
    let mut observed = overhear();
    wrap(observed.args(["run", "--quiet", "--"]), &curl);

    let mut figures = Figures::default();
    for _ in 0..rounds.div_ceil(2) {
        for (name, command) in [("Unobserved", &mut curl), ("Observed", &mut observed)] {
            let mut speed = String::new();
            let cpu = usage::children_cpu(|| {
                speed = Process::start(command)?.wait()?.success()?.stdout;
                Ok(())
            })?;
            figures.push(&format!("{name}, Mbit/s"), speed.parse::<f64>()? * 8e-6);
            figures.push(&format!("{name}, CPU ms of curl and the parser"), cpu);
        }
    }
    Ok(figures)
}

/// A shell script under `overhear run`, which has begun.
fn observe(script: &str) -> Result<Process> {
    let mut run =
        Process::start(overhear().args(["run", "--", "sh", "-c", &format!("echo begun; {script}")]))?;
    run.wait_for("begun")?;
    Ok(run)
}

fn elapsed_ms(command: &mut Command) -> Result<f64> {
    let started = Instant::now();
    command.stdin(Stdio::null()).stdout(Stdio::null()).run()?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}
