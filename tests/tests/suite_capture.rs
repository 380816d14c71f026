//! `overhear read` on a gigabyte of an agent's calls, against tshark.
#![cfg(feature = "suites")]

mod recorder;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use overhear_tests::*;
use recorder::{Recorder, agent, agent_script, configure};

const GIGABYTE: u64 = 1_000_000_000;

#[test]
fn a_gigabyte_takes_flat_memory_and_a_tenth_of_tsharks_time() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let [whole, half, spans] = ["whole.pcap", "half.pcap", "spans.jsonl"].map(|name| dir.path().join(name));
    let ledger = in_private_network(|| {
        // Packets as on Ethernet.
        configure("ip link set lo mtu 1500 gso_max_segs 1")?;
        let mock = Mock::start(agent_script())?;
        let recorder = Recorder::start("tcpdump", "lo", "127.0.0.1", &whole)?;
        while whole.metadata()?.len() < GIGABYTE {
            agent(&mock, 120).run()?;
        }
        recorder.stop()?;
        Ok(mock.ledger())
    })?;
    io::copy(&mut File::open(&whole)?.take(GIGABYTE / 2), &mut File::create(&half)?)?;

    let (tshark_seconds, tshark_memory) =
        measure(Command::new("tshark").args(["-Y", "http", "-r"]).arg(&whole))?;
    let read = |file: &Path| measure(overhear().args(["read", "--quiet", "--out"]).args([&spans, file]));
    let (seconds, memory) = read(&whole)?;
    Spans::parse(&fs::read_to_string(&spans)?)?.assert_matches(&ledger);
    let (_, half_memory) = read(&half)?;

    println!("{} calls in {} bytes", ledger.calls.len(), whole.metadata()?.len());
    println!("overhear: {seconds} s, {memory:.0} MiB ({half_memory:.0} MiB for half the file)");
    println!("tshark: {tshark_seconds} s, {tshark_memory:.0} MiB");
    assert!(memory < half_memory * 1.25);
    // Only an optimised build can be compared.
    assert!(tshark_seconds >= 10.0 * seconds, "set OVERHEAR_BIN to a release build");
    Ok(())
}

/// CPU seconds, and peak memory in MiB.
fn measure(command: &Command) -> Result<(f64, f64)> {
    let report = tempfile::NamedTempFile::new()?;
    wrap(Command::new("time").args(["--format=%U %S %M", "--output"]).arg(report.path()), command).read()?;
    let figures: Vec<f64> = fs::read_to_string(&report)?.split_whitespace().flat_map(str::parse).collect();
    Ok((figures[0] + figures[1], figures[2] / 1024.0))
}
