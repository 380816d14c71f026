//! Finds the `SELECT` that orders by a vector distance, and reads its table, its limit and its vector.

use overhear_model::query::Parameter;
use overhear_model::search::VectorPrint;

use super::tokens::{Kind, Token, tokens};
use super::vector::Vector;
use crate::evidence;

/// Only pgvector has these.
const VECTOR_DISTANCES: [&str; 7] =
    ["<=>", "<#>", "<+>", "cosine_distance", "l2_distance", "l1_distance", "inner_product"];
/// PostGIS and pg_trgm have this one too, so it counts only with a vector.
const DISTANCE: &str = "<->";
const VECTOR_TYPES: [&str; 3] = ["vector", "halfvec", "sparsevec"];

/// The keywords that end a clause.
const CLAUSES: [&str; 13] = [
    "from",
    "where",
    "group",
    "having",
    "window",
    "order",
    "limit",
    "offset",
    "fetch",
    "for",
    "union",
    "intersect",
    "except",
];

/// Bounds on the work for one statement.
const MAX_SELECTS: usize = 16;
/// PostgreSQL's limit.
const MAX_NAME: usize = 63;

pub struct Ranking {
    pub table: Option<String>,
    pub limit: Option<u64>,
    pub vector: Option<VectorPrint>,
}

type Tokens<'a> = &'a [Token<'a>];

/// The tokens after one `SELECT`, up to the parenthesis or the next `SELECT` that ends it.
#[derive(Clone, Copy)]
struct Select<'a> {
    tokens: Tokens<'a>,
    depth: u32,
}

/// A table in a `FROM` clause.
struct Source<'a> {
    table: &'a Token<'a>,
    alias: &'a Token<'a>,
}

pub fn ranking(sql: &[u8], parameters: &[Parameter]) -> Option<Ranking> {
    let tokens = tokens(sql)?;
    let starts = (0..tokens.len()).filter(|&at| tokens[at].is("select")).take(MAX_SELECTS);
    let mut selects: Vec<_> = starts.map(|at| Select::new(&tokens[at + 1..], tokens[at].depth)).collect();
    selects.sort_by_key(|select| select.depth);
    let vector = |tokens: Tokens| tokens.iter().find_map(|token| vector(token, parameters));
    let is_distance = |expression: Tokens| {
        let has = |texts: &[&str]| expression.iter().any(|token| token.is_any(texts));
        has(&VECTOR_DISTANCES) || has(&[DISTANCE]) && (has(&VECTOR_TYPES) || vector(expression).is_some())
    };
    let rankings = selects.iter().filter_map(|&ordered| {
        let key = ordered.list(ordered.clause("order")?.get(1..)?).next()?;
        let mut meanings = std::iter::once((ordered, key)).chain(ordered.resolve(key, &selects));
        let (measuring, distance) = meanings.find(|&(_, expression)| is_distance(expression))?;
        Some((ordered, measuring, distance))
    });
    let rankings: Vec<_> = rankings.collect();
    let &(_, measuring, distance) = rankings.first()?;
    Some(Ranking {
        table: measuring.table(distance),
        // An outer query may only sort again what an inner one has limited.
        limit: rankings.iter().find_map(|(ordered, ..)| ordered.limit(parameters)),
        vector: vector(distance).and_then(Vector::print),
    })
}

fn vector(token: &Token, parameters: &[Parameter]) -> Option<Vector> {
    match value(token, parameters)? {
        Parameter { binary: true, bytes } => Vector::of_binary(bytes).or_else(|| Vector::of_text(bytes)),
        Parameter { binary: false, bytes } => Vector::of_text(bytes),
    }
}

