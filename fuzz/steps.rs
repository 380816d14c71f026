//! What the fuzz targets share: inputs that are scripts, and limits that small inputs can reach.

use memchr::memmem;
use overhear_model::limits::Limits;

/// Ends a step. A separator survives insertions, which a length does not, and UTF-8 never holds this one.
const SEPARATOR: &[u8] = b"\xf5\xf5";

/// Each step is one byte that says what to do, and the bytes to do it with.
pub fn steps(mut input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let action = *input.split_off_first()?;
        let len = memmem::find(input, SEPARATOR).unwrap_or(input.len());
        let (bytes, rest) = input.split_at(len);
        input = rest.get(SEPARATOR.len()..).unwrap_or_default();
        Some((action, bytes))
    })
}

/// Each of the low bits makes one limit small.
pub fn limits(bits: u8) -> Limits {
    let usual = Limits::default();
    let pick = |bit: u8, small, usual| if bits >> bit & 1 == 1 { small } else { usual };
    Limits {
        // Always far below the default, so that a bomb does not take the fuzzer's time.
        body: pick(0, 300, 1 << 20),
        message: pick(1, 100, 1 << 18),
        headers: pick(2, 100, usual.headers),
        nesting: pick(3, 4, usual.nesting),
        connections: pick(4, 2, usual.connections),
        memory: pick(5, 8 << 10, pick(6, 400 << 10, usual.memory)),
    }
}
