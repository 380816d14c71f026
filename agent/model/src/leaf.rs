//! Work inside a tool that is no model or MCP call, such as a process, a request or a search.
//!
//! A new kind is one module that yields a [`Call`](crate::call::Call) with a `Leaf`, and names its attributes.
//! `runs` puts it under the tool whose argument its [`Wording`](crate::call::Wording) contains. Exports, span
//! files and views handle every kind alike.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Leaf {
    /// One word, such as `process`.
    pub kind: String,
    /// The span's name.
    pub name: String,
    /// It waits for a server, which makes it a CLIENT span.
    pub remote: bool,
    /// It gets a span outside a run too.
    pub stands_alone: bool,
    /// Exported with or without `--content`, so they must hold none.
    pub attributes: Vec<(String, Value)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Flag(bool),
    Integer(i64),
    Number(f64),
    Text(String),
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Flag(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Number(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}
