//! Puts together what a call's price depends on, from its request's head and its meter.

use overhear_model::call::{Detail, Inference, Operation, Server};
use overhear_model::money::{Amount, Part, Seller, Terms};

use super::{Prices, maker};
use crate::meter::Meter;
use crate::provider;

/// Each provider's word for its standard tier.
const STANDARD_TIERS: [&str; 6] =
    ["default", "auto", "standard", "standard_only", "on_demand", "unspecified"];
/// What stands before and after the region in the names of regional endpoints.
const REGIONAL_HOSTS: [(&str, &str); 6] = [
    ("", ".api.openai.com"),
    ("", ".api.x.ai"),
    ("api.", ".mistral.ai"),
    ("", "-api.together.ai"),
    ("", "-aiplatform.googleapis.com"),
    ("aiplatform.", ".rep.googleapis.com"),
];
const OLLAMA_PORT: u16 = 11434;

/// Where a call went.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub server: Option<&'a Server>,
    pub path: &'a str,
    /// The operator's name for its provider.
    pub configured: Option<&'a str>,
}

impl Destination<'_> {
    /// For the tables' patterns. Absent where the operator has named the provider.
    pub fn url(&self) -> Option<String> {
        let server = self.server.filter(|_| self.configured.is_none())?;
        Some(format!("https://{}{}", server.address, self.path))
    }
}

impl Prices {
    /// `inference` has its provider, operation and models by now.
    pub(crate) fn terms(&self, to: Destination<'_>, inference: &Inference, meter: &Meter) -> Terms {
        let requested =
            inference.details.iter().find(|(detail, _)| *detail == Detail::OpenAiRequestServiceTier);
        let host = to.server.map_or("", |server| &server.address);
        let extras = meter.extras.iter().map(|(model, extra)| part(model, extra, model.is_none()));
        let shares = meter.shares.iter().map(|(model, share)| part(model, share, true));
        let mut terms = Terms {
            seller: self.seller(to, inference, meter),
            model: None,
            tier: tier(meter.tier.as_deref(), requested.map(|(_, tier)| tier.as_str())),
            fast: meter.fast,
            region: meter.region.clone().or_else(|| region(host, to.path)),
            units: amounts(meter),
            parts: extras.chain(shares).collect(),
            waived: meter.waived,
            partial: meter.partial,
        };
        if inference.provider == "aws.bedrock" {
            bedrock(inference, &mut terms);
        }
        terms
    }

    fn seller(&self, to: Destination<'_>, inference: &Inference, meter: &Meter) -> Seller {
        let known = to.server.and_then(provider::known);
        // Hugging Face's router names the seller in the path.
        let by_host = known.filter(|name| *name != "huggingface" && to.configured.is_none()).map(table_id);
        let owner = by_host.or_else(|| self.listed_for(&to.url()?));
        let runs_model = meter.local
            || matches!(inference.provider.as_str(), "ollama" | "llama_cpp")
            || to.server.is_some_and(|server| server.port == Some(OLLAMA_PORT));
        // Providers run open models on the same servers, but not one that only its maker sells.
        let is_alias = || known.is_none() && inference.billed_model().and_then(maker).is_some();
        match owner.or_else(|| to.configured.or(known).map(table_id)) {
            None if runs_model => Seller::Local,
            Some(_) if runs_model && is_alias() => Seller::Local,
            Some(id) if id == "openai" && inference.operation == Operation::Decision => {
                Seller::Named("openai-decisions".to_owned())
            }
            // It bills the makers' list prices.
            Some(id) if id == "vercel" => Seller::Unknown,
            Some(id) => Seller::Named(id),
            None => Seller::Unknown,
        }
    }
}

/// The price table's id for a provider as spans name it.
pub fn table_id(provider: &str) -> String {
    match provider {
        "aws.bedrock" => "aws",
        "azure.ai.openai" | "azure.ai.inference" => "azure",
        "gcp.gemini" | "gcp.vertex_ai" | "gcp.gen_ai" => "google",
        "mistral_ai" => "mistral",
        "moonshot_ai" => "moonshotai",
        "github_copilot" => "github-copilot",
        "x_ai" => "x-ai",
        other => other,
    }
    .to_lowercase()
}

/// `None` for the standard tier.
pub fn tier(served: Option<&str>, requested: Option<&str>) -> Option<String> {
    let special = |tier: &str| {
        let tier = tier.to_ascii_lowercase();
        let tier = tier.trim_start_matches("service_tier_");
        (!STANDARD_TIERS.contains(&tier)).then(|| tier.to_owned())
    };
    match served {
        Some(served) => special(served),
        // The server may have granted it, fallen back to the standard one, or ignored it.
        None => special(requested?).map(|tier| format!("{tier}_unconfirmed")),
    }
}

/// The region of a regional endpoint. Through a gateway, only Vertex's paths still show it.
pub fn region(host: &str, path: &str) -> Option<String> {
    let in_path = path.split_once("/locations/").and_then(|(_, rest)| rest.split_once("/publishers/"));
    let in_host =
        || REGIONAL_HOSTS.iter().find_map(|(start, end)| host.strip_prefix(start)?.strip_suffix(end));
    let region = in_path.map(|(location, _)| location).or_else(in_host)?;
    overhear_json::text::name(region).filter(|region| region != "global")
}

/// Bedrock prices by its own ids, whose prefix says whether the call may run anywhere. An ARN may name no model.
fn bedrock(inference: &Inference, terms: &mut Terms) {
    let Some(asked) = &inference.request_model else { return };
    let served = inference.response_model.as_ref();
    if asked.contains(":provisioned-model/") {
        terms.tier = Some("provisioned".to_owned());
    } else if asked.starts_with("arn:") && !asked.contains('.') {
        // An application's profile may be global or regional, and the global price is the lower.
        terms.model =
            served.filter(|model| model.starts_with("claude")).map(|it| format!("global.anthropic.{it}"));
        terms.partial |= terms.model.is_some();
    } else if served.is_some_and(|served| served != asked)
        && asked.contains('.')
        && !asked.contains("prompt-router/")
    {
        terms.model = Some(asked.clone());
    }
}

fn part(model: &Option<String>, meter: &Meter, counted: bool) -> Part {
    Part { model: model.clone(), usage: meter.totals(), units: amounts(meter), counted }
}

fn amounts(meter: &Meter) -> Vec<Amount> {
    meter.units.iter().map(|&(unit, count)| Amount { unit: unit.into(), count }).collect()
}
