//! OpenAI's legacy Completions, and Mistral's fill-in-the-middle.

use overhear_model::call::Operation;

use super::{Api, chat, openai};

pub static API: Api = Api {
    operation: Operation::TextCompletion,
    route: |path| openai::route(path, &["/completions"], false),
    fits: |request| request.has_any(&["prompt", "prompt_embeds"]),
    is_own: |request| request.has("prompt") && request.has_any(&["model", "max_tokens"]),
    lists: &["prompt"],
    request: |prompt, request| {
        openai::request(prompt, request);
        prompt.unlisted_input(request.get("prompt"));
        prompt.input(request.get("suffix"));
    },
    answers: |_, answer| answer.get("choices").is_array(),
    answer: chat::answer,
    ..Api::BASE
};
