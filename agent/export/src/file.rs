//! `--out`: appends OTLP JSON lines, rotates by size, and waits out a full disk.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::mem::replace;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use opentelemetry_proto::tonic::logs::v1::LogsData;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use opentelemetry_proto::transform::logs::tonic::group_logs_by_resource_and_scope;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::logs::LogBatch;

use crate::item::Item;
use crate::mapping::{log_records, resource, span_data};
use crate::queue::{Batch, Queue};
use crate::stats::Stats;
use crate::{Dialect, Error, Settings};

pub struct SpanFile {
    lines: Lines,
    dialect: Dialect,
    capacity: usize,
    spans: Queue,
    events: Queue,
    /// The line that could not be written.
    unwritten: Option<(Batch, Vec<u8>)>,
    stats: Arc<Stats>,
}

impl SpanFile {
    pub fn open(path: &Path, settings: &Settings, capacity: usize, stats: Arc<Stats>) -> Result<Self, Error> {
        let failed = |error| Error::setting("--out", format!("cannot write to {}: {error}", path.display()));
        let path = std::path::absolute(path).map_err(failed)?;
        let file = open(&path).map_err(failed)?;
        Ok(Self {
            lines: Lines {
                path,
                file,
                max_size: settings.out_max_size as u64,
                keep: settings.out_keep,
                warned: false,
            },
            dialect: settings.chosen_dialect(),
            capacity,
            spans: Queue::new(capacity),
            events: Queue::new(capacity),
            unwritten: None,
            stats,
        })
    }

    pub fn push(&mut self, span: Arc<Item>, event: Option<Arc<Item>>) {
        let output = &self.stats.file;
        self.spans.push_span(span, output, &self.stats);
        match event {
            Some(_) if self.is_stuck() && output.bytes() > self.capacity / 2 => {
                self.stats.content_dropped.add(1)
            }
            Some(event) => self.events.push(event, output),
            None => {}
        }
        if !self.is_stuck() && output.bytes() > self.capacity / 8 {
            self.flush();
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.unwritten.is_some()
    }

    pub fn flush(&mut self) {
        while let Some((batch, line)) = self.unwritten.take().or_else(|| self.next_line()) {
            let output = &self.stats.file;
            if let Err(error) = self.lines.append(&line) {
                output.failed(&error.to_string());
                self.unwritten = Some((batch, line));
                return;
            }
            output.delivered(batch.items.len());
            batch.release(output);
        }
    }

    /// Log records go first, so that a reader has a call's content when its span comes.
    fn next_line(&mut self) -> Option<(Batch, Vec<u8>)> {
        let (batch, json) = if let Some(batch) = self.events.pop() {
            let (records, scope) = (log_records(&batch.items, self.dialect), self.dialect.scope());
            let records: Vec<_> = records.iter().map(|record| (record, &scope)).collect();
            let resource = (&resource(&batch.service)).into();
            let resource_logs = group_logs_by_resource_and_scope(&LogBatch::new(&records), &resource);
            (batch, serde_json::to_vec(&LogsData { resource_logs }))
        } else {
            let batch = self.spans.pop()?;
            let resource = (&resource(&batch.service)).into();
            let resource_spans =
                group_spans_by_resource_and_scope(span_data(&batch.items, self.dialect), &resource);
            (batch, serde_json::to_vec(&TracesData { resource_spans }))
        };
        let mut line = json.expect("OTLP messages always serialize");
        line.push(b'\n');
        Some((batch, line))
    }
}

struct Lines {
    path: PathBuf,
    file: File,
    max_size: u64,
    keep: Option<usize>,
    warned: bool,
}

impl Lines {
    /// Writes all of the line or none of it.
    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        if !self.file.metadata()?.is_file() {
            return self.file.write_all(line);
        }
        // Another overhear may share the file. Where locks are not supported, appending still works.
        loop {
            _ = self.file.lock();
            let written = self.append_locked(line);
            _ = self.file.unlock();
            if written? {
                return Ok(());
            }
            self.file = open(&self.path)?;
        }
    }

    /// Returns false if the path no longer names our file.
    fn append_locked(&mut self, line: &[u8]) -> io::Result<bool> {
        let ours = self.file.metadata()?;
        let named = fs::symlink_metadata(&self.path);
        // A link such as /dev/stdout is not ours to rename, and a folder may have been closed to us since the start.
        let movable = match &named {
            Ok(named) if named.is_symlink() => false,
            Ok(named) if identity(named) != identity(&ours) => return Ok(false),
            Ok(_) => true,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            Err(_) => false,
        };
        if movable && ours.len() > 0 && ours.len() + line.len() as u64 > self.max_size {
            match self.rotate() {
                Ok(()) => return Ok(false),
                // A large file is better than lost spans.
                Err(error) if !replace(&mut self.warned, true) => {
                    tracing::warn!("cannot rotate {}: {error}", self.path.display());
                }
                Err(_) => {}
            }
        }
        let written = self.end_torn_line(ours.len()).and_then(|()| self.file.write_all(line));
        if written.is_err() {
            _ = self.file.set_len(ours.len());
        }
        written.map(|()| true)
    }

    /// A writer that was killed may have left half a line, which must not swallow the next.
    fn end_torn_line(&mut self, length: u64) -> io::Result<()> {
        let mut last = *b"\n";
        if let Some(at) = length.checked_sub(1) {
            self.file.read_exact_at(&mut last, at)?;
        }
        if last == *b"\n" { Ok(()) } else { self.file.write_all(b"\n") }
    }

    fn rotate(&self) -> io::Result<()> {
        let numbered = |number: u64| self.path.with_added_extension(number.to_string());
        let mut numbers = Vec::new();
        for entry in fs::read_dir(self.path.parent().unwrap_or(Path::new("/")))? {
            let path = entry?.path();
            let number = path.extension().and_then(|extension| extension.to_str()?.parse::<u32>().ok());
            numbers.extend(number.map(u64::from).filter(|number| numbered(*number) == path));
        }
        numbers.sort_unstable();
        let next = numbers.last().map_or(1, |last| last + 1);
        fs::rename(&self.path, numbered(next))?;
        tracing::warn!(
            "{} reached --out-max-size; earlier spans are in {}",
            self.path.display(),
            numbered(next).display()
        );
        numbers.push(next);
        for old in numbers.into_iter().rev().skip(self.keep.unwrap_or(usize::MAX)).map(numbered) {
            match fs::remove_file(&old) {
                Ok(()) => tracing::info!("deleted {}, as --out-keep asks", old.display()),
                Err(error) => tracing::warn!("cannot delete {}: {error}", old.display()),
            }
        }
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<File> {
    // A pipe that we also read would never tell us that its reader has gone.
    let regular = fs::metadata(path).map_or(true, |metadata| metadata.is_file());
    let file = OpenOptions::new().read(regular).append(true).create(true).mode(0o600).open(path)?;
    if regular {
        let mut start = [0; 32];
        let length = file.read_at(&mut start, 0)?;
        let start = String::from_utf8_lossy(&start[..length]);
        let start = start.trim_start_matches(['\u{feff}', '{', ' ', '\r', '\n']);
        let redirected = path.is_symlink() && path.starts_with("/dev");
        if !(redirected || start.starts_with("\"resource") || "\"resource".starts_with(start)) {
            return Err(io::Error::other("it exists and is not a span file; choose another name"));
        }
        if file.metadata()?.mode() & 0o077 != 0 {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
    }
    Ok(file)
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
