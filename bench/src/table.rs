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
