//! Prices for the calls in a span file that had none when they were captured.

use overhear_model::call::{Detail, Inference, Server};
use overhear_model::money::{Billing, Seller, Terms};
use overhear_model::span::{Span, SpanKind};

use super::{Prices, terms};
use crate::provider;

impl Prices {
    /// Gives a cost to a call that has none, or only a lower bound. Other spans stay as they are.
    pub fn price_later(&self, span: &mut Span) {
        let SpanKind::Model(model) = &mut span.kind else { return };
        if model.duplicate || model.billing(span.error.is_some()) != Billing::Unpriced {
            return;
        }
        let inference = &mut model.inference;
        if inference.terms.seller == Seller::Unrecorded {
            let Some(terms) = reconstruct(inference, model.server.as_ref()) else { return };
            inference.terms = terms;
        }
        // A span does not keep the path.
        let url = model.server.as_ref().map(|server| format!("https://{}/", server.address));
        self.price(inference, url.as_deref(), span.start);
    }
}

/// The terms of a span that does not record them. `None` unless its other attributes rule out a lower price.
fn reconstruct(inference: &Inference, server: Option<&Server>) -> Option<Terms> {
    let detail =
        |wanted| inference.details.iter().find(|(detail, _)| *detail == wanted).map(|(_, text)| &**text);
    let (requested, served) =
        (detail(Detail::OpenAiRequestServiceTier), detail(Detail::OpenAiResponseServiceTier));
    let partial = match inference.provider.as_str() {
        "ollama" | "llama_cpp" => false,
        // Searches, audio and long-lived caches may have been billed too.
        "openai" | "azure.ai.openai" => {
            let model = inference.billed_model()?;
            detail(Detail::OpenAiApiType) != Some("chat_completions") && inference.operation.generates()
                || inference.usage.cache_write.is_some_and(|tokens| tokens > 0)
                || model.contains("audio")
        }
        // So may fast mode and a region. A refusal may have been free.
        "anthropic" if !inference.finish_reasons.iter().any(|reason| reason == "refusal") => true,
        _ => return None,
    };
    // An unknown server may have run the model itself.
    let owner = server.and_then(provider::known).filter(|owner| *owner == inference.provider);
    Some(Terms {
        seller: owner.map_or(Seller::Local, |owner| Seller::Named(terms::table_id(owner))),
        tier: terms::tier(served, requested),
        region: server.and_then(|server| terms::region(&server.address, "")),
        partial,
        ..Terms::default()
    })
}
