//! Actions in XML tags.

use serde_json::{Map, Value};

use super::{Lessons, MAX_ACTIONS, Written, between, object};

/// Elements that prompts ask for beside or in place of an action.
const NO_TOOLS: [&str; 12] = [
    "analysis",
    "answer",
    "code",
    "final",
    "output",
    "plan",
    "reasoning",
    "response",
    "result",
    "summary",
    "thinking",
    "thought",
];

pub fn read(answer: &str, lessons: &Lessons) -> Vec<Written> {
    type Format = (&'static str, &'static str, fn(&str) -> Option<Written>);
    let formats: [Format; 5] = [
        // <function=search><parameter=query>Oslo</parameter></function>
        ("function", "<function=", named),
        // <invoke name="search"><parameter name="query">Oslo</parameter></invoke>
        ("invoke", "<invoke name=", named),
        // <invoke><tool_name>search</tool_name><parameters>...</parameters></invoke>
        ("invoke", "<invoke>", with_name_inside),
        // <tool_call>{"name": "search", "arguments": {...}}</tool_call>
        ("tool_call", "<tool_call>", |inside| object::in_tags(inside).or_else(|| with_name_inside(inside))),
        ("tool_use", "<tool_use>", |inside| with_name_inside(inside).or_else(|| object::in_tags(inside))),
    ];
    for (tag, open, parse) in formats.into_iter().filter(|(tag, ..)| lessons.teaches_tag(tag)) {
        let close = format!("</{tag}>");
        let found: Vec<_> = between(answer, open, &close).take(MAX_ACTIONS).filter_map(parse).collect();
        if !found.is_empty() {
            return found;
        }
    }
    // <tool>search</tool><tool_input>Oslo</tool_input>
    let pair = lessons.teaches_tag("tool_input").then(|| with_name_inside(answer)).flatten();
    pair.or_else(|| named_after_tool(answer, lessons)).into_iter().collect()
}

/// From the rest of an opening tag that has the name.
fn named(inside: &str) -> Option<Written> {
    let (name, body) = inside.split_once('>')?;
    with_arguments(name, body)
}

fn with_name_inside(inside: &str) -> Option<Written> {
    let child = |names: &[&str]| {
        names.iter().find_map(|name| {
            Some(between(inside, &format!("<{name}>"), &format!("</{name}>")).next()?.to_owned())
        })
    };
    let input = child(&["tool_input", "parameters", "arguments"]).unwrap_or_default();
    with_arguments(&child(&["tool_name", "tool", "name"])?, &input)
}

/// `<search><query>Oslo</query></search>`, with which the response ends.
fn named_after_tool(answer: &str, lessons: &Lessons) -> Option<Written> {
    let (before, name) = answer.trim_end().strip_suffix('>')?.rsplit_once("</")?;
    if !lessons.teaches_tools_as_tags() || !lessons.teaches_tag(name) || NO_TOOLS.contains(&name) {
        return None;
    }
    let (_, body) = before.split_once(&format!("<{name}>"))?;
    let arguments = Value::Object(children(body)?).to_string();
    Some(Written::new(name, &arguments)?.doubted_if(true))
}

fn with_arguments(name: &str, body: &str) -> Option<Written> {
    match children(body) {
        Some(arguments) => Written::new(name, &Value::Object(arguments).to_string()),
        None => Written::new(name, body),
    }
}

/// The text of each element, by its name. `None` if there is text beside the elements.
fn children(body: &str) -> Option<Map<String, Value>> {
    let mut children = Map::new();
    let mut rest = body.trim();
    while !rest.is_empty() && children.len() < MAX_ACTIONS {
        let (head, after) = rest.strip_prefix('<')?.split_once('>')?;
        let tag = head.split([' ', '=']).next()?;
        let (text, after) = after.split_once(&format!("</{tag}>"))?;
        // `<parameter=query>` and `<parameter name="query">`
        let name = head.rsplit('=').next()?.trim_matches(['"', '\'']);
        children.insert(name.to_owned(), text.trim().into());
        rest = after.trim_start();
    }
    Some(children)
}
