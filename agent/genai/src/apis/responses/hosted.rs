//! The tools that the provider runs within a response, and bills besides its tokens.

use overhear_json::Json;

use crate::meter::Meter;
use crate::reply::Reply;

const WEB: &str = "web_searches";
/// Those of the older tool, which some models bill at a higher rate.
const WEB_PREVIEW: &str = "web_preview_searches";
const FILES: &str = "storage_searches";

/// Counts one item of the output.
pub fn item(meter: &mut Meter, item: Json<'_>) {
    match item.word("type") {
        _ if item.word("status") == b"failed" => {}
        // Opening a page and looking through it are free.
        b"web_search_call" if matches!(item.get("action").word("type"), b"" | b"search") => {
            meter.tally(WEB, 1)
        }
        b"file_search_call" => meter.tally(FILES, 1),
        // A container is billed by the session, and a picture at the rates of a model that goes unnamed.
        b"code_interpreter_call" | b"image_generation_call" | b"x_search_call" => meter.partial = true,
        b"shell_call" => meter.partial |= item.get("environment").word("type").starts_with(b"container"),
        _ => {}
    }
}

/// Reads a finished response, which repeats the items of its stream or leaves them out.
pub fn response(reply: &mut Reply, response: Json<'_>) {
    let meter = &mut reply.meter;
    if response.get("output").first().exists() {
        meter.unit(WEB, Some(0));
        meter.unit(FILES, Some(0));
        response.get("output").items().for_each(|entry| item(meter, entry));
    } else {
        meter.partial |= reply.gap && response.get("tools").items().any(|tool| !tool.has("name"));
    }
    meter.unit(WEB, response.at("tool_usage.web_search.num_requests").count());
    if response.get("tools").items().any(|tool| tool.word("type").starts_with(b"web_search_preview")) {
        meter.unit(WEB_PREVIEW, meter.count_of(WEB));
    }
}
