//! Cuts content to a size, and keeps it valid JSON.

use super::format::{Form, Piece, list_json};
use crate::mapping::clip;

const MARK: &str = "…[cut]";
/// Whole pieces are left out before any text gets shorter than this.
const MIN_TEXT: usize = 256;

/// Which end of a list matters most.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    First,
    Last,
}

/// Shortens the longest texts, then leaves out pieces, until the list's JSON has at most `limit` bytes.
pub fn fit(pieces: &mut Vec<impl Piece>, limit: usize, keep: Keep, cut: &mut bool) -> String {
    // What is too long even without JSON's framing is not worth writing out first.
    let longest = level(lengths(pieces), limit).max(MIN_TEXT);
    *cut |= shorten_all(pieces, longest);
    loop {
        let json = list_json(pieces);
        if json.len() <= limit || pieces.is_empty() {
            return json;
        }
        *cut = true;
        let lengths = lengths(pieces);
        // Aiming a little low ends this in a few rounds.
        let share = limit as f64 / json.len() as f64 * 0.97;
        let budget = (lengths.iter().sum::<usize>() as f64 * share) as usize;
        if !shorten_all(pieces, level(lengths, budget).max(MIN_TEXT)) {
            let kept = (pieces.len() as f64 * share) as usize;
            match keep {
                Keep::First => pieces.truncate(kept),
                Keep::Last => drop(pieces.drain(..pieces.len() - kept)),
            }
        }
    }
}

/// Shortens one text until `write` makes at most `limit` bytes of it.
pub fn fit_text(text: &mut String, limit: usize, write: fn(&str) -> String, cut: &mut bool) -> String {
    *cut |= shorten(text, limit);
    loop {
        let written = write(text);
        if written.len() <= limit || text.len() <= MARK.len() {
            return written;
        }
        *cut |= shorten(text, text.len() * limit / written.len());
    }
}

fn shorten(text: &mut String, bytes: usize) -> bool {
    let long = text.len() > bytes;
    if long {
        text.truncate(clip(text, bytes.saturating_sub(MARK.len())).len());
        text.push_str(MARK);
    }
    long
}

fn shorten_all(pieces: &mut [impl Piece], bytes: usize) -> bool {
    let mut changed = false;
    for piece in pieces {
        piece.texts(&mut |text, form| {
            changed |= text.len() > bytes;
            match form {
                // The start of an image is of no use.
                Form::Base64 if text.len() > bytes => text.clear(),
                _ => _ = shorten(text, bytes),
            }
        });
    }
    changed
}

fn lengths(pieces: &mut [impl Piece]) -> Vec<usize> {
    let mut lengths = Vec::new();
    pieces.iter_mut().for_each(|piece| piece.texts(&mut |text, _| lengths.push(text.len())));
    lengths
}

/// The greatest length such that the texts, each cut to it, total at most `budget`.
fn level(mut lengths: Vec<usize>, mut budget: usize) -> usize {
    lengths.sort_unstable();
    for (n, length) in lengths.iter().enumerate() {
        let share = budget / (lengths.len() - n);
        if *length > share {
            return share;
        }
        budget -= length;
    }
    usize::MAX
}
