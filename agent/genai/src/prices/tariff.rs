//! The rates of one model under a call's terms, and what the call's counts come to at those rates.

use overhear_model::call::Usage;
use overhear_model::money::Amount;
use overhear_model::time::Time;

use super::additions::{self, Effect};
use super::table::{Model, Provider, Variant};
use super::unit::Unit;

/// A model in a table, as a provider sells it.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    pub provider: &'a Provider,
    pub model: &'a Model,
    /// The entry is another provider's, whose tiers say nothing of this one's.
    pub resold: bool,
}

/// What selects among a model's prices.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub time: Time,
    pub tier: Option<&'a str>,
    pub fast: bool,
    pub region: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub struct Charge {
    pub usd: f64,
    /// Otherwise it is a lower bound.
    pub is_whole: bool,
}

struct Tariff {
    /// Dollars for one of each unit.
    rates: Vec<(Unit, f64)>,
    effects: Vec<Effect>,
    is_whole: bool,
}

/// How much of each unit a call used. A unit's count includes those of its kinds.
struct Counts(Vec<(Unit, u64)>);

/// `None` if the tier has no known price, if the counts contradict each other, or if none of them has a rate.
pub fn charge(
    listing: Listing<'_>,
    conditions: Conditions<'_>,
    usage: Usage,
    units: &[Amount],
) -> Option<Charge> {
    let mut tariff = Tariff::new(listing, conditions, usage)?;
    let tokens = [
        (Unit::INPUT, usage.input),
        (Unit::OUTPUT, usage.output),
        (Unit::CACHE_READ, usage.cache_read),
        (Unit::CACHE_WRITE, usage.cache_write),
        (Unit::REASONING, usage.reasoning),
    ];
    let mut counts = Counts(tokens.into_iter().filter_map(|(unit, count)| Some((unit, count?))).collect());
    for amount in units {
        match Unit::named(&amount.unit) {
            Some(unit) => counts.set(unit, tariff.billed_count(unit, amount.count)),
            None => tariff.is_whole = false,
        }
    }
    tariff.charge(&counts)
}

impl Tariff {
    fn new(listing: Listing<'_>, conditions: Conditions<'_>, usage: Usage) -> Option<Self> {
        let Listing { provider, model, resold } = listing;
        let Conditions { time, tier, fast, region } = conditions;
        let input = usage.input.unwrap_or(0);
        let standard = model.standard(time)?;
        let mut tariff =
            Self { rates: Vec::new(), effects: Vec::new(), is_whole: standard.unknown_keys.is_empty() };
        if provider.is_listed {
            tariff.effects.extend(additions::effects(&provider.id, &model.id));
        }

        let tier_condition =
            tier.map(|tier| (if tier == "batch" { "processing" } else { "service_tier" }, tier));
        let service = [tier_condition, fast.then_some(("speed", "fast"))];
        let holds = |(key, value): (&String, &String)| {
            service.contains(&Some((key, value))) || key == "region" && region == Some(value)
        };
        let variants: Vec<&Variant> =
            model.variants(time).filter(|variant| !resold && variant.when.iter().all(holds)).collect();
        let lists = variants.iter().map(|variant| &variant.prices).chain([standard]);
        lists.flat_map(|list| list.rates(input)).for_each(|(unit, usd)| tariff.fill(unit, usd));
        tariff.add_rates();

        // Two variants that each replace a price do not say what both conditions cost together.
        let covers =
            |variant: &&Variant| service.iter().flatten().all(|(key, _)| variant.when.contains_key(*key));
        if (tier.is_some() || fast) && !variants.iter().any(covers) {
            let factor = tariff.effects.iter().find_map(|effect| match *effect {
                Effect::Tier(name, factor) if Some(name) == tier && !fast => Some(factor),
                _ => None,
            })?;
            tariff.scale_tokens(factor);
            // A discount leaves some models' cached tokens as they are.
            tariff.is_whole &= factor >= 1.0 || usage.cache_read.unwrap_or(0) == 0;
        }
        if region.is_some() && provider.is_listed && !variants.iter().any(|it| it.when.contains_key("region"))
        {
            let factor = tariff.effects.iter().find_map(|effect| match *effect {
                Effect::Region(name, factor) if name.is_none() || name == region => Some(factor),
                _ => None,
            });
            tariff.scale_tokens(factor.unwrap_or(1.0));
            tariff.is_whole &= factor.is_some();
        }
        Some(tariff)
    }

