//! Price tables in the format of genai-prices: the built-in one, and an operator's file.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use overhear_model::time::Time;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::PricesError;
use super::matching::{Match, Pattern, with_dashed_date};
use super::rates::{Period, PriceList};

#[derive(Debug)]
pub struct Table {
    pub providers: Vec<Provider>,
}

#[derive(Debug)]
pub struct Provider {
    pub id: String,
    /// These are a provider's list prices, as published, and not an operator's own.
    pub is_listed: bool,
    urls: Option<Pattern>,
    aliases: Option<Match>,
    /// The providers whose models it resells at their prices.
    pub resells: Vec<String>,
    models: OnceLock<Vec<Model>>,
    /// The built-in table's models stay JSON until they are needed.
    undecoded: &'static str,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a model, with an \"id\" and \"prices\"")]
pub struct Model {
    pub id: String,
    #[serde(rename = "match")]
    names: Option<Match>,
    prices: Schedule,
    price_variants: Option<Vec<Variant>>,
}

/// Of those that are in force, the last counts.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Value")]
struct Schedule(Vec<Scheduled>);

#[derive(Debug, Deserialize)]
struct Scheduled {
    constraint: Option<Period>,
    prices: PriceList,
}

/// Prices that replace some of the standard ones under conditions, such as a tier.
#[derive(Debug, Deserialize)]
pub struct Variant {
    pub when: BTreeMap<String, String>,
    constraint: Option<Period>,
    pub prices: PriceList,
}

/// A provider as a file spells it.
#[derive(Deserialize)]
#[serde(expecting = "a provider, with an \"id\" and a list of \"models\"")]
struct Entry<Models> {
    id: String,
    name: Option<String>,
    api_pattern: Option<String>,
    provider_match: Option<Match>,
    fallback_model_providers: Option<Vec<String>>,
    models: Models,
}

#[derive(Deserialize)]
struct Whole<Models> {
    /// A table that is newer than overhear defines its units here.
    #[serde(default)]
    units: BTreeMap<String, Value>,
    providers: Vec<Entry<Models>>,
}

impl Table {
    pub fn built_in() -> &'static Self {
        static TABLE: LazyLock<Table> = LazyLock::new(|| {
            let whole: Whole<&'static RawValue> =
                serde_json::from_str(include_str!("table.json")).expect("a test reads the built-in table");
            let provider = |entry: Entry<&'static RawValue>| {
                entry.into_provider(|models| (OnceLock::new(), models.get()))
            };
            Table { providers: whole.providers.into_iter().map(provider).collect() }
        });
        &TABLE
    }

    /// Reads a whole table, a list of providers or one provider, and checks all of it.
    pub fn parse(text: &str) -> Result<Self, PricesError> {
        let keys = || serde_json::from_str::<BTreeMap<String, &RawValue>>(text);
        let list = |providers| Whole { units: BTreeMap::new(), providers };
        let Whole { units, providers } = match text.trim_start().chars().next() {
            Some('[') => list(serde_json::from_str(text)?),
            Some('{') if keys()?.contains_key("providers") => serde_json::from_str(text)?,
            Some('{') if keys()?.contains_key("models") => list(vec![serde_json::from_str(text)?]),
            Some('/' | '#') => return Err(PricesError::Comment),
            _ => return Err(PricesError::Shape),
        };
        let provider = |entry: Entry<Vec<Model>>| entry.into_provider(|models| (models.into(), ""));
        let table = Self { providers: providers.into_iter().map(provider).collect() };

        let is_defined = |key: &str| units.iter().any(|(name, unit)| name == key || unit["price_key"] == key);
        for provider in &table.providers {
            provider.urls.iter().try_for_each(Pattern::check)?;
            provider.aliases.iter().try_for_each(Match::check)?;
            provider.models().iter().try_for_each(|model| model.check(is_defined))?;
        }
        Ok(table)
    }

    /// By its id, or else by another of its names.
    pub fn provider(&self, name: &str) -> Option<&Provider> {
        let is_alias = |provider: &&Provider| provider.aliases.as_ref().is_some_and(|alias| alias.fits(name));
        self.providers
            .iter()
            .find(|provider| provider.id == name)
            .or_else(|| self.providers.iter().find(is_alias))
    }

    /// The index of the provider that serves a URL.
    pub fn serving(&self, url: &str) -> Option<usize> {
        self.providers.iter().position(|provider| provider.urls.as_ref().is_some_and(|urls| urls.fits(url)))
    }
}

impl<Models> Entry<Models> {
    fn into_provider(self, keep: impl FnOnce(Models) -> (OnceLock<Vec<Model>>, &'static str)) -> Provider {
        let (models, undecoded) = keep(self.models);
        Provider {
            id: self.id.trim().to_lowercase(),
            is_listed: self.name.is_some() && self.api_pattern.is_some(),
            urls: self.api_pattern.map(|pattern| format!("^(?:{pattern})").into()),
            aliases: self.provider_match,
            resells: self.fallback_model_providers.unwrap_or_default(),
            models,
            undecoded,
        }
    }
}

impl Provider {
    /// `name` is in lower case.
    pub fn model(&self, name: &str) -> Option<&Model> {
        let find = |name: &str| self.models().iter().find(|model| model.is_called(name));
        find(name).or_else(|| find(&with_dashed_date(name)?))
    }

    fn models(&self) -> &[Model] {
        self.models
            .get_or_init(|| serde_json::from_str(self.undecoded).expect("a test reads the built-in table"))
    }
}

impl Model {
    pub fn standard(&self, time: Time) -> Option<&PriceList> {
        let current =
            self.prices.0.iter().rfind(|entry| entry.constraint.is_none_or(|period| period.has(time)));
        current.map(|entry| &entry.prices)
    }

    pub fn variants(&self, time: Time) -> impl Iterator<Item = &Variant> {
        let all = self.price_variants.iter().flatten();
        all.filter(move |variant| variant.constraint.is_none_or(|period| period.has(time)))
    }

    fn is_called(&self, name: &str) -> bool {
        self.names
            .as_ref()
            .map_or_else(|| self.id.trim().eq_ignore_ascii_case(name), |names| names.fits(name))
    }

    /// A price with an unknown key would be passed over, so that a slip could make tokens free.
    fn check(&self, is_defined: impl Fn(&str) -> bool) -> Result<(), PricesError> {
        self.names.iter().try_for_each(Match::check)?;
        let variants = self.price_variants.iter().flatten().map(|variant| &variant.prices);
        let lists = self.prices.0.iter().map(|entry| &entry.prices).chain(variants);
        match lists.flat_map(|list| &list.unknown_keys).find(|key| !is_defined(key)) {
            Some(key) => Err(PricesError::UnknownPrice { model: self.id.clone(), key: key.clone() }),
            None => Ok(()),
        }
    }
}

impl TryFrom<Value> for Schedule {
    type Error = serde_json::Error;

    fn try_from(prices: Value) -> Result<Self, Self::Error> {
        Ok(Self(match prices {
            Value::Array(_) => serde_json::from_value(prices)?,
            _ => vec![Scheduled { constraint: None, prices: serde_json::from_value(prices)? }],
        }))
    }
}
