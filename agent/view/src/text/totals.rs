//! The tables of totals by model and tool, and the lines that close a view.

use super::block::cached;
use super::{BOLD, DIM, Line, Look, PLAIN, TOOL, WARNING, figure, sum};
use crate::digest::{Digest, OTHERS, Table};
use crate::format::{bytes, count, counted, dollars, duration, short_id};
use crate::node::role_name;
use crate::tally::{Figure, Tally};

struct Column {
    heading: &'static str,
    /// In a narrow terminal, the highest go first.
    rank: u8,
    cell: fn(&Tally) -> String,
}

const MODEL_COLUMNS: &[Column] = &[
    Column { heading: "calls", rank: 2, cell: |tally| count(tally.calls) },
    Column { heading: "failed", rank: 4, cell: |tally| unless_zero(tally.failed_calls) },
    Column { heading: "time", rank: 6, cell: |tally| duration(tally.call_time) },
    Column { heading: "in", rank: 1, cell: |tally| figure(tally.input, count) },
    Column { heading: "out", rank: 3, cell: |tally| figure(tally.output, count) },
    Column { heading: "cached", rank: 5, cell: cached },
    Column { heading: "cost", rank: 0, cell: |tally| figure(tally.cost, dollars) },
];

const TOOL_COLUMNS: &[Column] = &[
    Column { heading: "calls", rank: 0, cell: |tally| count(tally.tools) },
    Column { heading: "failed", rank: 1, cell: |tally| unless_zero(tally.failed_tools) },
    Column { heading: "time", rank: 2, cell: tool_time },
    Column { heading: "effects", rank: 5, cell: |tally| unless_zero(tally.effects) },
    Column { heading: "busy", rank: 3, cell: effect_time },
    Column { heading: "results", rank: 4, cell: |tally| sum(tally.result_bytes, bytes) },
];

/// Writes tables of at most `rows` rows each, the total, and where the findings are.
pub fn write(digest: &Digest, rows: usize, look: Look, out: &mut String) {
    let mut tables = Vec::new();
    let several = digest.sections().count() > 1;
    for (role, section) in digest.sections() {
        let at = if several { format!(", at the {}", role_name(role)) } else { String::new() };
        tables.push((format!("Model{at}"), PLAIN, MODEL_COLUMNS, shorten(digest, &section.models, rows)));
        tables.push((format!("Tool{at}"), TOOL, TOOL_COLUMNS, shorten(digest, &section.tools, rows)));
    }
    tables.retain(|(.., rows)| !rows.is_empty());
    let names = tables.iter().flat_map(|(title, .., rows)| rows.iter().map(|(name, _)| name).chain([title]));
    let name_width = names.map(|name| Line::new(PLAIN, name).width()).max().unwrap_or_default();
    let name_width = name_width.min(look.width * 2 / 5);

    for (title, style, columns, rows) in tables {
        let columns = fit(columns, &rows, look.width - name_width);
        out.push('\n');
        let heading = |line: Line, &(column, width): &(&Column, _)| {
            line.join(Line::new(DIM, column.heading).right(width))
        };
        columns.iter().fold(Line::new(BOLD, &title).left(name_width), heading).write(look, out);
        for (name, tally) in &rows {
            let cell = |line: Line, &(column, width): &(&Column, _)| {
                line.join(Line::new(PLAIN, &(column.cell)(tally)).right(width))
            };
            columns.iter().fold(Line::new(style, name).left(name_width), cell).write(look, out);
        }
    }

    out.push('\n');
    Line::new(BOLD, "Total: ").write_wrapped(&total(digest), 2, look, out);
    for (fault, sightings) in &digest.faults {
        let ids: Vec<_> = sightings.examples.iter().copied().map(short_id).collect();
        let among = if sightings.count > ids.len() as u64 && ids.len() > 1 { "such as in" } else { "in" };
        let noun = if ids.len() > 1 { "traces" } else { "trace" };
        let text = format!("{}, {among} {noun} {}", counted(sightings.count, "finding"), ids.join(", "));
        Line::new(WARNING.bold(), fault.title()).and(PLAIN, ": ").write_wrapped(&text, 2, look, out);
    }
}

/// The first rows, and one for the rest.
fn shorten(digest: &Digest, table: &Table, limit: usize) -> Vec<(String, Tally)> {
    let mut rows: Vec<_> =
        table.ranked().into_iter().map(|(name, tally)| (name.to_owned(), digest.bounded(*tally))).collect();
    if rows.len() > limit {
        let mut rest = Tally::default();
        rows.drain(limit - 1..).for_each(|(_, tally)| rest.add(&tally));
        rows.push((OTHERS.to_owned(), rest));
    }
    rows
}

/// The columns that say something and have room, with their widths.
fn fit<'a>(columns: &'a [Column], rows: &[(String, Tally)], room: usize) -> Vec<(&'a Column, usize)> {
    let measure = |column: &'a Column| {
        let widest = rows.iter().map(|(_, tally)| (column.cell)(tally).chars().count()).max()?;
        (widest > 0).then_some((column, widest.max(column.heading.len()) + 2))
    };
    let mut columns: Vec<_> = columns.iter().filter_map(measure).collect();
    while columns.iter().map(|(_, width)| width).sum::<usize>() > room {
        let least = columns.iter().map(|(column, _)| column.rank).max();
        columns.retain(|(column, _)| Some(column.rank) != least);
    }
    columns
}

fn total(digest: &Digest) -> String {
    fn phrase<T>(figure: Figure<T>, format: fn(T) -> String, unit: &str) -> Option<String> {
        let bound = if figure.best.partial { "at least " } else { "" };
        Some(format!(
            "{bound}{}{}{unit}",
            if figure.has_estimate { "~" } else { "" },
            format(figure.best.value?)
        ))
    }
    let (role, total) = digest.total();
    let at =
        if digest.sections().count() > 1 { format!(" at the {}", role_name(role)) } else { String::new() };
    let phrases = [
        (digest.runs > 0).then(|| counted(digest.runs, "run")),
        Some(counted(total.calls, "model call") + &at),
        (!digest.unread.is_empty()).then(|| counted(digest.unread_calls(), "unread call")),
        (total.tools > 0).then(|| counted(total.tools, "tool call")),
        phrase(total.input, count, " tokens in"),
        phrase(total.output, count, " out"),
        phrase(total.cost, dollars, ""),
    ];
    phrases.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn unless_zero(number: u64) -> String {
    if number == 0 { String::new() } else { count(number) }
}

fn tool_time(tally: &Tally) -> String {
    format!("{}{}", if tally.tool_time_inferred { "≤" } else { "" }, duration(tally.tool_time))
}

fn effect_time(tally: &Tally) -> String {
    if tally.effects == 0 { String::new() } else { duration(tally.effect_time) }
}
