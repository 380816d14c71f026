//! Where the cgroup hierarchies are mounted.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// The widest mount of the unified hierarchy.
pub fn cgroup2() -> Option<PathBuf> {
    widest(|kind, _| kind == "cgroup2")
}

/// The widest mount of a controller's version 1 hierarchy.
pub fn cgroup1(controller: &str) -> Option<PathBuf> {
    widest(|kind, options| kind == "cgroup" && options.split(',').any(|option| option == controller))
}

/// A container has a mount of its own cgroup, and may be given the host's too. Parents are older.
fn widest(wanted: impl Fn(&str, &str) -> bool) -> Option<PathBuf> {
    let table = fs::read("/proc/self/mounts").ok()?;
    let table = String::from_utf8_lossy(&table);
    let mounts = table.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, path, kind, options, ..] if wanted(kind, options) => Some((fs::metadata(path).ok()?.ino(), path)),
        _ => None,
    });
    mounts.min().map(|(_, path)| path.into())
}
