//! What providers bill and the genai-prices table lacks. These apply to list prices only, and never replace a figure.
//!
//! docs/cost.md gives the source of each.

use self::Effect::*;
use super::unit::Unit;

/// The providers' ids, patterns for their models' ids in the table, and what holds for those.
/// A `*` at either end of a pattern stands for any text. Of two that say the same kind of thing, the first counts.
type Addition = (&'static [&'static str], &'static [&'static str], Effect);

#[derive(Clone, Copy)]
pub enum Effect {
    /// The factor on tokens in this tier.
    Tier(&'static str, f64),
    /// The factor on tokens in this region, or in any.
    Region(Option<&'static str>, f64),
    /// Dollars for one of a unit.
    Rate(Unit, f64),
    /// A unit's rate, as a multiple of that of input tokens.
    TimesInput(Unit, f64),
    /// The rates of plain tokens are those of audio and pictures too.
    MediaAtPlainRate,
    /// Each call has a fee that depends on its settings. If the table has a price for requests, it is the highest.
    VaryingFee,
    /// The least that a call is billed for, of a unit and all its kinds.
    Minimum(Unit, u64),
}

const ALL: &[&str] = &["*"];
const MILLION: f64 = 1e6;
const THOUSAND: f64 = 1e3;

/// OpenAI's surcharge is for models that were released from 5 March 2026.
#[rustfmt::skip]
const OPENAI_BEFORE_SURCHARGE: &[&str] = &[
    "gpt-3*", "gpt-4*", "gpt-5", "gpt-5-*", "gpt-5.1*", "gpt-5.2*", "gpt-5.3*", "o1*", "o3*", "o4*", "gpt-image-1*",
    "gpt-audio", "gpt-audio-mini", "gpt-realtime", "gpt-realtime-mini", "text-embedding-*", "whisper-1", "tts-1*",
];
/// Vertex's is for Claude from 4.5, and for Gemini from 3 once it is out of preview.
const VERTEX_BEFORE_SURCHARGE: &[&str] = &[
    "claude-3*",
    "claude-4-*",
    "claude-opus-4-1",
    "gemini-1*",
    "gemini-2*",
    "gemini-embedding-001",
    "*preview*",
];

#[rustfmt::skip]
static ADDITIONS: &[Addition] = &[
    (&["anthropic", "azure", "google"], ALL, Tier("batch", 0.5)),
    (&["openai"], &["text-embedding-*"], Tier("batch", 0.5)),
    (&["google"], &["gemini-*"], Tier("flex", 0.5)),
    (&["google"], &["gemini-2.5*", "gemini-3*"], Tier("priority", 1.8)),
    (&["aws"], &["*amazon.nova*"], Tier("flex", 0.5)),
    (&["aws"], &["*amazon.nova*"], Tier("priority", 1.75)),

    (&["anthropic", "azure"], &["claude-*"], Region(Some("us"), 1.1)),
    (&["openai", "openai-decisions"], OPENAI_BEFORE_SURCHARGE, Region(None, 1.0)),
    (&["openai", "openai-decisions"], &["gpt-5.*", "gpt-6*"], Region(None, 1.1)),
    (&["google"], VERTEX_BEFORE_SURCHARGE, Region(None, 1.0)),
    (&["google"], &["claude-*", "gemini-3*", "gemini-4*"], Region(None, 1.1)),
    (&["x-ai"], ALL, Region(Some("us"), 1.1)),
    (&["mistral"], ALL, Region(None, 1.1)),
    (&["together"], ALL, Region(None, 1.25)),

    (&["aws", "google"], &["*claude-*"], TimesInput(Unit::of("cache_write_1h_tokens"), 2.0)),
    (&["openai"], &["gpt-6.1-terra"], TimesInput(Unit::of("cache_write_12h_tokens"), 2.5)),
    (&["openai"], &["gpt-6.2-astra", "gpt-6.2-sol", "gpt-6.3-astra"], TimesInput(Unit::of("cache_write_12h_tokens"), 2.0)),

    (&["openai", "azure"], &["gpt-4o-audio-preview"], Rate(Unit::of("input_audio_tokens"), 40.0 / MILLION)),
    (&["openai", "azure"], &["gpt-4o-audio-preview"], Rate(Unit::of("output_audio_tokens"), 80.0 / MILLION)),
    (&["openai", "azure"], &["gpt-4o-mini-audio-preview"], Rate(Unit::of("input_audio_tokens"), 10.0 / MILLION)),
    (&["openai", "azure"], &["gpt-4o-mini-audio-preview"], Rate(Unit::of("output_audio_tokens"), 20.0 / MILLION)),
    (&["cohere"], &["embed-v4.0"], Rate(Unit::of("input_image_tokens"), 0.47 / MILLION)),
    (&["openai"], &["gpt-4*"], Rate(Unit::of("web_preview_searches"), 25.0 / THOUSAND)),
    (&["google"], &["gemini-*"], MediaAtPlainRate),
    (&["openai", "azure"], &["gpt-image-*", "*-tts"], MediaAtPlainRate),

    (&["openai", "azure"], &["*-search-preview", "*-search-api"], VaryingFee),
    (&["perplexity"], &["sonar", "sonar-pro*", "sonar-reasoning*", "*-online"], VaryingFee),
    (&["groq"], &["whisper-*"], Minimum(Unit::of("audio_seconds"), 10)),
];

/// What holds for a model of a provider, both by their ids in the table.
pub fn effects(provider: &str, model: &str) -> impl Iterator<Item = Effect> {
    let holds = move |(providers, models, _): &&Addition| {
        providers.contains(&provider) && models.iter().any(|pattern| fits(pattern, model))
    };
    ADDITIONS.iter().filter(holds).map(|(_, _, effect)| *effect)
}

fn fits(pattern: &str, model: &str) -> bool {
    let text = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => model.contains(text),
        (true, false) => model.ends_with(text),
        (false, true) => model.starts_with(text),
        (false, false) => model == text,
    }
}
