//! Cost, from the genai-prices table and the operator's additions to it.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;
use genai_prices::{Calculator, ErrorKind, PriceRequest, Usage, UsageKey};
use overhear_model::call::Cost;
use overhear_model::time::Time;
use serde_json::{Value, json};

use crate::meter::Meter;

const BUNDLED: &str = "genai-prices 0.2.1";
const MAX_URLS: usize = 64;

/// Models that only their maker sells, so that a gateway's call can be priced by the name alone.
const MAKERS: [(&str, &str); 4] =
    [("claude", "anthropic"), ("gemini", "google"), ("gpt-", "openai"), ("grok", "x-ai")];

#[derive(Clone, Debug)]
pub struct Prices {
    bundled_version: Arc<str>,
    overrides: Option<(Arc<Calculator>, Arc<str>)>,
    /// Finding these tries every provider's pattern, which takes longer than parsing a small call.
    sellers: RefCell<HashMap<String, Sellers>>,
}

/// The provider that a URL belongs to, in the bundled table and in the operator's.
type Sellers = [Option<Arc<str>>; 2];

#[derive(Debug, thiserror::Error)]
pub enum PricesError {
    #[error("not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("expected a list of providers, each with an \"id\" and a list of \"models\"")]
    Shape,
    #[error("model {model} has the unknown price {key:?}")]
    UnknownPrice { model: String, key: String },
    #[error("{0}")]
    Table(#[from] genai_prices::Error),
}

/// One call to be priced.
pub(crate) struct Purchase<'a> {
    /// As spans name it.
    pub provider: &'a str,
    /// The provider is only the API's owner: the host may be a gateway, or a server of one's own.
    pub guessed: bool,
    /// Absent where the operator named the provider.
    pub url: Option<&'a str>,
    pub model: &'a str,
    pub time: Time,
}

impl Prices {
    /// Costs nothing: the table is decoded when the first call is priced.
    pub fn bundled() -> Self {
        Self { bundled_version: BUNDLED.into(), overrides: None, sellers: RefCell::default() }
    }

    /// The bundled table, behind the providers in `text`, which is JSON in that table's format.
    pub fn with_overrides(text: &str) -> Result<Self, PricesError> {
        let mut table: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        fill_defaults(&mut table).ok_or(PricesError::Shape)?;
        let text = table.to_string();
        let calculator = Calculator::from_json(&text)?;
        check_keys(&calculator)?;
        let version = format!("custom {}", &blake3::hash(text.as_bytes()).to_hex()[..8]);
        Ok(Self { overrides: Some((calculator.into(), version.into())), ..Self::bundled() })
    }

    pub(crate) fn cost(&self, purchase: &Purchase<'_>, meter: &Meter) -> Option<Cost> {
        let mut cost = self.one(purchase, meter)?;
        for (model, extra) in &meter.extras {
            let model = model.as_deref().unwrap_or(purchase.model);
            cost.usd += self.one(&Purchase { model, ..*purchase }, extra)?.usd;
        }
        Some(cost)
    }

    fn one(&self, purchase: &Purchase<'_>, meter: &Meter) -> Option<Cost> {
        let usage = usage(meter)?;
        let id = table_id(purchase.provider);
        let price = |table: &Calculator, provider: &str, model: &str| {
            let request =
                PriceRequest::new(model, &usage).with_provider_id(provider).with_timestamp(purchase.time);
            let request = match meter.tier.as_deref() {
                Some("batch") => request.with_price_context("processing", "batch"),
                Some(tier @ ("flex" | "priority" | "fast")) => {
                    request.with_price_context("service_tier", tier)
                }
                _ => request,
            };
            let standard = table.calculate(&request)?.total_price;
            if !meter.fast {
                return Ok(Some(standard));
            }
            // Fast mode costs several times more, so the standard price is no estimate of it.
            let fast = table.calculate(&request.with_price_context("speed", "fast"))?.total_price;
            Ok::<_, genai_prices::Error>((fast != standard).then_some(fast))
        };
        let [listed, own] = purchase.url.map(|url| self.sellers(url)).unwrap_or_default();
        if let Some((table, version)) = &self.overrides {
            for provider in
                [own.as_deref(), listed.as_deref(), Some(purchase.provider), Some(id)].into_iter().flatten()
            {
                match price(table, provider, purchase.model) {
                    Err(error)
                        if matches!(error.kind(), ErrorKind::ProviderNotFound | ErrorKind::ModelNotFound) => {
                    }
                    usd => return Some(Cost::from_table(usd.ok()??, version.clone())),
                }
            }
        }
        let table = Calculator::bundled();
        let usd = match listed {
            Some(provider) => price(table, &provider, purchase.model),
            None if !purchase.guessed => price(table, id, purchase.model),
            None if purchase.model.contains("gpt-oss") || matches!(id, "ollama" | "llama_cpp") => {
                return None;
            }
            None => price(table, id, purchase.model).or_else(|error| {
                let model = purchase.model.rsplit('/').next().unwrap_or_default();
                let (_, maker) = MAKERS.iter().find(|(family, _)| model.starts_with(family)).ok_or(error)?;
                price(table, maker, model)
            }),
        };
        // A free model costs nothing. But a zero for a call without tokens only means that its unit has no rate.
        let usd = usd.ok()?.filter(|&usd| usd > 0.0 || meter.usage.input.is_some())?;
        Some(Cost::from_table(usd, self.bundled_version.clone()))
    }