/// What a token stands for: its own text, or a parameter's.
fn value<'a>(token: &Token<'a>, parameters: &[Parameter<'a>]) -> Option<Parameter<'a>> {
    match token.kind {
        Kind::Parameter => parameters.get(usize::try_from(token.number()?).ok()?.checked_sub(1)?).copied(),
        _ => Some(Parameter { binary: false, bytes: token.text }),
    }
}

impl<'a> Select<'a> {
    fn new(rest: Tokens<'a>, depth: u32) -> Self {
        let is_end = |token: &Token| token.depth < depth || token.depth == depth && token.is("select");
        Self { tokens: rest.split(is_end).next().unwrap_or_default(), depth }
    }

    /// Whether the token is one of these, and not inside parentheses.
    fn has_own(self, token: &Token, texts: &[&str]) -> bool {
        token.depth == self.depth && token.is_any(texts)
    }

    fn until_clause(self, tokens: Tokens<'a>) -> Tokens<'a> {
        tokens.split(|token| self.has_own(token, &CLAUSES)).next().unwrap_or_default()
    }

    /// What follows a keyword, up to the next clause.
    fn clause(self, keyword: &str) -> Option<Tokens<'a>> {
        let at = self.tokens.iter().position(|token| self.has_own(token, &[keyword]))?;
        Some(self.until_clause(&self.tokens[at + 1..]))
    }

    fn list(self, tokens: Tokens<'a>) -> impl Iterator<Item = Tokens<'a>> {
        tokens.split(move |token| self.has_own(token, &[","]))
    }

    fn columns(self) -> impl Iterator<Item = Tokens<'a>> {
        self.list(self.until_clause(self.tokens))
    }

    /// The columns that a sort key may name: by position, or by an alias, which may be an inner query's.
    fn resolve(self, key: Tokens<'a>, all: &[Self]) -> Vec<(Self, Tokens<'a>)> {
        let key = key.split(|token| token.is_any(&["asc", "desc", "nulls"])).next().unwrap_or_default();
        if let [position] = key
            && let Some(index) =
                position.number().and_then(|position| usize::try_from(position).ok()?.checked_sub(1))
        {
            return self.columns().nth(index).map(|column| (self, column)).into_iter().collect();
        }
        let is_named = |column: Tokens| {
            column.last().is_some_and(|alias| key.iter().take(8).any(|it| it.names_same(alias)))
        };
        let columns = all.iter().flat_map(|&select| select.columns().map(move |column| (select, column)));
        columns.filter(|&(_, column)| is_named(column)).collect()
    }

    fn limit(self, parameters: &[Parameter]) -> Option<u64> {
        let clause = self.clause("limit").or_else(|| self.clause("fetch")?.get(1..))?;
        // Casts and parentheses may surround it, but no arithmetic.
        let is_operator = |token: &Token| token.kind == Kind::Sign && !token.is_any(&["(", ")", ":"]);
        let count = clause.iter().find(|token| !token.is_any(&["(", "cast"]));
        match value(count.filter(|_| !clause.iter().any(is_operator))?, parameters)? {
            Parameter { binary: true, bytes } => evidence::integer(bytes),
            Parameter { binary: false, bytes } => str::from_utf8(bytes).ok()?.parse().ok(),
        }
    }

    /// The table that the distance's column is of. With a join, only a qualified column tells.
    fn table(self, distance: Tokens) -> Option<String> {
        let from = self.clause("from")?.split(|token| self.has_own(token, &[",", "join"]));
        let sources: Vec<_> = from.map(Source::new).collect();
        let is_qualifier = |source: &&Source| {
            distance.windows(2).any(|pair| pair[0].names_same(source.alias) && pair[1].is("."))
        };
        let table = match &sources[..] {
            [only] => only.as_ref()?.table,
            several => several.iter().flatten().find(is_qualifier)?.table,
        };
        let name = str::from_utf8(table.text).ok().filter(|name| name.len() <= MAX_NAME)?;
        let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "_-$".contains(letter));
        // The server folds a name without quotes.
        is_plain.then(|| if table.kind == Kind::Word { name.to_ascii_lowercase() } else { name.to_owned() })
    }
}

impl<'a> Source<'a> {
    /// `None` for a subquery or a function.
    fn new(mut tokens: Tokens<'a>) -> Option<Self> {
        const NO_ALIASES: [&str; 8] = ["on", "using", "inner", "left", "right", "full", "cross", "natural"];
        tokens = if tokens.first()?.is("only") { &tokens[1..] } else { tokens };
        while tokens.get(1).is_some_and(|token| token.is(".")) {
            tokens = &tokens[2..];
        }
        let (table, rest) = tokens.split_first().filter(|(table, _)| table.is_name())?;
        match rest.iter().find(|token| !token.is("as")) {
            Some(next) if next.is("(") => None,
            Some(alias) if alias.is_name() && !alias.is_any(&NO_ALIASES) => Some(Self { table, alias }),
            _ => Some(Self { table, alias: table }),
        }
    }
}
