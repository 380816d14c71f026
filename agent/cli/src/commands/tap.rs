//! `overhear tap`: calls on a network interface.

mod namer;

use std::os::fd::{AsFd, AsRawFd};
use std::process::ExitCode;

use anyhow::{Context, Result};
use overhear_tap::{Config, Live};
use overhear_view::Mode;
use tracing::{info, warn};

use self::namer::Namer;
use super::read::Keys;
use crate::helper::Inherited;
use crate::pipeline::{self, Pipeline, Purpose};
use crate::signals::{self, Signals};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The interface to capture on, or `any`
    #[arg(long, short, value_name = "IFACE")]
    interface: String,
    /// A tcpdump filter, such as `port 11434`
    filter: Vec<String>,
    #[command(flatten)]
    keys: Keys,
    #[command(flatten)]
    pipeline: pipeline::Settings,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let inherited = Inherited::list();
    let (limits, keys) = (args.pipeline.limits.into(), args.keys.open()?);
    let signals = Signals::catch(signals::STOP)?;
    let mut namer = Namer::start().context("cannot start the search for processes")?;
    let live = Live::open(&args.interface, &args.filter.join(" "), &limits)?;
    let user = args.pipeline.become_owner()?;

    let packet_socket = Some(live.as_fd().as_raw_fd());
    let purpose = Purpose { mode: Mode::Live, one_trace: None, user, inherited, packet_socket };
    let mut pipeline = Pipeline::start(&args.pipeline, purpose)?;
    pipeline.exporter.set_ready();
    info!("listening on {}", args.interface);

    let config = Config {
        limits,
        health: pipeline.health.clone(),
        keys,
        describe: Box::new(move |addresses| namer.describe(addresses)),
        warn: Box::new(|warning| warn!("{warning}")),
    };
    let outcome = live.run(config, signals.as_fd(), &mut pipeline);
    pipeline.finish()?;
    outcome?;
    Ok(ExitCode::SUCCESS)
}
