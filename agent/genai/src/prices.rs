//! Cost, which is right or absent.
//!
//! A cost that the response has `stated` comes first. Otherwise the call's `terms` lead to a model in the operator's
//! `table` or the built-in one, and its `tariff` prices the counts.

mod additions;
mod later;
mod matching;
mod rates;
pub(crate) mod stated;
mod table;
mod tariff;
pub(crate) mod terms;
mod unit;

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;
use overhear_model::call::{Cost, Inference, Usage};
use overhear_model::estimate::Estimate;
use overhear_model::money::{Seller, TABLE_VERSION};
use overhear_model::time::Time;

use self::table::{Provider, Table};
use self::tariff::{Charge, Conditions, Listing};
use crate::estimate::Unpriced;

const MAX_URLS: usize = 64;

/// Models that only their maker sells, so that a gateway's call can be priced by the name alone.
const MAKERS: [(&str, &str); 7] = [
    ("claude", "anthropic"),
    ("gemini", "google"),
    ("gpt-", "openai"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
    ("grok", "x-ai"),
];
/// Models that their maker sells, and that anyone can run too.
const OPEN_WEIGHTS: [&str; 2] = ["gpt-oss", "gemma"];

#[derive(Clone, Debug)]
pub struct Prices {
    built_in_version: Arc<str>,
    /// The operator's table, and its version.
    file: Option<(Arc<Table>, Arc<str>)>,
    /// Who serves each URL, in the built-in table and in the operator's. Finding that tries every provider's
    /// pattern, which takes longer than parsing a small call.
    servers: [RefCell<HashMap<String, Option<usize>>>; 2],
}

#[derive(Debug, thiserror::Error)]
pub enum PricesError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("expected JSON with a list of providers, each with an \"id\" and a list of \"models\"")]
    Shape,
    #[error("it starts with a comment, which JSON does not allow")]
    Comment,
    #[error("model {model:?} has the unknown price {key:?}")]
    UnknownPrice { model: String, key: String },
    #[error("{pattern:?} is no regular expression: {cause}")]
    Pattern { pattern: String, cause: String },
}

/// One of the two tables.
#[derive(Clone, Copy)]
enum Source {
    BuiltIn,
    File,
}

impl Prices {
    /// Costs nothing: a provider's part of the table is decoded when its first call is priced.
    pub fn bundled() -> Self {
        Self { built_in_version: TABLE_VERSION.into(), file: None, servers: Default::default() }
    }

    /// The built-in table, behind the providers in `file`, which is JSON in that table's format.
    pub fn with_overrides(file: &(impl AsRef<[u8]> + ?Sized)) -> Result<Self, PricesError> {
        let (text, ..) = encoding_rs::UTF_8.decode(file.as_ref());
        let table = Table::parse(&text)?;
        // Spacing and line ends do not make another version.
        let mut digest = blake3::Hasher::new();
        text.split_whitespace().for_each(|word| _ = digest.update(word.as_bytes()));
        let version = format!("custom {}", &digest.finalize().to_hex()[..8]);
        Ok(Self { file: Some((table.into(), version.into())), ..Self::bundled() })
    }

    /// Sets the cost, or a lower bound of it, of a call that has its final usage and its terms.
    pub(crate) fn price(&self, inference: &mut Inference, url: Option<&str>, time: Time) {
        match self.quote(inference, inference.usage, url, time) {
            Some((cost, true)) => {
                inference.cost = Some(cost);
                inference.cost_at_least = None;
            }
            Some((cost, false)) if cost.usd > 0.0 => inference.cost_at_least = Some(cost),
            _ => {}
        }
    }

