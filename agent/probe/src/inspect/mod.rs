//! What `/proc` and the file system say about the kernel, a process or a binary.

pub(crate) mod connections;
pub(crate) mod describe;
pub(crate) mod files;
pub(crate) mod streams;

use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::{fs, io};

pub(crate) use self::connections::{TcpState, TcpTables, keep_own};
pub use self::describe::describe;
pub use self::files::{CodeFile, FileId, code_files};
pub(crate) use self::files::{Inode, Maps, suggests_tls};
pub use crate::kernel::check as check_kernel;

/// The processes that are visible now.
pub fn pids() -> impl Iterator<Item = u32> {
    numbers("/proc".to_owned())
}

pub(crate) fn threads(pid: u32) -> impl Iterator<Item = u32> {
    numbers(format!("/proc/{pid}/task"))
}

/// A process's sockets: each one's descriptor and inode number.
pub fn sockets(pid: u32) -> impl Iterator<Item = (u32, u64)> {
    numbers(format!("/proc/{pid}/fd")).filter_map(move |descriptor| {
        let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
        Some((descriptor, target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?))
    })
}

pub fn parent(pid: u32) -> Option<u32> {
    let status = read(pid, "status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// The path that it was started from, also if that file is gone.
pub fn executable(pid: u32) -> Option<PathBuf> {
    let path = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    Some(path.to_str().and_then(|text| text.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from))
}

/// A path to the very file that a descriptor has open.
pub(crate) fn path_of(descriptor: BorrowedFd<'_>) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

pub(crate) fn read(pid: u32, file: &str) -> io::Result<String> {
    fs::read(format!("/proc/{pid}/{file}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn numbers(folder: String) -> impl Iterator<Item = u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
