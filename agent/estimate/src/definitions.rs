//! Tools and response formats as OpenAI's models read them: as TypeScript types, and as a JSON schema.

use foldhash::{HashMap, HashSet};
use overhear_json::{Json, Str, Tape};

use crate::NESTING;
use crate::spelling::{self, Style};
use crate::transcript::Entry;

const MAX_DEPTH: usize = 32;
/// References can double a schema at each level, so they may add only this multiple of its size.
const MAX_EXPANSION: usize = 8;

/// The section of the system message that has the tools.
pub fn tools(tools: &[Entry<'_>]) -> String {
    format!("# Tools\n\n## functions\n\nnamespace functions {{\n\n{}}} // namespace functions", types(tools))
}

/// A type for each tool.
pub fn types(tools: &[Entry<'_>]) -> String {
    let mut out = String::new();
    let mut tape = Tape::default();
    for entry in tools {
        let tool = tape.parse(entry.bytes, NESTING).unwrap_or_default();
        let schema = tool.any(&["parameters", "input_schema", "inputSchema", "parametersJsonSchema"]);
        // Bedrock wraps the schema once more.
        let schema = schema.get("json").or(schema);
        let parameters = match schema.get("properties").fields().next() {
            Some(_) => format!("_: {}{}", annotations(schema), Types::new(schema).object(schema, 0)),
            None => String::new(),
        };
        out += &comment(tool.get("description"));
        out += &format!("type {} = ({parameters}) => any;\n\n", tool.get("name").str().decode());
    }
    out
}

/// The section that has the response's format.
pub fn format(format: Entry<'_>) -> String {
    let mut tape = Tape::default();
    let format = tape.parse(format.bytes, NESTING).unwrap_or_default();
    let name = format.get("name").str().decode();
    let mut out = format!("# Response Formats\n\n## {name}\n\n{}", comment(format.get("description")));
    spelling::write(&mut out, format.get("schema"), Style::Schema);
    out
}

/// Writes the types within one tool's schema.
struct Types<'a> {
    definitions: HashMap<&'a [u8], Json<'a>>,
    /// The definitions that are being written, which must not be entered again.
    open: Vec<&'a [u8]>,
    /// How many more bytes of definitions may be written.
    room: usize,
}

impl<'a> Types<'a> {
    fn new(root: Json<'a>) -> Self {
        let definitions = root.any(&["$defs", "definitions"]).fields().collect();
        Self { definitions, open: Vec::new(), room: MAX_EXPANSION * root.raw().len() }
    }

    fn of(&mut self, schema: Json<'a>, depth: usize) -> String {
        let variants = schema.any(&["anyOf", "oneOf", "allOf"]);
        let literals = schema.any(&["enum", "const"]);
        let union: Vec<_> = if depth > MAX_DEPTH {
            Vec::new()
        } else if schema.has("$ref") {
            self.referenced(schema.word("$ref"), depth).into_iter().collect()
        } else if variants.is_array() {
            variants.items().map(|variant| self.unnamed(variant, depth + 1)).collect()
        } else if literals.exists() {
            literals.each().map(literal).collect()
        } else {
            // Gemini spells types in capitals. One that is listed twice would double the work at each level.
            let mut seen = HashSet::default();
            let names = schema.get("type").each().map(|name| name.str().decode().to_ascii_lowercase());
            names
                .filter(|name| seen.insert(name.clone()))
                .map(|name| self.named(name, schema, depth))
                .collect()
        };
        if union.is_empty() { "any".to_owned() } else { union.join(" | ") }
    }

    /// A type that is no property, and so has no line above it. An object brings its comments along.
    fn unnamed(&mut self, schema: Json<'a>, depth: usize) -> String {
        let comments = if schema.has("properties") { annotations(schema) } else { String::new() };
        comments + &self.of(schema, depth)
    }

    fn referenced(&mut self, pointer: &'a [u8], depth: usize) -> Option<String> {
        let name = pointer.rsplit(|&byte| byte == b'/').next().filter(|name| !self.open.contains(name))?;
        let definition = *self.definitions.get(name)?;
        self.room = self.room.checked_sub(definition.raw().len())?;
        self.open.push(name);
        let written = self.unnamed(definition, depth + 1);
        self.open.pop();
        Some(written)
    }

    fn named(&mut self, name: String, schema: Json<'a>, depth: usize) -> String {
        match name.as_str() {
            "object" => self.object(schema, depth),
            "array" => self.unnamed(schema.get("items"), depth + 1) + "[]",
            "integer" => "number".to_owned(),
            _ => name,
        }
    }

    /// An object without comments takes one line.
    fn object(&mut self, schema: Json<'a>, depth: usize) -> String {
        let required: HashSet<_> = schema.get("required").items().map(|key| key.str().raw()).collect();
        let mut members = Vec::new();
        let mut lines = String::new();
        let mut fits_one_line = true;
        for (key, property) in schema.get("properties").fields() {
            let optional = if required.contains(key) { "" } else { "?" };
            let member = format!("{}{optional}: {}", Str::new(key).decode(), self.of(property, depth + 1));
            let (above, beside) = (annotations(property), default(property));
            fits_one_line &= above.is_empty() && beside.is_empty() && !member.contains('\n');
            lines += &format!("{above}{member},{beside}\n");
            members.push(member);
        }
        match members.is_empty() {
            true => "object".to_owned(),
            false if fits_one_line => format!("{{ {} }}", members.join(", ")),
            false => format!("{{\n{lines}}}"),
        }
    }
}

fn annotations(schema: Json<'_>) -> String {
    comment(schema.get("title")) + &comment(schema.get("description"))
}

fn comment(text: Json<'_>) -> String {
    let text = text.str().decode();
    text.lines().map(str::trim).filter(|line| !line.is_empty()).flat_map(|line| ["// ", line, "\n"]).collect()
}

/// A default of null is shown too.
fn default(property: Json<'_>) -> String {
    match property.get("default") {
        value if value.raw().is_empty() => String::new(),
        value if value.is_string() && property.has("enum") => {
            format!(" // default: {}", value.str().decode())
        }
        value => format!(" // default: {}", literal(value)),
    }
}

fn literal(value: Json<'_>) -> String {
    let mut out = String::new();
    spelling::write(&mut out, value, Style::Spaced);
    out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    fn written(schema: &str) -> String {
        let tool = format!(r#"{{"name":"f","description":"Does it.\n\n  Fast.","parameters":{schema}}}"#);
        types(&[Entry { kind: Kind::Tool, bytes: tool.as_bytes() }])
    }

    #[test]
    fn a_schema_becomes_a_type() {
        assert_eq!(written("{}"), "// Does it.\n// Fast.\ntype f = () => any;\n\n");
        let plain =
            r#"{"properties":{"a":{"type":"integer"},"b":{"type":["string","null"]}},"required":["a"]}"#;
        assert!(written(plain).ends_with("type f = (_: { a: number, b?: string | null }) => any;\n\n"));
        let rich = r##"{"properties":{
            "unit":{"title":"Unit","description":"Of heat","enum":["c","f"],"default":"c"},
            "trees":{"type":"array","items":{"$ref":"#/$defs/Tree"}}},
            "$defs":{"Tree":{"title":"Tree","type":"object","properties":{"next":{"$ref":"#/$defs/Tree"}}}}}"##;
        let members =
            "// Unit\n// Of heat\nunit?: \"c\" | \"f\", // default: c\ntrees?: // Tree\n{ next?: any }[],\n";
        assert!(written(rich).ends_with(&format!("(_: {{\n{members}}}) => any;\n\n")), "{}", written(rich));
    }

    #[test]
    fn a_type_that_is_listed_twice_is_written_once() {
        let level = r#"{"type":["object","OBJECT","object"],"properties":{"a":"#;
        let schema = format!("{}{{}}{}", level.repeat(30), "}}".repeat(30));
        assert!(written(&schema).len() < schema.len());
    }

    #[test]
    fn references_that_double_at_each_level_are_cut_short() {
        let level = |n: usize| {
            let next = format!(r##"{{"$ref":"#/$defs/{}"}}"##, n + 1);
            format!(r#""{n}":{{"anyOf":[{next},{next},{next},{next}]}}"#)
        };
        let definitions = (0..30).map(level).collect::<Vec<_>>().join(",");
        let schema =
            format!(r##"{{"properties":{{"a":{{"$ref":"#/$defs/0"}}}},"$defs":{{{definitions}}}}}"##);
        assert!(written(&schema).len() < MAX_EXPANSION * schema.len());
    }
}