    /// Gives an estimate the cost that `usage` would have under the call's terms.
    pub(crate) fn price_estimate(
        &self,
        unpriced: Unpriced,
        inference: &Inference,
        url: Option<&str>,
        time: Time,
    ) -> Estimate {
        let Unpriced { mut estimate, usage } = unpriced;
        if inference.cost.is_none()
            && let Some((cost, is_whole)) = self.quote(inference, usage, url, time)
            && (is_whole || cost.usd > 0.0)
        {
            estimate.cost_usd = Some(cost.usd);
            estimate.lower_bound |= !is_whole;
        }
        estimate
    }

    /// What is known of the cost, and whether that is all of it.
    fn quote(
        &self,
        inference: &Inference,
        usage: Usage,
        url: Option<&str>,
        time: Time,
    ) -> Option<(Cost, bool)> {
        let terms = &inference.terms;
        let conditions = Conditions {
            time,
            tier: terms.tier.as_deref(),
            fast: terms.fast,
            region: terms.region.as_deref(),
        };
        let mut source = Source::BuiltIn;
        let mut charge = |model: Option<&str>, conditions, usage, units| {
            let (listing, found_in) = self.find(inference, model.or(inference.billed_model())?, url)?;
            if let Source::File = found_in {
                source = found_in;
            }
            tariff::charge(listing, conditions, usage, units)
        };

        let mut counted = terms.parts.iter().filter(|part| part.counted);
        let own = counted.try_fold(usage, |rest, part| without(rest, part.usage))?;
        let is_spent = own.input.unwrap_or(0) == 0 && own.output.unwrap_or(0) == 0 && terms.units.is_empty();
        let mut sum =
            match terms.waived && terms.seller != Seller::Local || is_spent && !terms.parts.is_empty() {
                true => Some(Charge { usd: 0.0, is_whole: true }),
                false => charge(None, conditions, own, &terms.units),
            };
        if sum.is_none() && (terms.tier.is_some() || terms.fast) {
            return None;
        }
        for part in &terms.parts {
            // The response does not say at what speed another model ran.
            let fast = terms.fast && part.model.is_none();
            let term =
                charge(part.model.as_deref(), Conditions { fast, ..conditions }, part.usage, &part.units);
            let usd = [sum, term].into_iter().flatten().map(|charge| charge.usd).reduce(|a, b| a + b);
            let is_whole = [sum, term].iter().all(|charge| charge.is_some_and(|charge| charge.is_whole));
            sum = usd.map(|usd| Charge { usd, is_whole: is_whole && fast == terms.fast });
        }
        let version = match (source, &self.file) {
            (Source::File, Some((_, version))) => version,
            _ => &self.built_in_version,
        };
        let Charge { usd, is_whole } = sum?;
        // Drops the noise of adding binary fractions.
        let usd = Some((usd * 1e15).round() / 1e15).filter(|usd| usd.is_finite())?;
        Some((Cost::from_table(usd, version.clone()), is_whole && !terms.partial))
    }

    /// The operator's entry for a model, or else the built-in one.
    fn find(&self, inference: &Inference, model: &str, url: Option<&str>) -> Option<(Listing<'_>, Source)> {
        let model = model.to_lowercase();
        let sellers = sellers(inference, &model);
        // Google's answers may name a model by its path.
        let is_path = model.starts_with("models/") || model.contains("publishers/");
        let name = model.split_once("models/").filter(|_| is_path).map_or(&*model, |(_, name)| name);
        let list_price = |table| {
            sellers.iter().find_map(|(seller, bare)| {
                let name = if *bare { last_segment(name) } else { name };
                listing(table, Table::provider(table, seller)?, name)
            })
        };
        let in_file = self.file.as_ref().and_then(|(table, _)| {
            let by_url = url.and_then(|url| self.serving(Source::File, table, url));
            // The call's terms have weighed what the built-in table knows of this URL.
            let is_unknown = inference.terms.seller == Seller::Unknown;
            let by_url = by_url.filter(|provider| is_unknown || !provider.is_listed || !is_known(provider));
            (by_url.and_then(|provider| listing(table, provider, name)))
                .or_else(|| own_price(table, inference, name))
                .or_else(|| list_price(table))
        });
        let built_in = || Some((list_price(Table::built_in())?, Source::BuiltIn));
        in_file.map(|listing| (listing, Source::File)).or_else(built_in)
    }

