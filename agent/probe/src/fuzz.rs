//! Lets the `machine` fuzz target reach the private parsers.

use crate::inspect::{describe, files};
use crate::kernel::btf;

/// Reads the bytes as BTF, and as a process's `maps`, `cgroup`, `environ` and `cmdline`.
pub fn parse(bytes: &[u8]) {
    let _ = btf::layout_in(bytes);
    let text = String::from_utf8_lossy(bytes);
    text.lines().filter_map(files::Mapping::parse).for_each(drop);
    describe::Place::parse(&text).name();
    describe::claims(&text);
    describe::script(&text, &text, |word| word.contains('.'));
}
