//! overhear's own messages, on standard error.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::panic::{self, PanicHookInfo};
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
    panic::set_hook(Box::new(report_panic));
    let level = [LevelFilter::INFO, LevelFilter::DEBUG].get(usize::from(verbosity)).copied();
    // Only ours: libraries log headers.
    let ours = Targets::new().with_target("overhear", level.unwrap_or(LevelFilter::TRACE));
    let lines = tracing_subscriber::fmt::layer().event_format(Line).with_writer(|| Output).with_filter(ours);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines));
}

/// Leaves out the message, which can quote observed text, as that of a bad slice does.
fn report_panic(panic: &PanicHookInfo<'_>) {
    let place = panic.location().map(ToString::to_string).unwrap_or_default();
    print(format!("overhear: panicked at {place}; this is a bug in overhear\n").as_bytes());
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        print(backtrace.to_string().as_bytes());
    }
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

#[cfg(test)]
mod tests {
    use std::env;
    use std::hint::black_box;
    use std::process::Command;

    /// The hook is global, so the panic happens in a second run of this test.
    #[test]
    fn a_panic_names_its_place_and_quotes_no_text() {
        if let Ok(prompt) = env::var("PROMPT_TO_SLICE") {
            super::start(0);
            black_box(&prompt[1..]);
            return;
        }
        let mut again = Command::new(env::current_exe().unwrap());
        again.args(["--nocapture", "a_panic_names_its_place"]).env("PROMPT_TO_SLICE", "é, in confidence");
        let stderr = String::from_utf8(again.output().unwrap().stderr).unwrap();
        assert!(stderr.contains(concat!("overhear: panicked at ", file!())), "{stderr}");
        assert!(!stderr.contains("confidence"), "{stderr}");
    }
}
