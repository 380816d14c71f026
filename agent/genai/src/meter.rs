//! Token counts as a response states them, and whether they can be trusted.

use overhear_json::Json;
use overhear_model::call::Usage;

#[derive(Clone, Default)]
pub struct Meter {
    /// The latest of each count. Streamed counts are cumulative, never added up.
    pub usage: Usage,
    /// `usage.input` leaves out cache reads and writes.
    pub cache_apart: bool,
    standing: Standing,
    /// What is priced at a rate of its own, by the price table's names.
    pub units: Vec<(&'static str, u64)>,
    pub tier: Option<String>,
    /// Anthropic's fast mode.
    pub fast: bool,
    /// Where the response says that it ran, unless that is anywhere.
    pub region: Option<String>,
    /// The server has shown that it runs the model itself.
    pub local: bool,
    /// The provider does not bill `usage`.
    pub waived: bool,
    /// Why each model before the one that answered has declined.
    pub declined: Vec<Refusal>,
    /// Work that is billed on top, each with its model if that is another. Only the call's own model adds to its counts.
    pub extras: Vec<(Option<String>, Meter)>,
    /// Work whose tokens are within `usage`, but which is priced by itself, each with its model if that is another.
    pub shares: Vec<(Option<String>, Meter)>,
    /// What the call cost in US dollars, as the response states it.
    pub stated_usd: Option<f64>,
    /// Something is billed that these figures leave out.
    pub partial: bool,
}

/// Whether a refusal that comes before any output is billed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    Billed,
    Free,
    Unknown,
}

/// How far the counts can be trusted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    /// They are the latest, and more may follow.
    #[default]
    Running,
    /// Bytes were lost since they were read, and may have held newer ones.
    Stale,
    /// The provider gave them as its last word.
    Final,
}

/// Bedrock's faster inference has prices of its own, as a tier does.
pub const LATENCY_OPTIMIZED: &str = "latency_optimized";

/// The price table's names for text, image, audio and video tokens of one kind.
pub type Modalities = [&'static str; 4];

pub const INPUT: Modalities =
    ["input_text_tokens", "input_image_tokens", "input_audio_tokens", "input_video_tokens"];
pub const OUTPUT: Modalities =
    ["output_text_tokens", "output_image_tokens", "output_audio_tokens", "output_video_tokens"];
pub const CACHED: Modalities = [
    "cache_text_read_tokens",
    "cache_image_read_tokens",
    "cache_audio_read_tokens",
    "cache_video_read_tokens",
];

impl Meter {
    /// Takes the counts that are stated, and keeps the others.
    pub fn update(&mut self, new: Usage) {
        let old = self.usage;
        if self.standing == Standing::Stale && new.output.is_some() {
            self.standing = Standing::Running;
        }
        self.usage = Usage {
            input: new.input.or(old.input),
            output: new.output.or(old.output),
            cache_read: new.cache_read.or(old.cache_read),
            cache_write: new.cache_write.or(old.cache_write),
            reasoning: new.reasoning.or(old.reasoning),
        };
    }

    /// Marks the counts so far as the provider's last word.
    pub fn settle(&mut self) {
        self.standing = Standing::Final;
    }

    /// Takes back `settle`, because the counts turn out to be running ones.
    pub fn reopen(&mut self) {
        if self.is_final() {
            self.standing = Standing::Running;
        }
    }

    /// Takes counts that are the provider's last word, if it states an input or an output.
    pub fn update_final(&mut self, new: Usage) {
        self.update(new);
        if new.input.or(new.output).is_some() {
            self.settle();
        }
    }

    /// For a call that has input only.
    pub fn settle_input(&mut self, input: Option<u64>) {
        self.update_final(Usage { input, ..Usage::default() });
    }

    /// Notes that some of the response is missing.
    pub fn lose(&mut self) {
        if !self.is_final() {
            self.standing = Standing::Stale;
        }
    }

    pub fn is_final(&self) -> bool {
        self.standing == Standing::Final
    }

    pub fn unit(&mut self, name: &'static str, count: Option<u64>) {
        let Some(count) = count else { return };
        self.units.retain(|(other, _)| *other != name);
        self.units.extend((count > 0).then_some((name, count)));
    }

    /// Adds to a unit's count.
    pub fn tally(&mut self, name: &'static str, count: u64) {
        self.unit(name, add(self.count_of(name), Some(count)));
    }

    pub fn count_of(&self, name: &str) -> Option<u64> {
        self.units.iter().find(|(unit, _)| *unit == name).map(|(_, count)| *count)
    }

    /// Reads Google's lists of `{modality, count}`, which add up.
    pub fn modalities(&mut self, names: &Modalities, lists: &[Json<'_>], count_key: &str) {
        let mut sums = [None; 4];
        for entry in lists.iter().flat_map(|list| list.items()) {
            let [text, image, audio, video] = &mut sums;
            let sum = match entry.get("modality").label().raw() {
                b"TEXT" | b"text" | b"1" => text,
                b"IMAGE" | b"image" | b"2" | b"DOCUMENT" | b"document" | b"5" => image,
                b"AUDIO" | b"audio" | b"4" => audio,
                b"VIDEO" | b"video" | b"3" => video,
                _ => continue,
            };
            *sum = add(*sum, entry.get(count_key).count());
        }
        names.iter().zip(sums).for_each(|(name, sum)| self.unit(name, sum));
    }

    /// The counts with all input in `input`, and with the model's extra work.
    pub fn totals(&self) -> Usage {
        let cached = add(self.usage.cache_read, self.usage.cache_write).filter(|_| self.cache_apart);
        let own = Usage { input: self.usage.input.map(|input| input + cached.unwrap_or(0)), ..self.usage };
        let extras = self.extras.iter().filter(|(model, _)| model.is_none()).map(|(_, extra)| extra.totals());
        extras.fold(own, |sum, extra| Usage {
            input: sum.input.and(add(sum.input, extra.input)),
            output: sum.output.and(add(sum.output, extra.output)),
            cache_read: add(sum.cache_read, extra.cache_read),
            cache_write: add(sum.cache_write, extra.cache_write),
            reasoning: add(sum.reasoning, extra.reasoning),
        })
    }

    /// The counts if they are final. `ended` says that the response was seen to reach its end.
    pub fn last_word(&self, ended: bool) -> Option<Usage> {
        let is_final = match self.standing {
            Standing::Running => ended && self.usage.output.is_some(),
            Standing::Stale => false,
            Standing::Final => true,
        };
        is_final.then(|| self.totals())
    }

    /// What is known of a call that stopped early. Some gateways open with a placeholder of zero.
    pub fn so_far(&self) -> Usage {
        let usage = Usage { output: None, reasoning: None, ..self.totals() };
        let unknown = self.standing == Standing::Stale || usage.input.is_none_or(|input| input == 0);
        if unknown { Usage::default() } else { usage }
    }
}

/// The sum of the counts that are stated.
pub fn add(first: Option<u64>, second: Option<u64>) -> Option<u64> {
    first.or(second).map(|_| first.unwrap_or(0).saturating_add(second.unwrap_or(0)))
}
