//! `overhear show`: span files as trees, JSON or evaluation cases.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use overhear_export::read_spans;
use overhear_genai::Prices;
use overhear_model::span::Span;
use overhear_view::{Cases, Loader, Look, Recording, TracePrefix, printable};

/// Damaged lines of one file that are named one by one.
const NAMED_LINES: u64 = 100;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print one JSON object with totals, findings and spans
    #[arg(long)]
    json: bool,
    /// Print each run's input, tools and output as a line of JSON, for an evaluation set
    #[arg(long, conflicts_with = "json")]
    as_case: bool,
}

/// What `show` and `report` read.
#[derive(Debug, clap::Args)]
pub struct Input {
    /// OTLP JSON from --out or from a Collector's file exporter; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Only the trace whose id is, or starts with, ID
    #[arg(long, value_name = "ID")]
    trace: Option<TracePrefix>,
    /// The folder or bucket where the capture stored its content
    #[arg(long, value_name = "URL")]
    content_store: Option<String>,
    /// Prices for the calls that have no cost yet: a newer table, or your own
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
}

pub fn main(Args { input, json, as_case }: Args) -> Result<ExitCode> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let written = if as_case {
        let mut cases = Cases::new(input.trace.clone());
        input.read(|span| cases.add(span))?;
        cases.check()?;
        cases.write(&mut out)
    } else if json {
        input.load(Loader::default())?.write_json(&mut out)
    } else {
        input.load(Loader::default())?.write_text(Look::of(&io::stdout()), &mut out)
    };
    match written.and_then(|()| out.flush()) {
        // A pager or `head` may stop reading.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// The built-in table, behind the file that `--prices` names.
pub fn read_prices(path: &Path) -> Result<Prices> {
    let name = printable(&path.to_string_lossy());
    let file = fs::read(path).with_context(|| format!("cannot read {name}"))?;
    Prices::with_overrides(&file).context(name)
}

impl Input {
    pub fn load(&self, mut loader: Loader) -> Result<Recording> {
        let damaged_lines = self.read(|span| loader.add(&span))?;
        Ok(loader.finish(self.trace.as_ref(), damaged_lines)?)
    }

    /// Reports damaged lines, and returns how many there are. Fails if they are all there is.
    fn read(&self, mut take: impl FnMut(Span)) -> Result<u64> {
        let (mut any_span, mut all_damaged) = (false, 0);
        let prices = self.prices.as_deref().map(read_prices).transpose()?;
        for path in &self.files {
            let name = printable(&path.to_string_lossy());
            let warn = |text: &str| drop(writeln!(io::stderr(), "overhear: {name}: {}", printable(text)));
            let mut input: Box<dyn BufRead> = match path.to_str() {
                Some("-") => Box::new(io::stdin().lock()),
                _ => {
                    let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
                    Box::new(BufReader::with_capacity(1 << 16, file))
                }
            };
            input.fill_buf().with_context(|| format!("cannot read {name}"))?;
            let mut spans = read_spans(input);
            if let Some(url) = &self.content_store {
                spans = spans.with_store(url)?;
            }

            let (mut damaged, mut latest) = (0, 0);
            for span in spans {
                match span {
                    Ok(mut span) => {
                        any_span = true;
                        if let Some(prices) = &prices {
                            prices.price_later(&mut span);
                        }
                        take(span);
                    }
                    // A line can hold several damaged spans.
                    Err(error) if error.line == latest => {}
                    Err(error) => {
                        (damaged, latest) = (damaged + 1, error.line);
                        if damaged <= NAMED_LINES {
                            warn(&error.to_string());
                        }
                    }
                }
            }
            if damaged > NAMED_LINES {
                warn(&format!("{damaged} damaged lines in all, up to line {latest}"));
            }
            all_damaged += damaged;
        }
        ensure!(
            any_span || all_damaged == 0,
            "no span could be read: expected OTLP JSON, as --out writes it"
        );
        Ok(all_damaged)
    }
}
