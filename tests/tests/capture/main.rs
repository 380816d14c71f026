//! What the probes copy and whom they leave alone, on this kernel and in guests.

mod breakpoints;
mod guests;
mod habits;
mod hold;
mod openssl;
mod scope;
mod unread;

use std::process::Command;

use overhear_tests::*;

/// Makes a `--stepwise` client's next call, which is its `number`th.
fn step(client: &mut Process, number: usize) -> Result<()> {
    client.send_line("")?;
    client.wait_for(&format!("answer {number}."))
}

/// Starts a client that prints `ready.`.
fn ready(client: &mut Command) -> Result<Process> {
    let mut client = Process::start(client)?;
    client.wait_for("ready.")?;
    Ok(client)
}

/// The models that the spans name, in order.
fn models(spans: &Spans) -> Vec<&str> {
    spans.models().iter().filter_map(|span| span["gen_ai.request.model"].as_str()).collect()
}
