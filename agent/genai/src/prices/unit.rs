//! What is billed. A unit is the set of words in its name, so `cache_audio_read_tokens` is a kind of
//! `cache_read_tokens` and of `input_audio_tokens`, which are both kinds of `input_tokens`.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unit(u64);

/// Each unit has one of these.
const MEASURES: Unit =
    Unit::of("tokens_seconds_characters_pages_pixels_images_searches_executions_messages_requests");

#[rustfmt::skip]
const WORDS: [&str; 35] = [
    "input", "output", "tokens", "cache", "read", "write", "reasoning", "text", "image", "audio", "video",
    "5m", "1h", "12h", "tool", "citation", "searches", "web", "preview", "storage", "social", "rerank", "maps",
    "seconds", "characters", "pages", "document", "annotated", "pixels", "images", "executions", "code",
    "messages", "requests", "30m",
];

/// How a price's key ends, the word that this stands for, and how many of the unit the price is for.
const PER: [(&str, &str, f64); 6] = [
    ("_mtok", "_tokens", 1e6),
    ("_kcount", "", 1e3),
    ("_hours", "_seconds", 3600.0),
    ("_mchars", "_characters", 1e6),
    ("_kpages", "_pages", 1e3),
    ("_gpixels", "_pixels", 1e9),
];

impl Unit {
    pub const TOKENS: Self = Self::of("tokens");
    pub const INPUT: Self = Self::of("input_tokens");
    pub const OUTPUT: Self = Self::of("output_tokens");
    pub const CACHE_READ: Self = Self::of("cache_read_tokens");
    pub const CACHE_WRITE: Self = Self::of("cache_write_tokens");
    pub const REASONING: Self = Self::of("output_reasoning_tokens");
    pub const REQUESTS: Self = Self::of("requests");

    /// For a constant, so that a slip fails the build.
    pub const fn of(name: &str) -> Self {
        Self::named(name).expect("a word of the name is unknown")
    }

    /// `None` if the name has an unknown word.
    pub const fn named(name: &str) -> Option<Self> {
        const INPUT: u64 = 1;
        const CACHE: u64 = 1 << 3;
        let mut words = 0;
        let mut rest = name.as_bytes();
        loop {
            let mut length = 0;
            while length < rest.len() && rest[length] != b'_' {
                length += 1;
            }
            let (word, after) = rest.split_at(length);
            let mut index = 0;
            while !word.eq_ignore_ascii_case(WORDS[index].as_bytes()) {
                index += 1;
                if index == WORDS.len() {
                    return None;
                }
            }
            words |= 1 << index;
            let [_, after @ ..] = after else {
                return Some(Self(if words & CACHE == 0 { words } else { words | INPUT }));
            };
            rest = after;
        }
    }

    /// The unit that a key such as `input_mtok` prices, and for how many of it.
    pub fn priced_by(key: &str) -> Option<(Self, f64)> {
        let (stem, measure, per) =
            PER.iter().find_map(|&(ending, measure, per)| Some((key.strip_suffix(ending)?, measure, per)))?;
        let unit = Self::named(&format!("{stem}{measure}"))?;
        let has_direction = unit.is_kind_of(Self::INPUT) != unit.is_kind_of(Self::OUTPUT);
        let is_cached = unit.is_kind_of(Self::CACHE_READ) != unit.is_kind_of(Self::CACHE_WRITE);
        let is_sound = (unit.0 & MEASURES.0).is_power_of_two()
            && (has_direction || !unit.is_kind_of(Self::TOKENS))
            && is_cached == unit.is_kind_of(const { Self::of("cache") });
        is_sound.then_some((unit, per))
    }

    /// Each unit is a kind of itself too.
    pub fn is_kind_of(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// What is a kind of both.
    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// How many words it has.
    pub fn depth(self) -> u32 {
        self.0.count_ones()
    }
}
