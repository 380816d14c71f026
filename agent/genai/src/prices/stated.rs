//! The cost that a provider or a gateway states, in any API.

use overhear_json::Json;
use overhear_model::http::Headers;

use crate::meter::Meter;

/// xAI counts in these.
const TICKS_PER_DOLLAR: f64 = 1e10;
/// GitHub Copilot counts billionths of a credit, which is a cent.
const NANO_CREDITS_PER_DOLLAR: f64 = 1e11;
/// No call costs this much, and sums of smaller figures stay finite.
const MAX_USD: f64 = 1e6;

/// LiteLLM's and Eden AI's. LiteLLM sends zero for a stream, and for a model whose price it does not know.
pub fn in_headers(headers: Headers<'_>) -> Option<f64> {
    let header =
        ["x-litellm-response-cost", "x-edenai-cost"].into_iter().find_map(|name| headers.get(name))?;
    header.trim().parse().ok().filter(|usd| *usd > 0.0 && *usd < MAX_USD)
}

/// Reads a response, or one event of a stream.
pub fn in_document(meter: &mut Meter, document: Json<'_>) {
    let mut in_usage = None;
    let mut elsewhere = None;
    let mut read = |key: &[u8], value: Json<'_>| match key {
        b"usage" | b"usageMetadata" => in_usage = in_usage.or(usage(meter, value)),
        b"provider_metadata" | b"providerMetadata" => elsewhere = elsewhere.or(vercel(value.get("gateway"))),
        // Venice, Eden AI and OpenCode Zen.
        b"cost" => elsewhere = elsewhere.or(total(value)),
        // DeepInfra's own API.
        b"inference_status" => elsewhere = elsewhere.or(dollars(value.get("cost"))),
        b"copilot_usage" => {
            elsewhere = elsewhere.or(in_units(value.get("total_nano_aiu"), NANO_CREDITS_PER_DOLLAR))
        }
        _ => {}
    };
    for (key, value) in document.fields() {
        let inner = match key {
            b"response" | b"message" | b"interaction" => value,
            b"choices" => value.first().any(&["delta", "message"]),
            _ => Json::default(),
        };
        inner.fields().for_each(|(key, value)| read(key, value));
        read(key, value);
    }
    meter.stated_usd = in_usage.or(elsewhere).or(meter.stated_usd);
}

fn usage(meter: &mut Meter, usage: Json<'_>) -> Option<f64> {
    // Most state no cost, and one search says so sooner than a look for each key.
    if memchr::memmem::find(usage.raw(), b"cost").is_none() || !is_in_dollars(usage) {
        return None;
    }
    let ticks = in_units(usage.get("cost_in_usd_ticks"), TICKS_PER_DOLLAR);
    // Vercel's with its surcharges; OpenRouter's, Perplexity's and many gateways'; DeepInfra's; LLM Gateway's.
    let own = ["gateway_cost", "cost", "estimated_cost", "cost_usd_total"].map(|key| total(usage.get(key)));
    let pydantic = dollars(usage.at("pydantic_ai_gateway.cost_estimate"));
    let own = ticks.or(own.into_iter().flatten().next()).or(pydantic)?;
    if !usage.get("is_byok").is_true() {
        return Some(own);
    }
    // With the user's own key, the gateway's cost is only its fee, and the provider bills the rest.
    let upstream = dollars(usage.at("cost_details.upstream_inference_cost").or(usage.get("market_cost")));
    meter.partial |= upstream.is_none() && own > 0.0;
    Some(own + upstream?)
}

/// With the user's own key, the gateway's cost is zero, and the provider bills its list price.
fn vercel(gateway: Json<'_>) -> Option<f64> {
    let inference = dollars(gateway.get("cost"))?;
    let billed_elsewhere = dollars(gateway.get("marketCost")).filter(|_| inference == 0.0);
    Some(dollars(gateway.get("gatewayCost")).unwrap_or(inference) + billed_elsewhere.unwrap_or(0.0))
}

/// A figure, or the total of a breakdown.
fn total(cost: Json<'_>) -> Option<f64> {
    let figure = if cost.is_object() { cost.any(&["total_cost", "usd"]) } else { cost };
    // Venice takes prepaid credit first, which it counts apart.
    let usd = dollars(figure).filter(|_| is_in_dollars(cost))?;
    Some(usd + dollars(cost.get("diem")).unwrap_or(0.0))
}

fn is_in_dollars(object: Json<'_>) -> bool {
    let currency = object.word("currency");
    currency.is_empty() || currency.eq_ignore_ascii_case(b"usd")
}

fn dollars(figure: Json<'_>) -> Option<f64> {
    in_units(figure, 1.0)
}

/// Some write the number as a string.
fn in_units(figure: Json<'_>, per_dollar: f64) -> Option<f64> {
    let number = figure.f64().or_else(|| str::from_utf8(figure.str().raw()).ok()?.parse().ok())?;
    Some(number / per_dollar).filter(|usd| (0.0..MAX_USD).contains(usd))
}
