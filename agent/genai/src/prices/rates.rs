//! The figures of a price table: what each unit costs, and when.

use std::collections::BTreeMap;

use jiff::Timestamp;
use overhear_model::time::Time;
use serde::Deserialize;
use serde_json::Value;

use super::unit::Unit;

const DAY: i64 = 86_400;

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub struct PriceList {
    prices: Vec<Price>,
    pub unknown_keys: Vec<String>,
}

/// In dollars for one of its unit.
#[derive(Debug)]
struct Price {
    unit: Unit,
    base: f64,
    /// A prompt with more tokens than a step's start has that step's price for all of the call. In rising order.
    steps: Vec<(u64, f64)>,
}

/// When prices are in force, in seconds of UTC.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub enum Period {
    From(i64),
    /// It may run past midnight.
    Daily {
        start: i64,
        length: i64,
    },
}

impl PriceList {
    /// The dollars for one of each unit, in a call with so many input tokens.
    pub fn rates(&self, input: u64) -> impl Iterator<Item = (Unit, f64)> {
        self.prices.iter().map(move |price| {
            let step = price.steps.iter().rfind(|(start, _)| input > *start);
            (price.unit, step.map_or(price.base, |(_, usd)| *usd))
        })
    }
}

impl Price {
    fn read(unit: Unit, per: f64, price: &Value) -> Option<Self> {
        let usd = |figure: &Value| {
            let number = figure.as_f64().or_else(|| figure.as_str()?.trim().parse().ok())?;
            (0.0..f64::INFINITY).contains(&number).then_some(number / per)
        };
        if !price.is_object() {
            return Some(Self { unit, base: usd(price)?, steps: Vec::new() });
        }
        let step = |step: &Value| Some((step["start"].as_u64()?, usd(&step["price"])?));
        let mut steps: Vec<_> = price["tiers"].as_array()?.iter().map(step).collect::<Option<_>>()?;
        steps.sort_by_key(|(start, _)| *start);
        Some(Self { unit, base: usd(&price["base"])?, steps })
    }
}

impl TryFrom<BTreeMap<String, Value>> for PriceList {
    type Error = String;

    fn try_from(prices: BTreeMap<String, Value>) -> Result<Self, String> {
        let mut list = Self { prices: Vec::with_capacity(prices.len()), ..Self::default() };
        for (key, price) in prices.into_iter().filter(|(_, price)| !price.is_null()) {
            let Some((unit, per)) = Unit::priced_by(&key) else {
                list.unknown_keys.push(key);
                continue;
            };
            list.prices.push(Price::read(unit, per, &price).ok_or_else(|| {
                format!("{key} is {price}: expected dollars, such as 2.5, or a \"base\" and \"tiers\"")
            })?);
        }
        Ok(list)
    }
}

impl Period {
    pub fn has(self, time: Time) -> bool {
        let now = (time.0 / 1_000_000_000).cast_signed();
        match self {
            Self::From(start) => now >= start,
            Self::Daily { start, length } => (now - start).rem_euclid(DAY) < length,
        }
    }
}

impl TryFrom<BTreeMap<String, String>> for Period {
    type Error = String;

    fn try_from(mut fields: BTreeMap<String, String>) -> Result<Self, String> {
        let second = |text: String| text.parse().ok().map(Timestamp::as_second);
        let daily =
            |time| second(format!("1970-01-01T{time}")).or_else(|| second(format!("1970-01-01T{time}Z")));
        fields.remove("type");
        let fields: Vec<_> = fields.iter().map(|(key, value)| (key.as_str(), value)).collect();
        let period = match fields[..] {
            [("start_date", date)] => second(format!("{date}T00:00:00Z")).map(Self::From),
            [("end_time", end), ("start_time", start)] => (daily(start).zip(daily(end)))
                .map(|(start, end)| Self::Daily { start, length: (end - start).rem_euclid(DAY) }),
            _ => None,
        };
        period.ok_or_else(|| {
            format!("a constraint is {fields:?}: expected a start_date as YYYY-MM-DD, or a start_time and an end_time")
        })
    }
}
