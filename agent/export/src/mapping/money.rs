//! A call's cost, and what it takes to price the call later.

use opentelemetry::{Array, StringValue, Value};
use overhear_model::call::{Cost, Inference, Usage};
use overhear_model::money::{Amount, CostSource, Part, Seller, Terms};

use super::fields::{Attributes, Field};
use super::json::Any;
use super::names::{COST, PRICE_TABLE};

const AT_LEAST: &str = "overhear.cost.at_least_usd";
const SOURCE: &str = "overhear.cost.source";
const TIER: &str = "overhear.billing.tier";
const FAST: &str = "overhear.billing.fast";
const REGION: &str = "overhear.billing.region";
const UNITS: &str = "overhear.billing.units";
const WAIVED: &str = "overhear.billing.waived";
const SELLER: &str = "overhear.billing.seller";
const MODEL: &str = "overhear.billing.model";
const PARTS: &str = "overhear.billing.parts";
const PARTIAL: &str = "overhear.billing.partial";

const STATED: &str = "provider";
const FROM_TABLE: &str = "table";
/// Sellers that are no provider. No provider's id starts so.
const UNKNOWN: &str = "_unknown";
const LOCAL: &str = "_local";
/// Among a part's amounts, it says that the call's usage has the part's tokens.
const COUNTED: &str = "counted";

pub fn write(inference: &Inference, out: &mut Attributes) {
    let whole = inference.cost.as_ref().map(|cost| (COST, cost));
    if let Some((name, cost)) = whole.or(inference.cost_at_least.as_ref().map(|cost| (AT_LEAST, cost))) {
        out.put(name, &cost.usd);
        out.whole(SOURCE, if cost.table().is_some() { FROM_TABLE } else { STATED });
        out.text(PRICE_TABLE, cost.table().unwrap_or_default());
    }
    let terms = &inference.terms;
    out.put(TIER, &terms.tier);
    out.put(FAST, &terms.fast);
    out.put(REGION, &terms.region);
    out.put(WAIVED, &terms.waived);
    out.put(UNITS, &terms.units.iter().map(amount_text).collect::<Vec<_>>());
    // The rest serves only to price the call later.
    if whole.is_some() {
        return;
    }
    match &terms.seller {
        Seller::Unrecorded => {}
        Seller::Named(name) => out.text(SELLER, name),
        Seller::Unknown => out.whole(SELLER, UNKNOWN),
        Seller::Local => out.whole(SELLER, LOCAL),
    }
    out.put(MODEL, &terms.model);
    out.put(PARTIAL, &terms.partial);
    if !terms.parts.is_empty() {
        // A list that was cut short would give a wrong price.
        out.whole(PARTS, Value::Array(Array::String(terms.parts.iter().map(part_text).collect())));
    }
}

/// `find` gives a span's attribute by its name.
pub fn read<'a>(inference: &mut Inference, find: impl Fn(&str) -> Option<&'a Any<'a>>) {
    let text = |name| find(name).and_then(Any::text);
    let mark = |name| find(name).and_then(bool::read).unwrap_or_default();
    let list = |name| find(name).into_iter().flat_map(|list| list.texts());
    let cost = |name| {
        let usd = find(name).and_then(f64::read)?;
        Some(match text(SOURCE) {
            Some(STATED) => Cost { usd, source: CostSource::Provider },
            _ => Cost::from_table(usd, text(PRICE_TABLE).unwrap_or_default()),
        })
    };
    inference.cost = cost(COST);
    inference.cost_at_least = cost(AT_LEAST).filter(|_| inference.cost.is_none());

    let units: Option<Vec<_>> = list(UNITS).map(amount).collect();
    let parts: Option<Vec<_>> = list(PARTS).map(part).collect();
    inference.terms = Terms {
        seller: match text(SELLER) {
            None => Seller::Unrecorded,
            Some(UNKNOWN) => Seller::Unknown,
            Some(LOCAL) => Seller::Local,
            Some(name) => Seller::Named(name.to_owned()),
        },
        model: text(MODEL).map(str::to_owned),
        tier: text(TIER).map(str::to_owned),
        fast: mark(FAST),
        region: text(REGION).map(str::to_owned),
        waived: mark(WAIVED),
        partial: mark(PARTIAL) || units.is_none() || parts.is_none(),
        units: units.unwrap_or_default(),
        parts: parts.unwrap_or_default(),
    };
}

fn amount_text(amount: &Amount) -> String {
    format!("{}={}", amount.unit, amount.count)
}

fn amount(text: &str) -> Option<Amount> {
    let (unit, count) = text.split_once('=')?;
    Some(Amount { unit: unit.to_owned().into(), count: count.parse().ok()? })
}

/// Such as `input_tokens=900,output_tokens=40,counted MODEL`.
fn part_text(part: &Part) -> StringValue {
    let mut usage = part.usage;
    let tokens = counts(&mut usage).map(|(unit, count)| Some(format!("{unit}={}", (*count)?)));
    let mut words: Vec<_> = tokens.into_iter().flatten().chain(part.units.iter().map(amount_text)).collect();
    words.extend(part.counted.then(|| COUNTED.to_owned()));
    let model = part.model.as_ref().map(|model| format!(" {model}"));
    (words.join(",") + &model.unwrap_or_default()).into()
}

fn part(text: &str) -> Option<Part> {
    let (words, model) = text.split_once(' ').map_or((text, None), |(words, model)| (words, Some(model)));
    let mut part = Part { model: model.map(str::to_owned), ..Part::default() };
    for word in words.split_terminator(',') {
        if word == COUNTED {
            part.counted = true;
            continue;
        }
        let amount = amount(word)?;
        match counts(&mut part.usage).into_iter().find(|(unit, _)| *unit == amount.unit) {
            Some((_, count)) => *count = Some(amount.count),
            None => part.units.push(amount),
        }
    }
    Some(part)
}

fn counts(usage: &mut Usage) -> [(&'static str, &mut Option<u64>); 5] {
    [
        ("input_tokens", &mut usage.input),
        ("output_tokens", &mut usage.output),
        ("cache_read_tokens", &mut usage.cache_read),
        ("cache_write_tokens", &mut usage.cache_write),
        ("output_reasoning_tokens", &mut usage.reasoning),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_reads_as_it_was_written() {
        let usage = Usage { input: Some(900), output: Some(0), cache_write: Some(7), ..Usage::default() };
        let units = vec![Amount { unit: "cache_write_1h_tokens".into(), count: 7 }];
        let odd = Part { model: Some("a model, counted=1".to_owned()), usage, units, counted: false };
        for written in [Part::default(), Part { usage, counted: true, ..Part::default() }, odd] {
            assert_eq!(part(part_text(&written).as_str()), Some(written));
        }
        assert_eq!(part("input_tokens=-1"), None);
    }
}
