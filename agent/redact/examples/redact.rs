//! Redacts each line of standard input, which is a JSON string, and prints it as one. The time goes to standard error.

use std::io::{self, BufWriter, Write};
use std::time::Instant;

use overhear_redact::Redactor;

fn main() -> io::Result<()> {
    let read = |line: io::Result<String>| Ok(serde_json::from_str(&line?)?);
    let texts: Vec<String> = io::stdin().lines().map(read).collect::<io::Result<_>>()?;
    let (redactor, started) = (Redactor::default(), Instant::now());
    let redacted: Vec<_> = texts.iter().map(|text| redactor.redact(text)).collect();
    eprintln!("{} bytes in {:?}", texts.iter().map(String::len).sum::<usize>(), started.elapsed());

    let mut out = BufWriter::new(io::stdout().lock());
    redacted.into_iter().try_for_each(|text| writeln!(out, "{}", serde_json::Value::from(text)))
}
