//! A call's cost, and what it takes to price the call later.

use overhear_model::call::{Cost, Inference};

use super::fields::{Attributes, Field};
use super::json::Any;
use super::names::{COST, PRICE_TABLE};

pub fn write(inference: &Inference, out: &mut Attributes) {
    if let Some(cost) = &inference.cost {
        out.put(COST, &cost.usd);
        out.text(PRICE_TABLE, cost.table().unwrap_or_default());
    }
}

/// `find` gives a span's attribute by its name.
pub fn read<'a>(inference: &mut Inference, find: impl Fn(&str) -> Option<&'a Any<'a>>) {
    let table = find(PRICE_TABLE).and_then(Any::text).unwrap_or_default();
    inference.cost = find(COST).and_then(f64::read).map(|usd| Cost::from_table(usd, table));
}
