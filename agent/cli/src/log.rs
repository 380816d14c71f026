//! overhear's own messages, on standard error.

use std::fmt;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use nix::poll::{PollFd, PollFlags, poll};
use overhear_export::Redactor;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

const MAX_DEFERRED: usize = 64 << 10;
const PATIENCE_MS: u16 = 1000;

static DEFERRED: Mutex<Option<Vec<u8>>> = Mutex::new(None);
static REDACTOR: OnceLock<Redactor> = OnceLock::new();

pub fn start(verbosity: u8) {
    let level = [LevelFilter::INFO, LevelFilter::DEBUG].get(usize::from(verbosity)).copied();
    // Only ours: libraries log headers.
    let ours = Targets::new().with_target("overhear", level.unwrap_or(LevelFilter::TRACE));
    let lines = tracing_subscriber::fmt::layer().event_format(Line).with_writer(|| Output).with_filter(ours);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines));
}

/// From now on all messages are redacted, since a warning may name an observed program or file.
pub fn redact_with(redactor: Redactor) {
    let _ = REDACTOR.set(redactor);
}

/// Keeps messages back while it lives, so that they don't spoil a full-screen program.
pub struct Deferral(());

pub fn defer() -> Deferral {
    *deferred() = Some(Vec::new());
    Deferral(())
}

impl Drop for Deferral {
    fn drop(&mut self) {
        print(&deferred().take().unwrap_or_default());
    }
}

fn deferred() -> MutexGuard<'static, Option<Vec<u8>>> {
    DEFERRED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes to standard error, but gives up if nobody reads that: `--out` may have filled the same pipe.
pub fn print(text: &[u8]) {
    static IS_BLOCKED: AtomicBool = AtomicBool::new(false);
    let mut stderr = io::stderr();
    // A pipe that has room takes this much at once.
    for piece in text.chunks(libc::PIPE_BUF) {
        let patience = if IS_BLOCKED.load(Relaxed) { 0 } else { PATIENCE_MS };
        let is_blocked = poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], patience) == Ok(0);
        IS_BLOCKED.store(is_blocked, Relaxed);
        if is_blocked || stderr.write_all(piece).is_err() {
            return;
        }
    }
}

struct Output;

impl Write for Output {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match &mut *deferred() {
            Some(kept) if kept.len() < MAX_DEFERRED => kept.extend(line),
            Some(_) => {}
            None => print(line),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Line;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for Line
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        let text = REDACTOR.get().map_or(text.as_str().into(), |redactor| redactor.redact(&text));
        let kind = if *event.metadata().level() == Level::WARN { "warning: " } else { "" };
        writeln!(out, "overhear: {kind}{}", overhear_view::printable(&text))
    }
}
