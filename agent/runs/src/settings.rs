//! The user's settings for runs.

use std::time::Duration;

use humantime::parse_duration;

#[derive(Clone, Debug, PartialEq, Eq, clap::Args)]
#[group(id = "runs")]
#[command(next_help_heading = "Runs")]
pub struct Settings {
    /// The agent's name, where neither the wire nor its pod gives one
    #[arg(long, value_name = "NAME")]
    pub agent_name: Option<String>,
    /// The agent's version, where neither the wire nor its pod gives one
    #[arg(long, value_name = "VERSION")]
    pub agent_version: Option<String>,
    /// How long a run may wait for a tool or a person
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "24h")]
    pub run_timeout: Duration,
    /// How long a run may still be answered after its process exits or a new user message interrupts it
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "30s")]
    pub run_grace: Duration,
    /// How long a failed call waits for its retry, beyond any Retry-After
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "30s")]
    pub retry_wait: Duration,
    /// The longest that a failed call waits for its retry, Retry-After included
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "2m")]
    pub max_retry_wait: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            agent_name: None,
            agent_version: None,
            run_timeout: Duration::from_secs(24 * 60 * 60),
            run_grace: Duration::from_secs(30),
            retry_wait: Duration::from_secs(30),
            max_retry_wait: Duration::from_secs(120),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn parse(arguments: &[&str]) -> Result<Settings, clap::Error> {
        let command = Settings::augment_args(Command::new("overhear").no_binary_name(true));
        Settings::from_arg_matches(&command.try_get_matches_from(arguments)?)
    }

    #[test]
    fn flags_default_to_the_default() {
        assert_eq!(parse(&[]).unwrap(), Settings::default());
    }

    #[test]
    fn a_time_needs_a_unit() {
        assert_eq!(parse(&["--run-timeout", "1h 30m"]).unwrap().run_timeout, Duration::from_secs(5400));
        assert!(parse(&["--run-timeout", "90"]).unwrap_err().to_string().contains("--run-timeout"));
    }
}
