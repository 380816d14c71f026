//! What a request holds on to in case its answer has no usage.

use overhear_estimate::{Effort, Family, Input, Kind, Settings, Transcript};
use overhear_json::Json;
use overhear_model::heap_size;
use overhear_model::memory::Budget;
use overhear_model::time::Time;

use super::habits::Channel;
use crate::part::Part;
use crate::prompt::Offer;
use crate::tool;

#[derive(Default)]
pub struct Uncounted {
    pub(super) prompt: Prompted,
    pub(super) channel: Channel,
    pub(super) start: Time,
    pub(super) settings: Settings,
    /// The model reads or writes something that has no text to count.
    pub(super) hides_tokens: bool,
    /// Its usage comes with a later request.
    pub(super) finishes_later: bool,
    pub(super) asks_for_usage: bool,
}

// A transcript is charged to a budget of its own, so that it never makes its call the one to give up memory.
heap_size!(Uncounted {});

#[derive(Default)]
pub(super) enum Prompted {
    Held(Transcript),
    /// It was counted before its answer named the model.
    Counted(Family, Option<Input>),
    #[default]
    Dropped,
}

impl Uncounted {
    pub(super) fn new(channel: Channel, start: Time, limit: usize, budget: Budget) -> Self {
        Self { prompt: Prompted::Held(Transcript::new(limit, budget)), channel, start, ..Self::default() }
    }

    #[inline]
    pub fn hold(&mut self, kind: Kind, bytes: &[u8]) {
        if let Prompted::Held(transcript) = &mut self.prompt {
            transcript.push(kind, bytes);
        }
    }

    /// Notes that the model reads more than was held.
    pub fn hide_tokens(&mut self) {
        self.hides_tokens = true;
    }

    /// Text is held as `text_kind`.
    #[inline]
    pub fn part(&mut self, part: Part<'_>, text_kind: Kind) {
        // Without a count of the input, the estimate is a lower bound whatever the parts are.
        if !matches!(&self.prompt, Prompted::Held(transcript) if transcript.is_whole()) {
            return;
        }
        match part {
            Part::Text(text) if text.is_empty() => {}
            Part::Text(text) => self.hold(text_kind, text.raw()),
            Part::Call { name, arguments, .. } => {
                self.hold(Kind::Call, name.raw());
                self.hold(Kind::Arguments, arguments.raw());
            }
            Part::Result { value, .. } => {
                self.hold(Kind::Result, b"");
                value.each().for_each(|block| self.result_block(block));
            }
            // Most providers drop the reasoning of earlier turns.
            Part::Reasoning(_) => {}
            Part::Media(_) => self.hide_tokens(),
            Part::Other(block) => self.hides_tokens |= block.exists(),
        }
    }

    pub fn offer(&mut self, offer: Offer<'_>) {
        self.settings.has_tools = true;
        if offer.hosted || !offer.definition.has("name") {
            self.hide_tokens();
        } else {
            self.hold(Kind::Tool, offer.definition.raw());
        }
    }

    /// Reads the members of a request that change its framing or add to its tokens.
    pub fn options(&mut self, request: Json<'_>) {
        for (key, value) in request.fields() {
            match key {
                b"response_format" => self.format(value.get("json_schema")),
                b"text" => self.format(value.get("format")),
                b"tool_choice" | b"function_call" => {
                    let name = value.get("function").or(value).get("name").str();
                    if !name.is_empty() {
                        self.settings.names_a_tool = true;
                        self.hold(Kind::ForcedTool, name.raw());
                    }
                }
                b"reasoning_effort" | b"reasoning" if value.exists() => {
                    let is_off = value.get("effort").or(value).str().raw() == b"none";
                    self.settings.effort = if is_off { Effort::Off } else { Effort::On };
                }
                b"messages" => self.settings.is_chat_completion = true,
                b"stream_options" => self.asks_for_usage = value.get("include_usage").is_true(),
                b"background" => self.finishes_later = value.is_true(),
                // Searches, Azure's own retrieval, OpenRouter's plugins, rejected predictions and candidates.
                b"web_search_options"
                | b"data_sources"
                | b"plugins"
                | b"prediction"
                | b"best_of"
                | b"audio" => {
                    self.hides_tokens |= value.exists();
                }
                _ => {}
            }
        }
    }

    fn format(&mut self, format: Json<'_>) {
        if format.has("schema") {
            self.settings.has_format = true;
            self.hold(Kind::Format, format.raw());
        }
    }

    fn result_block(&mut self, block: Json<'_>) {
        match tool::result_text(block) {
            Some(text) => self.hold(Kind::Text, text.raw()),
            None if block.has_any(&["type", "image", "document", "video"]) => self.hide_tokens(),
            None => self.hold(Kind::Data, block.raw()),
        }
    }
}
