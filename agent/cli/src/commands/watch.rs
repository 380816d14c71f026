//! `overhear watch`: the daemon.

use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use overhear_probe::{Capture, Scope, privileges};
use overhear_view::Mode;
use tracing::info;

use crate::pipeline::{self, Pipeline, Purpose};
use crate::signals::{self, Signals};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    pipeline: pipeline::Settings,
    #[command(flatten)]
    capture: overhear_probe::Settings,
}

pub fn main(args: Args) -> Result<ExitCode> {
    ensure!(!args.scope.is_empty(), "watch needs a scope: give --pid, --cgroup, --container, --exe or --all");
    let starting = Capture::watch(&args.capture, args.scope, args.pipeline.limits)?;
    let signals = Signals::catch(signals::STOP)?;
    let user = args.pipeline.become_owner()?;
    privileges::drop_all().context("cannot drop privileges")?;

    let mut pipeline = Pipeline::start(&args.pipeline, Purpose { mode: Mode::Live, one_trace: None, user })?;
    let mut capture = starting.ready(pipeline.health.clone())?;
    pipeline.exporter.set_ready();
    info!("watching");

    let outcome = loop {
        capture.turn(signals.as_fd(), &mut pipeline);
        match capture.is_live() {
            Ok(true) if signals.take().is_none() => {}
            Ok(true) => break Ok(()),
            Ok(false) => {
                info!("every process in scope has ended");
                break Ok(());
            }
            Err(error) => break Err(error),
        }
    };
    capture.finish(&mut pipeline);
    pipeline.finish()?;
    outcome?;
    Ok(ExitCode::SUCCESS)
}
