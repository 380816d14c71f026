//! `read` on a recording of plaintext calls, then `show` and `report` on its spans.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use overhear_tests::{CommandExt, Process, Spans, overhear};

use crate::client::Client;
use crate::rig::{Observer, Rig, by_id};
use crate::table::{Samples, print_head, print_row};
use crate::workload::{Shape, Workload};
use crate::{Args, usage};

const TRAFFIC: [Workload; 3] = [
    Workload::serial("small", Shape::Prompt(100), 5000, 1),
    Workload::serial("stream", Shape::Stream { events: 200, pace_ms: 0 }, 200, 1),
    Workload::serial("agent", Shape::Agent(100), 1, 5),
];

const COMMANDS: [(&str, &str, &[&str]); 3] = [
    ("files/read", "calls.pcap", &["read", "--quiet", "--out", "spans.jsonl"]),
    ("files/show", "spans.jsonl", &["show"]),
    ("files/report", "spans.jsonl", &["report", "-o", "report.html"]),
];

pub fn measure(args: &Args) -> Result<()> {
    if !COMMANDS.iter().any(|command| args.selects(command.0)) {
        return Ok(());
    }
    let dir = tempfile::tempdir()?;
    let mut rig = Rig::start(Client::Plain, Observer::Nothing, &TRAFFIC)?;
    let (first, filter) = (rig.served, format!("port {}", rig.mock.address().port()));
    let flags = ["-i", "lo", "-Zroot", "-B262144", "-w", "calls.pcap", &filter];
    let mut tcpdump = Process::start(Command::new("tcpdump").args(flags).current_dir(&dir))?;
    tcpdump.wait_for("listening")?;
    for workload in TRAFFIC {
        (0..workload.batches)
            .try_for_each(|_| rig.batch(&workload, &workload.requests(rig.served)).map(drop))?;
    }
    // The kernel hands tcpdump its last block after a second.
    sleep(Duration::from_secs(2));
    tcpdump.signal(Signal::SIGINT as i32);
    tcpdump.wait()?.success()?;

    let mut times: [Samples; 3] = Default::default();
    for _ in 0..2 * args.rounds {
        fs::write(dir.path().join("spans.jsonl"), "")?;
        for ((_, input, words), samples) in COMMANDS.iter().zip(&mut times) {
            let mut command = overhear();
            command.args(*words).arg(input).current_dir(&dir).stdout(Stdio::null()).stderr(Stdio::null());
            samples.push(usage::children_cpu(|| command.run())?);
        }
    }
    let spans = Spans::parse(&fs::read_to_string(dir.path().join("spans.jsonl"))?)?;
    let verdicts = by_id(&spans, &rig.mock.ledger().calls[first..]);
    ensure!(!verdicts.contains(&false), "`read` missed calls. tcpdump said:\n{}", tcpdump.stderr());

    print_head(
        &format!("Files: {} calls, {} spans", verdicts.len(), spans.len()),
        ["Case", "Input, MB", "CPU, ms"],
    );
    for ((name, input, _), samples) in COMMANDS.iter().zip(times) {
        let megabytes = fs::metadata(dir.path().join(input))?.len() / 1_000_000;
        print_row([name.to_string(), megabytes.to_string(), samples.to_string()]);
    }
    Ok(())
}
