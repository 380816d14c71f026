//! All of these tests again on older kernels, with one CPU and full preemption.

use std::time::Duration;

use overhear_tests::*;

use crate::{models, ready, step};

#[test]
fn linux_6_1() -> Result<()> {
    all_tests_on(Kernel::V6_1, "guests::linux_6_12")
}

#[test]
fn linux_6_12() -> Result<()> {
    all_tests_on(Kernel::V6_12, "guests::linux_6_1")
}

fn all_tests_on(kernel: Kernel, other_guest: &str) -> Result<()> {
    if in_guest() {
        return watch_all();
    }
    openssl_client_path()?;
    let guest = Guest { echo: true, timeout: Duration::from_secs(1200), ..Guest::new(kernel) };
    run_in_guest(&guest, &["--exact", "--skip", other_guest, "--test-threads", "1"])
}

/// It would see every program of a real machine.
fn watch_all() -> Result<()> {
    let (mock, receiver) = (echo_mock()?, Receiver::start()?);
    let mut earlier = ready(&mut openssl_client(&mock, "--stepwise --calls 2 --model earlier")?)?;
    // Its connection is older than `watch`.
    step(&mut earlier, 1)?;
    let watch = Observer::new().args(["--otlp", &receiver.url()]).watch(["--all"])?;
    step(&mut earlier, 2)?;
    curl_chat(&mock, "later").read()?;
    // The mock is in scope too, but no probe can read its TLS.
    let seen = watch.stop()?;
    assert_eq!(models(&seen.spans), ["earlier", "later"]);
    let mut ledger = mock.ledger();
    ledger.calls.remove(0);
    receiver.spans()?.assert_matches(&ledger);
    Ok(())
}
