//! What the kernel programs report of real processes and connections. These tests need root.
//!
//! Each runs in a process and a network namespace of its own. Arguments that are no flags select by name.

mod connections;
mod idle;
mod processes;
mod rig;

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use overhear_machine::CommandExt;
use overhear_probe::analysis;

/// Names the test that this process is to run.
const CASE: &str = "OVERHEAR_TEST_CASE";

struct Case {
    name: &'static str,
    test: fn() -> Result<()>,
    /// Further flags for `unshare`.
    namespaces: &'static str,
}

macro_rules! cases {
    ($($test:path $(: $namespaces:literal)?,)*) => {
        &[$(Case { name: stringify!($test), test: $test, namespaces: concat!($($namespaces)?) }),*]
    };
}

const CASES: &[Case] = cases![
    processes::an_exec_gives_its_program_and_a_bounded_command_line,
    processes::lineages_equal_those_from_proc,
    processes::lineages_equal_those_from_proc_in_namespaces: "--pid --mount-proc --time --boottime 123456 --fork",
    processes::an_exit_says_what_wait4_says,
    processes::events_come_in_order_with_the_chunks,
    processes::a_flood_is_counted_and_costs_no_traffic,
    processes::nothing_is_reported_without_effects,
    connections::failures_have_their_address_cause_and_times,
    connections::a_program_that_gets_through_at_another_address_has_not_failed,
    idle::a_query_right_after_the_first_call_is_copied,
    idle::tls_that_begins_after_plain_bytes_is_read_from_its_first_write,
    idle::a_call_wakes_older_descendants_and_no_one_else,
    idle::a_process_that_only_posts_is_copied_within_bounds,
    idle::skipped_bytes_leave_no_hole_and_still_give_their_time,
    idle::an_agent_s_connections_resume_at_the_start_of_a_write,
];

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if arguments == [analysis::SUBCOMMAND] {
        return Ok(analysis::serve()?);
    }
    if let Ok(name) = env::var(CASE) {
        Command::new("ip").args(["link", "set", "lo", "up"]).run()?;
        return (CASES.iter().find(|case| case.name == name).context("no such test")?.test)();
    }
    // A number is the value of a flag, such as `--test-threads`.
    let filters: Vec<_> = arguments.iter().filter(|it| it.starts_with(char::is_alphabetic)).collect();
    let mut failures = 0;
    for case in
        CASES.iter().filter(|case| filters.is_empty() || filters.iter().any(|it| case.name.contains(*it)))
    {
        let mut command = Command::new("unshare");
        command.arg("--net").args(case.namespaces.split_whitespace()).arg(env::current_exe()?);
        let passed = command.env(CASE, case.name).status()?.success();
        println!("test {} ... {}", case.name, if passed { "ok" } else { "FAILED" });
        failures += usize::from(!passed);
    }
    ensure!(failures == 0, "{failures} tests failed");
    Ok(())
}