    /// The id of the provider that serves a URL in the built-in table.
    fn listed_for(&self, url: &str) -> Option<String> {
        self.serving(Source::BuiltIn, Table::built_in(), url).map(|provider| provider.id.clone())
    }

    fn serving<'a>(&self, source: Source, table: &'a Table, url: &str) -> Option<&'a Provider> {
        let mut known = self.servers[source as usize].borrow_mut();
        let index = known.get(url).copied().unwrap_or_else(|| {
            if known.len() == MAX_URLS {
                known.clear();
            }
            *known.entry(url.to_owned()).or_insert(table.serving(url))
        });
        table.providers.get(index?)
    }
}

impl Default for Prices {
    fn default() -> Self {
        Self::bundled()
    }
}

/// The providers whose list price a call may have, each with whether it knows the model without a gateway's prefix.
fn sellers(inference: &Inference, model: &str) -> Vec<(String, bool)> {
    match &inference.terms.seller {
        Seller::Named(id) => vec![(id.clone(), false)],
        Seller::Unknown if !is_open(model) => {
            let owner = (terms::table_id(&inference.provider), false);
            [owner].into_iter().chain(maker(model).map(|maker| (maker.to_owned(), true))).collect()
        }
        Seller::Unknown | Seller::Local | Seller::Unrecorded => Vec::new(),
    }
}

/// What the operator has written for the call's provider. It holds for servers of their own too, but for one that
/// borrows the name of a model which it cannot be running.
fn own_price<'a>(table: &'a Table, inference: &Inference, model: &str) -> Option<Listing<'a>> {
    let names = [inference.provider.to_lowercase(), terms::table_id(&inference.provider)];
    let seller = &inference.terms.seller;
    let is_borrowed = *seller == Seller::Local && maker(model).is_some_and(|maker| maker == names[1]);
    let is_its =
        |provider: &&Provider| names.contains(&provider.id) || *seller == Seller::Named(provider.id.clone());
    let mut own =
        table.providers.iter().filter(|provider| !provider.is_listed && !is_borrowed).filter(is_its);
    own.find_map(|provider| listing(table, provider, model))
}

fn listing<'a>(table: &'a Table, provider: &'a Provider, name: &str) -> Option<Listing<'a>> {
    let own = provider.model(name).map(|model| Listing { provider, model, resold: false });
    own.or_else(|| {
        let model = provider.resells.iter().find_map(|maker| table.provider(maker)?.model(name))?;
        Some(Listing { provider, model, resold: true })
    })
}

fn is_known(provider: &Provider) -> bool {
    Table::built_in().providers.iter().any(|known| known.id == provider.id)
}

fn is_open(model: &str) -> bool {
    OPEN_WEIGHTS.iter().any(|family| model.contains(family))
}

fn maker(model: &str) -> Option<&'static str> {
    let name = last_segment(model);
    MAKERS.iter().find(|(family, _)| name.starts_with(family) && !is_open(name)).map(|(_, maker)| *maker)
}

fn last_segment(model: &str) -> &str {
    model.rsplit('/').next().unwrap_or(model)
}

/// `None` if the part is larger than the whole.
fn without(whole: Usage, part: Usage) -> Option<Usage> {
    let less = |whole: Option<u64>, part: Option<u64>| match whole {
        Some(whole) => whole.checked_sub(part.unwrap_or(0)).map(Some),
        None => Some(None),
    };
    Some(Usage {
        input: less(whole.input, part.input)?,
        output: less(whole.output, part.output)?,
        cache_read: less(whole.cache_read, part.cache_read)?,
        cache_write: less(whole.cache_write, part.cache_write)?,
        reasoning: less(whole.reasoning, part.reasoning)?,
    })
}
