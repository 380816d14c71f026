//! The flags of the stages that know nothing of a command line.

use std::time::Duration;

use humantime::parse_duration;
use overhear_model::limits::{Limits, size};

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// One body, after decompression
    #[arg(long = "max-body", value_name = "SIZE", value_parser = size, default_value = "256MiB")]
    body: usize,
    /// One SSE event, WebSocket message or JSON string that is kept
    #[arg(long = "max-message", value_name = "SIZE", value_parser = size, default_value = "32MiB")]
    message: usize,
    /// One header block
    #[arg(long = "max-headers", value_name = "SIZE", value_parser = size, default_value = "256KiB")]
    headers: usize,
    /// JSON nesting
    #[arg(long = "max-nesting", value_name = "N", default_value_t = Limits::default().nesting)]
    nesting: usize,
    /// Tracked connections
    #[arg(long = "max-connections", value_name = "N", default_value_t = Limits::default().connections)]
    connections: usize,
    /// All buffers and queues together
    #[arg(long = "max-memory", value_name = "SIZE", value_parser = size, default_value = "256MiB")]
    memory: usize,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "runs")]
#[command(next_help_heading = "Runs")]
pub struct RunFlags {
    /// The agent's name, where neither the wire nor its pod gives one
    #[arg(long, value_name = "NAME")]
    agent_name: Option<String>,
    /// The agent's version, where neither the wire nor its pod gives one
    #[arg(long, value_name = "VERSION")]
    agent_version: Option<String>,
    /// How long a run may wait for a tool or a person
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "24h")]
    run_timeout: Duration,
    /// How long a run may still go on after a final tool, its process's exit or a new user message
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "30s")]
    run_grace: Duration,
    /// How long a failed call waits for its retry, beyond any Retry-After
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "30s")]
    retry_wait: Duration,
    /// The longest that a failed call waits for its retry, Retry-After included
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "2m")]
    max_retry_wait: Duration,
    /// Leave out the processes, requests and queries inside tools
    #[arg(long)]
    pub no_effects: bool,
}

impl From<LimitFlags> for Limits {
    fn from(LimitFlags { body, message, headers, nesting, connections, memory }: LimitFlags) -> Self {
        Self { body, message, headers, nesting, connections, memory }
    }
}

impl From<RunFlags> for overhear_runs::Settings {
    fn from(flags: RunFlags) -> Self {
        let RunFlags {
            agent_name,
            agent_version,
            run_timeout,
            run_grace,
            retry_wait,
            max_retry_wait,
            no_effects,
        } = flags;
        Self {
            agent_name,
            agent_version,
            run_timeout,
            run_grace,
            retry_wait,
            max_retry_wait,
            effects: !no_effects,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use overhear_runs::Settings;

    use super::*;

    fn parse<T: Args + FromArgMatches>(arguments: &[&str]) -> Result<T, clap::Error> {
        let command = T::augment_args(Command::new("overhear").no_binary_name(true));
        T::from_arg_matches(&command.try_get_matches_from(arguments)?)
    }

    #[test]
    fn flags_default_to_the_default() {
        assert_eq!(Settings::from(parse::<RunFlags>(&[]).unwrap()), Settings::default());
        assert_eq!(Limits::from(parse::<LimitFlags>(&[]).unwrap()), Limits::default());
    }

    #[test]
    fn a_time_needs_a_unit() {
        let parse = |time| parse::<RunFlags>(&["--run-timeout", time]);
        assert_eq!(parse("1h 30m").unwrap().run_timeout, Duration::from_secs(5400));
        assert!(parse("90").unwrap_err().to_string().contains("--run-timeout"));
    }
}
