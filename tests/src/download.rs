//! The check of a large download, which CI makes small and a slow suite at full size.

use anyhow::Result;
use serde_json::json;

use crate::{Mock, Observer, system_python};

/// An observed process downloads `size` bytes twice, with a length and chunked, between model calls.
pub fn assert_download_is_skipped(size: u64) -> Result<()> {
    let mock = Mock::start(json!([]))?;
    let mut client = system_python(&mock, "habits.py");
    let mut run = Observer::new().listen().spawn(client.args(["download", &size.to_string()]))?;
    run.wait_for_models(1)?;
    let before = run.memory("RssAnon");
    run.send_line("")?;
    run.wait_for("downloaded.")?;
    run.wait_for_models(3)?;

    let growth = run.memory("RssAnon").saturating_sub(before);
    let metrics = run.metrics()?;
    let copied = metrics.sum("overhear_observed_bytes_total", &[]) as u64;
    println!("of {} bytes, {copied} were copied; memory grew by {growth}", 2 * size);
    // What is copied before the skip takes hold depends on scheduling, not on the size.
    assert!(0 < copied && copied < 128 << 20 && growth < 16 << 20);
    run.finish()?.success()?.spans.assert_matches(&mock.ledger());
    Ok(())
}
