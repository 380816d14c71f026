//! Database connections, which are copied only for agents, and other bytes that are skipped.

use anyhow::{Context, Result};
use overhear_model::chunk::Direction::{Received, Sent};
use overhear_model::chunk::Skip;

use crate::rig::{Event, Rig, sent};

pub fn a_query_right_after_the_first_call_is_copied() -> Result<()> {
    let mut rig = Rig::start()?;
    // A process of its own for each, since a call wakes the whole process.
    for (worker, transport) in ["plain", "tls"].into_iter().enumerate() {
        rig.call("start_worker")?;
        rig.call(&format!("tell {worker} connect db {transport}"))?;
        assert_eq!(sent(&rig.read()?), ["db / greeting\n"]);
        rig.call(&format!("tell {worker} connect GET {transport}"))?;
        rig.call(&format!("tell {worker} ask db unseen"))?;
        assert_eq!(sent(&rig.read()?), ["GET / greeting\n"]);

        rig.call(&format!("tell {worker} connect POST {transport}"))?;
        rig.call(&format!("tell {worker} ask db query"))?;
        let query = [
            Event::Gap(Received),
            Event::Gap(Sent),
            Event::Data(Sent, "query\n".into()),
            Event::Data(Received, "ok\n".into()),
        ];
        assert_eq!(rig.read()?[2..], query, "{transport}");
    }
    Ok(())
}

pub fn tls_that_begins_after_plain_bytes_is_read_from_its_first_write() -> Result<()> {
    let mut rig = Rig::start()?;
    // Only a process's first handshake brings its probes.
    for (worker, transport) in ["postgresql", "mysql"].into_iter().enumerate() {
        rig.call("start_worker")?;
        rig.call(&format!("tell {worker} connect db {transport}"))?;
        assert_eq!(sent(&rig.read()?).last(), Some(&"db / greeting\n"), "{transport}");
    }
    Ok(())
}

pub fn a_call_wakes_older_descendants_and_no_one_else() -> Result<()> {
    let mut rig = Rig::start()?;
    for line in ["start_worker", "start_worker", "tell 0 start_worker"] {
        rig.call(line)?;
    }
    let family = [("parent", ""), ("sibling", "tell 1 "), ("child", "tell 0 tell 0 ")];
    for (_, way) in family {
        rig.call(&format!("{way}connect db plain"))?;
    }
    rig.read()?;
    rig.call("tell 0 connect POST plain")?;
    for (name, way) in family {
        rig.call(&format!("{way}ask db {name}"))?;
    }
    assert_eq!(sent(&rig.read()?), ["POST / greeting\n", "child\n"]);
    Ok(())
}

pub fn a_process_that_only_posts_is_copied_within_bounds() -> Result<()> {
    const KIB: usize = 1 << 10;
    let mut rig = Rig::start()?;
    rig.call("connect db plain")?;
    rig.call("connect db-quiet plain")?;
    rig.read()?;
    rig.call("connect POST plain")?;
    rig.call(&format!("flood db 700 {}", 15 * KIB))?;
    rig.call("ask POST again")?;
    rig.call("ask db-quiet query")?;
    let events = rig.read()?;
    let sent = sent(&events);
    let copied: usize = sent.iter().map(|text| text.len()).sum();
    // The flood may fall into two periods of the allowance.
    assert!((3000 * KIB..9000 * KIB).contains(&copied), "{copied}");
    assert_eq!(sent.last(), Some(&"query\n"), "a quiet connection has an allowance of its own");
    Ok(())
}

pub fn skipped_bytes_leave_no_hole_and_still_give_their_time() -> Result<()> {
    let mut rig = Rig::start()?;
    rig.call("connect web plain")?;
    rig.read()?;
    let (&connection, _) =
        rig.sink.first_direction.iter().find(|(_, first)| **first == Sent).context("no client")?;
    // The second answer but for its last byte.
    rig.sink.skips.push((connection, Skip::Until { direction: Received, offset: 5 }));
    rig.read()?;
    rig.call("ask web second")?;
    assert_eq!(rig.read()?[1..], [Event::Gap(Received), Event::Data(Received, "\n".into())]);

    rig.sink.skips.push((connection, Skip::UntilReply { direction: Received, other_offset: 1000 }));
    rig.read()?;
    rig.call("ask web third")?;
    assert_eq!(rig.read()?[1..], [Event::Gap(Received)]);
    Ok(())
}

pub fn an_agent_s_connections_resume_at_the_start_of_a_write() -> Result<()> {
    let mut rig = Rig::start()?;
    rig.call("start_worker")?;
    rig.call("connect db plain")?;
    rig.call("tell 0 connect db plain")?;
    rig.read()?;
    rig.call("begin_question db")?;
    assert_eq!(rig.read()?, []);

    // No call was seen in the kernel, so this alone must do it.
    rig.sink.agents.push(rig.sink.processes[&rig.pid()].id);
    rig.read()?;
    for line in ["ask db rest", "ask db own", "tell 0 ask db child", "connect db-later plain"] {
        rig.call(line)?;
    }
    assert_eq!(sent(&rig.read()?), ["own\n", "child\n", "db-later / greeting\n"]);
    rig.call("ask db-later later")?;
    assert_eq!(sent(&rig.read()?), ["later\n"]);
    Ok(())
}