    fn add_rates(&mut self) {
        for effect in self.effects.clone() {
            match (effect, self.rate(Unit::INPUT)) {
                (Effect::Rate(unit, usd), _) => self.fill(unit, usd),
                (Effect::TimesInput(unit, factor), Some(input)) => self.fill(unit, input * factor),
                (Effect::VaryingFee, _) => {
                    self.rates.retain(|(unit, _)| *unit != Unit::REQUESTS);
                    self.is_whole = false;
                }
                _ => {}
            }
        }
    }

    /// Sets a unit's rate, unless it has one.
    fn fill(&mut self, unit: Unit, usd: f64) {
        if self.rate(unit).is_none() {
            self.rates.push((unit, usd));
        }
    }

    fn rate(&self, unit: Unit) -> Option<f64> {
        self.rates.iter().find(|(rated, _)| *rated == unit).map(|(_, usd)| *usd)
    }

    fn scale_tokens(&mut self, factor: f64) {
        let tokens = self.rates.iter_mut().filter(|(unit, _)| unit.is_kind_of(Unit::TOKENS));
        tokens.for_each(|(_, usd)| *usd *= factor);
    }

    fn billed_count(&self, unit: Unit, count: u64) -> u64 {
        self.effects.iter().fold(count, |count, effect| match *effect {
            Effect::Minimum(kind, least) if unit.is_kind_of(kind) => count.max(least),
            _ => count,
        })
    }

    fn charge(mut self, counts: &Counts) -> Option<Charge> {
        // A model that is listed without any price is free.
        let mut has_basis = self.rates.is_empty() || self.rate(Unit::REQUESTS).is_some();
        for &(unit, count) in &counts.0 {
            let wider = self.rates.iter().map(|(rated, _)| *rated).filter(|rated| unit.is_kind_of(*rated));
            let billed_as = wider.reduce(Unit::and);
            has_basis |= billed_as.is_some();
            if count > 0 {
                // Cached audio, say, has no price if cached tokens and audio have one each.
                billed_as.map_or(Some(0.0), |unit| self.rate(unit))?;
                self.is_whole &= self.reflects(unit, billed_as);
            }
        }

        // The narrowest units come first, and each takes its tokens out of the wider ones.
        self.rates.sort_by_key(|(unit, _)| std::cmp::Reverse(unit.depth()));
        let mut charged: Vec<(Unit, u64)> = Vec::with_capacity(self.rates.len());
        let mut usd = 0.0;
        for &(unit, rate) in &self.rates {
            let mut narrower = charged.iter().filter(|(other, _)| other.is_kind_of(unit));
            let count = narrower.try_fold(counts.of(unit), |rest, (_, count)| rest.checked_sub(*count))?;
            charged.push((unit, count));
            usd += count as f64 * rate;
        }
        has_basis.then_some(Charge { usd, is_whole: self.is_whole })
    }

    /// Whether a unit costs no more than the one that it is billed as.
    fn reflects(&self, unit: Unit, billed_as: Option<Unit>) -> bool {
        // A table leaves out the rate of tokens that are free, or whose model is billed by another measure.
        let Some(billed_as) = billed_as else { return unit.is_kind_of(Unit::TOKENS) };
        let loses =
            |kinds: &[Unit]| kinds.iter().any(|&kind| unit.is_kind_of(kind) && !billed_as.is_kind_of(kind));
        let long_lived = const { [Unit::of("1h"), Unit::of("12h")] };
        let dearer = const { [Unit::of("audio_tokens"), Unit::of("output_image"), Unit::of("output_video")] };
        // Language models count what they see as plain input. Embedding models have rates for it.
        let seen = const { [Unit::of("input_image"), Unit::of("input_video")] };
        let is_plain = self.effects.iter().any(|effect| matches!(effect, Effect::MediaAtPlainRate));
        !loses(&long_lived)
            && (is_plain || !loses(&dearer) && (self.rate(Unit::OUTPUT).is_some() || !loses(&seen)))
    }
}

impl Counts {
    fn set(&mut self, unit: Unit, count: u64) {
        self.0.retain(|(other, _)| *other != unit);
        self.0.push((unit, count));
    }

    /// A unit that has no count of its own has the sum of its widest kinds.
    fn of(&self, unit: Unit) -> u64 {
        if unit == Unit::REQUESTS {
            return 1;
        }
        let kinds = || self.0.iter().filter(move |(kind, _)| kind.is_kind_of(unit));
        let is_widest = |kind: Unit| !kinds().any(|(other, _)| *other != kind && kind.is_kind_of(*other));
        kinds().filter(|(kind, _)| is_widest(*kind)).fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}
