//! Leaves, which bring their own attribute names, and the totals of them that tools and runs carry.

use overhear_model::leaf::{EffectTotals, Leaf, LeafKind, Value, names as shared};
use overhear_model::span::Span;

use super::fields::{Attributes, Field, Fields, MAX_LIST, short};
use super::json::{Any, Record};
use super::names::*;
use super::{Dialect, openinference};

pub const RETRIEVAL: &str = "retrieval";
/// Each is followed by a kind of leaf and a figure, as in `overhear.tool.effects.process.count`.
pub const TOOL_EFFECTS: &str = "overhear.tool.effects.";
pub const RUN_EFFECTS: &str = "overhear.run.effects.";

/// All that is taken from another instrumentation's search, whose other attributes may hold content.
const FOREIGN: [&str; 7] =
    [OPERATION, PROVIDER, SERVER_ADDRESS, SERVER_PORT, shared::DB_SYSTEM, shared::DATA_SOURCE, shared::TOP_K];

/// The attributes that hold a leaf's content.
#[derive(Clone, Copy)]
pub struct ContentNames {
    pub query: &'static str,
    pub documents: &'static str,
}

impl ContentNames {
    pub fn of(kind: LeafKind) -> Self {
        match kind {
            LeafKind::Memory => {
                Self { query: "gen_ai.memory.query.text", documents: "gen_ai.memory.records" }
            }
            _ => Self { query: "gen_ai.retrieval.query.text", documents: "gen_ai.retrieval.documents" },
        }
    }
}

/// Whether a leaf's process may be another than its span's: the one that was started, or that failed to connect.
pub fn names_its_process(kind: LeafKind) -> bool {
    matches!(kind, LeafKind::Process | LeafKind::Connection)
}

pub fn write(leaf: &Leaf, dialect: Dialect, out: &mut Attributes) {
    out.whole(LEAF_KIND, leaf.kind.as_str());
    for (name, value) in leaf.attributes.iter().take(MAX_LIST) {
        match value {
            Value::Flag(flag) => out.whole(short(name), *flag),
            Value::Integer(integer) => out.put(short(name), integer),
            Value::Number(number) => out.put(short(name), number),
            Value::Text(provider) if name == PROVIDER => out.text(PROVIDER, dialect.provider(provider)),
            Value::Text(text) => out.text(short(name), text),
        }
    }
}

/// The attributes of a leaf's record, without its content and without those that every `span` has.
pub fn attributes(record: &Record<'_>, kind: LeafKind, span: &Span) -> Vec<(String, Value)> {
    let content = ContentNames::of(kind);
    let is_ours = record.pairs().any(|(name, _)| name == LEAF_KIND);
    let is_own = |name: &str| match name {
        _ if !is_ours => FOREIGN.contains(&name),
        PID | EXECUTABLE => names_its_process(kind),
        LEAF_KIND | CUT => false,
        _ if name == content.query || name == content.documents => false,
        _ => !span.has(name) && !name.starts_with(REFERENCE) && !openinference::is_added_to_leaves(name),
    };
    let own = record.pairs().filter(|(name, _)| is_own(name));
    own.take(MAX_LIST).map(|(name, value)| (name.to_owned(), read(name, value))).collect()
}

fn read(name: &str, value: &Any<'_>) -> Value {
    match value.text() {
        Some(MISTRAL_NEXT) if name == PROVIDER => Value::Text(MISTRAL.to_owned()),
        _ => (value.boolean().map(Value::Flag))
            .or_else(|| value.number().map(Value::Integer))
            .or_else(|| value.number().map(Value::Number))
            .unwrap_or_else(|| Value::Text(value.to_text().into_owned())),
    }
}

pub fn write_totals(prefix: &str, effects: &[EffectTotals], out: &mut Attributes) {
    for totals in effects {
        let name = |figure| [prefix, totals.kind.as_str(), ".", figure].concat();
        out.put(name("count"), &totals.count);
        out.put(name("failed"), &totals.failed);
        out.put(name("omitted"), &totals.omitted);
        out.put(name("busy_time"), &totals.busy);
    }
}

/// In the order of `LeafKind`.
pub fn read_totals(prefix: &str, record: &Record<'_>) -> Vec<EffectTotals> {
    let mut effects: Vec<EffectTotals> = Vec::new();
    for (name, value) in record.pairs() {
        let Some((kind, figure)) = name.strip_prefix(prefix).and_then(|rest| rest.split_once('.')) else {
            continue;
        };
        let Some(kind) = kind_named(kind) else { continue };
        let at = effects.binary_search_by_key(&kind, |totals| totals.kind).unwrap_or_else(|at| {
            effects
                .insert(at, EffectTotals { kind, count: 0, failed: 0, omitted: 0, busy: Default::default() });
            at
        });
        let totals = &mut effects[at];
        match figure {
            "count" => totals.count = Field::read(value).unwrap_or_default(),
            "failed" => totals.failed = Field::read(value).unwrap_or_default(),
            "omitted" => totals.omitted = Field::read(value).unwrap_or_default(),
            "busy_time" => totals.busy = Field::read(value).unwrap_or_default(),
            _ => {}
        }
    }
    effects
}

pub fn kind_named(name: &str) -> Option<LeafKind> {
    LeafKind::ALL.into_iter().find(|kind| kind.as_str() == name)
}
