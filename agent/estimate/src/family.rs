//! Which vocabulary a model has, and how many tokens its provider puts around each part of a call.
//!
//! OpenAI publishes only some of this. The rest is the constant that is left when the texts are taken from
//! the usage of recorded calls.

use crate::transcript::Effort;

/// Models that count alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// GPT-4 and GPT-3.5 up to their snapshots of June 2023.
    Gpt4,
    /// Their later snapshots.
    Turbo,
    /// GPT-4o, GPT-4.1 and GPT-4.5.
    Gpt4o,
    /// o1, o3 and o4.
    OSeries,
    /// The GPT-5 models that always reason.
    Gpt5,
    /// GPT-5.1 and later, which can answer without reasoning.
    Gpt5Optional,
    /// OpenAI's embedding and completion models, which take bare text.
    Plain,
    /// Any other maker's, and those that search the web. Its text is counted in OpenAI's newest vocabulary, without framing.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vocabulary {
    Cl100k,
    O200k,
}

/// Numbers of tokens.
#[derive(Clone, Copy)]
pub struct Framing {
    /// The start of the answer, which ends each prompt.
    pub priming: u64,
    /// The instructions that Chat Completions adds when there are tools. They make a message of their own.
    pub tool_instructions: u64,
    /// What comes with a response format where there are no tools.
    pub lone_format: u64,
    /// The channel of an earlier answer, and that of an earlier tool call with its result.
    pub answer_channel: u64,
    pub call_channel: u64,
    /// Around the name and arguments of a tool call in the output.
    pub output_call: u64,
}

/// A message's start, role, separator and end.
pub const MESSAGE: u64 = 4;

impl Family {
    /// Gateways put a maker or a route before the name, and a fine-tuned model has `ft:` there.
    pub fn of(model: &str) -> Self {
        let model = model.to_ascii_lowercase();
        let name = model.rsplit('/').next().unwrap_or_default();
        let name = ["ft:", "openai.", "openai-", "azure-", "chat"]
            .iter()
            .fold(name, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
        let words: Vec<_> = name.split(['-', ':']).collect();
        let has = |word| words.contains(&word);
        match words[..] {
            _ if has("search") => Self::Foreign,
            ["gpt", "3.5" | "35", ..] if has("instruct") => Self::Plain,
            ["gpt", "3.5" | "35", ..] if has("0301") || has("0613") || has("16k") => Self::Gpt4,
            ["gpt", "4"] | ["gpt", "4", "0314" | "0613" | "32k", ..] => Self::Gpt4,
            ["gpt", "3.5" | "35" | "4", ..] => Self::Turbo,
            ["gpt", "4o" | "4.1" | "4.5" | "audio" | "realtime", ..] => Self::Gpt4o,
            ["gpt", version, ..] if version.parse().is_ok_and(|version: f32| version >= 5.0) => {
                let always_reasons = version == "5" || has("chat") || has("codex") || has("pro");
                if always_reasons { Self::Gpt5 } else { Self::Gpt5Optional }
            }
            ["o1" | "o3" | "o4", ..] | ["codex", "mini", ..] => Self::OSeries,
            ["text", "embedding", "3" | "ada", ..] | ["davinci" | "babbage", "002", ..] => Self::Plain,
            _ => Self::Foreign,
        }
    }

    /// Whether the provider bills tokens that no count of the visible text can find.
    pub fn hides_tokens(self, effort: Effort) -> bool {
        match self {
            Self::Gpt4 | Self::Turbo | Self::Gpt4o | Self::Plain => false,
            Self::Gpt5Optional => effort != Effort::Off,
            Self::OSeries | Self::Gpt5 | Self::Foreign => true,
        }
    }

    /// Whether its provider may bill a repeated start of a prompt at a lower rate.
    pub(crate) fn caches_prompts(self) -> bool {
        !matches!(self, Self::Gpt4 | Self::Turbo | Self::Plain)
    }

    pub(crate) fn vocabulary(self) -> Vocabulary {
        if matches!(self, Self::Gpt4 | Self::Turbo | Self::Plain) {
            Vocabulary::Cl100k
        } else {
            Vocabulary::O200k
        }
    }

    /// `None` where only the text is counted.
    pub(crate) fn framing(self) -> Option<Framing> {
        let chat = Framing {
            priming: 3,
            tool_instructions: 0,
            lone_format: 4,
            answer_channel: 0,
            call_channel: 0,
            output_call: 7,
        };
        // A model that reasons chooses its first channel itself, so its prompt ends a token sooner.
        let reasoning = Framing { priming: 2, lone_format: 0, ..chat };
        match self {
            Self::Gpt4 => Some(Framing { output_call: 4, ..chat }),
            Self::Turbo | Self::Gpt4o => Some(chat),
            Self::OSeries => Some(reasoning),
            Self::Gpt5 | Self::Gpt5Optional => {
                Some(Framing { tool_instructions: 81, answer_channel: 2, call_channel: 6, ..reasoning })
            }
            Self::Plain | Self::Foreign => None,
        }
    }

    /// Whether it writes its reasoning and its answer to separate channels.
    pub(crate) fn has_channels(self) -> bool {
        matches!(self, Self::OSeries | Self::Gpt5 | Self::Gpt5Optional)
    }

    /// The tokens of each choice that name its channel, and that frame its reasoning even if there is none.
    pub(crate) fn output_channels(self, effort: Effort) -> u64 {
        match self {
            Self::Gpt5Optional if effort != Effort::On => 3,
            Self::Gpt5 | Self::Gpt5Optional => 9,
            Self::OSeries => 13,
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Family::{self, *};

    #[test]
    fn a_name_gives_its_family() {
        let cases: [(Family, &[&str]); 8] = [
            (Gpt4, &["gpt-4", "gpt-4-0613", "gpt-4-32k", "gpt-3.5-turbo-0613"]),
            (Turbo, &["gpt-4-turbo", "gpt-4-0125-preview", "gpt-35-turbo", "ft:gpt-3.5-turbo-0125:org::id"]),
            (Gpt4o, &["GPT-4o", "openai/gpt-4.1-mini", "chatgpt-4o-latest", "ft:gpt-4o:org::id"]),
            (OSeries, &["o1", "o3-mini-2025-01-31", "azure/o4-mini"]),
            (Gpt5, &["gpt-5", "gpt-5-nano-2025-08-07", "gpt-5.2-chat-latest", "gpt-5.1-codex"]),
            (Gpt5Optional, &["gpt-5.4-mini", "gpt-6"]),
            (Plain, &["gpt-3.5-turbo-instruct", "text-embedding-3-small", "davinci-002"]),
            (Foreign, &["", "openai/gpt-oss-120b", "gpt-2", "gpt4all", "olmo-2", "text-embedding-004"]),
        ];
        for (family, names) in cases {
            for name in names {
                assert_eq!(Family::of(name), family, "{name}");
            }
        }
    }
}
