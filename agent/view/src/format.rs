//! Numbers, times and observed names as people read them.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use chrono::{DateTime, Local};
use overhear_model::span::{SpanId, TraceId};
use overhear_model::time::Time;

/// Spells out control, bidirectional and other invisible characters, as `\u{1b}`.
pub fn printable(text: &str) -> String {
    const HARMLESS: [char; 3] = ['"', '\'', '\\'];
    let mut out = String::with_capacity(text.len());
    for piece in text.split_inclusive(HARMLESS) {
        let body = piece.trim_end_matches(HARMLESS);
        out.extend(body.escape_debug());
        out.push_str(&piece[body.len()..]);
    }
    out
}

/// `17,600`
pub fn count(number: u64) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// `1 call`, `2 calls`
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {}", count(number), if number == 1 { noun.to_owned() } else { plural(noun) })
}

/// `calls`, `processes`, `searches`, `queries`
pub fn plural(noun: &str) -> String {
    match noun.strip_suffix("ry") {
        Some(stem) => format!("{stem}ries"),
        None if noun.ends_with('s') || noun.ends_with("ch") => format!("{noun}es"),
        None => format!("{noun}s"),
    }
}

/// With enough decimals that no real cost reads as zero.
pub fn dollars(usd: f64) -> String {
    match usd {
        0.0 => "$0".to_owned(),
        1.0.. => format!("${usd:.2}"),
        0.001.. => format!("${usd:.4}"),
        0.000_001.. => format!("${usd:.6}"),
        _ => format!("${usd:.9}"),
    }
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..0.00995 => format!("{:.1}ms", seconds * 1e3),
        seconds @ ..0.9995 => format!("{:.0}ms", seconds * 1e3),
        seconds @ ..9.995 => format!("{seconds:.2}s"),
        seconds @ ..60.0 => format!("{seconds:.1}s"),
        _ => age(duration),
    }
}

/// In whole seconds at best.
pub fn age(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn bytes(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// Reads the time zone's file now, for a thread that may not open it later.
pub fn load_time_zone() {
    let _ = Local::now();
}

/// The local time of day.
pub fn clock(time: Time) -> String {
    DateTime::<Local>::from(SystemTime::from(time)).format("%H:%M:%S").to_string()
}

/// The same, with the date unless that is today.
pub fn moment(time: Time) -> String {
    let time = DateTime::<Local>::from(SystemTime::from(time));
    time.format(if time.date_naive() == Local::now().date_naive() { "%H:%M:%S" } else { "%F %H:%M:%S" })
        .to_string()
}

pub fn trace_id(id: TraceId) -> String {
    format!("{:032x}", id.0)
}

pub fn span_id(id: SpanId) -> String {
    format!("{:016x}", id.0)
}

/// Enough for `show --trace`.
pub fn short_id(id: TraceId) -> String {
    format!("{:08x}", id.0 >> 96)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invisible_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\r\n\u{9b}\u{202e}\u{2066}"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}\u{2066}");
        for text in [r#"<a href="x">it's \ fine"#, "天気 मौसम é 🙂"] {
            assert_eq!(printable(text), text);
        }
    }

    #[test]
    fn numbers() {
        assert_eq!(
            [0, 999, 1000, 17_600, 1_234_567].map(count),
            ["0", "999", "1,000", "17,600", "1,234,567"]
        );
        assert_eq!(
            [0.0602, 12.5, 0.000_02, 2e-8].map(dollars),
            ["$0.0602", "$12.50", "$0.000020", "$0.000000020"]
        );
        let times = [400, 12_000, 999_900, 42_000_000, 61_000_000, 7_260_000_000];
        let times = times.map(Duration::from_micros).map(duration);
        assert_eq!(times, ["0.4ms", "12ms", "1.00s", "42.0s", "1m01s", "2h01m"]);
    }
}
