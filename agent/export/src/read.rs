//! Reads span files: ours, and those of the Collector's file exporter.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use overhear_model::content::Content;
use overhear_model::process::{Process, ProcessId, Service};
use overhear_model::span::{Span, SpanContext, SpanKind};
use serde_json::error::Category;

use crate::Error;
use crate::content::store::Reader;
use crate::mapping::decode;
use crate::mapping::json::{Group, Request};

const MAX_LINE: u64 = 256 << 20;
/// Of each table that spares work from line to line. A full one starts afresh.
const MAX_REMEMBERED: usize = 1 << 16;

/// The GenAI spans of a file of OTLP JSON lines, in any dialect. Other spans and metrics are passed over.
///
/// Reading goes on after a damaged line, and ends after a failure of `input`.
pub fn read_spans<R: BufRead>(input: R) -> Spans<R> {
    Spans { input: Some(input), line: Vec::new(), number: 0, decoder: Decoder::default() }
}

pub struct Spans<R> {
    input: Option<R>,
    line: Vec<u8>,
    number: u64,
    decoder: Decoder,
}

impl<R> Spans<R> {
    /// Looks up references in the folder or bucket that was given to `--content-store`.
    pub fn with_store(mut self, url: &str) -> Result<Self, Error> {
        self.decoder.store = Some(Reader::open(url)?);
        Ok(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct LineError {
    /// From 1.
    pub line: u64,
    pub problem: Problem,
}

/// None quotes the line, which may hold content.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("not JSON, from column {0}")]
    Syntax(usize),
    #[error("cut short; expected one whole OTLP JSON export request on each line")]
    CutShort,
    #[error("not an OTLP JSON export request")]
    NotOtlp,
    #[error("a span has a missing or malformed id")]
    Id,
    #[error("a span has a missing or malformed time")]
    Time,
    #[error("longer than {} MiB", MAX_LINE >> 20)]
    TooLong,
    #[error("cannot be read: {0}")]
    Io(String),
}

impl<R: BufRead> Iterator for Spans<R> {
    type Item = Result<Span, LineError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.decoder.ready.is_empty() {
            self.number += 1;
            match read_line(self.input.as_mut()?, &mut self.line) {
                Ok(0) => self.input = None,
                Ok(MAX_LINE) => self.decoder.ready.push_back(Err(Problem::TooLong)),
                Ok(_) => self.decoder.line(&self.line),
                Err(error) => {
                    self.input = None;
                    self.decoder.ready.push_back(Err(Problem::Io(error.to_string())));
                }
            }
        }
        Some(self.decoder.ready.pop_front()?.map_err(|problem| LineError { line: self.number, problem }))
    }
}

fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<u64> {
    line.clear();
    let length = input.take(MAX_LINE).read_until(b'\n', line)? as u64;
    if length == MAX_LINE && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok(length)
}

#[derive(Default)]
struct Decoder {
    ready: VecDeque<Result<Span, Problem>>,
    store: Option<Reader>,
    services: HashSet<Arc<Service>>,
    /// By the service's address, which the process keeps alive, then pid and executable.
    processes: HashMap<(usize, Option<u32>, Option<String>), Arc<Process>>,
    last_process: u64,
    /// From log records, for spans still to come.
    contents: HashMap<SpanContext, Box<Content>>,
}

impl Decoder {
    fn line(&mut self, line: &[u8]) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_end();
        if !line.is_empty()
            && let Err(problem) = self.request(line)
        {
            self.ready.push_back(Err(problem));
        }
    }

    fn request(&mut self, line: &[u8]) -> Result<(), Problem> {
        let line = str::from_utf8(line).map_err(|error| Problem::Syntax(error.valid_up_to() + 1))?;
        let request: Request<'_> = serde_json::from_str(line).map_err(|error| match error.classify() {
            Category::Eof => Problem::CutShort,
            Category::Data => Problem::NotOtlp,
            Category::Syntax | Category::Io => Problem::Syntax(error.column()),
        })?;
        if let Request { resource_spans: None, resource_logs: None, resource_metrics: None } = request {
            return Err(Problem::NotOtlp);
        }
        request.resource_logs.iter().flatten().for_each(|group| self.logs(group));
        request.resource_spans.iter().flatten().for_each(|group| self.spans(group));
        Ok(())
    }

    fn logs(&mut self, group: &Group<'_>) {
        for record in group.scopes.iter().flat_map(|scope| &scope.records) {
            if let Some(context) = decode::context(record)
                && let Some(content) = decode::content(record, self.store.as_ref())
            {
                if self.contents.len() == MAX_REMEMBERED {
                    self.contents.clear();
                }
                self.contents.insert(context, content);
            }
        }
    }

    fn spans(&mut self, group: &Group<'_>) {
        if self.services.len().max(self.processes.len()) >= MAX_REMEMBERED {
            self.services.clear();
            self.processes.clear();
        }
        let service = Arc::new(decode::service(group.resource.as_ref()));
        let service = self.services.get(&service).cloned().unwrap_or(service);
        self.services.insert(service.clone());

        for record in group.scopes.iter().flat_map(|scope| &scope.records) {
            let process = |pid, executable| {
                let entry = self.processes.entry((Arc::as_ptr(&service).addr(), pid, executable));
                let new = |(_, _, executable): &(_, _, Option<String>)| {
                    self.last_process += 1;
                    let (id, executable) = (ProcessId(self.last_process), executable.clone());
                    Arc::new(Process { id, pid, executable, service: service.clone(), ..Process::default() })
                };
                entry.or_insert_with_key(new).clone()
            };
            let mut span = decode::span(record, self.store.as_ref(), process);
            if let Ok(Some(Span { context, kind: SpanKind::Model(model), .. })) = &mut span
                && let Some(content) = self.contents.remove(context)
            {
                model.inference.content = Some(content);
            }
            self.ready.extend(span.transpose());
        }
    }
}
