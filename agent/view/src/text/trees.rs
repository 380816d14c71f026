//! Fits blocks of rows to the terminal's width, and draws them.

use super::block::{Bar, Block, CACHED, COST, FIGURES, Row, TIME};
use super::{BOLD, DIM, Line, Look, PLAIN, WARNING};
use crate::format::{clock, counted, moment, short_id};

const BAR: usize = 32;
/// The least that each flexible column is squeezed to before another column goes.
const LEAST_BAR: usize = 8;
const LEAST_NAME: usize = 22;
const LEAST_OUTCOME: usize = 10;
/// `12:04:31 3f9a21c0`
const STAMP: usize = 17;

/// Columns only ever widen, so that trees that come one by one stay aligned.
#[derive(Debug, Default)]
pub struct Trees {
    wanted: Widths,
    /// The widths under the last heading.
    drawn: Option<Widths>,
    /// Whose single calls the last title was for.
    singles: Option<(String, Option<u32>)>,
}

/// A column of width zero is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Widths {
    name: usize,
    bar: usize,
    figures: [usize; 5],
    outcome: usize,
}

impl Trees {
    pub fn write(&mut self, blocks: impl IntoIterator<Item = Block>, look: Look, out: &mut String) {
        let blocks: Vec<_> = blocks.into_iter().collect();
        blocks.iter().for_each(|block| self.wanted.widen(block));
        let widths = self.wanted.fit(look.width);
        for block in blocks {
            let singles = block.is_single().then(|| block.source.clone());
            // Single calls of one process share a title and headings.
            if singles.is_none() || singles != self.singles || self.drawn != Some(widths) {
                out.push('\n');
                widths.write_title(title(&block), look, out);
            }
            self.singles = singles;
            self.drawn = Some(widths);
            widths.write(block, look, out);
        }
    }
}

fn title(block: &Block) -> Line {
    let (service, pid) = &block.source;
    let mut facts = Vec::from_iter(pid.map(|pid| format!("pid {pid}")));
    if block.is_single() {
        facts.push("single calls".to_owned());
    } else {
        facts.extend([moment(block.start), format!("trace {}", short_id(block.id))]);
    }
    let service = Line::new(BOLD, if service.is_empty() { "unknown service" } else { service }).cut(40);
    let line = service.and(DIM, &format!("  {}", facts.join(" · ")));
    line.and(WARNING, if block.fragment { "  part of a longer trace" } else { "" })
}

impl Widths {
    fn widen(&mut self, block: &Block) {
        self.bar = self.bar.max(if block.is_single() { STAMP } else { BAR });
        for row in &block.rows {
            self.name = self.name.max(row.name.width() + row.marks.len());
            self.outcome = self.outcome.max(row.outcome.width()).max("end".len());
            for ((width, figure), heading) in self.figures.iter_mut().zip(&row.figures).zip(FIGURES) {
                if !figure.is_empty() {
                    *width = (*width).max(figure.chars().count()).max(heading.len());
                }
            }
        }
    }

    /// Gives up what matters least first.
    fn fit(mut self, width: usize) -> Self {
        let wanted = self;
        type Column = fn(&mut Widths) -> &mut usize;
        let cuts: [(Column, usize); 14] = [
            (|all| &mut all.name, 48),
            (|all| &mut all.bar, 24),
            (|all| &mut all.outcome, 2 * LEAST_OUTCOME),
            (|all| &mut all.name, 34),
            (|all| &mut all.bar, STAMP),
            (|all| &mut all.outcome, LEAST_OUTCOME),
            (|all| &mut all.name, 28),
            (|all| &mut all.bar, LEAST_BAR),
            (|all| &mut all.name, LEAST_NAME),
            (|all| &mut all.bar, 0),
            (|all| &mut all.figures[CACHED], 0),
            (|all| &mut all.outcome, 0),
            (|all| &mut all.figures[TIME], 0),
            (|all| &mut all.name, LEAST_NAME / 2),
        ];
        for (column, least) in cuts {
            let excess = self.total().saturating_sub(width);
            let column = column(&mut self);
            if excess > 0 && *column > least {
                *column = if least == 0 { 0 } else { column.saturating_sub(excess).max(least) };
            }
        }
        // A column that went may have left more room than was needed.
        self.name = wanted.name.min(self.name + width.saturating_sub(self.total()));
        self.outcome =
            wanted.outcome.min(self.outcome + width.saturating_sub(self.total()) * self.outcome.min(1));
        self
    }

