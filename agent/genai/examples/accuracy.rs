//! Measures estimates against the usage that providers stated in recorded calls.
//!
//! `cargo run -p overhear-genai --example accuracy -- [--misses] FOLDER...`
//!
//! Each JSON file under a folder is `{"exchanges": [{"request": {"url", "body"}, "response": {"status", "body"}}]}`,
//! with bodies as strings. Each distinct call to Chat Completions is played twice, as it was recorded and
//! without its usage.

#[path = "../benches/play/mod.rs"]
mod play;

use std::collections::{BTreeMap, HashSet};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use overhear_estimate::Family;
use overhear_model::call::Inference;
use serde_json::Value;

use crate::play::{Exchange, Player};

/// Counts of calls.
#[derive(Default)]
struct Score {
    calls: u32,
    input_close: u32,
    output_close: u32,
    both_close: u32,
    /// Neither count is further above the stated one than a close one may be.
    not_above: u32,
    /// The estimate's tokens as a share of the stated ones, for each call.
    shares: Vec<f64>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let (flags, folders): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|arg| arg == "--misses");
    let mut files = Vec::new();
    for folder in &folders {
        find(Path::new(folder), &mut files).map_err(|error| format!("{folder}: {error}"))?;
    }
    files.sort();
    let mut scores = BTreeMap::<_, Score>::new();
    let mut seen = HashSet::new();
    let mut player = Player::default();
    for file in files {
        let recording: Value = serde_json::from_slice(&fs::read(&file)?)
            .map_err(|error| format!("{}: {error}", file.display()))?;
        for (index, exchange) in recording["exchanges"].as_array().into_iter().flatten().enumerate() {
            let Some(mut exchange) = read(exchange).filter(|exchange| seen.insert(exchange.clone())) else {
                continue;
            };
            let Some(stated) = player.play(&exchange) else { continue };
            let (Some(input @ 1..), Some(output)) = (stated.usage.input, stated.usage.output) else {
                continue;
            };
            exchange.events = exchange.events.iter().map(|event| without_usage(event)).collect();
            let estimate =
                player.play(&exchange).and_then(|inference| inference.estimate).unwrap_or_default();
            let estimated = [estimate.input_tokens, estimate.output_tokens].map(Option::unwrap_or_default);
            let group = group(&stated, estimate.lower_bound);
            let is_close = scores.entry(group).or_default().add(estimated, [input, output]);
            if !is_close && !flags.is_empty() {
                let model = stated.response_model.unwrap_or_default();
                println!(
                    "{} #{index}, {model}, {group}: {estimated:?} for [{input}, {output}]",
                    file.display()
                );
            }
        }
    }
    println!("{:<38} Calls  Input Output   Both  Not above  Median share", "Within 5% or 5 tokens");
    for (group, mut score) in scores {
        let [input, output, both, not_above] =
            [score.input_close, score.output_close, score.both_close, score.not_above]
                .map(|count| 100.0 * f64::from(count) / f64::from(score.calls));
        score.shares.sort_by(f64::total_cmp);
        let (calls, median) = (score.calls, score.shares[score.shares.len() / 2]);
        println!(
            "{group:<38} {calls:>5} {input:>5.1}% {output:>5.1}% {both:>5.1}% {not_above:>9.1}% {median:>13.2}"
        );
    }
    Ok(())
}

impl Score {
    /// Takes counts of input and output. Gives whether both are close.
    fn add(&mut self, estimated: [u64; 2], stated: [u64; 2]) -> bool {
        let close = [0, 1].map(|side| estimated[side].abs_diff(stated[side]) <= 5.max(stated[side] / 20));
        self.calls += 1;
        self.input_close += u32::from(close[0]);
        self.output_close += u32::from(close[1]);
        self.both_close += u32::from(close == [true; 2]);
        self.not_above += u32::from((0..2).all(|side| close[side] || estimated[side] < stated[side]));
        self.shares.push(estimated.iter().sum::<u64>() as f64 / stated.iter().sum::<u64>() as f64);
        close == [true; 2]
    }
}

fn group(stated: &Inference, lower_bound: bool) -> &'static str {
    let model = stated.response_model.as_deref().or(stated.request_model.as_deref());
    match Family::of(model.unwrap_or_default()) {
        Family::Foreign => "Other makers' models",
        Family::OSeries | Family::Gpt5 | Family::Gpt5Optional if stated.usage.reasoning > Some(0) => {
            "OpenAI, reasoning models that did"
        }
        Family::OSeries | Family::Gpt5 | Family::Gpt5Optional => "OpenAI, reasoning models that did not",
        _ if lower_bound => "OpenAI, other lower bounds",
        _ => "OpenAI, text and tools",
    }
}

fn find(path: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if fs::metadata(path)?.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| find(&entry?.path(), files));
    }
    files.extend(path.extension().is_some_and(|extension| extension == "json").then(|| path.to_owned()));
    Ok(())
}

fn read(exchange: &Value) -> Option<Exchange> {
    let (request, response) = (&exchange["request"], &exchange["response"]);
    let url = request["url"].as_str()?.split_once("://")?.1.split('?').next()?;
    let body = response["body"].as_str().filter(|_| response["status"] == 200)?;
    let events = match body.trim_start().starts_with('{') {
        true => vec![body.to_owned()],
        false => {
            body.lines().filter_map(|line| Some(line.strip_prefix("data:")?.trim().to_owned())).collect()
        }
    };
    let exchange = Exchange { url: url.to_owned(), request: request["body"].as_str()?.to_owned(), events };
    url.ends_with("/chat/completions").then_some(exchange)
}

fn without_usage(event: &str) -> String {
    let Ok(Value::Object(mut event)) = serde_json::from_str(event) else { return event.to_owned() };
    event.retain(|key, _| !matches!(key.as_str(), "usage" | "x_groq" | "timings"));
    Value::Object(event).to_string()
}
