//! Observes an agent of `tests/clients/protocols`, which calls one tool once.

use std::fs;
use std::process::Command;

use overhear_tests::*;

pub fn mock() -> Result<Mock> {
    let call = json!({"name": "look", "arguments": {"item": "brass lantern & wick"}});
    Mock::start(json!([{"when": {"has_tools": true, "results": 0}, "reply": {"tool_calls": [call]}}]))
}

/// The agents plant the word "marker" wherever they can, and no output may hold it.
pub fn observe(agent: &Command, content: bool) -> Result<Observed> {
    let seen = Observer::new().args(["-v"]).args(content.then_some("--content=SPAN_ONLY")).run(agent)?;
    for output in [&fs::read_to_string(&seen.file)?, &seen.stderr] {
        assert!(!output.to_lowercase().contains("marker"), "{output}");
    }
    Ok(seen)
}

/// The spans under the tool, in the order of their starts.
pub fn under_tool(spans: &Spans) -> Vec<&Span> {
    let mut children = spans.children(spans.one("execute_tool look"));
    children.sort_by_key(|span| span.start);
    children
}

/// Each span as its name, the values of those of `attributes` that it has, and its error.
pub fn outline(spans: &[&Span], attributes: &[&str]) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let line = |span: &&Span| {
        let values = attributes.iter().map(|&name| &span[name]).filter(|value| !value.is_null()).map(text);
        let error = span["error.type"].as_str().map(|error| format!("!{error}"));
        [span.name.clone()].into_iter().chain(values).chain(error).collect::<Vec<_>>().join(" ")
    };
    spans.iter().map(line).collect::<Vec<_>>().join(", ")
}
