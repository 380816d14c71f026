//! Connections that fail. All addresses are those of the test's own network namespace.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use overhear_machine::CommandExt;
use overhear_model::process::ProcessId;
use overhear_probe::inspect::describe;

use crate::rig::{Event, Rig};

pub fn failures_have_their_address_cause_and_times() -> Result<()> {
    let mut rig = Rig::start()?;
    // A link on which nobody answers, so that the kernel soon gives up asking who has an address.
    let link = "ip link add near type veth peer name far; ip link set near up; ip link set far up
        ip address add 192.0.2.1/24 dev near; ip ntable change name arp_cache dev near retrans 50";
    Command::new("sh").args(["-ec", link]).run()?;
    let silent = rig.call("silent_port")?;
    rig.call("attempt 127.0.0.1 1 5")?;
    rig.call("attempt ::1 2 5")?;
    rig.call("attempt 192.0.2.2 3 30")?;
    rig.call(&format!("attempt 127.0.0.1 {silent} 0.3"))?;
    rig.call(&format!("attempt_until_tcp_gives_up {silent}"))?;
    // It gives up at once. On a busy machine that can take long enough to count.
    let was_quick = rig.call(&format!("attempt 127.0.0.1 {silent} 0"))?.as_f64() < Some(0.1);

    let own_lineage = describe(rig.pid(), ProcessId(1)).lineage;
    let mut failures = Vec::new();
    let mut times = Vec::new();
    for event in rig.finish() {
        if let Event::Failed { lineage, remote, cause, lasted } = event {
            assert_eq!(lineage, own_lineage);
            failures.push(format!("{remote} {cause}"));
            times.push(lasted);
        }
    }
    failures.truncate(if was_quick { usize::MAX } else { 5 });
    let timeout = format!("127.0.0.1:{silent} timeout");
    let expected = [
        "127.0.0.1:1 connection_refused",
        "[::1]:2 connection_refused",
        "192.0.2.2:3 host_unreachable",
        &timeout,
        &timeout,
    ];
    assert_eq!(failures, expected);
    assert!(times[0] < times[3] && times[3] >= Duration::from_millis(300), "{times:?}");
    Ok(())
}

pub fn a_program_that_gets_through_at_another_address_has_not_failed() -> Result<()> {
    let mut rig = Rig::start()?;
    rig.call("fall_back")?;
    let was_brief = rig.call("race")?.as_f64() < Some(1.0);
    let retried = rig.call("retry")?;
    let failures = rig.finish().into_iter().filter_map(|event| match event {
        Event::Failed { remote, cause, .. } if was_brief || cause != "timeout" => {
            Some(format!("{remote} {cause}"))
        }
        _ => None,
    });
    assert_eq!(failures.collect::<Vec<_>>(), [format!("127.0.0.1:{retried} connection_refused")]);
    Ok(())
}
