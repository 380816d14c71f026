//! The tokens of an answer.

use std::borrow::Cow;

use crate::calls;
use crate::counter::Counter;
use crate::family::{Family, MESSAGE};
use crate::transcript::Settings;

/// The recipient `multi_tool_use.parallel`, and the message's end.
const PARALLEL_CALL: u64 = 10;
/// Where the model could call a tool, it also writes the separator that says that it does not.
const SEPARATOR: u64 = 1;
/// Where the prompt could not name the response's format beforehand, the model does.
const FORMAT_NAME: u64 = 4;

/// One of a response's choices. Its texts are still escaped.
pub struct Choice<'a> {
    pub text: &'a [u8],
    pub reasoning: &'a [u8],
    pub calls: Vec<Call<'a>>,
}

pub struct Call<'a> {
    pub name: Cow<'a, str>,
    pub arguments: Cow<'a, str>,
}

impl Counter {
    pub fn output(&mut self, family: Family, settings: Settings, choice: &Choice<'_>) -> Option<u64> {
        let vocabulary = family.vocabulary();
        let text = self.escaped(vocabulary, choice.text)? + self.escaped(vocabulary, choice.reasoning)?;
        let mut count = |text: &str| self.text(vocabulary, text);
        let Some(framing) = family.framing() else {
            let calls = choice.calls.iter().map(|call| Some(count(&call.name)? + count(&call.arguments)?));
            return Some(text + calls.sum::<Option<u64>>()?);
        };
        if text == 0 && choice.calls.is_empty() {
            return Some(0);
        }
        let channels = family.output_channels(settings.effort);
        // Without channels, the prompt can start the answer with the recipient or format that is asked for.
        let is_primed = !family.has_channels();
        let rest = match &choice.calls[..] {
            [] => {
                let names_format = settings.has_format && (settings.has_tools || !is_primed);
                SEPARATOR * u64::from(settings.has_tools && is_primed) + FORMAT_NAME * u64::from(names_format)
            }
            [call] if settings.names_a_tool && is_primed => count(&call.arguments)?,
            [call] if !calls::was_wrapped(call) => {
                framing.output_call + count(&call.name)? + count(&call.arguments)?
            }
            wrapped => PARALLEL_CALL + count(&calls::parallel(wrapped))?,
        };
        let second_message = MESSAGE * u64::from(text > 0 && !choice.calls.is_empty());
        Some(channels + text + second_message + rest)
    }
}