    fn total(&self) -> usize {
        let others = self.figures.iter().chain([&self.bar, &self.outcome]);
        self.name + others.filter(|&&width| width > 0).map(|width| width + self.gap()).sum::<usize>()
    }

    /// Columns close up before bars get too short to read.
    fn gap(&self) -> usize {
        if self.bar > LEAST_BAR { 2 } else { 1 }
    }

    /// The headings go beside the title if there is room, else under it.
    fn write_title(&self, title: Line, look: Look, out: &mut String) {
        let figures = FIGURES.map(str::to_owned);
        let mut headings = Row { figures, style: DIM, outcome: Line::new(DIM, "end"), ..Row::default() };
        let room = self.name + if self.bar > 0 { self.gap() + self.bar } else { 0 };
        if title.width() <= room {
            headings.name = title;
        } else {
            title.write(look, out);
        }
        self.add_figures(std::mem::take(&mut headings.name).left(room), headings).write(look, out);
    }

    fn write(&self, block: Block, look: Look, out: &mut String) {
        let single = block.is_single();
        let id = &short_id(block.id);
        for row in block.rows {
            let middle = match &row.bar {
                _ if single && self.bar >= STAMP => Line::new(DIM, &format!("{} {id}", clock(block.start))),
                _ if single => Line::new(DIM, id),
                Some(bar) => Line::new(bar.style, &draw(bar, self.bar)),
                None => Line::default(),
            };
            self.line(row, middle).write(look, out);
        }
        for (heading, text) in &block.remarks {
            Line::new(DIM, &format!("{heading}: ")).write_wrapped(text, 4, look, out);
        }
        for (number, (fault, message)) in (1..).zip(&block.findings) {
            let lead = Line::new(WARNING, &format!("[{number}] ")).and(WARNING.bold(), fault.title());
            lead.and(PLAIN, ": ").write_wrapped(message, 4, look, out);
        }
        if block.findings_left_out > 0 {
            let more = counted(block.findings_left_out as u64, "more finding");
            Line::new(WARNING, &format!("    and {more}")).write(look, out);
        }
    }

    fn line(&self, mut row: Row, middle: Line) -> Line {
        let name = std::mem::take(&mut row.name).cut(self.name.saturating_sub(row.marks.len()));
        let mut line = name.and(WARNING, &row.marks).left(self.name);
        if self.bar > 0 {
            line = line.left(self.name + self.gap()).join(middle.left(self.bar));
        }
        self.add_figures(line, row)
    }

    fn add_figures(&self, mut line: Line, row: Row) -> Line {
        let gap = &"  "[..self.gap()];
        for (at, (figure, width)) in row.figures.iter().zip(self.figures).enumerate() {
            let cell = match (at, width) {
                (_, 0) => continue,
                // Costs differ in their number of decimals, so their points line up this way.
                (COST, _) => format!("{gap}{figure:<width$}"),
                _ => format!("{gap}{figure:>width$}"),
            };
            line = line.and(row.style, &cell);
        }
        if self.outcome > 0 { line.and(PLAIN, gap).join(row.outcome.cut_list(self.outcome)) } else { line }
    }
}

/// In half columns, and never shorter than one of them.
fn draw(bar: &Bar, columns: usize) -> String {
    let halves = 2 * columns;
    let place = |share: f64| (share * halves as f64).round() as usize;
    let start = place(bar.extent.start).min(halves.saturating_sub(1));
    let covered = start..place(bar.extent.end).max(start + 1);
    let glyphs = if bar.thin { [' ', '╶', '╴', '─'] } else { [' ', '╺', '╸', '━'] };
    let glyph =
        |half| glyphs[2 * usize::from(covered.contains(&half)) + usize::from(covered.contains(&(half + 1)))];
    (0..halves).step_by(2).map(glyph).collect()
}
