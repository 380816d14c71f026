//! Roughly how much memory a kept value holds.

use overhear_model::call::{Call, CallKind, Inference, ToolCall};
use overhear_model::content::{Content, MessagePart, Text};

/// A call's ids, names and headers' values.
const SMALL_STRINGS: usize = 256;

/// Without the history, which is never kept.
pub fn of_call(call: &Call) -> usize {
    let rest = match &call.kind {
        CallKind::Model(inference) => {
            size_of::<Inference>()
                + inference.request_model.as_ref().map_or(0, String::len)
                + inference.tool_calls.iter().map(of_tool_call).sum::<usize>()
                + inference.content.as_deref().map_or(0, of_content)
        }
        CallKind::Mcp(mcp) => of_tool_call(&mcp.tool) + mcp.request_id.len() + of_text(&mcp.result),
    };
    size_of::<Call>() + SMALL_STRINGS + rest
}

pub fn of_tool_call(call: &ToolCall) -> usize {
    call.id.as_ref().map_or(0, String::len)
        + call.name.len()
        + size_of_val(call.argument_texts.as_slice())
        + of_text(&call.arguments)
        + of_text(&call.description)
}

pub fn of_text(text: &Option<Text>) -> usize {
    text.as_ref().map_or(0, |text| text.0.len())
}

fn of_content(content: &Content) -> usize {
    let messages = content.input.iter().chain(&content.output);
    let parts = content.system.iter().chain(messages.flat_map(|message| &message.parts));
    let tools = content.tools.iter().map(|tool| of_text(&tool.description) + of_text(&tool.parameters));
    parts.map(of_part).chain(tools).sum()
}

fn of_part(part: &MessagePart) -> usize {
    let (MessagePart::Text(text)
    | MessagePart::Reasoning(text)
    | MessagePart::ToolCall { arguments: text, .. }
    | MessagePart::ToolCallResponse { response: text, .. }
    | MessagePart::Blob { content: text, .. }
    | MessagePart::File { id: text, .. }
    | MessagePart::Uri { uri: text, .. }) = part;
    size_of::<MessagePart>() + text.0.len()
}
