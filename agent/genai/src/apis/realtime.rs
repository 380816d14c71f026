//! OpenAI Realtime, whose items and events are those of Responses, under a session's settings.

use overhear_json::Json;

use super::{Api, responses};
use crate::part;
use crate::prompt::Prompt;

pub static API: Api = Api {
    lists: &["input", "tools"],
    item: responses::item,
    request: |prompt, request| {
        prompt.settings(request);
        prompt.instructions(request.get("instructions"), part::typed);
    },
    answers: |_, event| event.word("type").starts_with(b"response."),
    answer: responses::answer,
    ..Api::BASE
};

/// Reads the settings that a request doesn't replace. The session also names the model,
/// which the client gave in the URL's query.
pub fn session(prompt: &mut Prompt, session: Json<'_>, request: Json<'_>) {
    prompt.model(session);
    prompt.settings(session);
    let modalities = [request, session].map(|from| from.get("output_modalities").or(from.get("modalities")));
    prompt.output_type(b"text", modalities[0].or(modalities[1]));
    if !request.has("instructions") {
        prompt.instructions(session.get("instructions"), part::typed);
    }
    if !request.has("tools") {
        session.get("tools").items().for_each(|tool| responses::item(prompt, "tools", tool));
    }
}
