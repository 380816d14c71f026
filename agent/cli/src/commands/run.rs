//! `overhear run`: observes a command and its descendants, from their first request.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use overhear_confine::identity;
use overhear_probe::Capture;
use overhear_view::Mode;
use tracing::{error, warn};

use crate::child::{self, Child};
use crate::helper::Inherited;
use crate::pipeline::{self, Pipeline, Purpose};
use crate::signals::Signals;
use crate::{log, program};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Put the whole command in one trace, under an invoke_workflow span
    #[arg(long, help_heading = "Runs")]
    one_trace: bool,
    #[command(flatten)]
    pipeline: pipeline::Settings,
    #[command(flatten)]
    capture: overhear_probe::Settings,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no command")?;
    let name = Path::new(program).file_name().unwrap_or(program).to_string_lossy().into_owned();

    let inherited = Inherited::list();
    // The command is forked before the pipeline confines this process, and so inherits none of that.
    let capture = overhear_probe::Settings { effects: args.pipeline.wants_effects(), ..args.capture.clone() };
    let starting = Capture::run(&capture, args.pipeline.limits.into())?;
    let user = identity::become_invoker().context("cannot become the user who ran sudo")?;
    let files = program::named_in(&args.command);
    let mut command = Command::new(program);
    command.args(arguments);
    if let Some(user) = &user {
        command
            .env("HOME", &user.dir)
            .env("SHELL", &user.shell)
            .env("USER", &user.name)
            .env("LOGNAME", &user.name);
    }
    let signals = Signals::catch(child::SIGNALS)?;
    let mut child = Child::prepare(command, &signals).context("cannot make a process")?;

    let one_trace = args.one_trace.then(|| name.clone());
    let purpose = Purpose { mode: Mode::Summary, one_trace, user, inherited, packet_socket: None };
    let mut pipeline = Pipeline::start(&args.pipeline, purpose)?;
    let mut capture = starting.ready(pipeline.health.clone())?;
    capture.follow(child.pid(), files)?;
    pipeline.exporter.set_ready();
    if let Err(cause) = child.start() {
        error!("cannot run {name}: {cause}");
        return Ok(child::failure_code(&cause));
    }

    // With -v there is a line for each ignored request, which is too many to keep.
    let deferral = (!tracing::enabled!(tracing::Level::DEBUG)).then(log::defer);
    let status = loop {
        capture.turn(signals.as_fd(), &mut pipeline);
        if let Some(status) = child.relay(&signals) {
            break status;
        }
    };
    // From here on, trouble is ours and must not change the command's status.
    if let Err(trouble) = capture.is_live() {
        warn!("{trouble}");
    }
    capture.finish(&mut pipeline);
    if let Err(trouble) = pipeline.finish() {
        warn!("{trouble:#}");
    }
    drop((deferral, child));
    Ok(child::exit_like(status))
}
