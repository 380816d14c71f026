//! Refuses sizes, counts and times that parse, but can only be a mistake.
//!
//! A flag's value name says which checks it gets, so a new `SIZE` or `TIME` has them at once.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgMatches, Command};

const KIB: usize = 1 << 10;
/// Each stage gets a fixed share, and below this none can hold a call.
const LEAST_MEMORY: usize = 1 << 20;
const LARGEST_SIZE: u64 = 1 << 40;
/// A request's messages, their parts and a tool's schema nest about this deep.
const LEAST_NESTING: usize = 8;
/// Times are counted in nanoseconds, and 64 bits of those must hold a date that far ahead.
const LONGEST_TIME: Duration = Duration::from_secs(101 * 365 * 86_400);

pub fn check(command: &Command, given: &ArgMatches) -> Result<()> {
    for arg in command.get_arguments() {
        let id = arg.get_id().as_str();
        let text = given.try_get_raw(id).ok().flatten().and_then(|mut values| values.next()?.to_str());
        let (Some(flag), Some([kind]), Some(text)) = (arg.get_long(), arg.get_value_names(), text) else {
            continue;
        };
        let number = given.try_get_one::<usize>(id).ok().flatten();
        let problem = match kind.as_str() {
            "SIZE" => number.and_then(|bytes| size_problem(flag, text, *bytes)),
            "N" => number.and_then(|count| count_problem(flag, *count)),
            "TIME" => given.try_get_one(id).ok().flatten().and_then(|time| time_problem(flag, text, *time)),
            _ => None,
        };
        if let Some(problem) = problem {
            bail!("--{flag} {text}: {problem}");
        }
    }
    Ok(())
}

fn size_problem(flag: &str, text: &str, bytes: usize) -> Option<String> {
    let (least, spelled) = if flag == "max-memory" { (LEAST_MEMORY, "1MiB") } else { (1000, "1kB") };
    if text.trim().parse::<f64>().is_ok() && (bytes < least || bytes <= KIB) {
        return Some(format!(
            "a size without a unit is in bytes, and this is too small to work; add a unit, as in {text}MiB"
        ));
    }
    if bytes < least {
        return Some(format!("this is too small to work; give at least {spelled}"));
    }
    (bytes as u64 > LARGEST_SIZE).then(|| "this is more than 1TiB; check the unit".to_owned())
}

fn count_problem(flag: &str, count: usize) -> Option<String> {
    match (flag, count) {
        ("max-connections", 0) => {
            Some("no connection could be observed; give at least 1, or leave it out".to_owned())
        }
        ("max-nesting", ..LEAST_NESTING) => Some(format!(
            "ordinary requests nest deeper, and could not be read; give at least {LEAST_NESTING}"
        )),
        _ => None,
    }
}

fn time_problem(flag: &str, text: &str, time: Duration) -> Option<String> {
    let problem = match flag {
        "run-timeout" if time.is_zero() => "every run would end at its first tool; give a time such as 24h",
        "content-retention" if time.is_zero() => {
            "all content would be deleted at once; leave it out to delete nothing"
        }
        // Months are a fair unit for retention, and for nothing else.
        _ if flag != "content-retention"
            && text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") =>
        {
            "M stands for months; write m for minutes"
        }
        _ if time > LONGEST_TIME => "this is more than 100 years; check the unit",
        _ => return None,
    };
    Some(problem.to_owned())
}
