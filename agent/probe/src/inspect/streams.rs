//! Signs that a process serves on its standard input and output, which are found without disturbing it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use nix::fcntl::{SpliceFFlags, tee};
use nix::sys::socket::{MsgFlags, recv};
use overhear_ebpf_common::{Record, Stdio, SystemCall};

use super::{numbers, parent, read, threads};

/// How far up a client is looked for. Launchers such as `npx` stand between it and its server.
const ANCESTORS: usize = 6;

/// A process's standard input and output, by their inode numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Streams {
    pub input: u64,
    pub output: u64,
}

/// How a process waits for its input.
pub enum Wait {
    Reading(SystemCall),
    Polling,
}

impl Streams {
    /// `None` unless both are pipes or sockets.
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self { input: channel(pid, 0)?, output: channel(pid, 1)? })
    }

    pub fn wait(self, pid: u32) -> Option<Wait> {
        threads(pid).find_map(|thread| {
            let line = read(pid, &format!("task/{thread}/syscall")).ok()?;
            let (number, words) = line.trim_end().split_once(' ')?;
            let words = words.split(' ').map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
            // Six arguments, the stack pointer and the instruction pointer.
            let [descriptor, buffer, _, _, _, _, stack, _] = *words.collect::<Option<Vec<_>>>()? else {
                return None;
            };
            let number: i64 = number.parse().ok()?;
            if matches!(number, libc::SYS_read | libc::SYS_readv) {
                let is_vectored = (number == libc::SYS_readv).into();
                let call =
                    SystemCall { buffer, stack, began: 0, direction: Record::RECEIVED.into(), is_vectored };
                return (channel(pid, descriptor)? == self.input).then_some(Wait::Reading(call));
            }
            let watched =
                POLLS.contains(&number).then(|| read(pid, &format!("fdinfo/{descriptor}")))?.ok()?;
            watched.contains(&format!(" ino:{:x} ", self.input)).then_some(Wait::Polling)
        })
    }

    /// Whether one process writes the input and reads the output, as a client does and a shell's pipeline does not.
    pub fn have_one_peer(self, pid: u32) -> bool {
        // The two ends of a pipe share an inode. Those of a socket do not, and shells use no sockets.
        if fs::metadata(format!("/proc/{pid}/fd/0")).is_ok_and(|facts| facts.file_type().is_socket()) {
            return true;
        }
        std::iter::successors(parent(pid), |pid| parent(*pid)).take(ANCESTORS).any(|ancestor| {
            let descriptors = numbers(format!("/proc/{ancestor}/fd")).filter(|descriptor| *descriptor > 2);
            let held: HashSet<_> = descriptors.filter_map(|it| channel(ancestor, it.into())).collect();
            held.contains(&self.input) && held.contains(&self.output)
        })
    }
}

#[cfg(target_arch = "x86_64")]
const POLLS: [i64; 3] = [libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2, libc::SYS_epoll_wait];
#[cfg(not(target_arch = "x86_64"))]
const POLLS: [i64; 2] = [libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2];

/// Whether the bytes that wait in a pipe or socket start as JSON-RPC does. It takes none of them.
pub fn holds_json_rpc(input: OwnedFd) -> bool {
    let mut start = [0; 8];
    let from_pipe = |start: &mut [u8]| {
        let (reader, writer) = nix::unistd::pipe().ok()?;
        let len = tee(&input, &writer, start.len(), SpliceFFlags::SPLICE_F_NONBLOCK).ok()?;
        File::from(reader).read_exact(&mut start[..len]).ok()
    };
    if recv(input.as_raw_fd(), &mut start, MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT).is_err() {
        from_pipe(&mut start);
    }
    Stdio::is_json_rpc(u64::from_le_bytes(start))
}

/// The inode number behind a descriptor, if it is a pipe or a socket.
fn channel(pid: u32, descriptor: u64) -> Option<u64> {
    let facts = fs::metadata(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    (facts.file_type().is_fifo() || facts.file_type().is_socket()).then(|| facts.ino())
}
