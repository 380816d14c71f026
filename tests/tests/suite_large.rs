//! Inputs at their full size.
#![cfg(feature = "suites")]

use std::fs::File;
use std::io::Write;
use std::process::Command;

use overhear_tests::*;

#[test]
fn a_2_gib_download_stays_out_of_the_ring_buffer() -> Result<()> {
    assert_download_is_skipped(2 << 30)
}

#[test]
fn ten_300_mb_binaries_start_together() -> Result<()> {
    let (mock, dir) = (Mock::start(json!([]))?, tempfile::tempdir()?);
    let node = Command::new("node").args(["--print", "process.execPath"]).read()?;
    for index in 0..10 {
        let copy = dir.path().join(format!("node-{index}"));
        std::fs::copy(node.trim(), &copy)?;
        // No two have the same content, so that no analysis serves for another.
        let mut file = File::options().append(true).open(copy)?;
        file.set_len(300_000_000)?;
        write!(file, "{} {index}", dir.path().display())?;
    }
    let call = r#"fetch(process.env.OPENAI_BASE_URL + "/chat/completions", {
        method: "POST", body: JSON.stringify({model: "m", messages: [{role: "user", content: "Hello"}]})
    }).then(response => response.text())"#;
    let script =
        r#"for node in ./node-*; do "$node" --eval "$0" & done; wait; echo done.; read -r _ || true"#;
    let mut run = Observer::new()
        .spawn(Command::new("sh").args(["-c", script, call]).envs(mock.env()).current_dir(&dir))?;
    run.wait_for("done.")?;
    let peak = run.memory("VmHWM");
    println!("peak memory {peak}");
    assert!(peak < 256 << 20);
    assert_eq!(mock.ledger().calls.len(), 10);
    // Analysing them all may outlast the hold. A call that is missed then must be reported.
    let (seen, ledger) = (run.finish()?.success()?, mock.ledger());
    println!("{} of 10 calls seen\n{}", seen.spans.len(), seen.stderr);
    assert!(seen.spans.iter().all(|span| ledger.calls.iter().any(|call| span.difference(call).is_none())));
    assert!(
        seen.spans.len() == 10 || seen.stderr.contains("warning") || seen.stderr.contains("may be missing")
    );
    Ok(())
}
