//! The starts and ends of programs.

use std::time::Duration;

use anyhow::{Context, Result};
use overhear_model::activity::Exit;
use overhear_model::chunk::Direction;
use overhear_model::limits::Limits;
use overhear_model::process::ProcessId;
use overhear_probe::inspect::describe;

use crate::rig::{Event, Rig, sent};

pub fn an_exec_gives_its_program_and_a_bounded_command_line() -> Result<()> {
    let mut rig = Rig::start()?;
    let words = ["short".to_owned(), "m".repeat(600), format!("first{}last", "-".repeat(100_000))];
    for word in &words {
        rig.call(&format!("run true {word}"))?;
    }
    let programs = rig.finish().into_iter().filter_map(|event| match event {
        Event::Exec { executable, command_line, .. } if executable == "true" => Some(command_line),
        _ => None,
    });
    let mut expected = words.map(|word| format!("true\0{word}\0"));
    let long = &mut expected[2];
    long.replace_range(2048..long.len() - 2048, "");
    assert_eq!(programs.collect::<Vec<_>>(), expected);
    Ok(())
}

pub fn lineages_equal_those_from_proc() -> Result<()> {
    let mut rig = Rig::start()?;
    for way in ["plainly", "below_forks", "from_thread", "exec_in_thread", "in_namespaces", "deep"] {
        rig.call(&format!("start_sleeper {way}"))?;
        let lineage = loop {
            let sleeper = rig.read()?.into_iter().find_map(|event| match event {
                Event::Exec { lineage, executable, .. } if executable == "sleep" => Some(lineage),
                _ => None,
            });
            match sleeper {
                Some(lineage) => break lineage,
                None => std::thread::sleep(Duration::from_millis(10)),
            }
        };
        assert_eq!(lineage, describe(lineage[0].pid, ProcessId(1)).lineage, "{way}");
        assert!(
            way == "deep" && lineage.len() == 12 || lineage.iter().any(|it| it.pid == rig.pid()),
            "{way}"
        );
        rig.call(&format!("end_sleeper {}", lineage[0].pid))?;
        let exits: Vec<_> = exits(rig.read()?).filter(|exit| exit.process.pid == lineage[0].pid).collect();
        assert!(
            matches!(exits[..], [Exit { process, code: 137, .. }] if process == lineage[0]),
            "{way}: {exits:?}"
        );
    }
    Ok(())
}

pub fn lineages_equal_those_from_proc_in_namespaces() -> Result<()> {
    lineages_equal_those_from_proc()
}

pub fn an_exit_says_what_wait4_says() -> Result<()> {
    const MIB: u64 = 1 << 20;
    let mut rig = Rig::start()?;
    for (way, code) in [
        ("threads", 3),
        ("first_thread_leaves", 4),
        ("crowd", 5),
        ("large", 0),
        ("signal", 143),
        ("small", 1),
    ] {
        let truth = rig.call(&format!("measure {way}"))?;
        let number = |key: &str| truth[key].as_u64().context("no number");
        let pid = number("pid")? as u32;
        let exits: Vec<_> = exits(rig.read()?).filter(|exit| exit.process.pid == pid).collect();
        let [exit] = exits[..] else { panic!("{way}: {exits:?}") };
        assert_eq!(exit.code, code, "{way}");

        // wait4 also has the time since the last tick, and that of freeing the process.
        let cpu = Duration::from_micros(number("cpu_us")?);
        let is_near = |time: Duration| {
            time <= cpu + Duration::from_micros(2) && time + Duration::from_millis(30) >= cpu / 3 * 2
        };
        let may_be_unknown = matches!(way, "crowd" | "signal" | "small");
        assert!(exit.cpu_time.map_or(may_be_unknown, is_near), "{way}: {exit:?} against {cpu:?}");

        let peak = number("peak_kib")? << 10;
        match way {
            "large" => assert!(
                exit.peak_memory.is_some_and(|it| it > 64 * MIB && it.abs_diff(peak) < MIB),
                "{exit:?}"
            ),
            // Here wait4 gives the size of the parent.
            "small" => assert!(peak > 8 * MIB && exit.peak_memory.is_none_or(|it| it < 4 * MIB), "{exit:?}"),
            _ => assert!(exit.peak_memory.is_none_or(|it| it <= peak), "{way}: {exit:?} against {peak}"),
        }
    }
    Ok(())
}

pub fn events_come_in_order_with_the_chunks() -> Result<()> {
    let mut rig = Rig::start()?;
    rig.call("connect web plain")?;
    rig.read()?;
    for _ in 0..20 {
        rig.call("ask web before")?;
        rig.call("run true")?;
    }
    let letter = |event: &Event| match event {
        Event::Data(Direction::Sent, _) => 'w',
        Event::Data(Direction::Received, _) => 'r',
        Event::Exec { .. } => '(',
        Event::Exit(_) => ')',
        _ => '?',
    };
    assert_eq!(rig.read()?.iter().map(letter).collect::<String>(), "wr()".repeat(20));
    Ok(())
}

pub fn a_flood_is_counted_and_costs_no_traffic() -> Result<()> {
    const PROCESSES: u64 = 60;
    // Each ring has 64 KiB, and the command lines alone take four times that.
    let mut rig = Rig::with(true, Limits { memory: 1 << 20, ..Limits::default() })?;
    rig.call("connect web plain")?;
    rig.read()?;
    for _ in 0..PROCESSES {
        rig.call(&format!("run true {}", "x".repeat(4000)))?;
    }
    let request = "y".repeat(16_000);
    rig.call(&format!("ask web {request}"))?;
    let events = rig.read()?;
    assert_eq!(sent(&events).concat().trim_end(), request);
    let seen =
        events.iter().filter(|event| matches!(event, Event::Exec { .. } | Event::Exit(_))).count() as u64;
    let health = &rig.health;
    assert!(health.activity_lost.get() > 0);
    assert_eq!(seen + health.activity_lost.get(), 2 * PROCESSES);
    assert_eq!(health.ring_events_lost.get() + health.table_events_lost.get(), 0);
    Ok(())
}

pub fn nothing_is_reported_without_effects() -> Result<()> {
    let mut rig = Rig::with(false, Limits::default())?;
    rig.call("connect db plain")?;
    rig.read()?;
    for line in ["run true", "attempt 127.0.0.1 1 5", "connect POST plain", "ask db query"] {
        rig.call(line)?;
    }
    let exchange = Direction::BOTH.map(|direction| match direction {
        Direction::Sent => Event::Data(direction, "POST / greeting\n".into()),
        Direction::Received => Event::Data(direction, "ok\n".into()),
    });
    assert_eq!(rig.finish(), exchange);
    Ok(())
}

fn exits(events: Vec<Event>) -> impl Iterator<Item = Exit> {
    events.into_iter().filter_map(|event| if let Event::Exit(exit) = event { Some(exit) } else { None })
}
