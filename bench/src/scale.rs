//! A usual load, and ten times as much.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::client::Client;
use crate::rig::{Observer, Rig};
use crate::table::{Samples, print_head, print_row};
use crate::workload::{Shape, Workload};
use crate::{Args, usage};

/// The name, the client, the observer, the usual size, and the workload of a size.
type Case = (&'static str, Client, Observer, usize, fn(usize) -> Workload);

const HEAD: [&str; 6] = ["Case", "Size", "overhear's CPU, ms", "Times the usual", "Peak, MiB", "Calls right"];
/// The rows of one pass. The usual size is short and so is noisy, and it runs on both sides of the other.
const PASS: [usize; 5] = [0, 0, 1, 0, 0];
/// Passes repeat for this long, so that quick cases get many samples and ten thousand handshakes get one.
const ROUND: Duration = Duration::from_secs(20);

const CASES: [Case; 6] = [
    ("scale/connections", Client::C, Observer::Run, 1000, |size| Workload::concurrent("scale", size)),
    ("scale/body-bytes", Client::C, Observer::Run, 500_000, |size| {
        Workload::serial("scale", Shape::Prompt(size), 10, 1)
    }),
    ("scale/processes", Client::Forking, Observer::Run, 20, |size| Workload::concurrent("scale", size)),
    ("scale/open-tools", Client::C, Observer::Run, 1000, |size| {
        Workload::serial("scale", Shape::OpenTools(size), 1, 1)
    }),
    ("scale/gzip-streams", Client::Anthropic, Observer::Run, 1000, compressed_streams),
    ("scale/gzip-without-priority", Client::Anthropic, Observer::WithoutPriority, 1000, compressed_streams),
];

fn compressed_streams(workers: usize) -> Workload {
    Workload { shape: Shape::CompressedStream, ..Workload::concurrent("scale", workers) }
}

/// Returns whether overhear got every call right.
pub fn measure(args: &Args) -> Result<bool> {
    let mut all_right = true;
    for (index, (name, client, observer, usual, workload)) in
        CASES.iter().filter(|case| args.selects(case.0)).enumerate()
    {
        if index == 0 {
            print_head("Tenfold scale", HEAD);
        }
        let mut rows = [*usual, 10 * usual].map(|size| (size, Samples::default(), Samples::default(), 0, 0));
        let end = Instant::now() + ROUND * args.rounds;
        while Instant::now() < end {
            for row in PASS {
                let (size, cpu, memory, right, calls) = &mut rows[row];
                let workload = workload(*size);
                let mut rig = Rig::start(*client, *observer, &[workload])?;
                let (first, before) = (rig.served, usage::cpu(&rig.own_pids));
                rig.batch(&workload, &workload.requests(first))?;
                usage::settle(&rig.own_pids)?;
                cpu.push(usage::cpu(&rig.own_pids) - before);
                memory.push(usage::peak_memory(&rig.own_pids));
                let range = first..rig.served;
                *calls += range.len();
                *right += rig.finish()?.right(range);
            }
        }
        let usual_cpu = rows[0].1.median();
        for (size, cpu, memory, right, calls) in rows {
            print_row([
                name.to_string(),
                size.to_string(),
                cpu.to_string(),
                format!("{:.1}", cpu.median() / usual_cpu),
                memory.to_string(),
                format!("{right} of {calls}"),
            ]);
            all_right &= right == calls;
        }
    }
    Ok(all_right)
}
