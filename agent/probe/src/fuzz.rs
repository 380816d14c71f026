//! Lets the `machine` fuzz target reach the private parsers.

use crate::inspect::{connections, describe, files};
use crate::kernel::btf;

/// Reads the bytes as BTF, and as a process's `maps`, `net/tcp`, `cgroup`, `environ` and `cmdline`.
pub fn parse(bytes: &[u8]) {
    let _ = btf::layout_in(bytes);
    let text = String::from_utf8_lossy(bytes);
    files::code_in(&text);
    text.lines().filter_map(connections::parse).for_each(drop);
    describe::Place::parse(&text).name();
    describe::claims(&text);
    describe::script(&text, &text, |word| word.contains('.'));
}
