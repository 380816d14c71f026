//! Samples, and the tables that show them.

use std::fmt::{self, Display};

/// Shown as the median, with the quartiles in brackets.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|&other| other < value), value);
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The median, and the range that holds the true median 95 times in 100, whatever the distribution.
    pub fn median_with_interval(&self) -> String {
        let margin = (0.98 / (self.0.len() as f64).sqrt()).min(0.5);
        let [low, median, high] = [0.5 - margin, 0.5, 0.5 + margin].map(|share| self.quantile(share));
        format!("{median:.2} ({low:.2} to {high:.2})")
    }

    fn quantile(&self, share: f64) -> f64 {
        let position = share * self.0.len().saturating_sub(1) as f64;
        let at = |index: f64| self.0.get(index as usize).copied().unwrap_or(f64::NAN);
        at(position.floor()) * (1.0 - position.fract()) + at(position.ceil()) * position.fract()
    }
}

impl Display for Samples {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [low, median, high] = [0.25, 0.5, 0.75].map(|share| self.quantile(share));
        let digits = (2.0 - low.abs().max(high.abs()).log10().floor()).clamp(0.0, 3.0) as usize;
        write!(out, "{median:.digits$}")?;
        if self.0.len() > 1 { write!(out, " [{low:.digits$}, {high:.digits$}]") } else { Ok(()) }
    }
}

pub fn print_head(title: &str, columns: impl IntoIterator<Item: Display>) {
    let columns: Vec<_> = columns.into_iter().collect();
    println!("\n{title}\n");
    print_row(&columns);
    println!("|---|{}", "--:|".repeat(columns.len() - 1));
}

pub fn print_row(cells: impl IntoIterator<Item: Display>) {
    println!("|{}", cells.into_iter().map(|cell| format!(" {cell} |")).collect::<String>());
}

#[test]
fn samples_show_their_quartiles() {
    let mut samples = Samples::default();
    [40.0, 10.0, 30.0, 20.0].into_iter().for_each(|value| samples.push(value));
    assert_eq!(samples.to_string(), "25.0 [17.5, 32.5]");
}

#[test]
fn the_median_of_a_hundred_samples_lies_within_ten_ranks() {
    let mut samples = Samples::default();
    (1..=100).for_each(|value| samples.push(value.into()));
    assert_eq!(samples.median_with_interval(), "50.50 (40.80 to 60.20)");
}
