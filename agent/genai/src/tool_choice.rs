//! Whether a request makes the model call a tool, in any API's spelling.

use overhear_json::Json;

/// Whether the model has no choice but one tool, of the `offered` ones.
pub fn forces_one(request: Json<'_>, offered: usize) -> bool {
    let config = request.get("request").or(request).either_case("toolConfig");
    let gemini = config.either_case("functionCallingConfig");
    let choice = request.any(&["tool_choice", "function_call"]).or(config.get("toolChoice"));
    let is_any = |word: &[u8]| word.eq_ignore_ascii_case(b"any") || word.eq_ignore_ascii_case(b"required");
    let needs_a_tool = [choice.str().raw(), choice.word("type"), gemini.word("mode")].into_iter().any(is_any)
        || choice.has("any");
    let names_a_tool = choice.any(&["function", "custom", "tool"]).or(choice).has("name");
    names_a_tool
        || needs_a_tool && (offered == 1 || gemini.either_case("allowedFunctionNames").items().count() == 1)
}