    fn sellers(&self, url: &str) -> Sellers {
        let mut known = self.sellers.borrow_mut();
        if let Some(sellers) = known.get(url) {
            return sellers.clone();
        }
        if known.len() == MAX_URLS {
            known.clear();
        }
        let tables = [Some(Calculator::bundled()), self.overrides.as_ref().map(|(table, _)| &**table)];
        let sellers = tables.map(|table| Some(table?.find_provider(None, Some(url)).ok()??.id().into()));
        known.insert(url.to_owned(), sellers.clone());
        sellers
    }
}

impl Default for Prices {
    fn default() -> Self {
        Self::bundled()
    }
}

fn table_id(provider: &str) -> &str {
    match provider {
        "aws.bedrock" => "aws",
        "azure.ai.openai" | "azure.ai.inference" => "azure",
        "gcp.gemini" | "gcp.vertex_ai" | "gcp.gen_ai" => "google",
        "mistral_ai" => "mistral",
        "x_ai" => "x-ai",
        other => other,
    }
}

fn usage(meter: &Meter) -> Option<Usage> {
    let totals = meter.totals();
    let counts = [
        (UsageKey::INPUT_TOKENS, totals.input),
        (UsageKey::OUTPUT_TOKENS, totals.output),
        (UsageKey::CACHE_READ_TOKENS, totals.cache_read),
        (UsageKey::CACHE_WRITE_TOKENS, totals.cache_write),
        (UsageKey::OUTPUT_REASONING_TOKENS, totals.reasoning),
    ];
    let units = meter.units.iter().map(|&(name, count)| (UsageKey::from_static(name), Some(count)));
    let usage: Usage =
        counts.into_iter().chain(units).filter_map(|(key, count)| Some((key, count? as f64))).collect();
    (!usage.is_empty()).then_some(usage)
}

/// Lets a file leave out what the table's format demands but its author has no use for.
fn fill_defaults(table: &mut Value) -> Option<()> {
    for provider in table.as_array_mut()? {
        let provider = provider.as_object_mut()?;
        let id = provider.get("id")?.as_str()?.to_lowercase();
        provider.insert("id".to_owned(), json!(id));
        provider.entry("name").or_insert(json!(id));
        provider.entry("api_pattern").or_insert(json!("^$"));
        for model in provider.get_mut("models")?.as_array_mut()? {
            let id = model.get("id")?.clone();
            model.as_object_mut()?.entry("match").or_insert(json!({ "equals": id }));
        }
    }
    Some(())
}

/// The library passes over a price whose name it doesn't know, so a slip would make tokens free.
fn check_keys(table: &Calculator) -> Result<(), PricesError> {
    let usage = Usage::new();
    for provider in table.providers() {
        for model in provider.models() {
            let price =
                table.calculate(&PriceRequest::new(model.id(), &usage).with_provider_id(provider.id()));
            if let Some(warning) = price.ok().and_then(|price| price.warnings.into_iter().next()) {
                let key = warning.rsplit(": ").next().unwrap_or_default().to_owned();
                return Err(PricesError::UnknownPrice { model: model.id().to_owned(), key });
            }
        }
    }
    Ok(())
}
